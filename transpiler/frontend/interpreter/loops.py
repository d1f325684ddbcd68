"""`for` and `while`: unrolled, serial or parallel."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import operator
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GeneratorType

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.function import Kind
from glisk.transpiler.frontend.interpreter import holders, intrinsics, native
from glisk.transpiler.frontend.interpreter.conditionals import condition_of
from glisk.transpiler.frontend.interpreter.expressions import bind, calls, evaluate
from glisk.transpiler.frontend.interpreter.frame import Flow, Frame, Loop
from glisk.transpiler.frontend.interpreter.items import is_lazy, items_of
from glisk.transpiler.frontend.interpreter.variables import describe, new_variable, pinned, settled
from glisk.transpiler.frontend.state import exits
from glisk.transpiler.frontend.state.context import LoopConfig
from glisk.transpiler.frontend.state.faults import forbid
from glisk.transpiler.frontend.state.limits import MAX_STATEMENTS
from glisk.transpiler.frontend.state.nests import TOO_MANY_ITERATIONS, Nest, loop_nest, serial_loop
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.arithmetic import Term, convert
from glisk.transpiler.frontend.values.arrays import Indexable, View
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.iteration import Generator, Grouped, NDRange, grouped
from glisk.transpiler.frontend.values.structs import is_place
from glisk.transpiler.ir import ops, types

Body = Callable[[], Flow]

# Rounds of an unrolled loop from which the size of the rest is judged.
_SAMPLE = 4


class NestedArrayLoop(KernelSyntaxError, RuntimeError):
    pass


def run_while(frame: Frame, node: ast.While, body: Body) -> Flow:
    _refuse_else(node)
    builder, position = frame.tracer.builder, frame.tracer.builder.position
    with exits.loop_body(lambda block: ir.While(block, position=position)) as loop, frame.scope():
        # With an exit for each part of `a and b`, the body can reuse what the tests have computed.
        is_endless, whole = True, node.test
        for test in whole.values if isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And) else [whole]:
            condition = condition_of(evaluate(frame, test), "`while`")
            is_endless &= condition is True
            if isinstance(condition, ir.Value):
                builder.branch(builder.op(ops.NOT, condition), (ir.Break(position=position),))
            elif not condition:
                builder.emit(ir.Break(position=position))
                break
        with _jumps(frame):
            body()
    return Flow.LEFT if is_endless and not loop.has_break else Flow.ONWARD


def run_for(frame: Frame, node: ast.For, body: Body) -> Flow:
    _refuse_else(node)
    _refuse_inner_static(frame, node.iter)
    if calls(frame, node.iter, intrinsics.static):
        return _unroll(
            frame, node, evaluate(frame, node.iter), body, functools.partial(_define_static_item, frame, node)
        )
    config, frame.tracer.loop_config = frame.tracer.loop_config, LoopConfig()
    if isinstance(node.iter, ast.Call) and calls(frame, node.iter, range):
        source: object = slice(*_range_arguments(frame, node.iter))
    else:
        source = evaluate(frame, node.iter)
    if isinstance(source, range | slice):
        _run_range(frame, node, source, config, body)
    elif isinstance(source, Generator):
        _run_generator(frame, node, source, body)
    elif isinstance(source, NDRange | Grouped | Indexable):
        _run_nest(frame, node, source, config, body)
    elif hasattr(source, "__iter__"):
        return _unroll(frame, node, source, body, functools.partial(_define_item, frame, node))
    else:
        raise KernelTypeError(f"cannot loop over {describe(source)}")
    return Flow.ONWARD


def _refuse_else(node: ast.For | ast.While) -> None:
    if node.orelse:
        raise KernelSyntaxError("a kernel's loop cannot have an `else`\nSet a variable before each `break` instead.")


def _refuse_inner_static(frame: Frame, header: ast.expr) -> None:
    if isinstance(header, ast.Call) and len(header.args) == 1 and calls(frame, header.args[0], intrinsics.static):
        if calls(frame, header, intrinsics.static) or calls(frame, header, grouped):
            raise KernelSyntaxError("`ti.static` goes once, outermost: `ti.static(ti.grouped(ti.ndrange(...)))`")


def _unroll(frame: Frame, node: ast.For, source: object, body: Body, define: Callable[[str, object], None]) -> Flow:
    tracer, copies, flow = frame.tracer, frame.tracer.copies, Flow.ONWARD
    if isinstance(source, Grouped):
        _index_names(node.target, 0, is_grouped=True, is_ndrange=True)
    items = _items(frame, node, source)
    count = len(items) if isinstance(items, list) else 0
    tracer.copies *= max(count, 1)
    frame.loops.append(Loop(frame.branch_depth))
    cheapest, change_count = MAX_STATEMENTS, tracer.objects.change_count
    for done, item in enumerate(items, 1):
        before = tracer.statement_count
        with exits.unless_left(tracer), frame.scope():
            bind(frame, node.target, item, define)
            flow = body()
        if flow in (Flow.LEFT, Flow.STATIC_BREAK):
            break
        if tracer.objects.change_count > change_count and _has_changed(source, items):
            raise KernelSyntaxError(f"the {type(source).__name__} changes while it is looped over\nLoop over a copy.")
        cheapest = min(cheapest, tracer.statement_count - before)
        if done >= _SAMPLE:  # Refuse now what would pass the limit much later.
            tracer.count_statements(0, expected=max(count - done, 0) * cheapest)
    frame.loops.pop()
    tracer.copies = copies
    return Flow.LEFT if flow is Flow.LEFT else Flow.ONWARD


def _items(frame: Frame, node: ast.For, source: object) -> Iterable[object]:
    """The user's generators take turns with the loop's body, which may write what they read."""
    tracer, builder = frame.tracer, frame.tracer.builder
    if not isinstance(source, GeneratorType) and not (is_lazy(source) and holders.has_methods(source)):
        return items_of(frame, source, tracer.copies)
    if not any(isinstance(each, ast.Return | ast.Yield) for each in ast.walk(node)):
        iterator, end = native.run(frame, iter, [source]), object()
        pulls = (native.run(frame, next, [iterator, end]) for _ in itertools.count())
        return itertools.takewhile(lambda item: item is not end, pulls)
    start, cell_count = len(builder.current), len(tracer.cells)
    items = items_of(frame, source, tracer.copies)
    writes = (each for each in ir.walk(tuple(builder.current[start:])) if isinstance(each, ir.Store | ir.Atomic))
    if any(tracer.cells.get(write.place.root, -1) < cell_count for write in writes):
        raise KernelSyntaxError("a loop that can be left early needs a generator that writes to be a @ti.func")
    return items


def _has_changed(source: object, items: Iterable[object]) -> bool:
    if not isinstance(source, list | deque | dict | set) or not isinstance(items, list):
        return False
    return len(source) != len(items) or any(map(operator.is_not, source, items))


def _define_item(frame: Frame, node: ast.For, name: str, item: object) -> None:
    """As in Python, assigning to the loop's variable leaves the list alone, while a vector can change in place."""
    if name not in frame.definition.assigned_names or not _rebinds(node, name, isinstance(item, list)):
        frame.define_loop_variable(name, pinned(item) if isinstance(item, Expr) and not item.ndim else item)
    elif any(ast.unparse(each).startswith((f"{name}[", f"{name}.")) for each in _targets(node)):
        raise KernelSyntaxError(f"the loop assigns both to `{name}` and to a part of it\nCopy it to a new variable.")
    else:
        frame.define_loop_variable(name, new_variable(name, item))


def _define_static_item(frame: Frame, node: ast.For, name: str, item: object) -> None:
    """The variable is the item itself. Assigning to it is plainly meant only in `ti.static((a, b))`."""
    if is_place(item) and name in frame.definition.assigned_names:
        is_listed = any(isinstance(each, ast.List | ast.Tuple) for each in ast.walk(node.iter))
        if not is_listed and _rebinds(node, name, changes_in_place=not isinstance(item, Expr) or item.ndim > 0):
            raise KernelSyntaxError(
                f"assigning to `{name}` would change the list in Taichi, but not in Python\n"
                "To change the list, assign to `items[k]`. To leave it alone, drop `ti.static`."
            )
    frame.define_loop_variable(name, item)


def _targets(loop: ast.For) -> list[ast.AST]:
    nodes = (each for statement in loop.body for each in ast.walk(statement))
    return [each for each in nodes if isinstance(getattr(each, "ctx", None), ast.Store)]


def _rebinds(loop: ast.For, name: str, changes_in_place: bool) -> bool:
    """Whether the body gives the name another object. `+=` does, unless the object changes in place."""
    updated = [each.target for each in ast.walk(loop) if isinstance(each, ast.AugAssign) and changes_in_place]
    return any(isinstance(each, ast.Name) and each.id == name and each not in updated for each in _targets(loop))


def _is_parallel(frame: Frame, node: ast.For, config: LoopConfig) -> bool:
    if not frame.tracer.at_top_level or config.serial:
        return False
    # A function must work wherever it is called, and threads cannot leave a loop for one another.
    leaves = _breaks(node.body) or any(isinstance(each, ast.Return) for each in ast.walk(node))
    return frame.definition.kind is Kind.KERNEL or not leaves


@contextlib.contextmanager
def _jumps(frame: Frame, may_break: bool = True) -> Iterator[None]:
    """Let `break` and `continue` act on the run-time loop that has just been opened."""
    builder, loop = frame.tracer.builder, frame.tracer.loops[-1]

    def on_break() -> None:
        if loop.parallel or not may_break:
            raise KernelSyntaxError(
                "cannot break out of a parallel loop\n"
                "Loop over a `range` or `ndrange`, with `ti.loop_config(serialize=True)` before it."
            )
        loop.has_break = True
        builder.emit(ir.Break(position=builder.position))

    def on_continue() -> None:
        builder.emit(ir.Continue(position=builder.position))

    frame.loops.append(Loop(frame.branch_depth, on_break, on_continue))
    yield
    frame.loops.pop()


def _run_body(frame: Frame, node: ast.For, value: object, body: Body) -> None:
    def define(name: str, part: object) -> None:
        is_assigned = name in frame.definition.assigned_names
        frame.define_loop_variable(name, new_variable(name, part) if is_assigned else part)

    with frame.scope():
        bind(frame, node.target, value, define)
        body()


def _range_arguments(frame: Frame, call: ast.Call) -> list[object]:
    arguments = evaluate(frame, ast.copy_location(ast.List(call.args, ast.Load()), call))
    assert isinstance(arguments, list)
    if not 1 <= len(arguments) <= 3 or call.keywords:
        raise KernelSyntaxError(f"`range` takes one, two or three arguments, not {len(arguments)}")
    return [0, arguments[0], 1] if len(arguments) == 1 else [*arguments, 1][:3]


def _index_type(frame: Frame, bounds: Sequence[object]) -> types.Scalar:
    """i32, unless a bound may need more."""
    wide = False
    for bound in map(expr.term, bounds):
        if isinstance(bound, ir.Value) and bound.type.shape:
            raise KernelTypeError(f"`range` takes scalars, not {bound.type}\nFor several indices, use `ti.ndrange`.")
        if bound.type.scalar.is_float if isinstance(bound, ir.Value) else isinstance(bound, float):
            where = frame.definition.position(frame.node)
            warnings.warn_explicit("a float bound of `range` is truncated", UserWarning, where.file, where.line)
        else:
            wide |= _is_wide(bound)
    return types.i64 if wide else types.i32


def _is_wide(bound: Term) -> bool:
    return expr.unwidened(bound).type.scalar.bits == 64 if isinstance(bound, ir.Value) else abs(bound) > types.i32.max


def _run_range(frame: Frame, node: ast.For, source: range | slice, config: LoopConfig, body: Body) -> None:
    if not isinstance(node.target, ast.Name):
        raise KernelSyntaxError("a `range` loop has one variable\nFor several, use `ti.ndrange`.")
    b, name, parallel = frame.tracer.builder, node.target.id, _is_parallel(frame, node, config)
    scalar = _index_type(frame, (source.start, source.stop, source.step))
    start, stop, step = (expr.load(bound, scalar) for bound in (source.start, source.stop, source.step))
    if isinstance(step, ir.Const) and step.value == 0:
        raise KernelSyntaxError("the step of `range` cannot be zero")
    for bound in map(expr.term, (source.start, source.stop, source.step) if scalar is types.i32 else ()):
        if isinstance(bound, ir.Value) and bound.type is types.u32:
            forbid(b.op(ops.GT, bound, scalar.max), "a bound of `range` does not fit in i32\nCast it to `ti.i64`.")
    with contextlib.ExitStack() as loop:
        if not parallel and _cannot_wrap(stop, step):
            index = loop.enter_context(serial_loop(name, start, stop, step))
        elif step is ir.integer(1):
            (index,) = loop.enter_context(loop_nest([name], [(start, stop)], True, group_size=config.group_size))
        else:
            bounds = [(ir.integer(0), _trip_count(frame, start, stop, step))]
            (trip,) = loop.enter_context(loop_nest([f"{name}_trip"], bounds, parallel, group_size=config.group_size))
            index = b.op(ops.ADD, start, b.op(ops.MUL, b.cast(trip, scalar), step)).label(name)
        with _jumps(frame):
            _run_body(frame, node, expr.widened(index), body)


def _trip_count(frame: Frame, start: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
    b = frame.tracer.builder
    forbid(b.op(ops.EQ, step, 0), "the step of `range` is zero")
    # Unsigned, the distance between any two bounds fits.
    unsigned, ascends = types.SCALARS[f"u{step.type.scalar.bits}"], b.op(ops.GT, step, 0)
    low, high = b.op(ops.SELECT, ascends, start, stop), b.op(ops.SELECT, ascends, stop, start)
    distance = b.op(ops.SUB, b.cast(high, unsigned), b.cast(low, unsigned))
    stride = b.op(ops.MAX, b.cast(b.op(ops.ABS, step), unsigned), 1)
    count = b.op(ops.ADD, b.op(ops.TRUNC_DIV, b.op(ops.SUB, distance, 1), stride), 1)
    count = b.op(ops.SELECT, b.op(ops.AND, b.op(ops.LT, low, high), b.op(ops.NE, step, 0)), count, 0)
    if _most_trips(low, high, stride) > types.i32.max:
        forbid(too_many := b.op(ops.GT, count, types.i32.max), TOO_MANY_ITERATIONS)
        count = b.op(ops.SELECT, too_many, 0, count)
    return b.cast(b.op(ops.MIN, count, types.i32.max), types.i32)


def _most_trips(low: ir.Value, high: ir.Value, stride: ir.Value) -> int:
    extremes = (low, low.type.scalar.min), (high, high.type.scalar.max), (stride, 1)
    first, last, step = (int(value.value if isinstance(value, ir.Const) else worst) for value, worst in extremes)
    return -((first - last) // step)


def _cannot_wrap(stop: ir.Value, step: ir.Value) -> bool:
    """Whether adding the step until the index passes `stop` stays within the index's type."""
    if not isinstance(step, ir.Const):
        return False
    scalar = stop.type.scalar
    return abs(step.value) == 1 or isinstance(stop, ir.Const) and scalar.min <= stop.value + step.value <= scalar.max


def _run_nest(frame: Frame, node: ast.For, source: object, config: LoopConfig, body: Body) -> None:
    tracer, is_grouped = frame.tracer, isinstance(source, Grouped)
    source = source.source if isinstance(source, Grouped) else source
    if isinstance(source, NDRange):
        bounds = [_axis(frame, start, stop) for start, stop in source.bounds]
    elif not isinstance(source, Indexable):
        raise KernelTypeError(f"`grouped` takes a field, an ndarray or an `ndrange`, not {describe(source)}")
    elif not tracer.at_top_level and not isinstance(source, View):
        raise NestedArrayLoop(
            "a loop over a field must be outermost, under no `if` or other loop\n"
            "Here, loop over `ti.ndrange(*x.shape)`."
        )
    else:
        bounds = source._kernel_view().bounds()
    names = _index_names(node.target, len(bounds), is_grouped, isinstance(source, NDRange))
    parallel = _is_parallel(frame, node, config)
    if isinstance(source, NDRange):
        nest: Nest = loop_nest(names, bounds, parallel, _breaks(node.body), config.group_size)
    else:
        nest = source._kernel_view().cells(names, parallel, config.group_size)
    with nest as indices:
        parts = [expr.widened(index) for index in indices]
        value = expr.to_expr(parts) if is_grouped else parts[0] if isinstance(node.target, ast.Name) else parts
        with _jumps(frame, may_break=isinstance(source, NDRange)):
            _run_body(frame, node, value, body)


def _axis(frame: Frame, start: int | Expr, stop: int | Expr) -> tuple[ir.Value, ir.Value]:
    """One range of an `ndrange`, in i32. If a bound does not fit, that is reported and the range is empty."""
    b, first, last = frame.tracer.builder, expr.index_value(start), expr.index_value(stop)
    end = last
    for bound, narrow in ((expr.term(start), first), (expr.term(stop), last)):
        if not isinstance(bound, ir.Value):
            misfit: ir.Value = ir.const(types.u1, not types.i32.min <= bound <= types.i32.max)
        elif expr.unwidened(bound).type.scalar.max > types.i32.max:
            misfit = b.op(ops.NE, convert(bound), b.cast(narrow, bound.type.scalar))
        else:
            continue
        forbid(misfit, "a bound of `ndrange` does not fit in i32\nUse `range`, which counts in i64.")
        end = b.op(ops.SELECT, misfit, first, end)
    return first, end


def _index_names(target: ast.expr, rank: int, is_grouped: bool, is_ndrange: bool) -> list[str]:
    names = [ast.unparse(each) for each in (target.elts if isinstance(target, ast.Tuple | ast.List) else [target])]
    if is_grouped:
        if len(names) != 1:
            raise KernelSyntaxError("a `grouped` loop has one variable, which holds all the indices")
        return [f"{names[0]}_{axis}" for axis in range(rank)]
    if len(names) != rank:
        raise (KernelSyntaxError if is_ndrange else KernelIndexError)(
            f"the loop has {rank} dimensions, but {len(names)} variables\nFor one vector of indices, use `ti.grouped`."
        )
    return names


def _breaks(statements: Sequence[ast.stmt]) -> bool:
    """Whether a loop with this body has a `break` of its own."""
    return any(
        isinstance(node, ast.Break) or isinstance(node, ast.If) and _breaks(node.body + node.orelse)
        for node in statements
    )


def _run_generator(frame: Frame, node: ast.For, generator: Generator, body: Body) -> None:
    """The loop's body runs at each `yield`, inside the generator's own loops."""
    tracer = frame.tracer
    whole_loop = exits.Exit(tracer)

    def on_yield(value: object) -> None:
        one_round = exits.Exit(tracer)
        frame.loops.append(Loop(frame.branch_depth, whole_loop.take, one_round.take))
        with one_round.stretch(), frame.blamed():
            _run_body(frame, node, settled(value), body)
        frame.loops.pop()

    with whole_loop.stretch(), tracer.serial():
        generator.run(on_yield)
