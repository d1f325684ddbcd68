"""Fields and ndarrays as Python sees them."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glisk
from glisk.runtime import stream

SCALARS = ["u1", "i8", "u8", "i16", "u16", "f16", "i32", "u32", "f32", "i64", "u64", "f64"]

MAKERS = {
    "ndarray": lambda element, shape: glisk.ndarray(element, shape),
    "field": lambda element, shape: glisk.field(element, shape),
    "interleaved": lambda element, shape: glisk.field(element, shape, layout=glisk.Layout.AOS),
    "planar, transposed": lambda element, shape: glisk.field(element, shape, order="ji", layout=glisk.Layout.SOA),
}


@pytest.fixture(params=MAKERS)
def make(request, ti):
    return MAKERS[request.param]


def sample(shape, dtype):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) * 7 % 101).astype(dtype)


@pytest.mark.parametrize("name", SCALARS)
def test_every_way_in_agrees_with_every_way_out(ti, make, name):
    scalar = getattr(ti, name)
    for element, inner in [(scalar, ()), (ti.types.vector(3, scalar), (3,)), (ti.types.matrix(2, 3, scalar), (2, 3))]:
        array, expected = make(element, (19, 17)), sample((19, 17, *inner), scalar.numpy)
        assert not array.to_numpy().any()
        array.from_numpy(expected)
        array[3, 5] = expected[3, 5] = expected[18, 16]
        assert array.to_numpy().dtype == scalar.numpy
        assert_array_equal(array.to_numpy(), expected)
        assert_array_equal(np.asarray(array), expected)
        assert_array_equal(array[7, 2], expected[7, 2])
        for value in (1, expected[9, 9]):
            array.fill(value)
            assert_array_equal(array.to_numpy(), np.broadcast_to(value, expected.shape))


def test_kernels_and_python_agree_on_the_layout(ti, make):
    array, data = make(ti.types.matrix(2, 3, ti.i32), (19, 17)), sample((19, 17, 2, 3), np.int32)

    @ti.kernel
    def mark(a: ti.template()):
        for i, j in a:
            a[i, j][1, 0] += 1000 * i + j

    array.from_numpy(data)
    mark(array)
    data[..., 1, 0] += 1000 * np.arange(19, dtype=np.int32)[:, None] + np.arange(17, dtype=np.int32)
    assert_array_equal(array.to_numpy(), data)


def test_a_long_fill_repeats_to_the_last_element(ti):
    array = ti.Vector.ndarray(3, ti.u8, 50_001)
    array.fill([1, 2, 3])
    assert_array_equal(array.to_numpy(), np.tile([1, 2, 3], (50_001, 1)))


def test_components_write_through(ti, make):
    array = make(ti.math.vec3, (2, 2))
    array[1, 0].x = 1
    array[1, 0][2] = 3
    array[0, 1].zy = (5, 6)
    array[1, 0] += 10
    assert array.to_numpy().tolist() == [[[0, 0, 0], [0, 6, 5]], [[11, 10, 13], [0, 0, 0]]]


def test_values_convert_as_in_a_kernel(ti):
    small, huge = ti.field(ti.u8, 3), ti.Vector.field(2, ti.u64, ())
    small[0], small[1], small[2] = 300, -1, 2.9
    huge[None] = [2**64 - 1, 1]
    assert small.to_numpy().tolist() == [44, 255, 2]
    assert huge.to_numpy().tolist() == [2**64 - 1, 1]
    small.from_numpy(np.array([1.9, 2.1, 3.0])[::-1])
    assert small.to_numpy(dtype=ti.f32).tolist() == [3, 2, 1]


def test_components_convert_as_in_a_kernel(ti, make):
    array = make(ti.types.matrix(2, 3, ti.u8), (2, 2))
    array[1, 0][0, 1], array[1, 0][1, 0], array[1, 0][-1, -1] = 300, 2.9, 7
    for index in [(2, 0), (0, 3), (0, -4)]:
        with pytest.raises(IndexError):
            array[1, 0][index] = 1
    assert array.to_numpy()[1, 0].tolist() == [[0, 44, 0], [2, 0, 7]] and array.to_numpy().sum() == 53


def test_setting_a_component_does_not_wait_for_the_device(ti, make):
    class Recorder(stream.Consumer):
        def on_command(self, command):
            seen.append(type(command))

    array, seen = make(ti.math.vec3, (3, 2)), []
    with stream.followed_by(Recorder()):
        array[1, 0].y = 2
        array[2, 1][0] = 3
    assert seen == [stream.Write] * 2


def test_copies_are_independent(ti, make):
    array, data = make(ti.math.vec2, (3, 4)), sample((3, 4, 2), np.float32)
    array.from_numpy(data)
    same, other = make(ti.math.vec2, (3, 4)), ti.Vector.field(2, ti.i32, (3, 4))
    same.copy_from(array)
    other.copy_from(array)
    copies = [same, other, copy.deepcopy(array), pickle.loads(pickle.dumps(array))]
    array.fill(0)
    for each in copies:
        assert_array_equal(each.to_numpy(), data)


def test_bad_use_is_refused_and_writes_nothing(ti, make):
    array = make(ti.math.vec2, (3, 4))
    for key in [(3, 0), (0, -1), 1, (0, 0, 0), None]:
        with pytest.raises(IndexError):
            array[key] = 1
    for key in [(0.5, 0), (slice(None), 0)]:
        with pytest.raises(TypeError):
            array[key]
    with pytest.raises(ValueError, match=r"\(3, 4, 2\), not \(4, 3, 2\)"):
        array.from_numpy(np.ones((4, 3, 2)))
    with pytest.raises(ValueError, match="shape"):
        array[0, 0] = [1, 2, 3]
    with pytest.raises(ValueError, match="shapes differ"):
        array.copy_from(make(ti.math.vec2, (4, 3)))
    with pytest.raises(TypeError):
        array.fill("red")
    with pytest.raises(TypeError, match="to_numpy"):
        list(array)
    assert not array.to_numpy().any()


@pytest.mark.parametrize("shape", [0, (2, -1), 2.5, 2**31, (1,) * 13])
def test_bad_shapes(ti, shape):
    for create in (ti.field, ti.ndarray):
        with pytest.raises(ti.TaichiRuntimeError):
            create(ti.f32, shape)


@pytest.mark.parametrize(
    "options",
    [
        dict(offset=1),
        dict(order="i"),
        *(dict(shape=(2, 3), **o) for o in ({"offset": 1}, {"order": "ii"}, {"order": "ik"})),
    ],
)
def test_bad_offsets_and_orders(ti, options):
    with pytest.raises(ti.TaichiSyntaxError):
        ti.field(ti.f32, **options)


def test_offsets_shift_the_indices(ti):
    x = ti.field(ti.i32, (2, 3), offset=(-1, 5))

    @ti.kernel
    def number():
        for i, j in x:
            x[i, j] = 10 * i + j

    number()
    assert x.to_numpy().tolist() == [[-5, -4, -3], [5, 6, 7]]
    assert (x[-1, 5], x.offset) == (-5, (-1, 5))
    with pytest.raises(IndexError, match="offset"):
        x[0, 0]


def test_columns_lose_their_last_axis_unless_it_is_kept(ti):
    for field in (ti.Vector.field(2, ti.f32, 3), ti.Matrix.field(2, 1, ti.f32, 3)):
        field.from_numpy(np.ones((3, 2, 1)))
        field.from_numpy(np.ones((3, 2)))
        assert (field.n, field.m, field.to_numpy().shape) == (2, 1, (3, 2))
        assert field.to_numpy(keep_dims=True).shape == (3, 2, 1)


@pytest.mark.parametrize("layout", list(glisk.Layout))
def test_a_component_is_a_field_over_the_same_memory(ti, layout):
    whole = ti.Matrix.field(2, 2, ti.i32, 3, layout=layout)
    corner = whole.get_scalar_field(1, 0)

    @ti.kernel
    def bump():
        for i in corner:
            corner[i] += 1
            whole[i][0, 1] = whole[i][1, 0]

    whole.fill(9)
    corner.fill(2)
    corner[2] = 5
    bump()
    assert corner.to_numpy().tolist() == [3, 3, 6]
    assert whole.to_numpy().tolist() == [[[9, n], [n, 9]] for n in (3, 3, 6)]


def test_struct_fields(ti):
    inner = ti.types.struct(parent=ti.i32, shape=ti.f32)
    bodies = ti.Struct.field({"pos": ti.math.vec2, "link": inner}, shape=2)
    bodies.fill(1)
    bodies[0].pos.y = 4
    bodies[0].link.parent = 7
    bodies[1] = {"pos": [2, 3], "link": inner(5, 0.5)}

    @ti.kernel
    def step():
        for i in bodies:
            bodies[i].pos += bodies.link.parent[i]

    step()
    twin = bodies.dtype.field(shape=2)
    twin.copy_from(bodies)
    for each in (bodies, twin, copy.deepcopy(bodies)):
        data = each.to_numpy()
        assert data["pos"].tolist() == [[8, 11], [7, 8]]
        assert data["link"]["shape"].tolist() == [1, 0.5]
    twin.from_numpy({"pos": np.zeros((2, 2)), "link": data["link"]})
    assert twin[1].to_dict() == {"pos": [0, 0], "link": {"parent": 5, "shape": 0.5}}
    assert (bodies.keys, bodies.shape) == (["pos", "link"], (2,))


def test_trees_give_shapes(ti):
    a, b, c, single = (ti.field(ti.i32) for _ in range(4))
    v = ti.Vector.field(2, ti.f32)
    blocks = ti.root.dense(ti.ij, 3)
    blocks.dense(ti.i, 5).place(a, [b])
    ti.root.dense(ti.k, 3).dense(ti.i, 4).place(c, offset=(0, -1))
    ti.root.place(single)
    for number in range(2):
        ti.root.dense(ti.i, 6).place(v.get_scalar_field(number))
    ti.root.lazy_grad()
    assert [each.shape for each in (a, b, c, single, v, v.grad)] == [(15, 3), (15, 3), (4, 3), (), (6,), (6,)]
    assert (a.parent(2), a.parent(3), a.parent(4)) == (blocks, ti.root, None)

    @ti.kernel
    def visit():
        for i, j in blocks:
            a[ti.rescale_index(blocks, a, [i, j])] = 1
        for i, j in c.snode:
            c[i, j] = j

    visit()
    assert a.to_numpy().tolist() == [[int(i % 5 == 0)] * 3 for i in range(15)]
    assert c.to_numpy().tolist() == [[-1, 0, 1]] * 4


def test_mistakes_in_trees(ti):
    x = ti.field(ti.f32, name="x")
    with pytest.raises(RuntimeError, match="`x` is not placed"):
        x[0]
    ti.root.dense(ti.i, 2).place(x)
    with pytest.raises(RuntimeError, match="already been placed"):
        ti.root.place(x)
    with pytest.raises(ti.TaichiRuntimeError, match="2 axes, but 3 extents"):
        ti.root.dense(ti.ij, (1, 2, 3))
    with pytest.raises(ValueError, match="only fields"):
        ti.root.place(3)


def test_a_builder_is_finalised_then_destroyed(ti):
    builder, x = ti.FieldsBuilder(), ti.field(ti.i32)
    builder.dense(ti.i, 2).place(x)
    with pytest.raises(ti.TaichiRuntimeError, match="finalize"):
        x[0]
    tree = builder.finalize()
    with pytest.raises(ti.TaichiRuntimeError, match="finalized"):
        builder.dense(ti.i, 2)

    @ti.kernel
    def bump():
        x[1] += 1

    bump()
    assert x[1] == 1
    tree.destroy()
    for use in (bump, x.to_numpy, tree.destroy):
        with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
            use()


def test_elements_read_in_a_row_follow_every_kind_of_change(ti):
    x, other = ti.field(ti.i32, 10_000), ti.field(ti.i32, 10_000)
    expected, spots = np.zeros(10_000, np.int32), [0, 1, 4095, 4096, 9999]

    @ti.kernel
    def double():
        for i in x:
            x[i] *= 2

    def agrees():
        return [x[i] for i in spots] == expected[spots].tolist()

    x.fill(3)
    expected[:] = 3
    assert agrees()
    x[1] = expected[1] = x[4096] = expected[4096] = 5
    assert agrees()
    double()
    expected *= 2
    assert agrees()
    x.from_numpy(expected := np.arange(10_000, dtype=np.int32))
    assert agrees()
    x.copy_from(other)
    expected[:] = 0
    assert agrees()
