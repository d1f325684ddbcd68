"""Derivatives of whole programs."""

import gc
import math
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glisk.runtime import session
from tests.autodiff.calculus import check, check_both_modes, variable


@pytest.fixture(params=[1 << 20, 0], ids=["copies", "checkpoints"])
def free_bytes(request, monkeypatch):
    monkeypatch.setattr("glisk.runtime.autodiff.timeline.FREE_BYTES", request.param)


def _summing(ti, field, loss):
    @ti.kernel
    def total():
        for index in ti.grouped(field):
            loss[None] += field[index] ** 2

    return total


def test_state_overwritten_swapped_copied_and_set(ti, free_bytes, capsys):
    at = [0.4, 1.1, -0.8]
    rate, loss, push = variable(ti, at), variable(ti, 0), variable(ti, 0, needs_grad=False)
    old, new = (variable(ti, [0, 0, 0], needs_grad=False) for _ in range(2))

    @ti.kernel
    def step(source: ti.template(), target: ti.template()):
        for i in source:
            target[i] = source[(i + 1) % 3] * ti.sin(rate[i]) + push[None] * target[i]
        print("stepped")

    def run():
        old.copy_from(rate)
        new.fill(1)
        pair = old, new
        for k in range(8):
            push[None] = 1 - k / 8
            step(*pair)
            pair = pair[::-1]
            if k == 4:
                old[1] = 2
        _summing(ti, old, loss)()

    def state(r):
        pair = first, _ = r.copy(), np.ones(3)
        for k in range(8):
            pair[1][:] = np.roll(pair[0], -1) * np.sin(r) + (1 - k / 8) * pair[1]
            pair = pair[::-1]
            if k == 4:
                first[1] = 2
        return first

    with ti.ad.Tape(loss):
        run()
    assert_allclose(old.to_numpy(), state(np.array(at)), 1e-5, err_msg="the tape leaves the final state")
    assert capsys.readouterr().out == "stepped\n" * 8
    check_both_modes(ti, run, loss, rate, lambda r: np.sum(state(r) ** 2), at)


@pytest.mark.parametrize("time_first", [True, False])
@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_a_ring_of_time_steps(ti, free_bytes, time_first, layout):
    at = np.linspace(0.2, 1, 6).reshape(2, 3)
    start, loss = variable(ti, at, rank=1), variable(ti, 0)
    ring = ti.Vector.field(3, float, (3, 2) if time_first else (2, 3), needs_grad=True, layout=ti.Layout[layout])

    def key(t, i):
        return (t % 3, i) if time_first else (i, t % 3)

    @ti.kernel
    def begin():
        for i in start:
            ring[key(0, i)] = start[i]

    @ti.kernel
    def step(t: int):
        for i in start:
            ring[key(t + 1, i)] = ti.sin(ring[key(t, 1 - i)] * start[i] + 1)
            loss[None] += ring[key(t, i)].sum()

    def model(s):
        now, total = s, 0
        for _ in range(7):
            now, total = np.sin(now[::-1] * s + 1), total + now.sum()
        return total

    with ti.ad.Tape(loss):
        begin()
        for t in range(7):
            step(t)
    check(loss, start, model, at)


def _bytes_in_use():
    return sum(storage.size for storage in list(session.current().storages) if storage.placed)


def test_memory_grows_as_the_square_root_of_the_steps(ti, monkeypatch):
    monkeypatch.setattr("glisk.runtime.autodiff.timeline.FREE_BYTES", 0)
    monkeypatch.setattr("glisk.runtime.autodiff.tracks._LARGEST_CHUNK", 1)
    x, loss, peaks = variable(ti, np.zeros(256)), variable(ti, 0), []
    total = _summing(ti, x, loss)

    @ti.kernel
    def step():
        for i in x:
            x[i] += 0.001 * x[i] * (1 - x[i])

    @ti.ad.grad_replaced
    def start():
        pass

    ti.ad.grad_for(start)(lambda: peaks.append(_bytes_in_use() - base))
    for steps in (100, 1600):
        x.fill(0.5)
        base = _bytes_in_use()
        with ti.ad.Tape(loss):
            start()
            for _ in range(steps):
                step()
            total()
        value, slope = 0.5, 1
        for _ in range(steps):
            value, slope = value + 0.001 * value * (1 - value), slope * (1 + 0.001 * (1 - 2 * value))
        assert_allclose(x.grad.to_numpy(), 2 * value * slope, 1e-3)
    assert peaks[1] < 5 * peaks[0] and peaks[1] < 1600 * 1024 / 5


def test_steps_that_keep_their_own_history_are_not_copied(ti):
    x, loss, sizes = variable(ti, np.ones((9, 1000))), variable(ti, 0), []

    @ti.kernel
    def step(t: int):
        for i in range(1000):
            x[t + 1, i] = x[t, i] * x[t, (i + 1) % 1000]
            loss[None] += x[t, i]

    for _ in range(2):
        with ti.ad.Tape(loss):
            sizes.append(_bytes_in_use())
            for t in range(8):
                step(t)
            sizes.append(_bytes_in_use())
    assert sizes[2] == sizes[3] and x.grad[0, 0] == 255


def test_an_input_set_inside_the_tape_keeps_its_gradient(ti):
    push, loss = variable(ti, [0, 0]), variable(ti, 0)

    @ti.kernel
    def act(t: int):
        loss[None] += push[t] ** 2

    for _ in range(2):
        with ti.ad.Tape(loss):
            for t in range(2):
                push[t] = t + 1
                act(t)
        assert push.grad.to_numpy().tolist() == [2, 4]
    with ti.ad.Tape(loss, clear_gradients=False):
        act(0)
    assert push.grad.to_numpy().tolist() == [4, 4]


def test_results_pass_their_derivatives_through_a_program(ti, free_bytes):
    at = [1.0, 2.0, 4.0]
    x, loss = variable(ti, at), variable(ti, 0)

    @ti.kernel
    def squares() -> float:
        total = 0.0
        for i in x:
            total += x[i] ** 2
        return total

    @ti.kernel
    def shrink(factor: float):
        for i in x:
            x[i] = x[i] * factor + i

    @ti.program
    def settle():
        for _ in range(3):
            size = squares()
            if size > 10:
                shrink(2 / np.sqrt(size) - 0.1)

    def model(v):
        for _ in range(3):
            v = v * (2 / np.sqrt(v @ v) - 0.1) + np.arange(3) if v @ v > 10 else v
        return v @ v

    total = _summing(ti, x, loss)
    check_both_modes(ti, lambda: (settle(), total()), loss, x, model, at)
    with pytest.raises(TypeError, match="would lose the derivative"), ti.ad.Tape(loss):
        math.sqrt(squares())


def test_custom_gradients_and_none(ti, free_bytes):
    x, y, loss = variable(ti, [2, 3]), variable(ti, [0, 0]), variable(ti, 0)

    @ti.kernel
    def cube(scale: float):
        for i in x:
            y[i] = scale * x[i] ** 3

    @ti.kernel
    def spoil():
        for i in x:
            x[i] = 0

    @ti.ad.grad_replaced
    def forward(scale):
        cube(scale)

    @ti.ad.grad_for(forward)
    def backward(scale):
        cube.grad(10 * scale)

    total = _summing(ti, y, loss)
    with ti.ad.Tape(loss):
        forward(scale=1)
        spoil()
        total()
        ti.ad.no_grad(total)()
    assert loss[None] == 2 * (64 + 729) and x.to_numpy().tolist() == [0, 0]
    assert x.grad.to_numpy().tolist() == [10 * 6 * 2**5, 10 * 6 * 3**5]
    with pytest.raises(RuntimeError, match="grad_replaced"):
        ti.ad.grad_for(cube)(backward)


def test_an_inserted_call_finds_the_arrays_as_they_were(ti):
    x, y, loss = variable(ti, [2, 3]), variable(ti, [0, 0]), variable(ti, 0)

    @ti.kernel
    def cube(scale: float):
        for i in x:
            y[i] = scale * x[i] ** 3

    cube(5)
    total = _summing(ti, y, loss)
    with ti.ad.Tape(loss) as tape:
        tape.insert(cube, [5])
        x.fill(0)
        total()
        with pytest.raises(RuntimeError, match="takes a kernel"):
            tape.insert(print, ())
    assert x.grad.to_numpy().tolist() == [25 * 6 * 2**5, 25 * 6 * 3**5] and x[0] == 0
    with pytest.raises(RuntimeError, match="inside its block"):
        tape.insert(cube, [5])


def test_validation_raises_where_taichi_would_go_wrong(ti, init_options):
    ti.init(**init_options, debug=True)
    x, loss = variable(ti, [2, 3]), variable(ti, 0)

    @ti.kernel
    def use():
        loss[None] += x[0] ** 2

    @ti.kernel
    def change(i: int):
        x[i] += 1

    with ti.ad.Tape(loss, validation=True):
        use()
        change(1)
    with pytest.raises(AssertionError, match=r"test_tape.py:\d+: this overwrites"), ti.ad.Tape(loss, validation=True):
        use()
        change(0)


@pytest.mark.parametrize("factor", [1, 2])
def test_grad_check_finds_a_wrong_custom_gradient(ti, factor):
    x, loss = variable(ti, [2, 3]), variable(ti, 0)
    total = _summing(ti, x, loss)
    forward = ti.ad.grad_replaced(lambda: total())
    ti.ad.grad_for(forward)(lambda: [total.grad() for _ in range(factor)])
    try:
        with ti.ad.Tape(loss, grad_check=[x]):
            forward()
    except AssertionError as error:
        assert factor == 2 and "finite differences" in str(error)
    else:
        assert factor == 1
    assert loss[None] == 13 and x.to_numpy().tolist() == [2, 3]


def test_numpy_arguments_carry_derivatives_between_calls(ti, free_bytes):
    at = [1.0, 2.0]
    x, loss, between = variable(ti, at), variable(ti, 0), np.zeros(2, np.float32)

    @ti.kernel
    def give(out: ti.types.ndarray()):
        for i in x:
            out[i] = x[i] ** 2

    @ti.kernel
    def take(given: ti.types.ndarray()):
        for i in x:
            loss[None] += given[i] * x[i]

    def run():
        give(between)
        take(between)
        between[:] = 7
        take(between)

    check_both_modes(ti, run, loss, x, lambda v: np.sum(v**3 + 7 * v), at)


def test_mistakes_are_named(ti):
    x, plain, loss = variable(ti, [1, 2]), variable(ti, [1, 2], needs_grad=False), variable(ti, 0)
    for bad, cause in ((x, "0-D field"), (ti.field(float, ()), "needs_grad"), (3.0, "not a float")):
        with pytest.raises(RuntimeError, match=cause), ti.ad.Tape(bad):
            pass
    with pytest.raises(RuntimeError, match="cannot be nested"), ti.ad.Tape(loss), ti.ad.Tape(loss):
        pass
    with pytest.raises(RuntimeError, match="`seed` is not set"), ti.ad.FwdMode(loss, x):
        pass
    with ti.ad.Tape(loss):
        _summing(ti, plain, loss)()
    with pytest.raises(RuntimeError, match="had no `grad` when a tape ran"):
        _ = plain.grad


def test_a_view_that_was_read_before_its_array_was_written_is_refused(ti):
    x, loss, rows = variable(ti, [1, 2]), variable(ti, 0), np.zeros((2, 2), np.float32)

    @ti.kernel
    def put(target: ti.types.ndarray()):
        for i in x:
            target[0, i] = x[i]

    @ti.kernel
    def add(row: ti.types.ndarray()):
        for i in row:
            loss[None] += row[i]

    with pytest.raises(ti.TaichiRuntimeError, match="overlaps"), ti.ad.Tape(loss):
        add(rows[0])
        put(rows)
        add(rows[0])


def test_a_result_is_a_plain_number_after_its_tape(ti):
    x, loss = variable(ti, 3), variable(ti, 0)

    @ti.kernel
    def twice(value: float) -> float:
        loss[None] += value
        return 2 * x[None]

    with ti.ad.Tape(loss):
        result = twice(0)
        assert np.isfinite(result)
        twice(np.float32(2) * np.sqrt(6 * result))
        with pytest.raises(ti.TaichiRuntimeError, match="lose the derivative"):
            loss[None] = result
    assert x.grad[None] == pytest.approx(2)
    loss[None] = result
    twice(result)
    assert loss[None] == 12 and np.array([result]).dtype == float


def test_forward_mode_keeps_the_tangent_of_an_input_set_inside_it(ti):
    push, loss = variable(ti, [0, 0, 0]), variable(ti, 0)

    @ti.kernel
    def step(t: int):
        loss[None] += push[t] ** 2

    with ti.ad.FwdMode(loss, push, [1, 10, 100]):
        for t in (0, 1, 2, 0):
            push[t] = 1
            step(t)
    assert loss.dual[None] == 222


def test_tapes_add_up_through_a_sum_that_each_resets(ti):
    x, y, loss = variable(ti, [1]), variable(ti, [0]), variable(ti, 0)

    @ti.kernel
    def add():
        y[0] += 2 * x[0]

    for _ in range(2):
        with ti.ad.Tape(loss, clear_gradients=False):
            y.fill(0)
            add()
            _summing(ti, y, loss)()
    assert x.grad[0] == 2 * 8


def test_a_loss_that_depends_on_a_gradient_is_refused(ti):
    x, energy, loss = variable(ti, [1]), variable(ti, 0), variable(ti, 0)
    potential = _summing(ti, x, energy)

    @ti.kernel
    def score():
        loss[None] += x.grad[0]

    with pytest.raises(ti.TaichiCompilationError, match="second derivative"), ti.ad.Tape(loss):
        score()
        potential.grad()
        score()


def test_a_struct_with_an_integer_has_a_gradient_after_its_tape(ti):
    bodies, loss = ti.Struct.field({"mass": float, "count": int}, shape=1, needs_grad=True), variable(ti, 0)
    bodies[0].count = 3

    @ti.kernel
    def weigh():
        loss[None] = bodies[0].mass * bodies[0].count

    with ti.ad.Tape(loss):
        weigh()
    assert bodies.grad[0].mass == 3


def test_forward_mode_makes_no_nan_of_its_own(ti, init_options):
    ti.init(**init_options, check_nan=True)
    x, loss = variable(ti, [0, 0, 2], rank=1), variable(ti, 0)

    @ti.kernel
    def measure():
        loss[None] = x[None].xy.norm() + ti.sqrt(x[None] * 2).sum()

    with ti.ad.FwdMode(loss, x, [0, 0, 1]):
        measure()
    assert loss.dual[None] == pytest.approx(0.5)


def test_a_component_can_be_the_loss(ti):
    x, pair = variable(ti, 3), variable(ti, [0, 0], rank=1)

    @ti.kernel
    def powers():
        pair[None] = [x[None], x[None] ** 2]

    with ti.ad.Tape(pair.get_scalar_field(1)):
        powers()
    assert x.grad[None] == 6


def test_a_block_that_cannot_start_leaves_nothing_open(ti):
    x, loss = variable(ti, [3]), variable(ti, 0)
    builder, gone = ti.FieldsBuilder(), ti.field(float)
    builder.place(gone, gone.grad)
    builder.finalize().destroy()
    for block in ti.ad.Tape(gone), ti.ad.FwdMode(loss, x, ["one"]):
        with pytest.raises(ti.TaichiRuntimeError, match="destroyed|numbers"), block:
            pass
    with ti.ad.Tape(loss):
        _summing(ti, x, loss)()
    assert x.grad[0] == 6


@pytest.mark.parametrize("way", ["tape", "forward", "interrupted", "unfinished"])
def test_memory_is_freed_without_the_cycle_collector(ti, way):
    x, loss, state = variable(ti, [1, 2]), variable(ti, 0), variable(ti, [1, 1], needs_grad=False)

    @ti.kernel
    def step():
        for i in x:
            state[i] = ti.sin(state[i] * x[i])
            loss[None] += state[i]

    def count_after_a_block():
        block = (
            ti.ad.FwdMode(loss, x, [1, 1]) if way == "forward" else ti.ad.Tape(None if way == "unfinished" else loss)
        )
        with suppress(KeyError), block:
            step()
            if way == "interrupted":
                raise KeyError
        return len(session.current().storages)

    gc.disable()
    try:
        assert count_after_a_block() >= [count_after_a_block() for _ in range(3)][-1]
    finally:
        gc.enable()


def test_a_custom_gradient_cannot_ask_for_a_grad_that_the_tape_did_not_fill(ti):
    x, y, loss = variable(ti, [1]), variable(ti, [0], needs_grad=False), variable(ti, 0)
    copy = ti.ad.grad_replaced(lambda: y.copy_from(x))
    ti.ad.grad_for(copy)(lambda: x.grad.copy_from(y.grad))
    with pytest.raises(ti.TaichiRuntimeError, match="had no `grad`"), ti.ad.Tape(loss):
        copy()
        _summing(ti, y, loss)()


@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_setting_one_component_leaves_the_derivatives_of_the_others(ti, layout):
    pairs, loss = ti.Vector.field(2, float, 2, needs_grad=True, layout=ti.Layout[layout]), variable(ti, 0)
    pairs.from_numpy(np.array(at := [[1, 2], [3, 4]]))

    @ti.kernel
    def add():
        for i in pairs:
            loss[None] += pairs[i].x * pairs[i].y

    def run():
        add()
        pairs.get_scalar_field(1).from_numpy(np.array([5, 6]))
        add()

    check_both_modes(ti, run, loss, pairs, lambda p: p[:, 0] @ (p[:, 1] + [5, 6]), at)


@pytest.mark.parametrize("op", ["sum", "max"])
def test_a_reduction_keeps_its_derivative(ti, op):
    x, loss = variable(ti, at := [1, 3, 2]), variable(ti, 0)

    @ti.kernel
    def square(value: float):
        loss[None] += value**2

    check_both_modes(ti, lambda: square(ti.algorithms.reduce(x, op)), loss, x, lambda v: getattr(v, op)() ** 2, at)
