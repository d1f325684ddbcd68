"""From a kernel's definition and arguments to its IR.

`trace(function, arguments, options)` takes one argument for each of `function.definition.parameters`:

    annotation                  argument
    Template                    the Python object itself
    a scalar type               an ir.Value of that type, usually an ir.Param
    MatrixType                  a flat, row-major sequence of those
    StructType, ArgPackType     a mapping from each member's name to its argument
    NDArray                     an arrays.ArrayView or arrays.StructArrayView

Fields are reached through `arrays.Indexable`. Errors are GliskErrors, with the user's position and calls.
What was read from Python is on `dependencies.tape`. The numbers that the paths in `changing` lead to become scalars of
the launch, from `first_slot` on. Apart from its `dependencies`, the trace keeps no reference to a template argument.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError, KernelTypeError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter.variables import describe, is_numeric, new_variable
from glisk.transpiler.frontend.state.context import Dependencies, Tracer, active_tracer, current
from glisk.transpiler.frontend.state.lessons import Lessons, Site, TraceAgain, Widths
from glisk.transpiler.frontend.state.tape import Tape
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.annotations import Annotation, NDArray, Template, TripletList
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, HostArray, PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct, StructType
from glisk.transpiler.frontend.values.triplets import Triplets
from glisk.transpiler.options import Options

# Enough Python frames for the deepest nesting and calls that the limits allow.
_RECURSION_LIMIT = 6000

# The scratch array, of shape (), that holds a result; or a list or struct of those; or None for no result.
StoredResult: TypeAlias = ir.Array | Struct | list["StoredResult"] | None

# What the library wants done to a kernel's code, once that is complete.
last_rewrites: WeakKeyDictionary[Tracer, Callable[[ir.Block], ir.Block]] = WeakKeyDictionary()


class Compiling:
    """When the latest trace began, until its shaders reach the driver."""

    since: float | None = None


@dataclass(frozen=True)
class Trace:
    kernel: ir.Kernel
    result: StoredResult
    dependencies: Dependencies

    def read_result(self, read: Callable[[ir.Array], HostArray]) -> Computed:
        """What the kernel returned, given a way to read the scalars of one of its scratch arrays."""
        return map_result(self.result, lambda array: result_value(array, read(array)))


def trace(
    function: Function,
    arguments: Sequence[object],
    options: Options,
    changing: frozenset[int] = frozenset(),
    first_slot: int = 0,
) -> Trace:
    """Trace again until each variable that began as an integer literal is wide enough, or must stay an integer."""
    # Here, so that `import glisk` does not wait for the interpreter.
    from glisk.transpiler.frontend.interpreter import calls
    from glisk.transpiler.frontend.interpreter.reads import Reads

    lessons, Compiling.since = Lessons(), time.perf_counter()

    def attempt(widths: Widths) -> tuple[Trace, Widths]:
        lessons.widths = widths
        while True:
            with contextlib.suppress(TraceAgain):
                tracer = Tracer(options, calls.call_function, lessons, Reads(Tape(changing, first_slot)))
                return _trace_once(function, arguments, tracer), tracer.widths

    widths: Widths = {}
    integers: set[Site] = set()
    one_by_one = False
    traced, wanted = attempt(widths)
    while sites := [site for site, _ in wanted if site not in integers]:
        tried = sites[:1] if one_by_one else sites
        wider = widths | {identity: scalar for identity, scalar in wanted.items() if identity[0] in tried}
        try:
            (traced, wanted), widths = attempt(wider), wider
        except GliskError:  # One of them is an index, say: there Python has no meaning, and Taichi truncates.
            integers.update(tried if len(set(tried)) == 1 else ())
            one_by_one = True
    return traced


def _trace_once(function: Function, arguments: Sequence[object], tracer: Tracer) -> Trace:
    from glisk.transpiler.frontend.interpreter import calls
    from glisk.transpiler.frontend.interpreter.early_returns import hoist_parallel_loops

    definition = function.definition
    token, recursion_limit = active_tracer.set(tracer), sys.getrecursionlimit()
    sys.setrecursionlimit(max(recursion_limit, _RECURSION_LIMIT))
    try:
        with calls.entered(function) as frame, np.errstate(all="ignore"):
            for position, (parameter, argument) in enumerate(zip(definition.parameters, arguments, strict=True)):
                if isinstance(parameter.annotation, Template):
                    tracer.reads.argument(position, parameter.name, argument)
                value = _argument(parameter.name, parameter.annotation, argument)
                if parameter.name in definition.assigned_names and not isinstance(parameter.annotation, Template):
                    value = new_variable(parameter.name, value)
                frame.define(parameter.name, value)
            frame.read_only = frozenset(frame.scopes[0])
            value = calls.run_body(frame)
            result = None if value is None else _store_result(value)
    except GliskError as error:
        raise error.with_traceback(None) from error.__cause__  # The compiler's frames would only hide the user's.
    finally:
        tracer.region.ended = True
        active_tracer.reset(token)
        sys.setrecursionlimit(recursion_limit)
    body = hoist_parallel_loops(tracer.builder.close(), tracer.options.fast_math)
    body = last_rewrites.pop(tracer, tuple)(body)
    kernel = ir.Kernel(function.__name__, body, definition.position(definition.node), tracer.constants.names())
    return Trace(kernel, result, tracer.dependencies)


def _argument(label: str, annotation: Annotation, argument: PythonValue) -> object:
    if isinstance(annotation, TripletList):
        return Triplets(label, argument)
    if isinstance(annotation, Template | NDArray):
        return argument
    if isinstance(annotation, StructType):
        members = {
            name: _argument(f"{label}_{name}", member, argument[name]) for name, member in annotation.members.items()
        }
        return Struct._over(annotation, members)
    if isinstance(annotation, MatrixType):
        (whole := current().builder.make(annotation.get_shape(), argument)).label(label)
        return Expr(whole)
    return Expr(argument)


def _store_result(value: object) -> StoredResult:
    if isinstance(value, Struct):
        return value._map(lambda _, member: _store_result(member))
    if isinstance(value, list | tuple):
        return [_store_result(part) for part in value]
    if not is_numeric(value):
        raise KernelTypeError(f"a kernel cannot return {describe(value)}")
    number = expr.load(value)
    array = ir.scratch(number.type, "result")
    current().builder.store(ir.Place(array), number)
    return array


def result_value(array: ir.Array, scalars: HostArray) -> Computed:
    data = np.asarray(scalars).astype(array.element.scalar.numpy).reshape(array.element.shape)
    return Matrix(data) if data.ndim else data.item()


def map_result(result: object, convert: Callable[[ir.Array], object]) -> Computed:
    """A stored result, with each of its scratch arrays converted."""
    if isinstance(result, ir.Array):
        return convert(result)
    if isinstance(result, Struct):
        return result._map(lambda _, member: map_result(member, convert))
    return [map_result(part, convert) for part in result] if isinstance(result, list) else None
