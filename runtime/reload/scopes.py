"""The variables of a module, a class or a call of a function: reading them, setting them, and running code there."""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import inspect
from collections.abc import Hashable, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import ABSENT, Source
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.values.structs import StructType

# What holds a variable, the name that it has there, and its value.
Link = tuple[object, str, Any]


class Scope:
    """A module's variables. A name may go on to attributes, as `self.dt` does."""

    def __init__(self, source: Source, settled: dict[str, Hashable] | None = None) -> None:
        self.source, self.globals = source, vars(source.module)
        # What each variable was once the program had been set up, where that is known.
        self.settled = {} if settled is None else settled

    def follow(self, name: str) -> list[Link]:
        """Each step of a dotted name, as far as it can be taken without running any of the program."""
        first, *attributes = name.split(".")
        links = [self._find(first)]
        for attribute in attributes:
            if links[-1][2] is not ABSENT:
                links.append(_attribute(links[-1][2], attribute))
        return links

    def get(self, name: str) -> Any:
        return self.follow(name)[-1][2]

    def own(self, name: str) -> Any:
        """Its value, unless that is only inherited, or seen in a scope further out."""
        holder, _, value = self.follow(name)[-1]
        return value if holder is self.holder(name) else ABSENT

    def set(self, name: str, value: Any) -> None:
        owner, _, last = name.rpartition(".")
        holder = self.get(owner) if owner else self._home(last)
        if isinstance(holder, CellType):
            last = "cell_contents"
        if value is ABSENT and self.own(name) is ABSENT:
            return
        if holder is self.globals:
            holder = self.source.module
        delattr(holder, last) if value is ABSENT else setattr(holder, last, value)

    def holder(self, name: str) -> object:
        """What an assignment to the name would change."""
        owner = name.rpartition(".")[0]
        return _namespace(self.get(owner)) if owner else self._home(name)

    def run(self, node: ast.stmt) -> None:
        exec(self._compile([node]), self.globals)

    def evaluate(self, node: ast.expr) -> Any:
        names = {name: value for name in syntax.mentions(node) if (value := self.get(name)) is not ABSENT}
        code = compile(ast.fix_missing_locations(ast.Expression(node)), self.source.new.path, "eval")
        return eval(code, self.globals | names)

    def cells(self) -> Mapping[str, CellType]:
        """What a function that is defined here can close over."""
        return {}

    def _home(self, name: str) -> object:
        return self.globals

    def _find(self, name: str) -> Link:
        if name in self.globals:
            return self.globals, name, self.globals[name]
        return builtins, name, vars(builtins).get(name, ABSENT)

    def _compile(self, body: list[ast.stmt]) -> CodeType:
        flags = self.source.new.code.co_flags & __future__.annotations.compiler_flag
        code: CodeType = compile(ast.Module(body, []), self.source.new.path, "exec", flags, dont_inherit=True)
        return code


class ClassScope(Scope):
    def __init__(self, outer: Scope, holder: type) -> None:
        super().__init__(outer.source)
        self._outer, self._class = outer, holder

    def run(self, node: ast.stmt) -> None:
        names = {name: self.get(name) for name in syntax.mentions(node)}
        namespace = {name: value for name, value in names.items() if value is not ABSENT}
        exec(self._compile([node]), self.globals, namespace)
        for name in syntax.bound_names([node]) & namespace.keys():
            setattr(self._class, name, namespace[name])

    def cells(self) -> Mapping[str, CellType]:
        return {**self._outer.cells(), "__class__": CellType(self._class)}

    def _home(self, name: str) -> object:
        return self._class

    def _find(self, name: str) -> Link:
        members = vars(self._class)
        return (self._class, name, members[name]) if name in members else self._outer._find(name)


class CallScope(Scope):
    """The variables of one call, each in a cell. If the cells are copies, the running code will not see new values."""

    def __init__(
        self,
        source: Source,
        code: CodeType,
        cells: dict[str, CellType],
        settled: dict[str, Hashable] | None = None,
        is_copy: bool = False,
    ) -> None:
        super().__init__(source, settled)
        self.code, self._cells, self.is_copy = code, cells, is_copy

    @classmethod
    def of(cls, source: Source, function: FunctionType, owner: object) -> CallScope:
        """What a function can see before it is called, as a method of `owner`."""
        code = function.__code__
        cells = {name: CellType() for name in (*code.co_varnames, *code.co_cellvars)}
        cells |= cells_of(function)
        if owner is not None and code.co_argcount and code.co_varnames[0] in ("self", "cls"):
            cells[code.co_varnames[0]] = CellType(owner)
        return cls(source, code, cells)

    def declare(self, names: set[str]) -> None:
        for name in names - self._cells.keys():
            self._cells[name] = CellType()

    def run(self, node: ast.stmt) -> None:
        """Compile it inside functions and a class with the right names, so that it means what it does in the file."""
        *outer, name = (part for part in self.code.co_qualname.split(".") if part != "<locals>")
        shared = syntax.bound_names([node]) - self._cells.keys()
        lines = [
            f"class {outer[-1] if outer else '_'}:",
            f" def _({', '.join(self._cells.keys() - {'__class__'})}):",
            f"  def {name}():",
            *(f"   nonlocal {each}" for each in self._cells.keys() - {"__class__"}),
            *(f"   global {each}" for each in shared),
            "   pass",
        ]
        tree: Any = ast.parse("\n".join(lines))
        tree.body[0].body[0].body[0].body.append(_Unannotated().visit(copy.deepcopy(node)))
        code = self._compile(tree.body)
        for _ in range(3):
            code = next(each for each in code.co_consts if isinstance(each, CodeType))
        code = _requalified(code, code.co_qualname, self.code.co_qualname)
        FunctionType(
            code, self.globals, closure=tuple(self._cells.get(each, CellType()) for each in code.co_freevars)
        )()

    def cells(self) -> Mapping[str, CellType]:
        return self._cells

    def variables(self) -> dict[str, Any]:
        return {name: value for name, cell in self._cells.items() if (value := contents(cell)) is not ABSENT}

    def _home(self, name: str) -> object:
        return self._cells.get(name, self.globals)

    def _find(self, name: str) -> Link:
        return (self._cells[name], name, contents(self._cells[name])) if name in self._cells else super()._find(name)


class _Unannotated(ast.NodeTransformer):
    """A `nonlocal` variable cannot be annotated."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.AnnAssign) and node.value:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        return node if isinstance(node, ast.FunctionDef | ast.ClassDef) else self.generic_visit(node)


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def cells_of(function: Function | FunctionType) -> dict[str, CellType]:
    if isinstance(function, Function):
        return function.definition.cells
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def class_of(value: Any) -> type | None:
    """What holds the members of a value that a `class` statement made."""
    holder = value.instance_class if isinstance(value, StructType) else value
    return holder if isinstance(holder, type) else None


def _namespace(value: Any) -> object:
    return vars(value) if isinstance(value, ModuleType) else value


def _attribute(value: Any, name: str) -> Link:
    if isinstance(value, ModuleType):
        return vars(value), name, vars(value).get(name, ABSENT)
    if not isinstance(value, type) and name in (own := getattr(value, "__dict__", {})):
        return value, name, own[name]
    for kind in (class_of(value) or type(value)).__mro__:
        if name in vars(kind):
            if inspect.ismemberdescriptor(vars(kind)[name]) and not isinstance(value, type):
                return value, name, getattr(value, name, ABSENT)
            return kind, name, vars(kind)[name]
    return value, name, ABSENT


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    constants = tuple(_requalified(each, old, new) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=constants, co_qualname=code.co_qualname.replace(old, new, 1))
