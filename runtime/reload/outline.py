"""One version of a source file, as hot reload sees it."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from glisk.runtime.reload import rewriting, syntax
from glisk.runtime.reload.originals import decode_lines
from glisk.runtime.reload.statements import Statement, statements
from glisk.transpiler.errors import GliskError
from glisk.transpiler.ir import Position


class Outline:
    """Raises SyntaxError if the file is not Python."""

    def __init__(self, path: str, content: bytes, is_main: bool) -> None:
        self.path, self.content, self.is_main = path, content, is_main
        try:
            self.lines = decode_lines(content)
            self.tree = syntax.parse(self.lines, path)
        except (SyntaxError, ValueError) as error:
            if getattr(error, "text", None):
                raise
            raise GliskError(f"{path} cannot be read as Python: {error}") from None
        self.code = rewriting.compile_rewritten(self.tree, path)
        self._bodies: dict[ast.FunctionDef, list[Statement]] = {}

    @functools.cached_property
    def statements(self) -> list[Statement]:
        return statements(self.tree.body, self.is_main)

    @functools.cached_property
    def functions(self) -> dict[str, list[tuple[CodeType, ast.FunctionDef]]]:
        """Every `def`, at any depth, by qualified name and in the order written."""
        definitions = (node for node in syntax.all_statements(self.tree.body) if isinstance(node, ast.FunctionDef))
        nodes = {(node.name, syntax.first_line(node)): node for node in definitions}
        found: dict[str, list[tuple[CodeType, ast.FunctionDef]]] = {}
        for code in self._codes:
            if not rewriting.is_trip(code) and (node := nodes.get((code.co_name, code.co_firstlineno))):
                found.setdefault(code.co_qualname, []).append((code, node))
        return found

    @functools.cached_property
    def loops(self) -> dict[syntax.Loop, CodeType]:
        """The main loops, each with the code of a trip."""
        trips = {code.co_firstlineno: code for code in self._codes if rewriting.is_trip(code)}
        nodes = (node for node in syntax.all_statements(self.tree.body) if isinstance(node, syntax.Loop))
        return {node: trips[node.lineno] for node in nodes if node.lineno in trips}

    @functools.cached_property
    def shared_variables(self) -> frozenset[str]:
        """Those that a function declares `global`."""
        nodes = (node for node in syntax.all_statements(self.tree.body) if isinstance(node, ast.Global))
        return frozenset(name for node in nodes for name in node.names)

    @functools.cached_property
    def _codes(self) -> list[CodeType]:
        return sorted(_nested_code(self.code), key=lambda code: code.co_firstlineno)

    def body(self, function: ast.FunctionDef) -> list[Statement]:
        if function not in self._bodies:
            self._bodies[function] = statements(function.body)
        return self._bodies[function]

    def warm_up(self) -> None:
        """Ask now what a reload will, so that the first is as quick as the rest."""
        for node in syntax.all_statements(self.tree.body):
            syntax.fingerprint(node), syntax.reads(node), syntax.bound_names([node])

    def definition(self, code: CodeType) -> ast.FunctionDef | None:
        """The `def` of code that comes from this version, or from one with the same statements."""
        found = self.functions.get(code.co_qualname, ())
        return min(found, key=lambda each: abs(each[0].co_firstlineno - code.co_firstlineno))[1] if found else None

    def position(self, node: Any) -> Position:
        text = self.lines[node.lineno - 1].rstrip()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        column, end_column = (len(text.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return Position(self.path, node.lineno, column, end_column, text)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)
