"""What belongs to Python scope, what to kernels, and what works at a kernel's top level as it does in a loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.mark.parametrize(
    "host_work",
    [
        lambda ti, x: x.to_numpy(),
        lambda ti, x: np.asarray(x),
        lambda ti, x: x.from_numpy(np.ones(3)),
        lambda ti, x: x.copy_from(x),
        lambda ti, x: ti.field(int, 3),
        lambda ti, x: ti.ndarray(int, 3),
    ],
)
def test_host_work_in_a_kernel_is_refused_rather_than_done_once(ti, host_work):
    x = ti.field(int, 3)

    @ti.kernel
    def misplaced():
        host_work(ti, x)

    with pytest.raises(ti.TaichiSyntaxError, match="only works in Python scope"):
        misplaced()
    assert not x.to_numpy().any()


def test_a_function_may_break_out_of_its_loop_at_the_top_level(ti):
    @ti.func
    def first_square_over(limit):
        found = -1
        for i in range(100):
            if i * i > limit:
                found = i
                break
        return found

    @ti.kernel
    def compute(limit: int, A: ti.math.mat3) -> tuple[int, ti.math.mat3, ti.math.vec3]:
        return first_square_over(limit), ti.svd(A)[1], ti.sym_eig(A)[0]

    A = np.array([[4.0, 1, 2], [1, 3, 1], [2, 1, 5]])
    found, S, values = compute(50, A)
    assert found == 8
    assert_allclose(np.diag(S.to_numpy()), np.linalg.svd(A)[1], rtol=1e-5)
    assert_allclose(values.to_numpy(), np.linalg.eigvalsh(A), rtol=1e-5)


def test_a_forgotten_field_is_reported_until_it_is_placed(ti):
    ready, forgotten = ti.field(int, 2), ti.Struct.field({"mass": float}, name="body")

    @ti.kernel
    def seven() -> int:
        return 7

    for use in (seven, ready.to_numpy):
        with pytest.raises(RuntimeError, match="`body_mass` is not placed"):
            use()
    ti.root.dense(ti.i, 2).place(forgotten)
    assert seven() == 7 and ready[1] == 0


def test_addresses_follow_the_layout(ti):
    x = ti.field(ti.i16, (4, 5), order="ji", offset=(-1, 2))
    v = ti.Vector.field(3, ti.f32, 4, layout=ti.Layout.AOS)

    @ti.kernel
    def addresses(i: int) -> ti.types.vector(5, ti.u64):
        on_x = ti.get_addr(x, [-1, 2]), ti.get_addr(x, [i, 4])
        return ti.Vector([*on_x, ti.get_addr(v, 0), ti.get_addr(v, i), ti.get_addr(v.get_scalar_field(2), i)])

    x_first, x_later, v_first, v_later, v_component = addresses(1).to_list()
    assert x_later - x_first == (2 * 4 + 2) * 2
    assert (v_later - v_first, v_component - v_later) == (12, 8)
    assert abs(v_first - x_first) > 48


def test_each_field_keeps_an_address_of_its_own(ti):
    fields = [ti.field(ti.f32, 4) for _ in range(3)]

    @ti.kernel
    def of_argument(x: ti.template()) -> ti.u64:
        return ti.get_addr(x, 1)

    @ti.kernel
    def of_variable() -> ti.u64:
        return ti.get_addr(fields[0], 1)

    for _ in range(2):
        found = list(map(of_argument, fields))
        assert len(set(found)) == 3 and of_variable() == found[0]
        fields.reverse()
        assert of_variable() == found[2]
    ti.root.pointer(ti.i, 4).place(moving := ti.field(ti.f32))
    with pytest.raises(NotImplementedError, match=r"(?s)test_scopes.py:\d+.*sparse"):
        of_argument(moving)


def test_python_gets_plain_numbers_from_an_element(ti):
    counts, points = ti.Vector.field(2, int, 1), ti.Matrix.ndarray(2, 2, float, 1)
    assert [type(each) for each in (counts[0][0], counts[0].y, points[0][1, 1])] == [int, int, float]
    with pytest.raises(ti.TaichiCompilationError, match="cannot multiply a 2x2 matrix by a 3-vector"):
        points[0] @ ti.Vector([1, 2, 3])
