"""What the lowerings of sparse and quantised fields share: known values, and checked subscripts."""

from __future__ import annotations

from collections.abc import Sequence

from glisk.runtime import session
from glisk.runtime.arrays.captures import VIRTUAL
from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.forward import Forwarder
from glisk.transpiler.options import Options
from glisk.transpiler.target import GLSL, portable


def confined(
    b: Builder, bounds: ir.Bounds, indices: Sequence[Value], reports: bool = True
) -> tuple[list[Value], Value]:
    """The nearest coordinates that are in range, counted from 0; and whether those are the ones that were meant."""
    indices = [_respelt(b, index) for index in indices]
    axes = list(zip(indices, bounds.starts, bounds.extents, strict=True))
    if reports and indices and session.current().options.check_out_of_bound:
        inside = b.op(ops.INSIDE, *indices, attribute=bounds)
    else:
        inside = b.all_of(b.within(index, start, ir.integer(extent)) for index, start, extent in axes)
    return [b.op(ops.MIN, b.op(ops.MAX, b.op(ops.SUB, index, start), 0), n - 1) for index, start, n in axes], inside


class _CautiousForwarder(Forwarder):
    """No index has been checked yet, and a sparse field can change unseen. So of memory, it forwards only constants."""

    written: set[ir.Root]

    def _remember(self, place: Place, value: Value | None, stored: bool) -> None:
        root = place.root
        is_constant = (
            isinstance(root, ir.Array) and root.slot != VIRTUAL and not root.grows and root not in self.written
        )
        if is_constant or isinstance(root, ir.Cell):
            super()._remember(place, value, stored)


def _respelt(b: Builder, index: Value) -> Value:
    """As a term plus a constant, so that the cells of a stencil share their arithmetic."""
    form = linear(index)
    match list(form.terms):
        case [((value, component), 1)] if abs(form.constant) < 2**31:
            return b.op(ops.ADD, value if component is None else b.component(value, component), form.constant)
    return index


class VirtualRewriter(Rewriter):
    """Rewrites `forwarded`: the kernel with values in place of its variables, so that equal indices are one value."""

    def __init__(self, kernel: ir.Kernel) -> None:
        options = session.current().options
        super().__init__(options.fast_math)
        self.forwarder = _CautiousForwarder(Compilation(Options(fast_math=options.fast_math), portable(GLSL)))
        self.forwarder.written = access.effects(kernel.body).writes
        self.forwarded = self.forwarder.block(kernel.body)

    def coordinates(
        self, array: ir.Array, indices: Sequence[Value], is_write: bool, reports: bool = True
    ) -> tuple[list[Value], Value]:
        shape = tuple(extent or 0 for extent in array.type.shape)
        return confined(self, ir.Bounds(array.name, array.starts, shape, True, is_write), indices, reports)

    def components_of(self, place: Place, is_write: bool) -> tuple[list[Value], Value]:
        """The row-major numbers of a place's components, and whether they exist."""
        shape = place.root.element.shape
        if not place.path:
            return list(map(ir.integer, range(place.root.element.size))), self.all_of([])
        if (number := ir.component(shape, place.path)) is not None:
            return [ir.integer(number)], self.all_of([])
        path, exists = confined(self, ir.Bounds(place.root.name, (0,) * len(shape), shape, False, is_write), place.path)
        return [path[0] if len(path) == 1 else self.op(ops.ADD, self.op(ops.MUL, path[0], shape[1]), path[1])], exists
