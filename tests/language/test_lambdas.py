"""A `lambda` in a kernel means what it does in Python."""

import functools

import numpy as np
import pytest


def test_it_sees_variables_as_they_are_at_the_call(ti):
    @ti.kernel
    def run(start: ti.f32) -> tuple[ti.f32, ti.f32, ti.f32]:
        scale = start
        late = lambda x: scale * x  # noqa: E731
        early = lambda x, scale=scale: scale * x  # noqa: E731
        first = late(1.0)
        scale += 10
        return first, late(1.0), early(x=1.0)

    assert run(2) == [2, 12, 2]


def test_functions_and_plain_python_can_call_it(ti):
    @ti.func
    def midpoint_rule(f, steps):
        total = 0.0
        for k in range(steps):
            total += f((k + 0.5) / steps) / steps
        return total

    @ti.func
    def times(factor):
        return lambda x: factor * x

    @ti.kernel
    def run(out: ti.types.ndarray()):
        for i in range(out.shape[0]):
            out[i, 0] = midpoint_rule(lambda x: i * x if x > 0.5 else 0.0, 4)  # noqa: B023
            out[i, 1] = functools.reduce(lambda a, b: 10 * a + b, [i, 2, 3])
            out[i, 2] = times(i)(7) + (lambda *parts, by=2: by * sum(parts))(i, 1)
            out[i, 3] = sum([f() for f in [lambda: k for k in range(3)]]) + max([1, -4], key=lambda v: abs(v))  # noqa: B023

    out = np.zeros((3, 4), np.float32)
    run(out)
    assert out.tolist() == [[i * 0.375, 100 * i + 23, 9 * i + 2, 6 - 4] for i in range(3)]


def test_it_follows_pythons_values_between_calls(ti):
    settings = {"gain": 2.0}

    @ti.kernel
    def run() -> ti.f32:
        return sum(map(lambda x: settings["gain"] * x, [1, 2]))

    for settings["gain"] in (2.0, 3.0, 5.0):
        assert run() == 3 * settings["gain"]


def test_mistakes_are_shown_where_they_are(ti):
    @ti.kernel
    def too_many():
        (lambda x: x)(1, 2)

    @ti.kernel
    def endless(n: int):
        f = lambda x: f(x - 1) if x else 0  # noqa: E731
        f(n)

    with pytest.raises(ti.KernelTypeError, match="`lambda x: x`: too many"):
        too_many()
    with pytest.raises(ti.KernelSyntaxError, match="nested more than"):
        endless(3)
