"""Compiles a watched file so that its main loops can be replaced as they run, and its instances set up again.

A main loop becomes a function that runs one trip, and shares every variable with the code around it:

    @__glisk__.run_while  # runs the loop
    def __glisk_trip__(__glisk_part__, __glisk_item__):
        nonlocal ...
        if __glisk_part__ == "trip": ...    # the test or the targets, then the body

The body of each `__init__` goes inside `with __glisk__.Construction():`. Every node keeps its place in the file.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from glisk.runtime.reload import syntax

HOOKS = "__glisk__"
_TRIP, _PART, _ITEM = "__glisk_trip__", "__glisk_part__", "__glisk_item__"
# What a trip gives, besides None to go on and `(value,)` to return.
BROKE, ENDED = "broke", "ended"

_FRAME_WORDS = frozenset({"show", "running"})
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def compile_rewritten(tree: ast.Module, path: str) -> CodeType:
    tree = syntax.copy_statements(tree)
    loops = main_loops(tree, _can_move)
    functions = [node for node in syntax.all_statements(tree.body) if isinstance(node, ast.FunctionDef)]
    scopes: list[ast.Module | ast.FunctionDef] = [tree, *functions]
    for scope in scopes:
        if not loops.isdisjoint(syntax.own_statements(scope.body)):
            _Rewriter(scope, loops).rewrite(scope.body, can_return=scope is not tree)
    for node in functions:
        if node.name == "__init__" and not syntax.is_device_code(node):
            start = int(ast.get_docstring(node) is not None)
            if body := node.body[start:]:
                node.body[start:] = _written(f"with {HOOKS}.Construction(): BODY", body[0], BODY=body)
    return _renamed(compile(tree, path, "exec", dont_inherit=True), "<module>")


def is_trip(code: CodeType) -> bool:
    return code.co_varnames[:1] == (_PART,)


def main_loops(tree: ast.Module, is_suitable: Callable[[ast.stmt], bool] = bool) -> set[syntax.Loop]:
    """The loops that show frames, and the outermost ones of the module and of the functions that it ends in."""
    functions = {
        node: syntax.mentions(node)
        for node in syntax.all_statements(tree.body)
        if isinstance(node, ast.FunctionDef) and not syntax.is_device_code(node)
        if "program" not in map(syntax.last_name, node.decorator_list)
    }
    words = set(_FRAME_WORDS)
    while more := {node.name for node, names in functions.items() if names & words} - words:
        words |= more
    last = tree.body[-1:]
    entries = {"main", *(name for node in last if isinstance(node, ast.If | ast.Expr) for name in _called(node))}

    def found(body: list[ast.stmt], takes_any: bool) -> Iterator[syntax.Loop]:
        for node in body:
            if isinstance(node, syntax.Loop):
                if (takes_any or syntax.mentions(node) & words) and is_suitable(node):
                    yield node
                    yield from found(node.body, False)
            elif not isinstance(node, _DEFINITIONS):
                yield from found([each for block in syntax.blocks(node) for each in block], takes_any)

    return {*found(tree.body, True), *(loop for node in functions for loop in found(node.body, node.name in entries))}


def ending(block: list[ast.stmt], loop: syntax.Loop, loops: set[syntax.Loop]) -> list[ast.stmt]:
    """The statements after a loop in its block, if they are to be replaced along with it."""
    rest = block[block.index(loop) + 1 :]
    defines = (
        isinstance(node, ast.FunctionDef | ast.ClassDef) or node in loops for node in syntax.own_statements(rest)
    )
    return rest if all(map(_can_move, rest)) and not any(defines) else []


def _called(node: ast.AST) -> Iterator[str]:
    return filter(None, (syntax.last_name(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)))


@syntax.remembered
def _can_move(statement: ast.stmt) -> bool:
    """Whether it would mean the same in a function of its own."""
    for node in syntax.own_nodes(statement):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.alias(name="*"):
                return False
            case ast.Call(func=ast.Name(id="locals" | "vars" | "dir" | "super"), args=[]):
                return False
            case ast.Call(func=ast.Name(id="exec"), args=[_]):
                return False
    return True


class _Rewriter:
    """Rewrites the main loops of one function, or of the module."""

    def __init__(self, scope: ast.Module | ast.FunctionDef, loops: set[syntax.Loop]) -> None:
        self._loops = loops
        names, nodes = syntax.bound_names(scope.body), syntax.own_statements(scope.body)
        outer = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        if isinstance(scope, ast.Module):
            shared |= names - {"*"}
        else:
            names |= {each.arg for each in ast.walk(scope.args) if isinstance(each, ast.arg)}
        own = sorted(names - shared - outer - {"*"})
        kinds = {"global": sorted(shared), "nonlocal": sorted({*own, *outer})}
        self._declarations = "; ".join(f"{kind} {', '.join(each)}" for kind, each in kinds.items() if each) or "pass"
        # A variable that only the loop assigns to must still belong to the function.
        self._claim = f"if False: {' = '.join(own)} = None" if own else "pass"

    def rewrite(self, block: list[ast.stmt], can_return: bool, is_inner: bool = False) -> None:
        for node in list(block):
            if isinstance(node, syntax.Loop) and node in self._loops:
                rest, start = ending(block, node, self._loops), block.index(node)
                block[start : start + 1 + len(rest)] = self._loop(node, rest, can_return, is_inner)
                if rest:
                    return
            elif not isinstance(node, _DEFINITIONS):
                for inner in syntax.blocks(node):
                    self.rewrite(inner, can_return, is_inner)

    def _loop(self, node: syntax.Loop, rest: list[ast.stmt], can_return: bool, is_inner: bool) -> list[ast.stmt]:
        body, otherwise, rest = (_Mover().moved(each) for each in (node.body, node.orelse, rest))
        self.rewrite(body, can_return=True, is_inner=True)
        if isinstance(node, ast.For):
            items: ast.stmt = ast.Return(node.iter)
            step: ast.stmt = ast.Assign([node.target], ast.Name(_ITEM, ast.Load()))
        else:
            items = ast.Pass()
            step = ast.If(node.test, [ast.Pass()], [ast.Return(ast.Constant(ENDED))])
        text = f"""
{"pass" if is_inner else self._claim}
try:
    @{HOOKS}.{"run_for" if isinstance(node, ast.For) else "run_while"}
    def {_TRIP}({_PART}, {_ITEM}):
        {self._declarations}
        if {_PART} == "trip": TRIP
        elif {_PART} == "items": ITEMS
        elif {_PART} == "else": ELSE
        else: REST
except BaseException:
    {HOOKS}.hide_own_frames()
    raise
{f"if {_TRIP}: return {_TRIP}[0]" if can_return else ""}
"""
        items, step = (ast.fix_missing_locations(ast.copy_location(each, node)) for each in (items, step))
        return _written(text, node, TRIP=[step, *body], ITEMS=[items], ELSE=otherwise, REST=rest)


class _Mover(ast.NodeTransformer):
    """Prepares statements to run in a trip's function: its result now says how they leave."""

    def __init__(self) -> None:
        self._depth = 0

    def moved(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [self.visit(node) for node in block]

    def visit(self, node: ast.AST) -> Any:
        new: ast.AST = node
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.expr():
                pass
            case ast.For() | ast.While():
                self._depth += 1
                node.body = self.moved(node.body)
                self._depth -= 1
                node.orelse = self.moved(node.orelse)
            case ast.Break() | ast.Continue() if not self._depth:
                new = ast.Return(ast.Constant(BROKE if isinstance(node, ast.Break) else None))
            case ast.Return(value=value):
                new = ast.Return(ast.Tuple([value or ast.Constant(None)], ast.Load()))
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                new = ast.Pass()
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                new = ast.Assign([target], value)  # a shared variable cannot be annotated
            case _:
                self.generic_visit(node)
        return node if new is node else ast.fix_missing_locations(ast.copy_location(new, node))


def _written(text: str, place: ast.stmt, **holes: list[ast.stmt]) -> list[ast.stmt]:
    """The statements of `text`, on the first line of `place`, with a block for each of the holes that it names."""
    tree = ast.parse(text)
    nodes = list(ast.walk(tree))
    for node in nodes:
        if hasattr(node, "lineno"):
            vars(node).update(lineno=place.lineno, end_lineno=place.lineno, col_offset=-1, end_col_offset=-1)
    for block in [block for node in nodes if isinstance(node, ast.stmt) for block in syntax.blocks(node)]:
        match block:
            case [ast.Expr(value=ast.Name(id=name)) as hole] if name in holes:
                block[:] = holes[name] or [ast.copy_location(ast.Pass(), hole)]
    return tree.body


def _renamed(code: CodeType, owner: str) -> CodeType:
    """Name each trip's function after the one that its loop is written in."""
    name = owner if is_trip(code) else code.co_qualname.replace(f"{_TRIP}.<locals>.", "")
    constants = tuple(_renamed(each, name) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=constants, co_qualname=name, co_name=name.rpartition(".")[2])
