"""Structs' members and constructors, and the elements and views of arrays that Python holds."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import glisk

INTERNAL = [name for kind in (glisk.Struct, glisk.StructField) for name in dir(kind) if not name.endswith("__")]


def test_a_member_may_have_any_name(ti):
    names = list(dict.fromkeys([*INTERNAL, "_entries", "_members", "_name", "self"]))
    inner = ti.types.struct(**dict.fromkeys(names, ti.i32))
    outer = ti.types.struct(_type=inner, fill=ti.i32).field(shape=2)

    @ti.kernel
    def run(given: inner) -> int:
        outer[0]._type = given
        outer[0]._type._assign += 1000
        outer._type._write[1] = outer[0]._type._entries
        return outer[0]._type._type

    numbers = {name: k for k, name in enumerate(names)}
    assert run(inner(**numbers)) == numbers["_type"]
    assert outer._type._write[1] == numbers["_entries"]
    outer[1]._type._link = 7
    assert outer.to_numpy()["_type"]["_link"].tolist() == [numbers["_link"], 7]
    numbers["_assign"] += 1000
    assert {name: getattr(outer[0]._type, name) for name in names} == numbers
    assert {name: getattr(outer._type, name)[0] for name in names} == numbers


def test_a_method_may_have_any_name(ti):
    @ti.dataclass
    class Spring:
        length: ti.i32

        @ti.pyfunc
        def _assign(self, by):
            return self.length * by

    springs = Spring.field(shape=1)

    @ti.kernel
    def run() -> int:
        springs[0] = Spring(3)
        return springs[0]._assign(2)

    assert (run(), springs[0]._assign(5)) == (6, 15)


def test_a_misspelt_member_is_refused(ti):
    kind = ti.types.struct(mass=ti.f32)
    for struct in (kind(1), kind.field(shape=1)[0], ti.Struct(mass=1)):
        with pytest.raises(AttributeError, match="no member `mas`: it has mass"):
            struct.mas = 2


@pytest.mark.parametrize("style", ["plain", "pyfunc", "post", "stacked"])
def test_a_dataclass_is_made_as_it_says(ti, style):
    class Made:
        low: int
        high: int

        def __init__(self, centre, reach=1):
            self.low = centre - reach
            self.high = self.low
            self.high += 2 * reach

    class Checked:
        low: int
        high: int

        def __post_init__(self):
            self.high += self.low

    if style == "pyfunc":
        Made.__init__ = ti.pyfunc(Made.__init__)
    if style == "stacked":
        dataclasses.dataclass(Checked)
    kind = ti.dataclass(Made if style in ("plain", "pyfunc") else Checked)
    expected = (Made if style in ("plain", "pyfunc") else dataclasses.dataclass(Checked))(5, 2)

    @ti.kernel
    def make(a: int) -> kind:
        return kind(a, 2)

    assert make(5).to_dict() == kind(5, 2).to_dict() == vars(expected)


@pytest.mark.parametrize("shape", [(2,), (3,), (2, 2)])
def test_a_held_element_follows_its_array(ti, shape):
    kind = ti.types.vector(*shape, ti.i32) if len(shape) == 1 else ti.types.matrix(*shape, ti.i32)

    @ti.kernel
    def add_one(array: ti.template()):
        for i in range(2):
            array[i] += 1

    def story(array, step):
        held, first, seen = array[0], (0,) * len(shape), []
        step(array)
        held[first] += 10
        seen.append(np.array(held))
        array[0] = array[1] + 5
        held[first] *= 2
        array.fill(np.array(held).sum())
        array[1] = held * 2 + held[first]
        return [np.array(each).tolist() for each in (*seen, held, array[1])]

    expected = story(np.zeros((2, *shape), int), lambda array: np.add(array, 1, out=array))
    assert story(kind.field(shape=2), add_one) == story(ti.ndarray(kind, 2), add_one) == expected


def test_a_held_struct_follows_its_field(ti):
    inner = ti.types.struct(count=ti.i32)
    bodies = ti.types.struct(mass=ti.i32, pos=ti.math.ivec2, inner=inner).field(shape=2)

    @ti.kernel
    def grow():
        bodies[0].mass += 1
        bodies[0].pos += 1
        bodies[0].inner.count += 1

    index = ti.Vector([0])
    body = bodies[index]
    pos, nested = body.pos, body.inner
    index[0] = 1
    grow()
    body.mass += 10
    pos.x += 20
    nested.count += 30
    assert body.to_dict() == bodies[0].to_dict() == {"mass": 11, "pos": [21, 1], "inner": {"count": 31}}
    body.pos = [4, 5]
    bodies.mass[0] = 6
    bodies[1] = body
    assert bodies[1].to_dict() == {"mass": 6, "pos": [4, 5], "inner": {"count": 31}}


def test_copies_of_an_element_and_the_last_value_of_a_discarded_one(ti):
    x = ti.Vector.field(2, ti.i32, 2)
    held = x[0]
    copies = [ti.Vector(held), copy.copy(held), held.to_numpy(), held + 0]
    x[0] = [1, 2]
    x[0][1] = 3
    x[1] = held
    assert [list(each) for each in copies] == [[0, 0]] * 4
    assert x.to_numpy().tolist() == [[1, 3], [1, 3]]
    ti.reset()
    assert held.to_list() == [1, 3]


@pytest.mark.parametrize("ending", ["reset", "destroy"])
def test_an_element_that_was_never_looked_at_outlives_its_field(ti, ending):
    builder, x = ti.FieldsBuilder(), ti.Matrix.field(2, 3, ti.f32)
    builder.dense(ti.i, 2).place(x)
    tree, held = builder.finalize(), x[1]
    x[1][1, -1], x[1][0, 1] = 5, 2.5
    {"reset": ti.reset, "destroy": tree.destroy}[ending]()
    assert held[1, 2] == 5 and held.to_list() == [[0, 2.5, 0], [0, 0, 5]]
    with pytest.raises(ti.TaichiRuntimeError, match=ending):
        x[0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_views_stay_attached_in_a_copy(ti, duplicate):
    m, s = ti.Matrix.field(2, 3, ti.f32, 2), ti.types.struct(v=ti.math.vec2).field(shape=2)
    a = ti.ndarray(ti.f32, 2, needs_grad=True)
    for each in (m.grad, s.grad, a.grad):
        each.fill(4)
    pairs = [
        (m.get_scalar_field(1, 2), m, lambda whole: whole[0][1, 2]),
        (m.grad.get_scalar_field(0, 1), m, lambda whole: whole.grad[0][0, 1]),
        (s.v.get_scalar_field(1), s, lambda whole: whole[0].v[1]),
        (s.grad.v.get_scalar_field(0), s, lambda whole: whole.grad[0].v[0]),
        (a.grad, a, lambda whole: whole.grad[0]),
    ]
    for view, whole, read in pairs:
        before = read(whole)
        view_copy, whole_copy = duplicate((view, whole))
        assert read(whole_copy) == before
        view_copy[0] = 9
        assert (read(whole_copy), read(whole)) == (9, before)


@pytest.mark.parametrize("hard", [False, True])
def test_a_masked_argument_keeps_its_mask(ti, hard):
    @ti.kernel
    def bump(a: ti.types.ndarray()):
        for i in a:
            a[i] += 1

    data = np.ma.array([1, 2, 3], mask=[0, 1, 0], dtype=np.float32, hard_mask=hard)
    bump(data)
    assert (data.mask.tolist(), data.data.tolist()) == ([False, True, False], [2, 3, 4])
