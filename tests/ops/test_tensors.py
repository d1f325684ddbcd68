"""Vectors and matrices of shapes that shaders have, and of shapes that they lack."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glisk.transpiler import ir
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import FROM_NUMPY
from tests.ops.harness import Program, as_gpu, supported


def numbers(dtype, *shape, seed=0):
    """Small whole numbers, whose products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, (8, *shape)).astype(dtype)


def check(program, cases, target=None):
    results = program.outputs([value for value, _ in cases])
    program.run(target)
    for number, (result, (_, expected)) in enumerate(zip(results, cases, strict=True)):
        assert_array_equal(result, expected, f"case {number}")


@pytest.mark.parametrize(
    ("dtype", "rows", "columns", "fast_math"),
    [
        ("f4", 2, 3, True),
        ("f4", 3, 3, True),
        ("f4", 4, 2, False),
        ("f4", 5, 1, True),
        ("i4", 3, 2, True),
        ("i1", 2, 3, True),
    ],
)
def test_products_and_elementwise_ops(dtype, rows, columns, fast_math):
    m, n = numbers(dtype, rows, columns), numbers(dtype, columns, rows, seed=1)
    u, v = numbers(dtype, rows, seed=2), numbers(dtype, columns, seed=3)
    p = Program(8, fast_math)
    a, b, x, y = map(p.input, (m, n, u, v))
    flipped, t = p.op(ops.TRANSPOSE, b), n.transpose(0, 2, 1)
    cases = [
        (p.op(ops.MATMUL, a, b), m @ n),
        (p.op(ops.MATMUL, a, y), np.einsum("kij,kj->ki", m, v)),
        (p.op(ops.MATMUL, x, a), np.einsum("ki,kij->kj", u, m)),
        (p.op(ops.OUTER, x, y), u[:, :, None] * v[:, None]),
        (p.op(ops.DOT, x, x), (u * u).sum(1)),
        (p.op(ops.MUL, a, flipped), m * t),
        (p.op(ops.SUB, p.op(ops.MUL, a, 3), p.op(ops.NEG, flipped)), 3 * m + t),
        (p.op(ops.SUB, 1, a), 1 - m),
        (p.op(ops.MAX, 0, x), np.maximum(u, 0)),
        (p.op(ops.SELECT, p.op(ops.LT, a, flipped), a, 2), np.where(m < t, m, 2)),
        (p.op(ops.SWIZZLE, x, attribute=(1, 0, 1)), u[:, [1, 0, 1]]),
        (p.op(ops.SWIZZLE, a, attribute=(3, 1)), m.reshape(8, -1)[:, [3, 1]]),
        (p.op(ops.ADD, a, ir.const(a.type, np.eye(rows, columns))), m + np.eye(rows, columns)),
        (p.op(ops.ADD, a, ir.const(a.type, m[0])), m + m[0]),
    ]
    if rows == 3:
        cases.append((p.op(ops.CROSS, x, p.op(ops.SWIZZLE, x, attribute=(2, 2, 0))), np.cross(u, u[:, [2, 2, 0]])))
    if dtype == "f4":
        cases.append((p.op(ops.FMA, x, x, 1), u * u + 1))
    check(p, cases)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("f4", (3,)),
        ("f4", (2, 3)),
        ("i4", (2, 3)),
        ("f4", (3, 5)),
        ("f4", (5, 4)),
        ("i8", (2, 2)),
        ("i8", (3,)),
        ("u8", (10,)),
        ("f8", (2, 3)),
        ("f8", (10,)),
        ("f8", (2,)),
        ("f8", (4, 4)),
        ("?", (4,)),
    ],
)
def test_components_by_run_time_index(dtype, shape):
    if not supported(FROM_NUMPY[np.dtype(dtype)]):
        pytest.skip(f"the device has no {dtype}")
    data, new = numbers(dtype, *shape), numbers(dtype, seed=5)
    steps = np.stack([np.arange(8) * (axis + 1) % extent for axis, extent in enumerate(shape)], 1).astype("i4")
    changed = data.copy()
    changed[(np.arange(8), *steps.T)] = new
    p = Program(8)
    value, part, path = p.input(data), p.input(new), tuple(p.components(p.input(steps)))
    cell, array = p.variable("local", value), p.array(data)
    before = p.load(cell._replace(path=path))
    p.store(cell._replace(path=path), part)
    stored = p.load(ir.Place(array, (p.i,), path))
    p.store(ir.Place(array, (p.i,), path), part)
    picked = data[(np.arange(8), *steps.T)]
    cases = [(p.extract(value, path), picked), (before, picked), (stored, picked)]
    cases += [(p.op(ops.INSERT, value, part, *path), changed), (p.load(cell), changed)]
    cases.append((p.extract(ir.const(value.type, data[0]), path), data[0][tuple(steps.T)]))
    # With the forms that GPU compilers need, whatever this device is.
    check(p, cases, as_gpu())
    assert_array_equal(p.contents[array], changed)


def test_a_large_indexed_cell_is_filled_and_copied_in_loops():
    p = Program(8)
    data = np.full((8, 20, 20), 7, "i4")
    array = p.array(data)
    cell = p.variable("local", ir.const(array.element, 7))
    p.store(cell._replace(path=(p.i, ir.integer(3))), p.i)
    single = p.variable("single", p.load(cell._replace(path=(ir.integer(2), ir.integer(3)))))
    p.store(ir.Place(array, (p.i,)), p.load(cell))
    (result,) = p.outputs([p.load(single)])
    assert p.run().shader.source.count("\n") < 50
    data[np.arange(8), np.arange(8), 3] = np.arange(8)
    assert_array_equal(p.contents[array], data)
    assert_array_equal(result, data[:, 2, 3])


def test_a_wild_index_stays_inside_a_local_or_shared_array():
    data = np.tile(np.arange(20, dtype="f4"), (8, 1))
    p = Program(8)
    index = p.input(np.int32([-(2**31), -1, 0, 19, 20, 10**6, 10**9, 2**31 - 1]))
    cell = p.variable("local", p.input(data))
    p.store(cell._replace(path=(index,)), ir.const(cell.target.scalar, 50))
    p.store(ir.Place(ir.Shared(cell.target, "tile", (4,)), (index,), (index,)), p.load(cell._replace(path=(index,))))
    data[np.arange(8), [0, 0, 0, 19, 19, 19, 19, 19]] = 50
    check(p, [(p.load(cell), data)])
