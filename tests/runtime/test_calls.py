"""Arguments, results and specialisation."""

import math
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def test_scalars_of_every_type_arrive_and_return(ti):
    @ti.kernel
    def echo(
        a: ti.u1, b: ti.i8, c: ti.u16, d: ti.u32, e: ti.i64, f: ti.u64, g: ti.f16, h: float, i: ti.f64
    ) -> tuple[ti.u1, ti.i8, ti.u16, ti.u32, ti.i64, ti.u64, ti.f16, float, ti.f64]:
        return a, b, c, d, e, f, g, h, i

    integers = (True, -128, 65535, 2**32 - 1, -(2**63), 2**64 - 1)
    assert echo(*integers, 0.1, 0.1, 0.1) == [*integers, float(np.float16(0.1)), float(np.float32(0.1)), 0.1]
    assert echo(0, np.int64(1), True, 3, 4, 5, 6, i=np.float32(8), h=-math.inf) == [0, 1, 1, 3, 4, 5, 6, -math.inf, 8]
    assert echo.variants == 1


def test_compound_arguments_and_results(ti):
    body = ti.types.struct(mass=ti.f32, pos=ti.math.vec2)
    pack = ti.types.argpack(steps=ti.i32, out=ti.types.ndarray(ti.i32, 1))

    @ti.kernel
    def turn(b: body, m: ti.math.mat2, p: pack) -> body:
        p.out[1] = p.steps
        return body(b.mass * p.steps, m @ b.pos)

    out = np.zeros(2, np.int32)
    result = turn(body(1.5, [1, 2]), ti.Matrix([[0, -1], [1, 0]]), pack(4, out))
    assert (result.to_dict(), out.tolist()) == ({"mass": 6, "pos": [-2, 1]}, [0, 4])
    with pytest.raises(ti.TaichiRuntimeTypeError, match="`m` of `turn` must be a 2x2 matrix"):
        turn(body(), [1, 2], pack(4, out))
    with pytest.raises(ti.TaichiRuntimeTypeError, match="`b` of `turn` must be a struct with members mass, pos"):
        turn(ti.Struct(mass=1), np.eye(2), pack(4, out))


def test_wrong_arguments_are_refused_by_name_before_anything_is_written(ti, init_options):
    stale = ti.Vector.ndarray(2, ti.f32, 3)
    ti.init(**init_options)

    @ti.kernel
    def paint(out: ti.types.ndarray(), pos: ti.types.ndarray(ti.math.vec2, 1), level: ti.u8, gain: ti.f32):
        out[0] = 1
        for i in pos:
            pos[i] = ti.math.vec2(level, gain)

    out, good = ti.ndarray(ti.i32, 1), ti.Vector.ndarray(2, ti.f32, 3)
    frozen = np.zeros((3, 2), np.float32)
    frozen.flags.writeable = False
    arrays = [np.zeros((3, 2)), np.zeros((3, 3), "f"), np.zeros((3, 3, 2), "f"), np.zeros((3, 2), complex), frozen]
    arrays += [ti.ndarray(ti.f32, (3, 2)), ti.Vector.field(2, ti.f32, 3), [[0, 0]], stale]
    cases = [("pos", (each, 1, 1)) for each in arrays]
    cases += [("level", (good, each, 1)) for each in (256, -1, 1.0, "1", None)]
    cases += [("gain", (good, 1, each)) for each in (1e39, 10**400, 1j, [1.0])]
    for _ in ("before it has compiled", "and after"):
        for name, arguments in cases:
            with pytest.raises(ti.TaichiRuntimeTypeError, match=f"`{name}` of `paint`"):
                paint(out, *arguments)
        paint(ti.ndarray(ti.i32, 1), good, 1, 1)
    for arguments, keywords, message in [
        ((good, 1), {}, "missing `gain`"),
        ((good, 1, 1, 1), {}, "takes 4, but got 5"),
        ((good, 1, 1), {"level": 1}, "multiple values for argument `level`"),
        ((good, 1), {"gian": 1}, "did you mean `gain`"),
    ]:
        with pytest.raises(ti.TaichiSyntaxError, match=message):
            paint(out, *arguments, **keywords)
    assert out[0] == 0


def test_any_numpy_array_is_an_argument(ti):
    @ti.kernel
    def add(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i, j in target:
            target[i, j] += source[i, j] + j

    base = np.arange(24, dtype=np.int32).reshape(4, 6)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-2, 1::2], lambda a: a[:0]):
        for dtype in ("<i4", ">i4"):
            target, expected = base.astype(dtype), base.copy()
            add(np.broadcast_to(np.int32(100), view(base).shape), view(target))
            view(expected)[...] += 100 + np.arange(view(base).shape[1], dtype=np.int32)
            assert_array_equal(target, expected)
    assert add.variants == 1


def test_numpy_arguments_that_share_memory(ti):
    @ti.kernel
    def shift(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in target:
            target[i] = 5
            target[i] += source[i]

    data = np.arange(6, dtype=np.int32)
    shift(data[0::2], data[1::2])
    assert data.tolist() == [0, 5, 2, 7, 4, 9]
    with pytest.raises(ti.TaichiRuntimeTypeError, match="`target` of `shift` overlaps `source`"):
        shift(data[:-1], data[1:])
    shift(data, data[:])
    assert data.tolist() == [10] * 6


def test_a_tensor_works_through_its_numpy_view(ti):
    class Tensor:
        """The part of torch's interface that Glisk uses."""

        def __init__(self, device):
            self.device, self.data = device, np.ones(3, np.float32)

        def detach(self):
            return self

        def numpy(self):
            return self.data

    @ti.kernel
    def double(x: ti.types.ndarray()):
        for i in x:
            x[i] *= 2

    tensor = Tensor("cpu")
    double(tensor)
    assert tensor.data.tolist() == [2, 2, 2]
    with pytest.raises(ti.TaichiRuntimeTypeError, match="cuda"):
        double(Tensor("cuda:0"))


def test_torch_hears_of_a_write_to_a_tensor_that_it_has_saved(ti):
    torch = pytest.importorskip("torch")

    @ti.kernel
    def double(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in source:
            target[i] = 2 * source[i]

    weight, saved = torch.ones(1, requires_grad=True), torch.tensor([3.0])
    loss = (weight * saved).sum()
    double(saved, torch.zeros(1))
    loss.backward(retain_graph=True)
    assert weight.grad.item() == 3
    double(saved, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        inferred = torch.ones(1)
    double(saved, inferred)
    assert inferred.item() == 12


def test_an_argument_that_the_kernel_also_captures(ti):
    held = ti.ndarray(ti.i32, 2)

    @ti.kernel
    def peek(given: ti.types.ndarray()) -> ti.i32:
        held[0] = 1
        given[0] = 2
        return held[0]

    assert [peek(ti.ndarray(ti.i32, 2)), peek(held), peek(ti.ndarray(ti.i32, 3))] == [1, 2, 1]


def test_templates_count_by_value_or_by_identity(ti):
    @ti.kernel
    def first(values: ti.template()) -> ti.f32:
        return values[0]

    x, y, numbers = ti.field(ti.f32, 1), ti.field(ti.f32, 1), [1.5]
    y.fill(2)
    assert [first(each) for each in (x, y, x, numbers, [1.5], ti.Vector([3]), ti.Vector([3]))] == [
        0,
        2,
        0,
        1.5,
        1.5,
        3,
        3,
    ]
    assert first.variants == 4
    numbers[0] = 4.0
    assert first(numbers) == 4
    assert [math.copysign(1, first((zero,))) for zero in (0.0, -0.0)] == [1, -1]


def test_objects_and_their_memory_go_when_dropped(ti):
    @ti.data_oriented
    class Counter:
        def __init__(self, start):
            self.value = ti.field(ti.i32, ())
            self.value[None] = start

        @ti.kernel
        def read(self, others: ti.template()) -> ti.i32:
            return self.value[None] + others[0][None]

    for start in range(4):  # a new object often has a dead one's id
        counter, other = Counter(start), ti.field(ti.i32, ())
        assert counter.read((other,)) == start
        buffers = [weakref.ref(each._view().span.buffer) for each in (counter.value, other)]
        del counter, other
        ti.sync()
        assert [buffer() for buffer in buffers] == [None, None]
    assert "value" in Counter(0).read.shaders((ti.field(ti.i32, ()),))[0]


def test_a_dropped_kernel_lets_go_of_its_fields(ti):
    def run():
        x = ti.field(ti.i32, 4)

        @ti.kernel
        def fill():
            x.fill(1)

        fill()
        return weakref.ref(x._view().span.buffer)

    buffer = run()
    ti.sync()
    assert buffer() is None


def test_more_arrays_than_bindings_keep_their_contents_as_they_move(ti):
    fields = [ti.field(ti.i32 if number % 3 else ti.u8, 5) for number in range(48)]
    for number, field in enumerate(fields):
        field.fill(number)

    @ti.kernel
    def total(group: ti.template(), extra: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in range(5):
            out[i] = extra[i]
            for field in ti.static(group):
                out[i] += field[i]
                field[i] += ti.cast(1, field.dtype)

    values = np.arange(48)
    for chosen in (slice(0, 24), slice(24, 48), slice(10, 40), slice(0, 24)):
        extra, out = ti.ndarray(ti.i32, 5), np.zeros(5, np.int32)
        extra.fill(1000)
        total(fields[chosen], extra, out)
        assert out.tolist() == [1000 + values[chosen].sum()] * 5
        values[chosen] += 1
    assert [field[4] for field in fields] == values.tolist()


def test_shaders_from_types_alone(ti):
    @ti.kernel
    def scale(pos: ti.types.ndarray(), factor: ti.f32):
        for i in pos:
            pos[i] *= factor

    kind = ti.types.ndarray(ti.math.vec3, 1)
    for target, mark in [("glsl", "#version 430"), ("metal", "kernel void"), ("ir", "store")]:
        (source,) = scale.shaders(kind, ti.f32, target=target)
        assert mark in source and "pos" in source
    assert scale.variants == 0
    with pytest.raises(ti.TaichiRuntimeTypeError, match="whole type"):
        scale.shaders(ti.types.ndarray(), 1)
    with pytest.raises(ValueError, match="hlsl"):
        scale.shaders(kind, 1, target="hlsl")


def test_a_loop_too_long_to_number_is_refused(ti):
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def sweep(n: ti.i32):
        for i, j in ti.ndrange(n, n):
            x[(i + j) % 4] = 1

    with pytest.raises(ti.TaichiRuntimeError, match="iterations"):
        sweep(2**20)


def test_a_repeated_call_still_checks_its_scalars_and_follows_its_arrays(ti):
    @ti.kernel
    def ramp(n: ti.u8, x: ti.types.ndarray(), step: ti.f32, gains: ti.math.vec2):
        for i in range(n):
            x[i] += step + gains.y

    for length in (200, 3, 150):  # a new array often has a dead one's id
        x = ti.ndarray(ti.f32, length)
        for n, step in [(1, 0.5), (length, 2), (0, 9.0), (np.int8(2), np.float32(1))]:
            ramp(n, x, step - n, ti.Vector([9, n]))
        with pytest.raises(ti.TaichiRuntimeTypeError, match="`n`"):
            ramp(256, x, 1.0, [0, 0])
        assert x.to_numpy().tolist() == [3.5, 3] + [2] * (length - 2)
        del x
