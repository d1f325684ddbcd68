"""Both compilers take the WGSL that is written for browsers. GLISK_WGSL_PROGRAMS sets how many are drawn."""

import os
import re
import runpy
from pathlib import Path

import pytest

from glisk.runtime import stream
from glisk.runtime.export.capture import Capture
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.script.steps import Launch
from glisk.transpiler.errors import CompilationError
from tests.differential.programs import sample
from tests.export.browser import needs_chromium
from tests.wgsl.compilers import naga_complaints, tint_complaints

pytestmark = [needs_chromium, pytest.mark.usefixtures("on_wgpu")]

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "workloads.py"))["ALL"]
PROGRAMS = int(os.environ.get("GLISK_WGSL_PROGRAMS", 60))


def sources_of(exported):
    return [task.shader.source for task in exported.compiled.tasks]


def check(sources):
    naga, tint = (complaints([*sources, "fn main("]) for complaints in (naga_complaints, tint_complaints))
    assert naga.pop() and tint.pop()
    refused = [f"{a}{b}\n{source}" for source, a, b in zip(sources, naga, tint, strict=True) if a or b]
    assert not refused, f"{len(refused)} of {len(sources)}:\n" + min(refused, key=len)


def test_the_workloads(ti):
    with stream.followed_by(capture := Capture(Compiler("wgsl", native=False))):
        for workload in WORKLOADS.values():
            workload(ti, small=True)[0]()
    kernels = {step.kernel for step in capture.recorded if isinstance(step, Launch)}
    check([source for kernel in kernels for source in sources_of(kernel)])


def test_random_kernels(ti, tmp_path):
    sources = []
    for number, program in enumerate(sample(PROGRAMS, "wgsl", None)):
        (path := tmp_path / f"program{number}.py").write_text(re.sub(r"\b([iuf])64\b", r"\g<1>32", program))
        names = runpy.run_path(str(path), {"ti": ti})
        try:
            sources += sources_of(Compiler("wgsl", native=False).compile_call(names["kernel"], names["arguments"]))
        except CompilationError:  # a literal that needed its 64 bits, or Python that is refused
            continue
    assert len(sources) > PROGRAMS
    check(sources)


def test_barriers_after_threads_have_left(ti):
    @ti.kernel
    def blur(x: ti.types.ndarray(ti.f32, ndim=1), rounds: ti.types.ndarray(ti.i32, ndim=1)):
        ti.loop_config(block_dim=64)
        for i in x:
            tile = ti.simt.block.SharedArray((64,), ti.f32)
            for _ in range(rounds[i // 64]):
                tile[i % 64] = x[i]
                ti.simt.block.sync()
                x[i] = tile[(i + 1) % 64]
                ti.simt.block.sync()
            ti.atomic_max(rounds[i // 64], 0)  # so the compilers cannot take the count for uniform

    check(blur.shaders(ti.types.ndarray(ti.f32, ndim=1), ti.types.ndarray(ti.i32, ndim=1), target="wgsl"))


@pytest.mark.parametrize("dtype", ["f64", "i64"])
def test_what_a_browser_lacks_is_refused_by_line(ti, dtype):
    values = ti.field(getattr(ti, dtype), 4)

    @ti.kernel
    def double():
        for i in values:
            values[i] *= 2

    with pytest.raises(CompilationError, match=rf"test_compilers.py:\d+: WebGPU has no {dtype}"):
        ti.export("unwritten", double, target="wgsl")
