"""Arrays that are larger than one binding. Most tests pretend that a binding is small."""

import math

import numpy as np
import pytest

from glisk.runtime import session
from glisk.transpiler.lower import windows
from glisk.transpiler.target import Capabilities
from tests.differential.programs import sample
from tests.differential.test_programs import agree

LIMIT = 4096


@pytest.fixture(params=["plain", "gpu-like"])
def ti(ti, request, monkeypatch):
    """The device itself still takes buffers of any size."""
    device = session.current().device
    allocate, real = device.allocate, device.target
    target = real.as_gpu().having(resident_threads=64) if request.param == "gpu-like" else real

    def allocate_any(size):
        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(device, "target", real)
            return allocate(size)

    monkeypatch.setattr(device, "target", target.having(max_buffer_bytes=LIMIT))
    monkeypatch.setattr(device, "allocate", allocate_any)
    monkeypatch.setattr(Capabilities, "max_buffer_bytes", LIMIT)
    return ti


@pytest.mark.parametrize(
    ("dtype", "size", "layout", "order"),
    [("i32", 3, "AOS", "ij"), ("f32", 3, "SOA", "ji"), ("i32", 2, "AOS", "ij"), ("i16", 5, "SOA", "ij")],
)
def test_a_field(ti, dtype, size, layout, order):
    options = {"offset": (-3, 2), "order": order, "layout": getattr(ti.Layout, layout)}
    x = ti.Vector.field(size, getattr(ti, dtype), (37, 23), **options)
    data = np.random.default_rng(0).integers(0, 100, (37, 23, size))
    x.from_numpy(data)

    @ti.kernel
    def stir(out: ti.types.ndarray()):
        for i, j in x:
            x[i, j] = x[i, j] * 2 + ti.cast(i, x.dtype)
        for k in range(2000):
            x[k * 7 % 37 - 3, k % 23 + 2][k % size] += ti.cast(1, x.dtype)
        for i in out:
            out[i] = x[i - 3, 24][i % size]

    with pytest.warns(ti.OutOfBoundsWarning):
        stir(out := np.ones(38, np.float32))
    expected, k = data * 2 + np.arange(-3, 34)[:, None, None], np.arange(2000)
    np.add.at(expected, (k * 7 % 37, k % 23, k % size), 1)
    assert (x.to_numpy() == expected).all()
    assert out.tolist() == [expected[i, 22, i % size] for i in range(37)] + [0]


def test_arguments_of_any_size_and_a_gradient(ti):
    loss = ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def axpy(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] += 2 * x[i]

    @ti.kernel
    def square(x: ti.types.ndarray()):
        for i in x:
            loss[None] += x[i] ** 2

    for count in (1024, 1025, 2050, 2999, 10):
        x, y = ti.ndarray(ti.f32, count, needs_grad=True), np.ones(count, np.float32)
        x.from_numpy(data := np.arange(count) % 17)
        axpy(x, y)
        assert (y == 1 + 2 * data).all()
        if count == 2050:
            with ti.ad.Tape(loss):
                square(x)
            assert (x.grad.to_numpy() == 2 * data).all()
    assert axpy.variants == 3


def test_more_windows_than_bindings_are_refused(ti):
    wide = ti.field(ti.i32, 40 * LIMIT // 4)

    @ti.kernel
    def count():
        for i in wide:
            wide[i] = i

    with pytest.raises(ti.GliskError, match="test_large_arrays.py.*needs 40 bindings.*`wide`"):
        count()


def test_random_kernels_with_their_fields_in_halves(monkeypatch):
    split = []

    def half(array, compilation):
        size, unit = windows._bytes(array), math.lcm(256, array.element.size * array.element.scalar.numpy.itemsize)
        split.append(array.slot is not None and size > unit)
        return -(-size // (2 * unit)) * unit if split[-1] else size

    monkeypatch.setattr(windows, "binding_bytes", half)
    agree(sample(6, "windows"), ["gpu-like"])
    assert any(split)
