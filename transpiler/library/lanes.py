"""Warps: 32 neighbouring threads of a group, which trade values and vote.

A device whose subgroups are that size does both itself. On any other they go through shared memory, between barriers,
and the loop is rewritten so that all of a group's threads come to each barrier.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.faults import forbid
from glisk.transpiler.frontend.trace import last_rewrites
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import Scalar, f32, f64, i32, u1, u32, u64
from glisk.transpiler.language import atomic_or, bit_cast, cast, clz, select
from glisk.transpiler.lower import lockstep
from glisk.transpiler.options import Options
from glisk.transpiler.schedule.threads import MANAGED_GROUP_SIZE
from glisk.transpiler.target import Capabilities

WIDTH = 32

# A scalar for each thread of the largest group. Floats stay floats, or derivatives would pass for zero.
_SLOTS = {scalar: ir.Shared(scalar, f"warp_{scalar}", (Capabilities.max_group_size,)) for scalar in (u32, f32, f64)}


def lane() -> Computed:
    return _thread() & (WIDTH - 1)


def highest(mask: Computed) -> Computed:
    """The last lane in a mask that is not empty."""
    return cast(WIDTH - 1 - clz(mask), i32)


def lowest(mask: Computed) -> Computed:
    return highest(mask & (~mask + 1))


def _thread() -> Computed:
    return Expr(current("a warp's operation").builder.op(ops.LANE))


def _slot(thread: Computed, scalar: Scalar) -> Expr:
    """The mask changes nothing, but proves that the index needs no check."""
    return Expr.at(Place(_SLOTS[scalar], (expr.load(thread & Capabilities.max_group_size - 1, i32),)))


def wait(fence: bool = False) -> None:
    """A barrier that any of a group's threads may pass by."""
    builder = _builder()
    builder.emit(_Meeting(fence, position=builder.position))


def wait_in_loop() -> None:
    """A barrier for the whole group. In a loop, Mesa goes wrong at one that the last group's surplus threads miss."""
    builder = _builder()
    builder.emit(_Repeated(fence=True, position=builder.position))


def _builder() -> Builder:
    tracer = current("a warp's operation")
    last_rewrites[tracer] = functools.partial(_in_lockstep, options=tracer.options)
    return tracer.builder


class Warp:
    """What the threads do that are at this point of the code. A lane that is not has no value to give."""

    def __init__(self, is_native: bool, is_trusted: bool = False) -> None:
        self._is_native, builder = is_native, _builder()
        if is_native and not is_trusted:  # An export may run on another device.
            differs = builder.op(ops.NE, builder.op(ops.SUBGROUP_LANE), expr.load(lane()))
            forbid(differs, f"`ti.simt` was compiled for subgroups of {WIDTH} threads, which this device does not have")

    def ballot(self, predicate: Computed) -> Computed:
        """A bit for each lane that is here, and whose `predicate` is not zero."""
        holds = cast(predicate, u1)
        if self._is_native:
            return Expr(current().builder.op(ops.BALLOT, expr.load(holds)))
        votes = _slot(_thread() & -WIDTH, u32)
        wait()
        votes._assign(0)
        wait()
        atomic_or(votes, cast(holds, u32) << lane())
        wait()
        return votes._snapshot()

    def shuffle(self, value: Computed, source: Computed) -> Computed:
        """`value` as the lane `source`, modulo 32, has it."""
        value, source, builder = expr.to_expr(value), cast(source, i32) & (WIDTH - 1), current().builder
        scalar = value.dtype
        if value.ndim:
            parts = [self.shuffle(Expr(part), source)._load() for part in builder.components(value._load())]
            return Expr(builder.make(value.get_shape(), parts))
        if scalar.bits == 64 and scalar is not f64:
            low, high = (cast(self.shuffle(cast(bit_cast(value, u64) >> by, u32), source), u64) for by in (0, 32))
            return bit_cast(high << 32 | low, scalar)
        if scalar.bits < 32:
            return cast(self.shuffle(cast(value, f32 if scalar.is_float else i32), source), scalar)
        if self._is_native and scalar is not f64:
            return Expr(builder.op(ops.SHUFFLE, value._load(), source._load()))
        carrier = scalar if scalar.is_float else u32
        wait()
        _slot(_thread(), carrier)._assign(cast(value, carrier))
        wait()
        return cast(_slot(_thread() & -WIDTH | source, carrier)._snapshot(), scalar)

    def shuffle_within(self, value: Computed, source: Computed) -> Computed:
        """Likewise, but a lane keeps its own value if `source` is beyond either end of the warp."""
        return self.shuffle(value, select(cast(source, u32) < WIDTH, cast(source, i32), lane()))

    def fold(self, value: Computed, combine: Callable[[Computed, Computed], Computed], so_far: bool) -> Computed:
        """The values of all the lanes that are here, combined; or with `so_far`, of those up to this one.

        Each round joins two neighbouring spans. The last lane that is here in a span has the whole of its total.
        """
        value, own, here = expr.to_expr(value), lane(), self.ballot(True)
        for span in (1 << bit for bit in range(5)):
            others = here & cast((1 << span) - 1, u32) << ((own ^ span) & -span)
            joins = (others != 0) & (own & span != 0) if so_far else others != 0
            theirs = self.shuffle(value, select(joins, highest(others), own))
            value = select(joins, combine(theirs, value), value)
        return value


class _Meeting(ir.Barrier):
    pass


class _Repeated(ir.Barrier):
    pass


class _Stepper(lockstep.Stepper):
    """This runs before the checks are added, so an idle thread must skip whatever they could report."""

    def __init__(self, options: Options, body: Block) -> None:
        super().__init__(options.fast_math, lockstep.uniform_values(body, set()))
        self._checks_nan = options.check_nan

    def _may_fail(self, node: Node) -> bool:
        if isinstance(node, ir.Load):
            return bool(node.place.operands)
        if not isinstance(node, ir.Op) or node.op is ops.MEMBER:
            return False
        return node.op.divides or node.op is ops.EXTRACT or self._checks_nan

    def _in_step(self, block: Sequence[Node]) -> None:
        for may_fail, nodes in itertools.groupby(block, self._may_fail):
            if not may_fail:
                super()._in_step(list(nodes))
            for node in nodes if may_fail else ():
                self._if_live(node, ())

    def op(self, op: ops.OpDef, *args: Value | int | float, attribute: object = None) -> Value:
        if op is not ops.ANY_IN_GROUP:  # Only WGSL has that.
            return super().op(op, *args, attribute=attribute)
        wish, anyone = args[0], Place(_SLOTS[u32], (ir.integer(0),))
        assert isinstance(wish, Value)
        self.emit(ir.Barrier())
        self.store(anyone, ir.const(u32, 0))
        self.emit(ir.Barrier())
        with self.when(wish):
            self.store(anyone, ir.const(u32, 1))
        self.emit(ir.Barrier())
        return self.op(ops.NE, self.load(anyone), 0)


def _needs_lockstep(loop: ir.Parallel, known: set[Value]) -> bool:
    """Where the host does not know a loop's bounds, its groups have a barrier between their turns."""
    nodes = list(ir.walk(loop.body))
    is_native = any(isinstance(node, ir.Op) and node.op is ops.SUBGROUP_LANE for node in nodes)
    if is_native and not known.issuperset(loop.operands) or any(isinstance(node, _Meeting) for node in nodes):
        return True
    return any(isinstance(node, _Repeated) for node in nodes) and not _fills_its_groups(loop)


def _fills_its_groups(loop: ir.Parallel) -> bool:
    factors = (math.gcd(_factor(start), _factor(stop)) for start, stop in zip(loop.starts, loop.stops, strict=True))
    return math.prod(factors) % (loop.group_size or MANAGED_GROUP_SIZE) == 0


def _factor(value: Value) -> int:
    """A number that is sure to divide `value`."""
    if isinstance(value, ir.Op) and value.op is ops.MUL:
        return math.prod(map(_factor, value.args))
    return int(value.value) if isinstance(value, ir.Const) else 1


def _in_lockstep(kernel: Block, options: Options) -> Block:
    b, known = Builder(options.fast_math), lockstep.uniform_values(kernel, set())
    for node in kernel:
        if isinstance(node, ir.Parallel) and node.indices and _needs_lockstep(node, known):
            node = _in_whole_groups(node, b, _Stepper(options, node.body))
        b.emit(node)
    return b.close()


def _in_whole_groups(loop: ir.Parallel, before: Builder, b: _Stepper) -> ir.Parallel:
    """The last group's surplus threads must come to the barriers too, so the first axis grows to take them in."""
    before.position = b.position = loop.position
    ends = zip(loop.stops, loop.starts, strict=True)
    first, *others = (before.op(ops.MAX, before.op(ops.SUB, stop, start), 0) for stop, start in ends)
    size = loop.group_size or MANAGED_GROUP_SIZE
    step = size // math.gcd(size, math.prod(each.value for each in others if isinstance(each, ir.Const)))
    grown = before.op(ops.MUL, before.op(ops.FLOOR_DIV, before.op(ops.ADD, first, step - 1), step), step)
    if others:
        count = functools.reduce(functools.partial(b.op, ops.MUL), others, first)
        b.branch(b.op(ops.GE, b.op(ops.SUB, b.op(ops.THREAD), b.op(ops.LANE)), count), (ir.Continue(),))
    b.flagged(loop.body, "live", b.op(ops.LT, loop.indices[0], loop.stops[0]), ir.Continue)
    return replace(loop, body=b.close(), stops=(before.op(ops.ADD, loop.starts[0], grown), *loop.stops[1:]))
