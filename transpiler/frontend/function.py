"""A decorated `def`: its source, its parameters, and how it may be called."""

from __future__ import annotations
import __future__

import ast
import enum
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FrameType, FunctionType, MethodType
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError, KernelNameError, KernelSyntaxError
from glisk.transpiler.frontend import autoreload, source
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.annotations import Annotation, ResultType, Template, parameter_type, result_type
from glisk.transpiler.frontend.values.kinds import Computed

NO_DEFAULT = inspect.Parameter.empty
NOT_CAPTURED = object()


class Kind(enum.Enum):
    KERNEL = "kernel"
    FUNC = "func"
    PYFUNC = "pyfunc"
    REAL_FUNC = "real_func"


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Annotation
    default: object = NO_DEFAULT


class Definition:
    """One version of a function's code. `lines` is the text of its file, by default the one it was compiled from."""

    def __init__(self, function: object, kind: Kind, lines: source.Lines | None = None) -> None:
        if isinstance(function, Function):  # Decorated twice.
            function = function.definition.function
        if not inspect.isfunction(function):
            raise KernelSyntaxError(f"@ti.{kind.value} decorates a function, not {function!r}")
        self.function: FunctionType = function
        self.kind = kind
        self.code = function.__code__
        # Shared by definitions that differ only in comments and layout.
        self.revision = object()
        self.lines = source.read_lines(self.code, function.__globals__) if lines is None else lines
        self.cells = dict(zip(self.code.co_freevars, function.__closure__ or (), strict=True))
        module = function.__module__ or ""
        # Errors in Glisk's own library are shown at the user's call.
        self.is_library = module.startswith("glisk.") and not module.startswith("glisk.demos")
        # Set once a `real_func` has been seen to call itself.
        self.is_recursive = False
        self._positions: dict[ast.AST, ir.Position] = {}
        self._annotations = dict(function.__annotations__)
        self._enclosing_names = enclosing_names(self.code.co_qualname, self._annotations)
        self.annotation_values = self._uncaptured_values()
        try:
            _ = self.parameters, self.returns
        except KernelNameError:
            pass  # A postponed annotation may name something that is defined further down.

    @functools.cached_property
    def node(self) -> ast.FunctionDef:
        return source.find_definition(self.code, self.lines)

    @functools.cached_property
    def is_generator(self) -> bool:
        return inspect.isgeneratorfunction(self.function)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        declared = inspect.signature(self.function, follow_wrapped=False).parameters.values()
        return tuple(self._parameter(parameter, index) for index, parameter in enumerate(declared))

    @functools.cached_property
    def returns(self) -> ResultType:
        return result_type(self._annotation("return"))

    @property
    def is_method(self) -> bool:
        owner = self.function.__qualname__.rpartition(".")[0]
        return bool(owner) and not owner.endswith("<locals>")

    @property
    def promises_result(self) -> bool:
        return self._annotations.get("return") not in (None, "None")

    @functools.cached_property
    def assigned_names(self) -> frozenset[str]:
        """The variables that the body may assign to, whole or in part; a loop's own targets aside."""
        return frozenset(name for node in ast.walk(self.node) for name in _assigned_by(node))

    @functools.cached_property
    def assigned_attributes(self) -> frozenset[str]:
        attributes = (node for node in ast.walk(self.node) if isinstance(node, ast.Attribute))
        return frozenset(node.attr for node in attributes if isinstance(node.ctx, ast.Store))

    def position(self, node: Any) -> ir.Position:
        """Where `node` is, or as much of it as lies on its first line."""
        if node not in self._positions:
            text = self.lines[node.lineno - 1].rstrip()
            offsets = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
            column, end_column = (len(text.encode()[:offset].decode()) for offset in offsets)
            self._positions[node] = ir.Position(self.code.co_filename, node.lineno, column, end_column, text)
        return self._positions[node]

    def _parameter(self, declared: inspect.Parameter, index: int) -> Parameter:
        name, is_kernel = declared.name, self.kind is Kind.KERNEL
        if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD, declared.KEYWORD_ONLY):
            raise self._refusal(f"parameter `{declared}` must be a plain one: no *args, **kwargs or keyword-only")
        if is_kernel and declared.default is not NO_DEFAULT:
            raise self._refusal(f"kernel parameter `{name}` cannot have a default value")
        annotation = self._annotation(name)
        if annotation is None and index == 0 and self.is_method and (name == "self" or not self._is_static()):
            return Parameter(name, Template())
        try:
            annotation = parameter_type(annotation)
        except GliskError as error:
            raise self._refusal(f"parameter `{name}`: {error.message}") from None
        if annotation is None and self.kind in (Kind.KERNEL, Kind.REAL_FUNC):
            raise self._refusal(
                f"parameter `{name}` needs a type\nAnnotate it: `{name}: ti.f32`, `{name}: ti.template()` for a "
                f"field, or `{name}: ti.types.ndarray()` for an array."
            )
        return Parameter(name, annotation, declared.default)

    def _uncaptured_values(self) -> dict[str, object]:
        """The enclosing functions' variables that only annotations in the body mention.

        From Python 3.14, and wherever annotations are postponed, the closure leaves them out.
        """
        is_postponed = sys.version_info >= (3, 14) or self.code.co_flags & __future__.annotations.compiler_flag
        if not is_postponed or "<locals>" not in self.code.co_qualname or not self.lines:
            return {}
        nodes = (node for node in ast.walk(self.node) if isinstance(node, ast.AnnAssign))
        names = {each.id for node in nodes for each in ast.walk(node.annotation) if isinstance(each, ast.Name)}
        names = (names - self.cells.keys()) & source.enclosing_variables(self.node, self.lines) if names else names
        found = enclosing_names(self.code.co_qualname, {name: name for name in names})
        return {name: found.get(name, NOT_CAPTURED) for name in names}

    def _is_static(self) -> bool:
        return any(ast.unparse(decorator) == "staticmethod" for decorator in self.node.decorator_list)

    def _annotation(self, name: str) -> object:
        try:
            return evaluate_annotation(self._annotations.get(name), self.function.__globals__, self._enclosing_names)
        except NameError as error:
            raise KernelNameError(f"in the annotation of `{name}`: {error}", self._header()) from None

    def _refusal(self, message: str) -> KernelSyntaxError:
        return KernelSyntaxError(message, self._header())

    def _header(self) -> ir.Position | None:
        return self.position(self.node) if self.lines else None


def _assigned_by(node: ast.AST) -> list[str]:
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
        targets = [node.target]
    return [name for target in targets for name in _roots(target)]


def _roots(target: ast.AST) -> list[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return [name for element in target.elts for name in _roots(element)]
    if isinstance(target, ast.Subscript | ast.Attribute | ast.Starred):
        return _roots(target.value)
    return [target.id] if isinstance(target, ast.Name) else []


def enclosing_names(qualified_name: str, annotations: Mapping[str, object]) -> dict[str, object]:
    """The local variables that postponed annotations mention, from the running code around their definition."""
    wanted = {
        name
        for text in annotations.values()
        if isinstance(text, str)
        for name in compile(text.strip("'\""), "<annotation>", "eval").co_names
    }
    found: dict[str, object] = {}
    frame: FrameType | None = sys._getframe(1)
    while wanted and frame is not None:
        if qualified_name.startswith(f"{frame.f_code.co_qualname}."):
            found = {name: frame.f_locals[name] for name in wanted if name in frame.f_locals} | found
        frame = frame.f_back
    return found


def evaluate_annotation(annotation: object, namespace: dict[str, object], enclosing: Mapping[str, object]) -> object:
    while isinstance(annotation, str):
        annotation = eval(annotation, namespace, enclosing)
    return annotation


live_functions: weakref.WeakSet[Function] = weakref.WeakSet()


class Function:
    """A kernel's or function's identity. Hot reload replaces its `definition`."""

    def __init__(self, function: Callable[..., object], kind: Kind) -> None:
        self.definition = Definition(function, kind)
        self.kind = kind
        self.__name__ = function.__name__
        functools.update_wrapper(self, function)
        live_functions.add(self)
        autoreload.enlist(Function)

    def _follow(self, newer: Function) -> None:
        """Become what the same `def` has made in a module that was reloaded."""
        self.definition, self.kind = newer.definition, newer.kind

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: object, **keywords: object) -> Computed:
        tracer = active_tracer.get()
        if tracer is not None:
            return tracer.call(self, arguments, keywords)
        if self.kind is Kind.PYFUNC:
            return self.definition.function(*arguments, **keywords)
        raise KernelSyntaxError(
            f"`{self.__name__}` is a @ti.{self.kind.value}, so only kernels and other functions can call it\n"
            "Call it from a kernel, or make it a @ti.pyfunc."
        )

    def __repr__(self) -> str:
        return f"<ti.{self.kind.value} {self.__name__}>"
