"""Vectors, matrices, structs and argument packs, in kernels and in Python."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

A = np.array([[2.0, -1, 0.5, 3], [1, 4, 2, -2], [0, 1, 3, 1], [5, 2, -1, 1]])


def methods(m, u, v):
    return (
        m.inverse(), m.determinant(), m.trace(), m.transpose() @ m, m @ u, u @ m, m.norm(), m.max(), m.min(), m.sum(),
        u.dot(v), u.normalized(), u.norm_inv(0.5), u.outer_product(v), u * v - 1 / v, (u > v).any(), (u > v).all(),
    )  # fmt: skip


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_methods_agree_with_numpy_in_both_scopes(ti, n):
    m, u, v = A[:n, :n], A[0, :n], A[3, :n]
    expected = (
        np.linalg.inv(m), np.linalg.det(m), np.trace(m), m.T @ m, m @ u, u @ m, np.linalg.norm(m), m.max(), m.min(),
        m.sum(), u @ v, u / np.linalg.norm(u), (u @ u + 0.5) ** -0.5, np.outer(u, v), u * v - 1 / v, (u > v).any(),
        (u > v).all(),
    )  # fmt: skip

    @ti.kernel
    def run(m: ti.types.matrix(n, n, float), u: ti.types.vector(n, float), v: ti.types.vector(n, float)) -> tuple:
        return methods(m, u, v)

    arguments = ti.Matrix(m), ti.Vector(u), ti.Vector(v)
    for results in (run(*arguments), methods(*arguments)):
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(np.asarray(result), wanted, rtol=1e-5, atol=1e-6)


def test_constructors(ti):
    @ti.pyfunc
    def build(x):
        v = ti.Vector([x, 2])
        return (
            ti.Matrix.rows([v, [3, 4]]), ti.Matrix.cols([v, v]), ti.Matrix.diag(2, x), ti.Vector.unit(3, x),
            ti.Matrix.identity(int, 2), ti.Vector.one(float, 2), ti.zero(v), ti.math.vec4(v, 0.5, x), ti.math.vec2(x),
            ti.math.mat2(1, 2, 3, x), ti.Vector([x, 2.5], ti.i32), v.cross(ti.Vector([3, 4])),
            ti.Vector([x, 0, 0]).cross(ti.Vector([0, 1, 0])),
        )  # fmt: skip

    @ti.kernel
    def run(x: ti.i32) -> tuple:
        return build(x)

    expected = [
        [[1, 2], [3, 4]], [[1, 1], [2, 2]], [[1, 0], [0, 1]], [0, 1, 0], [[1, 0], [0, 1]], [1, 1], [0, 0],
        [1, 2, 0.5, 1], [1, 1], [[1, 2], [3, 1]], [1, 2], -2, [0, 0, 1],
    ]  # fmt: skip
    for results in (run(1), build(1)):
        assert [np.asarray(result).tolist() for result in results] == expected


def test_slices_and_swizzles_are_read_and_written(ti):
    cell = ti.Matrix.field(3, 3, ti.i32, ())

    @ti.pyfunc
    def edit(m: ti.template(), i):
        m[0, :] = ti.Vector([1, 2, 3])
        m[1:, ::2] = ti.Matrix([[4, 5], [6, 7]])
        m[:, i] += 10
        m[i, :] = m[:, 0]
        v = m[::-1, 2]
        v.xz = v.zx
        v.g *= 2
        return v.zyxx

    @ti.kernel
    def run(i: ti.i32) -> tuple:
        local = ti.Matrix.zero(int, 3, 3)
        return edit(local, i), local, edit(cell[None], i), cell[None]

    host = ti.Matrix.zero(int, 3, 3)
    expected = [[7, 12, 3, 3], [[1, 12, 3], [1, 4, 6], [6, 10, 7]]]
    assert [part.to_list() for part in (*run(1), edit(host, 1), host)] == expected * 3


def test_a_run_time_index_into_a_swizzle(ti):
    @ti.kernel
    def run(i: ti.i32) -> ti.math.ivec3:
        v = ti.Vector([1, 2, 3])
        v.zx[i] = 10 * v.yz[i]
        return v

    assert [run(0).to_list(), run(1).to_list()] == [[1, 2, 20], [30, 2, 3]]


def test_assignment_copies(ti):
    @ti.kernel
    def run() -> tuple[int, int]:
        a, s = ti.Vector([1, 2]), ti.Struct(v=ti.Vector([1, 2]))
        b, t = a, s
        b[0], t.v[0] = 9, 9
        return a[0], s.v[0]

    assert run() == [1, 1]


def test_19_by_19_matrices(ti):
    data = np.random.default_rng(0).uniform(-1, 1, (19, 19))
    moments, f = ti.Matrix(data), ti.Vector.field(19, ti.f32, 4)
    start = np.random.default_rng(1).random((4, 19), np.float32)
    f.from_numpy(start)

    @ti.kernel
    def collide():
        for i in f:
            f[i] = moments.transpose() @ (moments @ f[i])

    collide()
    assert_allclose(f.to_numpy(), start @ data.T @ data, atol=1e-4)


def test_python_scope_vectors(ti):
    v = ti.Vector([1, 2, 3])
    assert v == ti.Vector([1, 2, 3]) and v != ti.Vector([1, 2, 4]) and not v == ti.Vector([1, 2, 4])  # noqa: SIM201
    assert (v.n, v.m, len(v), list(v), str(v), v[-1]) == (3, 1, 3, [1, 2, 3], "[1 2 3]", 3)
    assert +v is not v
    assert (np.ones(3) + v).to_list() == [2, 3, 4]
    assert ti.round(ti.Vector([0.5, 2.5, -1.5])).to_list() == [1, 3, -2]
    assert (ti.max(v, 2).to_list(), ti.floor(2.7, int), ti.raw_div(-7, 2), ti.static(4)) == ([2, 2, 3], 2, -3, 4)
    assert pickle.loads(pickle.dumps(v)).to_list() == copy.deepcopy(v).to_list() == [1, 2, 3]
    assert list(ti.ndrange(2, (1, 3))) == [(0, 1), (0, 2), (1, 1), (1, 2)]


def test_dataclasses(ti):
    @ti.dataclass
    class Ball:
        centre: ti.math.vec2
        radius: ti.f32

        @ti.func
        def grow(self, by):
            self.radius += by

        @property
        def diameter(self):
            return 2 * self.radius

        def __add__(self, other):
            return Ball(self.centre + other.centre, self.radius + other.radius)

    Pair = ti.types.struct(first=Ball, count=ti.u8)
    pairs = Pair.field(shape=3)

    @ti.kernel
    def run(extra: Ball) -> Pair:
        for i in pairs:
            pairs[i] = Pair(Ball([i, 1], radius=i), 255)
            pairs[i].first.grow(0.5)
            pairs.count[i] += 2
        result = pairs[2]
        result.first += extra
        result.count += result.first.diameter
        return result

    assert run(Ball(10, 1)).to_dict() == {"first": {"centre": [12, 11], "radius": 3.5}, "count": 8}
    assert pairs.first.radius.to_numpy().tolist() == [0.5, 1.5, 2.5]
    assert (Ball(radius=1) + Ball(radius=2)).diameter == 6
    assert isinstance(Ball(), Ball) and not isinstance(Pair(), Ball)


def test_struct_members_may_share_a_name_with_its_methods(ti):
    s = ti.Struct({"items": 1, "field": [1, 2], "inner": {"keys": 2.5}})
    s.items = 5
    assert (s.items, s.field.y, s.inner.keys, len(s)) == (5, 2, 2.5, 3)


def test_argument_packs(ti):
    View = ti.types.argpack(scale=ti.f32, shift=ti.math.vec2)
    Job = ti.types.argpack(view=View, data=ti.types.ndarray(ndim=1))

    @ti.kernel
    def run(job: Job):
        for i in job.data:
            job.data[i] = i * job.view.scale + job.view.shift.y

    data = ti.ndarray(ti.f32, 3)
    run(Job(View(2, [0, 1]), data))
    assert data.to_numpy().tolist() == [1, 3, 5]
