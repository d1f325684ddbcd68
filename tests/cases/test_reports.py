"""Faults that people have met writing GPU kernels in Python, one test each.

Each docstring names the public report behind the test. Expected values come
from plain Python or NumPy, never from a kernel compiler's output.
"""

import importlib.util
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def load(path, source):
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_integer_floor_division_and_modulo(ti):
    """taichi-dev/taichi#969: `//` is exact for large operands, whatever their signs."""
    pairs = [(17, 5), (2_000_000_011, 46_349), (16_777_217, 1), (899_999, 300_000), (12, 4), (0, 9)]
    cases = [(s * a, t * b) for a, b in pairs for s in (1, -1) for t in (1, -1)]

    @ti.kernel
    def divide(ab: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(ab.shape[0]):
            out[i, 0] = ab[i, 0] // ab[i, 1]
            out[i, 1] = ab[i, 0] % ab[i, 1]
            out[i, 2] = ab[i, 0] // 8
            out[i, 3] = ab[i, 0] % 8

    out = np.zeros((len(cases), 4), np.int32)
    divide(np.array(cases, np.int32), out)
    assert out.tolist() == [[a // b, a % b, a // 8, a % 8] for a, b in cases]


def test_negative_base_to_an_integer_power(ti):
    """taichi-dev/taichi#5915: a shader's own pow() is undefined below zero."""

    @ti.kernel
    def powers(x: ti.f32, m: ti.i32, reals: ti.types.ndarray(), ints: ti.types.ndarray()):
        for e in range(12):
            reals[e] = x ** (e - 4)
            ints[e] = m**e

    reals, ints = np.zeros(12, np.float32), np.zeros(12, np.int32)
    powers(-1.5, -7, reals, ints)
    assert_allclose(reals, [(-1.5) ** (e - 4) for e in range(12)], rtol=1e-5)
    assert ints.tolist() == [(-7) ** e for e in range(12)]


def test_one_ndarray_passed_as_two_arguments(ti):
    """taichi-dev/taichi#3993: a write through one name is seen through the other."""

    @ti.kernel
    def bump(src: ti.types.ndarray(), dst: ti.types.ndarray(), gain: ti.types.ndarray()):
        for i in range(src.shape[0]):
            before = src[i]
            dst[i] = before + 10
            gain[i] = src[i] - before

    a, b = ti.ndarray(ti.i32, 6), ti.ndarray(ti.i32, 6)
    gain = np.zeros(6, np.int32)
    bump(a, b, gain)  # first with distinct arrays, so that this variant is cached
    assert gain.tolist() == [0] * 6
    bump(a, a, gain)
    assert a.to_numpy().tolist() == [10] * 6
    assert gain.tolist() == [10] * 6


def test_cell_updated_in_a_loop_and_read_by_a_computed_index(ti):
    """taichi-dev/taichi#8578: a cell kept in a register must not go stale in memory."""
    stock = ti.field(ti.i32, shape=(4, 3))
    seen = ti.field(ti.i32, shape=(4, 5))

    @ti.kernel
    def restock():
        ti.loop_config(serialize=True)
        for shop in range(4):
            for day in range(5):
                stock[shop, 1] = stock[shop, 1] + 3
                for shelf in range(3):
                    seen[shop, day] += stock[shop, shelf]

    restock()
    assert seen.to_numpy().tolist() == [[3, 6, 9, 12, 15]] * 4


def test_vector_variable_assigned_again_after_a_branch(ti):
    """taichi-dev/taichi#8744: a component read must see the latest whole-vector store."""
    start = ti.Vector.field(2, ti.f32, shape=4)
    end = ti.Vector.field(2, ti.f32, shape=4)
    width = ti.field(ti.f32, shape=4)

    @ti.kernel
    def measure(padded: ti.i32):
        for i in range(4):
            point = start[i]
            x = point[0]
            left = x
            if i == padded:
                left = left - 1
            point = end[i]
            x = point[0]
            width[i] = x - left

    a = np.arange(8, dtype=np.float32).reshape(4, 2)
    start.from_numpy(a)
    end.from_numpy(a * 3 + 5)
    measure(2)
    assert_array_equal(width.to_numpy(), 2 * a[:, 0] + 5 + (np.arange(4) == 2))


def test_atomic_extremes_of_negative_floats(ti):
    """taichi-dev/taichi#7735: a float maximum must not start from zero."""

    @ti.kernel
    def extremes(a: ti.types.ndarray(), out: ti.types.ndarray()):
        high = -1e30
        low = 1e30
        for i in range(a.shape[0]):
            ti.atomic_max(high, a[i])
            ti.atomic_min(low, a[i])
        out[0] = high
        out[1] = low

    a = np.random.default_rng(1).uniform(-90, -2, 3000).astype(np.float32)
    out = np.zeros(2, np.float32)
    extremes(a, out)
    assert out.tolist() == [a.max(), a.min()]


def test_local_vectors_indexed_at_run_time(ti):
    """Genesis-Embodied-AI/quadrants#835: a run-time index, in a function used many times."""

    @ti.func
    def value_at_best(scores, values):
        best = 0
        for k in range(1, 6):
            if scores[k] > scores[best]:
                best = k
        return values[best]

    @ti.kernel
    def choose(a: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(a.shape[0]):
            for c in ti.static(range(8)):
                scores = ti.Vector([a[i, c, k] for k in ti.static(range(6))])
                values = ti.Vector([a[i, c, k + 6] for k in ti.static(range(6))])
                out[i, c] = value_at_best(scores, values)

    a = np.random.default_rng(2).uniform(1, 2, (5, 8, 12)).astype(np.float32)
    out = np.zeros((5, 8), np.float32)
    choose(a, out)
    best = a[..., :6].argmax(axis=2)[..., None]
    assert_array_equal(out, np.take_along_axis(a, best + 6, axis=2)[..., 0])


def test_skipped_operands_are_not_evaluated(ti):
    """taichi-dev/taichi#832: `and`, `or` and `x if c else y` short-circuit."""
    calls = ti.field(ti.i32, shape=3)
    out = ti.field(ti.i32, shape=10)

    @ti.func
    def counted(slot):
        calls[slot] += 1
        return 1

    @ti.kernel
    def run():
        for i in range(10):
            score = 100 * counted(2) if i == 4 else 0
            if i < 3 and counted(0) > 0:
                score += 1
            if i < 3 or counted(1) < 0:
                score += 10
            out[i] = score

    run()
    assert calls.to_numpy().tolist() == [3, 7, 1]
    assert out.to_numpy().tolist() == [11, 11, 11, 0, 100, 0, 0, 0, 0, 0]


def test_nan_and_infinity_are_recognised(ti):
    """taichi-dev/taichi#5261: the checks and the constant survive optimisation."""

    @ti.kernel
    def classify(a: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(a.shape[0]):
            out[i, 0] = 1 if ti.math.isnan(a[i]) else 0
            out[i, 1] = 1 if ti.math.isinf(a[i]) else 0
            out[i, 2] = 1 if a[i] == ti.math.inf else 0

    a = np.array([0, -2.5, 3e38, np.inf, -np.inf, np.nan], np.float32)
    out = np.zeros((6, 3), np.int32)
    classify(a, out)
    assert_array_equal(out, np.stack([np.isnan(a), np.isinf(a), a == np.inf], axis=1))


def test_neighbouring_narrow_integers_stored_in_parallel(ti):
    """taichi-dev/taichi#8758: 8- and 16-bit cells wrap and leave their neighbours alone."""
    n = 1001
    u8, i8, u16 = (ti.field(t, shape=n) for t in (ti.u8, ti.i8, ti.u16))

    @ti.kernel
    def fill():
        for i in range(n):
            u8[i] = ti.cast(i * 11, ti.u8)
            i8[i] = ti.cast(40 - i, ti.i8)
            u16[i] = ti.cast(i * 97, ti.u16)

    fill()
    i = np.arange(n)
    assert_array_equal(u8.to_numpy(), (i * 11).astype(np.uint8))
    assert_array_equal(i8.to_numpy(), (40 - i).astype(np.int8))
    assert_array_equal(u16.to_numpy(), (i * 97).astype(np.uint16))


def test_half_floats_with_literals(ti):
    """taichi-dev/taichi#4757: f16 constants and stores (every value here is exact in f16)."""
    h = ti.field(ti.f16, shape=33)

    @ti.kernel
    def ramp():
        for i in range(33):
            h[i] = ti.cast(i, ti.f16) * ti.cast(0.25, ti.f16) - ti.cast(3.5, ti.f16)

    ramp()
    assert h.to_numpy().dtype == np.float16
    assert h.to_numpy().tolist() == [i * 0.25 - 3.5 for i in range(33)]


def test_write_through_a_strided_numpy_view(ti):
    """taichi-dev/taichi#6305: writes to a view reach the array behind it."""

    @ti.kernel
    def negate(a: ti.types.ndarray()):
        for i in range(a.shape[0]):
            a[i] = -a[i]

    table = np.arange(15, dtype=np.int32).reshape(5, 3)
    expected = table * [1, -1, 1]
    negate(table[:, 1])
    assert_array_equal(table, expected)


def test_backward_ranges_are_empty(ti):
    """taichi-dev/taichi#4449: two negative extents must not multiply into a positive count."""
    visits = ti.field(ti.i32, shape=2)

    @ti.kernel
    def sweep(rows: ti.i32, cols: ti.i32):
        for _r, _c in ti.ndrange((2, rows), (3, cols)):
            visits[0] += 1
        for _r in range(2, rows):
            visits[1] += 1

    for rows, cols in [(6, 8), (2, 8), (-1, 8), (6, 0), (-1, 0)]:
        visits.fill(0)
        sweep(rows, cols)
        height, width = len(range(2, rows)), len(range(3, cols))
        assert visits.to_numpy().tolist() == [height * width, height], (rows, cols)


def test_twenty_four_ndarray_arguments(ti, tmp_path):
    """taichi-dev/taichi#5689: more arrays than many drivers bind to one shader."""
    names = [f"a{k}" for k in range(23)]
    source = (
        f"import {ti.__name__} as ti\n"
        "@ti.kernel\n"
        f"def blend({', '.join(f'{a}: ti.types.ndarray()' for a in names + ['out'])}):\n"
        "    for i in range(4):\n"
        f"        out[i] = {' + '.join(f'{k + 1} * {a}[i]' for k, a in enumerate(names))}\n"
    )
    data = np.arange(23 * 4, dtype=np.int32).reshape(23, 4)
    arrays = [ti.ndarray(ti.i32, 4) for _ in range(24)]
    for array, row in zip(arrays, data, strict=False):
        array.from_numpy(row)
    load(tmp_path / "wide_kernel.py", source).blend(*arrays)
    assert_array_equal(arrays[-1].to_numpy(), np.arange(1, 24) @ data)


def test_names_reserved_in_shading_languages(ti):
    """taichi-dev/taichi#3786: any Python name is allowed, reserved in GLSL or Metal or not."""

    @ti.func
    def mix(half, new):
        return half - new

    @ti.kernel
    def main(input: ti.types.ndarray(), output: ti.types.ndarray(), uniform: ti.i32):
        for thread in range(4):
            sample = input[thread]
            gl_Position = sample * uniform
            two__bars = gl_Position + 1
            vec3 = two__bars * 2
            vec3_ = vec3 + sample
            output[thread] = mix(vec3_, thread) + vec3

    out = np.zeros(4, np.int32)
    main(np.array([5, 6, 7, 8], np.int32), out, 3)
    assert out.tolist() == [4 * (3 * s + 1) + s - i for i, s in enumerate([5, 6, 7, 8])]


def test_kernel_typed_at_the_interactive_prompt(ti, tmp_path):
    """taichi-dev/taichi#7111: at the `>>>` prompt there is no source file to read."""
    pty = pytest.importorskip("pty")
    pytest.importorskip("readline")
    typed = textwrap.dedent(f"""\
        import {ti.__name__} as ti
        ti.init(arch=ti.{os.environ.get("KERNEL_ARCH", "gpu")})
        @ti.kernel
        def cube(n: ti.i32) -> ti.i32:
            return n * n * n

        open("answer.txt", "w").write(str(cube(11)))
        exit()
        """)
    env = dict(os.environ, HOME=str(tmp_path), TERM="dumb", PYTHON_BASIC_REPL="1")
    env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(p) for p in sys.path)
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed.encode())
        done = subprocess.run(
            [sys.executable, "-q"],
            stdin=terminal,
            stdout=terminal,
            stderr=subprocess.PIPE,
            cwd=tmp_path,
            env=env,
            timeout=60,
            text=True,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (tmp_path / "answer.txt").read_text() == "1331", done.stderr


def test_postponed_annotations(ti, tmp_path):
    """taichi-dev/taichi#6144: annotations arrive as strings under the __future__ import."""
    source = textwrap.dedent(f"""\
        from __future__ import annotations
        import {ti.__name__} as ti

        Row = ti.types.ndarray(dtype=ti.f32, ndim=1)

        @ti.func
        def whole(x: ti.f32) -> ti.i32:
            return ti.cast(x, ti.i32)

        @ti.kernel
        def scaled_total(row: Row, scale: float) -> ti.i32:
            total = 0
            for i in range(row.shape[0]):
                total += whole(row[i] * scale)
            return total
        """)
    module = load(tmp_path / "postponed.py", source)
    assert module.scaled_total(np.array([1, 2, 3], np.float32), 2.5) == 2 + 5 + 7


def test_random_seed_selects_the_stream(ti, init_options):
    """taichi-dev/taichi#7645: equal seeds repeat, different seeds differ."""

    def draws(seed):
        ti.init(random_seed=seed, **init_options)

        @ti.kernel
        def draw(out: ti.types.ndarray()):
            ti.loop_config(serialize=True)
            for i in range(8):
                out[i] = ti.random(ti.f32)

        out = np.zeros(8, np.float32)
        draw(out)
        return out.tolist()

    first = draws(5)
    assert draws(5) == first
    assert not set(draws(6)) & set(first)
