"""A kernel sees Python's values as they are at each call, and compiles only when it has to."""

import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import itertools
import math
import operator
import sys
import time
import types
import weakref

import numpy as np
import pytest

from glisk.runtime.launch.variants import MAX_VARIANTS

GAIN = 1.0


@dataclasses.dataclass
class Settings:
    gravity: float
    steps: int = 1


@pytest.fixture
def s():
    return types.SimpleNamespace()


def returning(ti, expression, dtype=None):
    """A kernel that gives what a plain function does."""

    @ti.kernel
    def value() -> dtype or ti.f32:
        return expression()

    return value


def test_globals_closures_entries_and_attributes_are_followed_through_funcs(ti, monkeypatch):
    offset, table, module = 1, {"a": [1, 2], "b": 0}, types.ModuleType("tuning")
    module.scale = 1

    class Tuning:
        bias = 1

    @ti.func
    def inner():
        return GAIN + offset * 10 + table["a"][1] * 100 + module.scale * 1000 + Tuning.bias * 10000

    @ti.kernel
    def total() -> float:
        return inner()

    assert total() == 11211
    table["b"] = table["a"][0] = 5
    assert (total(), total.variants) == (11211, 1)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert total() == 11212
    offset = 3
    assert total() == 11232
    table["a"][1] = 4
    assert total() == 11432
    module.scale = 5
    assert total() == 15432
    Tuning.bias = 6
    assert total() == 65432


def test_an_equal_object_compiles_nothing(ti, s):
    @ti.func
    def pull(settings: ti.template()):
        return settings.gravity

    @ti.kernel
    def gravity() -> float:
        return pull(s.settings)

    for steps in range(3):
        s.settings = Settings(float("9.5"), steps)
        assert gravity() == 9.5
    assert gravity.variants == 1
    s.settings = Settings(1.5)
    assert gravity() == 1.5


def test_equal_numbers_of_other_kinds_are_told_apart(ti, s):
    @ti.kernel
    def describe() -> int:
        return ti.static(len(repr(s.x)))

    values = [1, 1.0, True, 0.0, -0.0, float("nan")]
    for s.x in values:
        assert describe() == len(repr(s.x))
    s.x = float("nan")
    assert (describe(), describe.variants) == (3, len(values))


def test_rebound_functions_are_followed(ti, s):
    @ti.func
    def double(x):
        return 2 * x

    @ti.func
    def triple(x):
        return 3 * x

    def helper(x):
        return x + 1

    chosen = double

    @ti.kernel
    def run(x: int) -> int:
        return helper(chosen(x))

    assert run(5) == 11
    chosen = triple
    assert run(5) == 16

    def helper(x):  # noqa: F811
        return x + 2

    assert run(5) == 17
    triple.definition = double.definition
    assert run(5) == 12


def test_methods_and_properties_are_followed(ti):
    @ti.data_oriented
    class Body:
        mass = 2.0

        @property
        def weight(self):
            return self.mass * self.settings.gravity

        @functools.cached_property
        def drag(self):
            return 1.0

        @ti.func
        def lift(self):
            return 0.0

        @ti.kernel
        def force(self) -> float:
            return self.weight + self.drag + self.lift()

    @ti.func
    def more_lift(self):
        return 100.0

    body = Body()
    body.settings = Settings(1.0)
    for body.settings.gravity in range(20):
        assert body.force() == 2 * body.settings.gravity + 1
    assert Body.force.variants <= 3
    body.mass, body.drag = 1.0, 2.0
    assert body.force() == 21
    Body.lift = more_lift
    assert body.force() == 121


def test_a_helper_that_reads_its_own_state_compiles_twice(ti, s):
    def dt():
        return s.dt / 2

    value = returning(ti, dt)
    for s.dt in np.arange(1.0, 9.0).tolist():
        assert value() == s.dt / 2
    assert value.variants == 2


def test_a_helper_may_mix_changing_state_with_run_time_values(ti, s):
    def scaled(x):
        return x * s.gain + s.table["bias"]

    @ti.kernel
    def run(x: float) -> float:
        return scaled(x)

    for k in range(8):
        s.gain, s.table = k + 0.5, {"bias": -k}
        assert run(2) == k + 1
    assert (run.variants, type(s.gain), type(s.table["bias"])) == (2, float, int)


@pytest.mark.parametrize("impure", [time.perf_counter, lambda: Settings(time.time()).gravity % 10])
def test_an_impure_helper_does_not_compile_at_each_call(ti, impure):
    value = returning(ti, impure)
    assert len({value(), value(), value()}) == value.variants == 1


def test_what_compiling_changes_does_not_compile_again(ti):
    cache, calls = {}, [0]

    def square(k):
        return cache.setdefault(k, k * k)

    def count():
        calls[0] += 1
        return 1

    @ti.kernel
    def run() -> int:
        return square(3) + ti.static(count())

    assert (run(), run(), run(), run.variants) == (10, 10, 10, 1)


@pytest.mark.parametrize("make", [list, np.array, collections.deque, "Vector", lambda x: np.array(x * 50)])
def test_contents_changed_in_place_are_followed(ti, make):
    weights = (ti.Vector if make == "Vector" else make)([1.0, 2.0])

    @ti.kernel
    def total() -> float:
        result = 0.0
        for weight in ti.static(weights):
            result += weight
        return result

    for k in range(4):
        weights[1] = k
        assert total() == sum(weights)


def test_lengths_keys_and_identities_are_followed(ti, s):
    water, sand = Settings(1.0), Settings(1.0)
    s.items, s.keys, s.material = [1], {"a": 1}, Settings(1.0)

    @ti.kernel
    def look() -> int:
        return ti.static(len(s.items) + 10 * ("b" in s.keys) + 100 * (s.material is water) + 1000 * hasattr(s, "z"))

    assert look() == 1
    s.items.append(2)
    assert look() == 2
    s.keys["b"] = 0
    assert look() == 12
    for s.material in (water, sand, water):
        assert look() == 12 + 100 * (s.material is water)
    s.z = None
    assert look() == 1112


def test_a_method_of_a_container_follows_its_contents(ti):
    table = {}
    look_up = table.get

    @ti.kernel
    def run() -> int:
        return look_up("k", -1)

    assert run() == -1
    for table["k"] in range(4):
        assert run() == table["k"]
    assert run.variants == 2


def test_a_rebound_import_is_followed(ti):
    cos, library = ti.cos, math

    @ti.kernel
    def value(x: float) -> float:
        return cos(x) + library.e

    assert value(0) == pytest.approx(1 + math.e)
    cos = ti.sin
    assert value(0) == pytest.approx(math.e)
    library = types.SimpleNamespace(e=5)
    assert value(0) == 5


def test_the_constants_and_plain_methods_of_a_dataclass_are_followed(ti):
    offset = 1

    @ti.dataclass
    class Body:
        mass: ti.f32
        G = 1.0
        TABLE = [1]

        @ti.func
        def weight(self):
            return self.mass * self.G * self.TABLE[0]

        def plain(self):
            return self.G + offset

    @ti.kernel
    def through_class() -> float:
        return Body.G

    @ti.kernel
    def through_func() -> float:
        return Body(2).weight()

    @ti.kernel
    def through_plain() -> float:
        return Body(2).plain()

    for Body.G, Body.TABLE[0], offset in [(1.0, 1, 1), (1.0, 1, 2), (1.0, 3, 2), (4.0, 3, 2), (5.0, 3, 2)]:
        assert Body().G == through_class() == Body.G
        assert (through_func(), through_plain()) == (2 * Body.G * Body.TABLE[0], Body.G + offset)


def test_views_weak_references_and_members_of_enums_are_followed(ti):
    settings, table, records = Settings(1.0), {"a": 1}, np.ones(2, [("mass", "f4")])
    parent, values, record, water = weakref.ref(settings), table.values(), records[0], enum.Enum("Kind", "WATER").WATER

    @ti.kernel
    def direct() -> tuple[float, float, float, float, float]:
        return parent().gravity, sum(values), record["mass"], records[1]["mass"], water.density

    in_helper = returning(ti, lambda: parent().gravity + sum(values) + record["mass"] + water.density)
    expected, water.density = [1] * 5, 1
    changes = [
        lambda x: setattr(settings, "gravity", x),
        lambda x: table.update(a=x),
        lambda x: records["mass"][:1].fill(x),
        lambda x: records["mass"][1:].fill(x),
        lambda x: setattr(water, "density", x),
    ]
    for number, (k, change) in itertools.product((1, 2, 3), enumerate(changes)):
        change(number)
        expected[k] = number
        assert (direct(), in_helper()) == (expected, sum(expected) - expected[3])


@pytest.mark.parametrize("way", ["key", "int", "getter", "dispatch", "vectorize", "with", "import", "element"])
def test_python_that_runs_on_the_kernels_behalf_is_followed(ti, s, monkeypatch, way):
    module = types.ModuleType("tuning")
    module.settings, s.n = s, 1
    monkeypatch.setitem(sys.modules, "tuning", module)

    class Number:
        def __int__(self):
            return s.n

    @ti.dataclass
    class Body:
        mass: ti.f32

        def number(self):
            return s.n

    @contextlib.contextmanager
    def opened():
        yield s.n

    def entered():
        with opened() as n:
            return n

    def imported():
        from tuning import settings

        return settings.n

    def distance(n):
        return abs(n - s.n)

    number, bodies, getter = Number(), Body.field(shape=1), operator.attrgetter("n")
    dispatched, vectorised = functools.singledispatch(lambda _: 0), np.vectorize(lambda _: s.n)
    dispatched.register(str, lambda _: s.n)
    helpers = {
        "getter": lambda: getter(s),
        "dispatch": lambda: dispatched(""),
        "vectorize": lambda: int(vectorised(0)),
        "with": entered,
        "import": imported,
        "element": lambda: bodies[0].number(),
    }
    helper = helpers.get(way)

    @ti.kernel
    def value() -> int:
        if ti.static(way == "key"):
            return min([1, 2, 3, 4], key=distance)
        return int(number) if ti.static(way == "int") else helper()

    for s.n in (1, 2, 3, 4):
        assert value() == s.n


def test_a_struct_changed_in_place_is_followed(ti):
    ball = ti.types.struct(centre=ti.math.vec2, radius=float)([1, 2], 3)

    @ti.func
    def reach(b):
        return b.centre.sum() + b.radius

    @ti.kernel
    def run() -> float:
        return reach(ball) + ball.radius

    for k in range(6):
        ball.radius, ball.centre.x = k, -k
        assert run() == 2 + k
    assert run.variants == 2


def test_only_what_was_read_of_a_large_array_counts(ti):
    big = np.zeros(100_000)

    def rows():
        return big.shape[0]

    @ti.func
    def last(table: ti.template()):
        return table[-1]

    @ti.kernel
    def run() -> float:
        return len(big) + big.shape[0] + rows() + big[3] + last(big)

    assert run() == 300_000
    big[4] = 1
    assert (run(), run.variants) == (300_000, 1)
    big[3], big[-1] = 1, 2
    assert run() == 300_003


@pytest.mark.parametrize("kind", ["field", "ndarray", "struct"])
def test_a_swap_compiles_nothing(ti, kind):
    def make():
        return ti.types.struct(u=int).field(shape=4) if kind == "struct" else getattr(ti, kind)(int, 4)

    @ti.data_oriented
    class Stepper:
        @ti.kernel
        def step(self):
            for i in range(4):
                if ti.static(kind == "struct"):
                    self.new[i].u = self.old[i].u + i
                else:
                    self.new[i] = self.old[i] + i

    stepper = Stepper()
    stepper.old, stepper.new = make(), make()
    for _ in range(5):
        stepper.step()
        stepper.old, stepper.new = stepper.new, stepper.old
    assert (stepper.old.u if kind == "struct" else stepper.old).to_numpy().tolist() == [0, 5, 10, 15]
    assert Stepper.step.variants == 1


def test_shapes_types_and_aliases_of_arrays_are_followed(ti, s):
    @ti.kernel
    def run(given: ti.types.ndarray()) -> float:
        s.a[0] = 1.5
        s.b[0] = 2.5
        given[0] = 4
        return s.a[0] + s.b[0] + s.a.shape[0]

    x, y, z = (ti.ndarray(ti.f32, 3) for _ in range(3))
    longer, whole = ti.ndarray(ti.f32, 5), ti.field(ti.f16, 3)
    cases = [(x, y, z, 7), (x, x, z, 8), (x, y, x, 9.5), (y, x, x, 8.5), (longer, y, z, 9), (whole, y, z, 7)]
    for s.a, s.b, given, expected in cases * 2:
        assert run(given) == expected
    assert run.variants == len(cases)


def test_a_tree_may_be_destroyed_and_built_again(ti, s):
    @ti.kernel
    def number():
        for i in s.slots:
            s.slots[i] = i + 1

    for n in (3, 6, 3):
        builder, s.slots = ti.FieldsBuilder(), ti.field(ti.i32)
        builder.dense(ti.i, n).place(s.slots)
        tree = builder.finalize()
        number()
        assert s.slots.to_numpy().tolist() == list(range(1, n + 1))
        tree.destroy()
    with pytest.raises(ti.GliskError, match="destroy"):
        number()


def test_replaced_arrays_and_dropped_objects_are_freed(ti):
    @ti.data_oriented
    class Owner:
        def __init__(self):
            @ti.func
            def size():
                return self.x.shape[0]

            self.size, self.itself = size, self

        @ti.kernel
        def fill(self):
            self.itself.x.fill(self.size())

    owner = Owner()
    owner.x = ti.ndarray(int, 4)
    owner.fill()
    first, owner.x = weakref.ref(owner.x._storage), ti.ndarray(int, 4)
    owner.fill()
    assert first() is None and owner.x[0] == 4
    second = weakref.ref(owner.x._storage)
    del owner
    gc.collect()
    assert second() is None


def test_a_changing_number_is_computed_with_as_a_literal_is(ti, s):
    out = ti.field(ti.f64, 8)

    @ti.kernel
    def run():
        one = ti.f64(1)
        out[0] = one * s.t
        out[1] = one * (1 / s.n + s.t * 0.1)
        out[2] = math.sin(s.t)
        out[3] = ti.exp(-s.t)
        out[4] = max(int(s.t), s.n) + isinstance(s.t, float)
        out[5] = ti.Vector([s.t, s.n]).norm()
        out[6] = np.float64(2) * np.sqrt(s.t)
        total = s.n
        for _ in range(s.n):
            total += 0.5
        out[7] = total

    for s.n in range(1, 9):
        s.t, n = s.n * 1.1, s.n
        t = s.t
        run()
        sums = [
            t,
            1 / n + t * 0.1,
            math.sin(t),
            math.exp(-t),
            max(int(t), n) + 1,
            math.hypot(t, n),
            2 * t**0.5,
            1.5 * n,
        ]
        assert out.to_numpy() == pytest.approx(sums, rel=1e-14)
    assert run.variants == 2


@pytest.mark.parametrize("make", ["Vector", tuple, list, np.array])
def test_a_changing_vector_compiles_twice(ti, s, make):
    @ti.kernel
    def run(at: ti.math.vec2, k: int) -> float:
        mouse = ti.Vector(s.mouse)
        x, y = s.mouse
        return (at - s.mouse).sum() + (2 * ti.Vector(s.mouse)).dot(at) + mouse.x + s.mouse[1] + s.mouse[k] + x * y

    for x, y in zip(range(1, 9), range(3, 99, 2), strict=False):
        s.mouse = (ti.Vector if make == "Vector" else make)([x / 2, y / 1])
        assert run([1, 2], 0) == (3 - x / 2 - y) + (x + 4 * y) + x / 2 + y + x / 2 + x * y / 2
    assert run.variants == 2


def test_changing_numbers_serve_as_bounds_class_attributes_and_printed_values(ti, s, capsys):
    class Base:
        gain = 0

        def scaled(self, x):
            return x * self.gain

    @ti.data_oriented
    class Derived(Base):
        @ti.kernel
        def count(self) -> int:
            total = 0
            for _i, _j in ti.ndrange(s.n, 2):
                total += 1
            print(f"{s.n / 2:.1f}")
            return self.scaled(total) + super().gain

    derived = Derived()
    for s.n in range(1, 6):
        Base.gain = s.n
        assert derived.count() == 2 * s.n**2 + s.n
    assert capsys.readouterr().out.split() == ["0.5", "1.0", "1.5", "2.0", "2.5"]
    assert Derived.count.variants == 2


def test_only_what_is_derived_from_a_number_is_pinned(ti, s):
    s.buffers = [ti.field(int, ()), ti.field(int, ())]

    @ti.kernel
    def run():
        if ti.static(s.frame > 5):
            s.buffers[s.frame % 2][None] += s.frame

    for s.frame in range(20):
        run()
    assert [each[None] for each in s.buffers] == [sum(range(6, 20, 2)), sum(range(7, 20, 2))]
    assert run.variants == 3


def test_a_number_that_shapes_the_code_compiles_once_for_each_value(ti, s):
    @ti.kernel
    def run() -> float:
        return ti.Vector.one(float, s.n).sum() * s.gain

    for s.gain, s.n in zip(range(12), itertools.cycle([2, 3, 4])):
        assert run() == s.n * s.gain
    assert run.variants == 4


def test_a_number_that_must_be_constant_leaves_the_others_free(ti, s):
    @ti.kernel
    def run(x: int) -> float:
        return ti.select(s.flag, x, 0) * s.gain

    for s.gain, s.flag in zip(range(12), itertools.cycle([0.0, 1.0])):
        assert run(2) == 2 * s.flag * s.gain
    assert run.variants == 3


def test_an_integer_may_outgrow_its_type_or_become_a_float(ti, s):
    @ti.kernel
    def wide(x: ti.i64) -> ti.f64:
        return x + s.n

    @ti.kernel
    def narrow(x: ti.i32) -> ti.i32:
        return x + s.n

    for s.n in (1, 2, 2**40, 2**40 + 1, 2.5, 3):
        assert wide(1) == s.n + 1
    for s.n in (1, 2):
        assert narrow(1) == s.n + 1
    s.n = 2**31
    with pytest.raises(ti.GliskError, match="does not fit"):
        narrow(1)


def test_a_failed_compile_names_its_line_and_changes_nothing(ti, s):
    @ti.kernel
    def run() -> float:
        return 1 / s.n

    for s.n in (1, 2):
        run()
    s.n = 0
    with pytest.raises(ti.GliskError, match=r"(?s)test_python_values.py:\d+: ZeroDivisionError.*1 / s.n"):
        run()
    del s.n
    with pytest.raises(ti.GliskError, match="no attribute 'n'"):
        run()
    s.n = 4
    assert (run(), run.variants) == (0.25, 2)


def test_variants_are_bounded(ti, s):
    @ti.kernel
    def run() -> int:
        return len(s.word)

    for n in range(MAX_VARIANTS + 2):
        s.word = "a" * n
        assert run() == n
    assert [len(family.variants) for family in run._families.values()] == [MAX_VARIANTS]


def test_any_name_is_only_data(ti, s):
    name = "x) or exit(); ("

    @ti.kernel
    def run() -> int:
        return getattr(s, name)

    for k in range(4):
        setattr(s, name, k)
        assert run() == k
    assert run.variants == 2


def test_shaders_show_the_values_of_the_moment(ti, s):
    @ti.kernel
    def run(x: float) -> float:
        return x * s.gain

    for s.gain in (1.25, 2.25, 3.25):
        run(1)
        assert str(s.gain) in run.shaders(1)[0]
