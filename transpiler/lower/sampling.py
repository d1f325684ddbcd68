"""Chooses who filters each texture: the device, or the arithmetic that the front end wrote out."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.rewrite import Rewriter

# The texture units that every driver has.
_UNITS = 16


def choose_filtering(task: ir.Task, compilation: Compilation) -> ir.Task:
    """A sampler reads a copy, made before the dispatch. So it is only for a texture that the kernel leaves alone."""
    textures = sampled(task.body, ops.FILTERED)
    if not textures:
        return task
    limits, written = compilation.capabilities, access.effects(task.body).writes
    suited = [
        array
        for array in textures
        if array.texture
        and array not in written
        and max(array.texture.shape) <= limits.max_texture[len(array.extents) - 1]
        and array.type.bytes(array.texture.shape) <= limits.max_buffer_bytes
    ]
    # Each takes a binding that cannot be shared.
    chooser = _Chooser(compilation.options.fast_math, suited[: min(_UNITS, limits.max_buffers // 2)])
    return task.with_body(chooser.block(task.body))


def sampled(body: ir.Block, op: ops.OpDef = ops.SAMPLE) -> list[ir.Array]:
    return list(dict.fromkeys(node.attribute for node in ir.walk(body) if isinstance(node, ir.Op) and node.op is op))


class _Chooser(Rewriter):
    def __init__(self, fast_math: bool, on_device: list[ir.Array]) -> None:
        super().__init__(fast_math)
        self._on_device = on_device

    def visit(self, node: ir.Node) -> ir.Value | None:
        if not (isinstance(node, ir.Op) and node.op is ops.FILTERED):
            return super().visit(node)
        computed, point = self.each(node.args)
        return self.op(ops.SAMPLE, point, attribute=node.attribute) if node.attribute in self._on_device else computed
