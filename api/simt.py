"""Working with the other threads of a group, whose size `loop_config(block_dim=...)` sets."""

import operator
from collections.abc import Sequence
from typing import SupportsIndex

from glisk.runtime.left_out import LeftOut
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values.arrays import ArrayView
from glisk.transpiler.frontend.values.datatypes import DataType, MatrixType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.tensors import Quantity
from glisk.transpiler.ir import ops
from glisk.transpiler.language import atomic_add, cast, global_thread_idx, i32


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


warp = LeftOut("ti.simt.warp", "`simt.warp`")
subgroup = LeftOut("ti.simt.subgroup", "`simt.subgroup`")
grid = LeftOut("ti.simt.grid", "`simt.grid`")

__all__ = ["block"]
