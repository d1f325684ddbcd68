"""Calling a function: binding its arguments, interpreting its body, and gathering what it returns."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from glisk.transpiler.errors import KernelAssertionError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.function import NO_DEFAULT, Definition, Function, Kind, Parameter
from glisk.transpiler.frontend.interpreter import holders, outlining, recursion
from glisk.transpiler.frontend.interpreter.frame import Flow, Frame
from glisk.transpiler.frontend.interpreter.statements import run_statements
from glisk.transpiler.frontend.interpreter.variables import by_reference, describe, map_numbers, new_variable, settled
from glisk.transpiler.frontend.state import exits
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.lessons import TraceAgain
from glisk.transpiler.frontend.state.limits import MAX_CALL_DEPTH, MAX_CALLS
from glisk.transpiler.frontend.values import expr, printing
from glisk.transpiler.frontend.values.annotations import NDArray, Ref, ResultType, Template
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.datatypes import DataType, MatrixType, convert
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.iteration import Generator
from glisk.transpiler.frontend.values.kinds import Shape
from glisk.transpiler.frontend.values.scalars import is_scalar_type, scalar_type
from glisk.transpiler.frontend.values.structs import Struct, StructType, is_place
from glisk.transpiler.frontend.values.tensors import describe_shape
from glisk.transpiler.ir import types


class ArgumentMismatch(KernelSyntaxError, KernelTypeError):
    pass


def call_function(function: Function, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
    if (watcher := current().watcher) is not None:
        return watcher.interrupt(lambda: call_function(function, arguments, keywords), [*arguments, *keywords.values()])
    definition = function.definition
    if function.kind is Kind.KERNEL:
        raise KernelSyntaxError(
            f"`{function.__name__}` is a kernel, and cannot be called from one\nMake it a @ti.func."
        )
    given = _match(definition, arguments, keywords)
    values = [_passed(definition, parameter, given[parameter.name]) for parameter in definition.parameters]

    def interpret(values: Sequence[object], on_yield: Callable[[object], None] | None = None) -> object:
        with entered(function) as frame:
            frame.on_yield = on_yield
            for parameter, value in zip(definition.parameters, values, strict=True):
                frame.define(parameter.name, value)
            with frame.tracer.serial() if function.kind is Kind.REAL_FUNC else contextlib.nullcontext():
                return run_body(frame)

    if definition.is_generator:
        copies = outlining.with_copies(definition, values)
        return Generator(lambda on_yield: interpret(copies, on_yield))
    if function.kind is Kind.REAL_FUNC and function in current().callers and not definition.is_recursive:
        definition.is_recursive = True
        raise TraceAgain
    if definition.is_recursive:
        return recursion.call_recursively(definition, values, interpret)
    return outlining.inline_or_call(definition, values, interpret)


@contextlib.contextmanager
def entered(function: Function) -> Iterator[Frame]:
    tracer = current()
    if len(tracer.callers) > MAX_CALL_DEPTH:
        raise KernelSyntaxError(
            f"calls are nested more than {MAX_CALL_DEPTH} deep, which is the limit\n"
            "A @ti.func's recursion must end while compiling, by `ti.static` on a template argument. "
            "Otherwise make it a @ti.real_func, or use a loop."
        )
    tracer.call_count += 1
    if tracer.call_count > MAX_CALLS:
        raise KernelSyntaxError(
            f"unrolled and inlined, the kernel has more than {MAX_CALLS:,} calls, which is the limit"
        )
    frame = Frame(tracer, function.definition)
    tracer.reads.enter(function)
    tracer.callers.append(function)
    tracer.call_sites.append(tracer.builder.position)
    with frame.blamed():
        frame.move_to(frame.node)
        yield frame
    tracer.callers.pop()
    tracer.builder.position = tracer.call_sites.pop()


def _match(definition: Definition, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
    name, names = definition.code.co_name, [parameter.name for parameter in definition.parameters]
    if len(arguments) > len(names):
        raise ArgumentMismatch(f"`{name}` takes {len(names)} arguments, not {len(arguments)}")
    given = dict(zip(names, arguments, strict=False))
    for keyword, value in keywords.items():
        if keyword in given or keyword not in names:
            problem = "got two values for" if keyword in given else "has no parameter"
            raise ArgumentMismatch(f"`{name}` {problem} `{keyword}`")
        given[keyword] = value
    for parameter in definition.parameters:
        if given.setdefault(parameter.name, parameter.default) is NO_DEFAULT:
            raise ArgumentMismatch(f"`{name}` needs a value for `{parameter.name}`")
    return given


def _passed(definition: Definition, parameter: Parameter, value: object) -> object:
    """The argument as the function receives it: a reference, or a value of the annotated type."""
    annotation = parameter.annotation
    try:
        if isinstance(annotation, Template):
            is_temporary = isinstance(value, Struct) and not is_place(value)
            if is_temporary and parameter.name in definition.assigned_names and holders.has_runtime_values(value):
                return new_variable(parameter.name, value)
            return by_reference(value)
        if isinstance(annotation, Ref):
            if not is_place(value):
                raise KernelTypeError(f"expected a variable or an array's element, not {describe(value)}")
            return by_reference(value)
        if isinstance(annotation, NDArray):
            return _checked_array(annotation, value)
        return _declared(definition, value if annotation is None else current().reads.whole(value), annotation)
    except KernelTypeError as error:
        raise ArgumentMismatch(f"argument `{parameter.name}` of `{definition.code.co_name}`: {error.message}") from None


def _checked_array(annotation: NDArray, value: object) -> Indexable:
    if not isinstance(value, Indexable):
        raise KernelTypeError(f"expected an ndarray, not {describe(value)}")
    view: Any = value._kernel_view()
    wanted, rank = annotation.dtype, len(view.bounds())
    if problem := annotation._objection(getattr(view, "_texture", None)):
        raise KernelTypeError(f"it {problem}")
    if annotation.ndim not in (None, rank):
        raise KernelTypeError(f"expected an ndarray with {annotation.ndim} dimensions, not {rank}")
    if isinstance(wanted, MatrixType):
        fits = _same_shape(wanted, view.element_shape()) and wanted.dtype in (None, view.dtype)
    else:
        fits = not is_scalar_type(wanted) or scalar_type(wanted) is view.element_type
    if not fits:
        raise KernelTypeError(f"expected an ndarray of {wanted}, not of {view.element_type}")
    return value


def _declared(definition: Definition, value: object, annotation: DataType | None) -> object:
    """An argument or a result as its annotation wants it.

    As in Taichi, a ti.func's vector and matrix annotations fix only the shape, and its scalar ones only the dtype.
    """
    if isinstance(annotation, MatrixType):
        found = expr.to_expr(value)
        if not _same_shape(annotation, found.get_shape()):
            raise KernelTypeError(f"expected {annotation}, not {describe_shape(found.get_shape())}")
        is_strict = definition.kind in (Kind.KERNEL, Kind.REAL_FUNC) and annotation.dtype is not None
        return expr.cast(found if isinstance(value, Expr) else value, annotation.dtype) if is_strict else found
    if isinstance(annotation, StructType):
        is_kept = definition.kind in (Kind.FUNC, Kind.PYFUNC) and annotation.is_base_of(value)
        return settled(value) if is_kept else annotation.cast(value)
    if is_scalar_type(annotation):
        return expr.cast(value, scalar_type(annotation))
    return map_numbers(lambda _, number: settled(number), "", value)


def _same_shape(wanted: MatrixType, shape: Shape) -> bool:
    sizes = zip(wanted.get_shape(), shape, strict=False)
    return wanted.ndim == len(shape) and all(size in (None, actual) for size, actual in sizes)


def _result(definition: Definition, value: object, annotation: ResultType) -> object:
    if isinstance(annotation, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(annotation):
            raise KernelTypeError(f"expected {len(annotation)} results, not {describe(value)}")
        return tuple(_result(definition, *pair) for pair in zip(value, annotation, strict=True))
    if definition.kind is Kind.KERNEL and is_scalar_type(annotation):
        return convert(value, annotation)
    if isinstance(annotation, MatrixType) and definition.kind in (Kind.FUNC, Kind.PYFUNC):
        annotation = None  # Taichi ignores it, so programs get it wrong.
    elif isinstance(annotation, MatrixType) and annotation.dtype is not None and annotation.dtype.is_integer:
        if expr.to_expr(value).dtype.is_float:
            raise KernelTypeError(f"expected {annotation}, but the components are floats\nUse `.cast(int)`.")
    return _declared(definition, value, annotation)


class _Returns:
    """The value of a function that may return from several places."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.value: object = None
        self.count = 0
        # For each result that a later `return` needed a wider type for: by the id of its new cell, the old one.
        self.narrower: dict[int, Expr] = {}
        # The cells that have been given more than integer literals.
        self.typed: set[int] = set()

    def add(self, value: object) -> None:
        definition, way_out = self.frame.definition, self.frame.exit
        name = definition.code.co_name
        if value is None and definition.returns is not None:
            raise KernelSyntaxError(f"`{name}` is annotated with a result, so `return` needs a value")
        if value is not None and not definition.promises_result and definition.kind in (Kind.KERNEL, Kind.REAL_FUNC):
            raise KernelSyntaxError(
                f"`{name}` returns a value, so it needs a result type\nAdd one, such as `-> ti.f32`."
            )
        value = None if value is None else _result(definition, value, definition.returns)
        if way_out.is_direct:
            self.value = value
        else:
            cells = self.value if self.count else map_numbers(self._new_cell, f"{name}_result", value)
            self.value = map_numbers(self._store, f"{name}_result", cells, value)
            way_out.take()
        self.count += 1

    def _new_cell(self, name: str, value: object) -> Expr:
        cell = Expr.at(self.frame.exit.new_cell(expr.load(value).type, name))
        object.__setattr__(cell, "_region", self.frame.exit.region)
        return cell

    def _store(self, name: str, cell: Expr, value: object) -> Expr:
        new = expr.to_expr(value)
        scalar = types.promote(cell.dtype, new.dtype)
        if new.get_shape() != cell.get_shape():
            raise KernelTypeError(f"this returns {new._type}, but an earlier `return` gives {cell._type}")
        if scalar is not cell.dtype:
            narrow, cell = cell, self._new_cell(name, new.cast(scalar))
            self.narrower[id(cell)] = narrow
        if not expr.is_literal(value):
            self.typed.add(id(cell))
        cell._assign(new)
        return cell

    def _read(self, name: str, value: object) -> object:
        """Cells start at zero and only one is assigned, so a narrower one holds the result if it is not zero."""
        if id(value) not in self.narrower:
            return settled(value) if id(value) in self.typed else expr.Literal(expr.load(value))
        narrow = self._read(name, self.narrower[id(value)])
        return expr.apply("select", narrow != 0, narrow, value)

    def result(self) -> object:
        return map_numbers(self._read, "", self.value) if self.frame.exit.flag else self.value


def run_body(frame: Frame) -> object:
    """Interpret a function whose parameters are defined, and give its result."""
    definition, returns = frame.definition, _Returns(frame)
    frame.on_return = returns.add
    with frame.exit.stretch():
        flow = run_statements(frame, definition.node.body)
        if flow is not Flow.LEFT and (returns.value is not None or definition.returns is not None):
            message = f"`{definition.code.co_name}` reaches its end without returning a value"
            if definition.kind is not Kind.REAL_FUNC or returns.value is None:
                raise KernelSyntaxError(f"{message}\nEnd it with a `return` that is under no run-time `if` or loop.")
            with exits.unless_left(frame.tracer):  # Taichi lets these compile.
                printing.report(message, KernelAssertionError)
    return returns.result()
