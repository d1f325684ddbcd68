"""More scalars than a dispatch can carry travel in a buffer."""

import numpy as np
import pytest

import glisk as ti
from glisk.runtime.devices import open_device

Long = ti.types.vector(520, ti.f32)


@pytest.fixture(params=["own device", "Metal"])
def device(request, init_options):
    if request.param == "Metal":
        request.getfixturevalue("on_metal")
    ti.init(**init_options)
    return open_device()


def test_each_launch_sees_its_own(device, monkeypatch):
    monkeypatch.setattr(device, "target", device.target.having(max_buffers=2))
    totals, counts = ti.field(ti.f32, 4), ti.field(ti.i64, 4)

    @ti.kernel
    def note(at: int, a: Long, wide: ti.i64, b: Long):
        totals[at] = a.dot(b)
        counts[at] = wide

    values = np.random.default_rng(0).integers(0, 9, (4, 2, 520)).astype(np.float32)
    for at, (a, b) in enumerate(values):
        note(at, a, 2**40 + at, b)
    assert totals.to_numpy().tolist() == values.prod(1).sum(1).tolist()
    assert counts.to_numpy().tolist() == [2**40 + at for at in range(4)]


def test_an_export_past_vulkans_push_constants_is_refused(ti, tmp_path):
    out = ti.Matrix.field(4, 4, ti.f32, ())

    @ti.kernel
    def compose(model: ti.math.mat4, view: ti.math.mat4, projection: ti.math.mat4):
        out[None] = projection @ view @ model

    with pytest.raises(ti.GliskError, match=r"test_large_arguments.py:\d+: `compose` needs 192 bytes .* only 128"):
        ti.export(tmp_path / "vulkan", compose, target="vulkan")
    for target in "glsl", "metal":
        assert ti.export(tmp_path / target, compose, target=target).exists()
