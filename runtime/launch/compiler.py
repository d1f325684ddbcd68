"""The runtime's door to the passes and emitters, which load on first use so that `import glisk` is quick."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from glisk.runtime.devices.base import Device, Span
from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledKernel
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import f32, i32
from glisk.transpiler.options import Options
from glisk.transpiler.target import Target


def compile_kernel(
    kernel: ir.Kernel,
    options: Options,
    target: Target,
    scalars: Sequence[int | float] | None = None,
    gate: ir.Block = (),
) -> CompiledKernel:
    from glisk.transpiler import pipeline

    return pipeline.compile_kernel(kernel, options, target, scalars, gate)


def sources(compiled: CompiledKernel, target: str) -> list[str]:
    """Each task's shader, or its IR if `target` is "ir"."""
    from glisk.transpiler.ir.dump import format_task

    return list(map(format_task, compiled.scheduled)) if target == "ir" else [t.shader.source for t in compiled.tasks]


@cache
def warm_up(device: Device) -> None:
    """Run one tiny kernel, so that no user's first call pays for loading the templates and the driver's compiler."""
    builder, array, index = Builder(), ir.scratch(f32, "values", (4,)), ir.Index(i32, name="i")
    place = ir.Place(array, (index,))
    builder.store(place, builder.op(ops.ADD, builder.load(place), 1))
    loop = ir.Parallel(builder.close(), (index,), (ir.integer(0),), array.extents)
    kernel = ir.Kernel("warm_up", (loop,), ir.Position(__name__, 1))
    (task,) = compile_kernel(kernel, Options(), device.target).tasks
    (program,) = device.compile([task.shader])
    if not device.capabilities.software:  # whose every shader costs the same, the first included
        device.launch([(program, [Span(device.allocate(16), 0, 16)], [], 1)])
        device.wait()
