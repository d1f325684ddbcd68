"""Working with the other threads of a group, whose size `loop_config(block_dim=...)` sets."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from glisk.runtime import session
from glisk.transpiler import ir, language
from glisk.transpiler.errors import KernelSyntaxError, refuse
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values.arrays import ArrayView
from glisk.transpiler.frontend.values.datatypes import DataType, MatrixType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, ScalarName
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.tensors import Quantity
from glisk.transpiler.ir import ops
from glisk.transpiler.language import atomic_add, cast, f32, func, global_thread_idx, i32, select, u32
from glisk.transpiler.library import lanes
from glisk.transpiler.target import GLSL


def _barrier(fence: bool, wait: bool) -> None:
    builder = current("a barrier").builder
    builder.emit(ir.Barrier(fence, wait, position=builder.position))


class block:
    """The thread group: memory that its threads share, and barriers between them."""

    class SharedArray(ArrayView):
        """An array of scalars, vectors or matrices that the group shares. It starts undefined."""

        def __init__(self, shape: SupportsIndex | Sequence[SupportsIndex], dtype: DataType) -> None:
            current("`SharedArray`")
            extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
            if min(extents, default=1) < 1:
                raise KernelSyntaxError(f"a shared array cannot have the shape {extents}")
            element = dtype.ir_type if isinstance(dtype, MatrixType) else scalar_type(dtype)
            super().__init__(ir.Shared(element, "shared", extents))

    @staticmethod
    def sync() -> None:
        """Wait until every thread of the group is here, and see what they have written."""
        if len(current("a barrier").loops) > 1:
            lanes.wait_in_loop()
        else:
            _barrier(fence=True, wait=True)

    @staticmethod
    def mem_sync() -> None:
        """Order this thread's accesses to memory, without waiting."""
        _barrier(fence=True, wait=False)

    @staticmethod
    def thread_idx() -> Computed:
        """The number of this thread in its group."""
        return Expr(current("`thread_idx`").builder.op(ops.LANE))

    global_thread_idx = staticmethod(global_thread_idx)

    @staticmethod
    def sync_count_nonzero(predicate: Quantity) -> Computed:
        """`sync`, and how many threads of the group gave a non-zero `predicate`."""
        vote, count = cast(predicate != 0, i32), block.SharedArray(1, i32)
        block.sync()
        count[0] = 0
        block.sync()
        atomic_add(count[0], vote)
        block.sync()
        return +count[0]

    @staticmethod
    def sync_any_nonzero(predicate: Quantity) -> Computed:
        """`sync`, and whether any thread of the group gave a non-zero `predicate`."""
        return cast(block.sync_count_nonzero(predicate) > 0, i32)

    @staticmethod
    def sync_all_nonzero(predicate: Quantity) -> Computed:
        """`sync`, and whether every thread of the group gave a non-zero `predicate`."""
        return cast(block.sync_count_nonzero(predicate == 0) == 0, i32)


def _warp() -> lanes.Warp:
    device, is_serial = session.current().opened, current("a warp's operation").options.serial
    return lanes.Warp(device is not None and device.capabilities.subgroup_size == lanes.WIDTH and not is_serial)


def _shuffle_of(dtype: ScalarName, shuffle: Callable[[Quantity, Quantity], Computed]) -> Any:
    def function(mask: Quantity, val: Quantity, offset: Quantity) -> Computed:
        return shuffle(cast(val, dtype), offset)

    return staticmethod(function)


def _folds(op: ops.OpDef, combine: Callable[[Any, Any], Any]) -> tuple[Any, ...]:
    """The reduction, the inclusive scan and the exclusive scan."""

    def reduce(value: Quantity) -> Computed:
        return _warp().fold(value, combine, so_far=False)

    def inclusive(value: Quantity) -> Computed:
        return _warp().fold(value, combine, so_far=True)

    def exclusive(value: Quantity) -> Computed:
        totals, own = inclusive(value), lanes.lane()
        before = warp.active_mask() & (cast(1, u32) << own) - 1
        previous = _warp().shuffle(totals, select(before != 0, lanes.highest(before), own))
        return select(before != 0, previous, Expr(ir.const(totals.dtype, ops.identity(op, totals.dtype))))

    return tuple(map(staticmethod, (reduce, inclusive, exclusive)))


class subgroup:
    """The threads of a warp that are at this point of the code. On every device, a warp is 32 threads."""

    reduce_add, inclusive_add, exclusive_add = _folds(ops.ADD, operator.add)
    reduce_mul, inclusive_mul, exclusive_mul = _folds(ops.MUL, operator.mul)
    reduce_min, inclusive_min, exclusive_min = _folds(ops.MIN, language.min)
    reduce_max, inclusive_max, exclusive_max = _folds(ops.MAX, language.max)
    reduce_and, inclusive_and, exclusive_and = _folds(ops.AND, operator.and_)
    reduce_or, inclusive_or, exclusive_or = _folds(ops.OR, operator.or_)
    reduce_xor, inclusive_xor, exclusive_xor = _folds(ops.XOR, operator.xor)

    invocation_id = staticmethod(lanes.lane)
    memory_barrier = staticmethod(block.mem_sync)

    @staticmethod
    def group_size() -> int:
        return lanes.WIDTH

    @staticmethod
    def barrier() -> None:
        """Wait for them, and see what they have written."""
        lanes.wait(fence=True)

    @staticmethod
    def elect() -> Computed:
        """1 in the first of them, and 0 in the others."""
        return cast(lanes.lane() == lanes.lowest(warp.active_mask()), i32)

    @staticmethod
    def all_true(cond: Quantity) -> Computed:
        return cast(_warp().ballot(cond == 0) == 0, i32)

    @staticmethod
    def any_true(cond: Quantity) -> Computed:
        return cast(_warp().ballot(cond) != 0, i32)

    @staticmethod
    def all_equal(value: Quantity) -> Computed:
        same = subgroup.broadcast_first(value) == value
        return subgroup.all_true(same.all() if same.ndim else same)

    @staticmethod
    def shuffle(value: Quantity, index: Quantity) -> Computed:
        """`value` as the lane `index` has it."""
        return _warp().shuffle(value, index)

    broadcast = shuffle

    @staticmethod
    def broadcast_first(value: Quantity) -> Computed:
        return _warp().shuffle(value, lanes.lowest(warp.active_mask()))

    @staticmethod
    def shuffle_up(value: Quantity, offset: Quantity) -> Computed:
        """From the lane `offset` before this one; its own if there is none."""
        return _warp().shuffle_within(value, lanes.lane() - cast(offset, i32))

    @staticmethod
    def shuffle_down(value: Quantity, offset: Quantity) -> Computed:
        """From the lane `offset` after this one; its own if there is none."""
        return _warp().shuffle_within(value, lanes.lane() + cast(offset, i32))

    @staticmethod
    def shuffle_xor(value: Quantity, mask: Quantity) -> Computed:
        return _warp().shuffle_within(value, lanes.lane() ^ cast(mask, i32))


class warp:
    """The same threads, under CUDA's names. A `mask` has a bit for each lane that takes part."""

    shfl_sync_i32, shfl_sync_f32 = _shuffle_of(i32, subgroup.shuffle), _shuffle_of(f32, subgroup.shuffle)
    shfl_up_i32, shfl_up_f32 = _shuffle_of(i32, subgroup.shuffle_up), _shuffle_of(f32, subgroup.shuffle_up)
    shfl_down_i32, shfl_down_f32 = _shuffle_of(i32, subgroup.shuffle_down), _shuffle_of(f32, subgroup.shuffle_down)
    shfl_xor_i32 = _shuffle_of(i32, subgroup.shuffle_xor)

    @staticmethod
    def active_mask() -> Computed:
        """The lanes that are here."""
        return _warp().ballot(True)

    @staticmethod
    def ballot(predicate: Quantity) -> Computed:
        """Those whose `predicate` is not zero, as an `i32`."""
        return cast(_warp().ballot(predicate), i32)

    @staticmethod
    def all_nonzero(mask: Quantity, predicate: Quantity) -> Computed:
        return 1 - warp.any_nonzero(mask, predicate == 0)

    @staticmethod
    def any_nonzero(mask: Quantity, predicate: Quantity) -> Computed:
        return cast(_warp().ballot(predicate) & cast(mask, u32) != 0, i32)

    @staticmethod
    def unique(mask: Quantity, predicate: Quantity) -> Computed:
        """Whether `predicate` is zero in all of them, or in none."""
        return 1 - (warp.any_nonzero(mask, predicate) & warp.any_nonzero(mask, predicate == 0))

    @staticmethod
    @func
    def match_any(mask: Any, value: Any) -> Computed:
        """The lanes that have the same `value` as this one."""
        left, same = warp.active_mask(), cast(0, u32)
        while left:  # Once for each different value.
            first = subgroup.shuffle(value, lanes.lowest(left))
            matches = cast(warp.ballot((value == first) | (lanes.lane() == lanes.lowest(left))), u32)
            same = matches if matches >> lanes.lane() & 1 else same
            left &= ~matches
        return same & cast(mask, u32)

    @staticmethod
    def match_all(mask: Quantity, val: Quantity) -> Computed:
        """`mask` if they all have the same `val`, and otherwise 0."""
        mask = cast(mask, u32)
        first = subgroup.shuffle(val, lanes.lowest(warp.active_mask() & mask))
        return select(warp.all_nonzero(mask, first == val), mask, cast(0, u32))

    @staticmethod
    def sync(mask: Quantity) -> None:
        subgroup.barrier()


class grid:
    """All the threads of a loop."""

    @staticmethod
    def memfence() -> None:
        """Any thread that sees what this one writes afterwards also sees what it wrote before."""
        device = session.current().opened
        if device is not None and device.target.language is not GLSL:
            refuse(f"a fence between thread groups in {device.target.language.name}", "ti.simt.grid.memfence")
        _barrier(fence=True, wait=False)


__all__ = ["block", "grid", "subgroup", "warp"]
