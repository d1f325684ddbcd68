"""Expected gradients: central differences of a float64 NumPy model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


def differences(model, x, h=1e-6):
    x = np.array(x, np.float64)
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[index] = h
        gradient[index] = (model(x + step) - model(x - step)) / (2 * h)
    return gradient


def variable(ti, values, rank=0, needs_grad=True):
    """A field of these values, the last `rank` of whose axes are its elements'."""
    values = np.array(values, np.float32)
    shape, element = values.shape[: values.ndim - rank], values.shape[values.ndim - rank :]
    dtype = (ti.types.matrix if rank == 2 else ti.types.vector)(*element, float) if rank else float
    field = ti.field(dtype, shape, needs_grad=needs_grad)
    field.from_numpy(values)
    return field


def check(loss, x, model, at, atol=1e-4):
    """The value first, so that a wrong model is told from a wrong gradient."""
    assert loss[None] == pytest.approx(model(np.array(at, np.float64)), rel=1e-4, abs=1e-5), "the value"
    assert_allclose(x.grad.to_numpy(), differences(model, at), rtol=2e-3, atol=atol, err_msg="the gradient")


def check_both_modes(ti, run, loss, x, model, at, atol=1e-4):
    with ti.ad.Tape(loss):
        run()
    check(loss, x, model, at, atol)
    x.from_numpy(np.array(at, np.float32))
    loss[None], seed = 0, np.cos(np.arange(np.size(at))).reshape(np.shape(at))
    with ti.ad.FwdMode(loss, x, seed):
        run()
    assert_allclose(loss.dual[None], np.sum(differences(model, at) * seed), 2e-3, 10 * atol, err_msg="the tangent")
