"""torch, CuPy and JAX. Each test runs where its library, and for some an NVIDIA GPU, is there."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glisk.runtime import session, stream
from tests.autodiff.calculus import variable


@pytest.fixture
def cuda(ti):
    if session.current().device.cuda is None:
        pytest.skip("needs NVIDIA's OpenGL")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def place(request, ti, torch):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


def test_dlpack_gives_the_host_a_copy_only_on_request(ti):
    if np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("NumPy cannot ask for one")
    at = np.arange(24).reshape(2, 4, 3)
    field = variable(ti, at, rank=1)
    assert_array_equal(np.from_dlpack(field, device="cpu", copy=True), at)
    with pytest.raises(BufferError, match="ask for a copy"):
        np.from_dlpack(field, device="cpu", copy=False)


def _doubler(ti):
    @ti.kernel
    def double(x: ti.types.ndarray()):
        for index in ti.grouped(x):
            x[index] *= 2

    return double


def test_shared_memory_stays_in_step_with_cuda(ti, cuda, torch):
    array, double = ti.ndarray(ti.i32, 1 << 22), _doubler(ti)
    array.fill(1)
    tensor, busy = torch.from_dlpack(array), torch.ones(4096, 4096, device="cuda")
    for _ in range(5):
        busy @ busy
        tensor += 1
        double(array)
        tensor -= 1
        double(tensor)
    value = 1
    for _ in range(5):
        value = ((value + 1) * 2 - 1) * 2
    assert (tensor == value).all() and (array.to_numpy() == value).all()
    assert torch.from_dlpack(array).data_ptr() == tensor.data_ptr()
    del array
    ti.init()
    assert tensor.sum().item() == value << 22
    del tensor
    gc.collect()
    assert not stream.consumers


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_fields_are_shared_whatever_their_layout(ti, cuda, library):
    at = np.arange(600, dtype=np.float32).reshape(10, 20, 3)
    field = ti.Vector.field(3, float, (10, 20), order=None if library == "jax.numpy" else "ji", layout=ti.Layout.AOS)
    planar = variable(ti, at, rank=1)
    field.from_numpy(at)
    for each in (field,) if library == "jax.numpy" else (field, planar):
        assert pytest.importorskip(library).from_dlpack(each).tolist() == at.tolist()


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_cuda_arrays_are_arguments(ti, cuda, library):
    module = pytest.importorskip(library)
    array = module.ones((3, 4), dtype=module.float32, **({"device": "cuda"} if library == "torch" else {}))
    double = _doubler(ti)
    double(array)
    double(array[:, ::2])
    assert array.tolist() == [[4, 2, 4, 2]] * 3


def test_jax_arrays_are_read_only_arguments(ti):
    array = pytest.importorskip("jax.numpy").arange(4.0)

    @ti.kernel
    def last(x: ti.types.ndarray()) -> float:
        return x[3]

    assert last(array) == 3
    with pytest.raises(ValueError, match="read-only"):
        _doubler(ti)(array)


def _kernels(ti):
    @ti.kernel
    def square(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] = x[i] ** 2

    @ti.kernel
    def total(y: ti.types.ndarray(), loss: ti.types.ndarray()):
        for i in y:
            loss[0] += y[i] * y[i]

    return square, total


def test_tensors_that_require_gradients(ti, torch, place):
    x = torch.tensor([1.0, 2.0], requires_grad=True, device=place)
    y, loss = (torch.zeros(n, requires_grad=True, device=place) for n in (2, 1))
    square, total = _kernels(ti)
    square(x, y)
    y.grad.fill_(1)
    square.grad(x, y)
    assert x.grad.tolist() == [2, 4] and y.grad.tolist() == [0, 0]
    x.grad = None
    with ti.ad.Tape(loss):
        square(x, y)
        square(y, y)
        total(y, loss)
    assert loss.item() == 257 and x.grad.tolist() == [8, 1024]


def test_a_program_as_a_torch_function(ti, torch, place):
    square, _ = _kernels(ti)
    between = ti.field(float, 3)

    @ti.kernel
    def mix(x: ti.types.ndarray(), scale: float) -> float:
        for i in x:
            between[i] = ti.sin(x[i])
        total = 0.0
        for i in x:
            total += scale * between[i] * between[2 - i]
        return total

    @ti.ad.torch_function
    @ti.program
    def layer(x, y, scale):
        square(x, y)
        return mix(y, scale)

    def in_torch(x, _, scale):
        return x**2, scale * (torch.sin(x**2) * torch.sin(x**2).flip(0)).sum()

    gradients, spare = [], torch.zeros(3, device=place)
    for function in (layer, in_torch):
        x = torch.tensor([0.5, 1.0, 1.5], requires_grad=True, device=place)
        y, first = function(x * 1.1, spare, 2.0)
        z, second = function(y.cos(), spare, 3.0)
        loss = first * second + z.sum()
        loss.backward(retain_graph=True)
        loss.backward()
        gradients.append(x.grad.tolist())
    assert_allclose(*gradients, rtol=1e-4)
    assert not spare.any()


def test_a_detached_tensor_is_constant(ti, torch, place):
    x, loss = torch.ones(2, requires_grad=True, device=place), variable(ti, 0)

    @ti.kernel
    def dot(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            loss[None] += a[i] * b[i]

    with ti.ad.Tape(loss):
        dot(x, x.detach())
        dot(x.detach(), x.detach())
    assert x.grad.tolist() == [1, 1]


def test_a_torch_function_returns_tensors_and_numbers(ti, torch, place):
    square, _ = _kernels(ti)

    @ti.kernel
    def ends(x: ti.types.ndarray()) -> tuple[float, float]:
        return x[0], 2 * x[1]

    @ti.ad.torch_function
    def layer(x):
        y = torch.empty_like(x)
        square(x, y)
        return y, *ends(y)

    x = torch.tensor([1.0, 2.0], requires_grad=True, device=place)
    y, first, last = layer(x=x)
    (y.sum() + 10 * first + 100 * last).backward()
    assert x.grad.tolist() == [2 * 11, 4 * 201]


def test_a_torch_function_refuses_what_it_cannot_follow(ti, torch):
    square, _ = _kernels(ti)
    x = torch.ones(2, requires_grad=True)
    for function, cause in (
        (lambda a, b: square(2 * a, b), "torch's own `mul`"),
        (lambda a, b: square(a[:1], b), "torch's own `getitem`"),
        (lambda a, b: (square(a, b), b.add_(1)), "torch's own `add`"),
        (lambda a, b: square(x, b), "must be an argument"),
    ):
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            ti.ad.torch_function(function)(x, torch.zeros(2))
