"""A program means what the plain function means, and waits for the device less often."""

import gc
import math
import threading
import time
import traceback
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glisk
from glisk.runtime import session, stream

Array = glisk.types.ndarray()


@glisk.kernel
def bump(x: Array, by: glisk.f32):
    for i in x:
        x[i] += by


@glisk.kernel
def halve(source: Array, target: Array):
    for i in source:
        target[i] = 0.5 * source[i] + i % 2


@glisk.kernel
def first(x: Array) -> glisk.f32:
    return x[0]


@glisk.kernel
def whole(x: Array) -> glisk.i32:
    return int(x[0])


@glisk.kernel
def put(x: Array, at: glisk.i32, value: glisk.f32):
    x[at] = value


@glisk.kernel
def shake(x: Array):
    for i in x:
        x[i] += glisk.random()


@glisk.kernel
def say(x: Array):
    print("kernel", x[0])


@glisk.kernel
def dot(a: Array, b: Array) -> glisk.f32:
    total = 0.0
    for i in a:
        total += a[i] * b[i]
    return total


@glisk.kernel
def combine(out: Array, a: Array, factor: glisk.f32, b: Array):
    for i in out:
        out[i] = a[i] + factor * b[i]


@glisk.kernel
def laplace(x: Array, out: Array):
    for i in x:
        out[i] = 2.01 * x[i] - (x[i - 1] if i > 0 else 0.0) - (x[i + 1] if i + 1 < x.shape[0] else 0.0)


class Watch(stream.Consumer):
    def __init__(self):
        self.commands, self.compiled = [], []

    def on_command(self, command):
        self.commands.append(command)

    def on_compiled(self, code, seconds):
        self.compiled.append(code)

    @property
    def reads(self):
        return sum(isinstance(command, stream.Read) for command in self.commands)


def arrays(count=2, size=4):
    return [glisk.ndarray(glisk.f32, size) for _ in range(count)]


def outcome(function, *arguments):
    """All that two calls on fresh arrays show: results with their types, errors with their lines, and later draws."""
    glisk.init(arch=glisk.gpu)
    a, b = arrays()
    seen = []
    for _ in range(2):
        try:
            seen.append(repr(function(a, b, *arguments)))
        except Exception as error:
            lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == __file__]
            seen.append((type(error), str(error).split("\nassert")[0], lines[-1]))
        shake(b)
        seen += [a.to_numpy().tolist(), b.to_numpy().tolist()]
    return seen


def reads_of(program, *arguments):
    with stream.followed_by(watch := Watch()):
        program(*arrays(), *arguments)
    return watch.reads


def needs_doubles():
    if not glisk.device_info().capabilities.float64:
        pytest.skip("without f64, a program reads its conditions back")


def counted(a, b, n):
    for i in range(1, n, 2):
        bump(a, i * 0.5)
    return a.shape


def swapped(a, b, n):
    for _ in range(n):
        halve(a, b)
        a, b = b, a
    bump(a, by=1)


def until(a, b, n):
    trips = 0
    while first(a) < n:
        bump(a, 1)
        trips += 1
    return trips


def jumps(a, b, n):
    total = 0.0
    for i in range(n):  # noqa: B007
        bump(a, 1)
        if whole(a) % 3 == 0:
            continue
        if first(a) > 45:
            break
        total += first(a) / 7
        bump(b, total)
    else:
        return "all", total
    return i, total


def returns_early(a, b, n):
    for i in range(100):
        halve(a, b)
        a, b = b, a
        bump(a, i)
        if (x := first(a)) > n and i > 1 or x < 0:
            return i, x


def branches(a, b, n):
    low = high = 0
    for _ in range(n):
        bump(a, 1.5)
        if whole(a) & 1:
            bump(b, 1)
            low += 1
        elif 3 < first(a) <= 20:
            bump(b, -first(a))
        else:
            high = max(high, whole(a)) if low else -1
    return low, high


def draws(a, b, n):
    while first(a) < n / 4:
        shake(a)
    for _ in range(n):
        shake(b)


def smoothed(a, b, by=2.0):
    halve(a, b)
    if first(b) > 9:
        return b, a, 0.0
    bump(b, by)
    return b, a, first(b)


def through_helpers(a, b, n):
    total = 0.0
    for _ in range(n):
        a, b, x = smoothed(a, b)
        total += x
    return total


def with_inner_loops(a, b, n):
    while first(a) < n:
        for k in range(3):
            bump(a, k / 4)
        for each in (a, b):
            bump(each, 0.25)


def on_elements(a, b, n):
    i = 0
    while a[0] < n:
        b.fill(a[0] + 1)
        a.copy_from(b)
        a[1 + i % 3] += i
        i += 1
    return a[3]


def roots(a, b, n):
    total = 0.0
    for _ in range(n):
        bump(a, 0.7)
        x = first(a)
        total += math.sqrt(x) + abs(-x) ** 2 - min(x, 3.0) + np.sqrt(x) + int(x) // 2 + math.floor(-x)
    return total


@glisk.kernel
def ends(x: Array) -> tuple[glisk.f32, glisk.i32]:
    return x[0], int(x[3])


def several_results(a, b, n):
    while True:
        bump(a, 0.75)
        x, k = ends(a)
        if glisk.sqrt(glisk.abs(x * k)) > n:
            return x, k, ends(a)


KEPT_ON_THE_DEVICE = [
    several_results,
    until,
    jumps,
    returns_early,
    branches,
    draws,
    through_helpers,
    with_inner_loops,
    on_elements,
    roots,
]


def huge_integers(a, b, n):
    product = 1
    for _ in range(n):
        bump(a, 1)
        product *= whole(a) + 1000
    return product


def changing_kinds(a, b, n):
    best = 0
    for _ in range(n):
        bump(a, 1)
        if first(a) > 3:
            best = first(a)
    return best


def swaps_sometimes(a, b, n):
    for _ in range(n):
        bump(a, 1)
        if whole(a) % 3 == 0:
            a, b = b, a


def draws_sometimes(a, b, n):
    for _ in range(n):
        shake(a)
        if whole(a) % 2:
            shake(b)


def divides_by_zero(a, b, n):
    for _ in range(n):
        bump(a, 1)
        bump(b, 1 / (first(a) - 7))


def root_of_a_negative(a, b, n):
    while math.sqrt(n - first(a)) >= 0:
        bump(a, 1)


def overflows_an_argument(a, b, n):
    x = 1.0
    for _ in range(n):
        x *= 1e9 + first(a)
        put(b, 0, x)


def writes_outside(a, b, n):
    for i in range(n):
        put(b, i, 1)
        bump(a, first(b))


def reads_outside(a, b, n):
    for i in range(n):
        bump(a, b[i] + 1)


def any_python(a, b, n):
    seen, host = [], np.zeros(4, np.float32)
    for k, scale in enumerate([x * n for x in (1, 2)]):
        while first(a) < scale:
            bump(a, math.exp(-first(a)) + 1)
            bump(host, k)
            seen.append(first(a))
    try:
        seen.append(1 / n)
    except ZeroDivisionError as error:
        seen.append(str(error))
    assert n < 30, f"{n} is too many"
    return seen, host.tolist(), (lambda: k)()


def loop_in_a_helper(a, b, n):
    return until(a, b, n) + until(b, a, 2 * n)


def huge_constant(a, b, n):
    x = 0
    for _ in range(n):
        bump(a, 1)
        if first(a) > 3:
            x = 1152921504606846977
    return x


def may_return(a, b, n):
    bump(a, n)
    if first(a) + first(b) > 3:
        return 7


def nested_loops(a, b, n):
    counts = 0
    for i in range(n // 4):
        for j in range(i):
            bump(b, j)
        while first(a) < 3 * i:
            bump(a, 1)
            counts += 1
    return counts


OTHERS = [counted, swapped, huge_integers, changing_kinds, swaps_sometimes, draws_sometimes, any_python]
OTHERS += [loop_in_a_helper, nested_loops, may_return, huge_constant]
FAILING = [divides_by_zero, root_of_a_negative, overflows_an_argument, writes_outside, reads_outside]


@pytest.mark.parametrize("function", KEPT_ON_THE_DEVICE + OTHERS + FAILING, ids=lambda function: function.__name__)
def test_it_means_what_the_plain_function_means(function):
    program = glisk.program(function)
    for n in (0, 5, 40):
        expected = outcome(function, n)
        assert outcome(program, n) == expected
    assert function not in FAILING or issubclass(expected[0][0], Exception)


@pytest.mark.parametrize("function", [*KEPT_ON_THE_DEVICE, loop_in_a_helper], ids=lambda function: function.__name__)
def test_conditions_stay_on_the_device(ti, function):
    needs_doubles()
    assert reads_of(ti.program(function), 40) <= reads_of(function, 40) / 3


def solve(x, b, r, p, q, tolerance, most):
    x.fill(0)
    r.copy_from(b)
    p.copy_from(b)
    old = dot(r, r)
    for trip in range(most):
        laplace(p, q)
        alpha = old / dot(p, q)
        combine(x, x, alpha, p)
        combine(r, r, -alpha, q)
        new = dot(r, r)
        if new**0.5 < tolerance:
            return trip + 1
        combine(p, r, new / old, p)
        old = new
    return None


def test_a_conjugate_gradient_solve_seldom_reads_back_and_compiles_once(ti):
    needs_doubles()
    program, size = ti.program(solve), 128
    matrix = 2.01 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    for seed, most_reads in enumerate([12, 6, 6]):
        x, b, *others = arrays(5, size)
        b.from_numpy(np.random.default_rng(seed).random(size))
        with stream.followed_by(watch := Watch()):
            trips = program(x, b, *others, 1e-4 / (1 + seed), 500 + seed)
        assert_allclose(x.to_numpy(), np.linalg.solve(matrix, b.to_numpy()), rtol=1e-3)
        assert trips > 80 and watch.reads <= most_reads
        assert bool(watch.compiled) == (seed == 0)
        assert abs(trips - solve(x, b, *others, 1e-4 / (1 + seed), 500)) <= 2
    assert {len(each) for each in program.stretches.values()} == {1}


def test_without_doubles_results_are_read_back(ti, monkeypatch):
    device = session.current().device
    monkeypatch.setattr(device, "target", device.target.having(float64=False))
    a, b = arrays()
    assert ti.program(until)(a, b, 20) == 20
    assert reads_of(ti.program(until), 20) == 21


def test_more_arrays_than_a_shader_binds(ti, monkeypatch):
    needs_doubles()
    device = session.current().device
    monkeypatch.setattr(device, "target", device.target.having(max_buffers=4))
    a, b, c, d = (ti.field(ti.f32, 4) for _ in range(4))

    @ti.kernel
    def spread(by: ti.f32) -> ti.f32:
        for i in a:
            a[i], b[i], c[i], d[i] = a[i] + by, a[i], b[i], c[i]
        return d[0]

    @ti.program
    def run():
        x = 0.0
        while x < 20:
            x = spread(1 + 0 * x)
        return x

    assert (run(), a[3], run(), a[3]) == (20, 23, 21, 24)


def test_a_loop_of_calls_reaches_the_device_as_one_list(ti, monkeypatch):
    program, (a, b), lengths = ti.program(swapped), arrays(), []
    program(a, b, 3)
    device = session.current().device
    launch = device.launch
    monkeypatch.setattr(device, "launch", lambda dispatches: (lengths.append(len(dispatches)), launch(dispatches)))
    program(a, b, 100)
    assert lengths == [100, 1]


@glisk.data_oriented
class Heat:
    def __init__(self):
        self.old, self.new = glisk.field(glisk.f32, 8), glisk.field(glisk.f32, 8)
        self.change, self.gain, self.__steps, self.time = glisk.field(glisk.f32, ()), 1.0, 0, 0.0

    @glisk.kernel
    def sweep(self):
        for i in self.new:
            self.new[i] = 0.75 * self.old[i] + self.gain
            glisk.atomic_max(self.change[None], abs(self.new[i] - self.old[i]))

    @glisk.kernel
    def stamp(self):
        self.old[0] += self.time

    def swap(self):
        self.old, self.new = self.new, self.old
        self.__steps += 1

    def settle(self, tolerance):
        while True:
            self.change[None] = 0
            self.sweep()
            self.swap()
            if self.change[None] < tolerance:
                return self.__steps

    def advance(self, steps):
        for _ in range(steps):
            self.time += 0.25
            self.stamp()
            self.swap()
        return self.time


class FastHeat(Heat):
    settle, advance = glisk.program(Heat.settle), glisk.program(Heat.advance)

    @glisk.program
    def both(self, steps):
        return self.settle(1e-2), super().advance(steps)


def test_attributes_are_swapped_counted_and_followed(ti):
    plain, fast = Heat(), FastHeat()
    for gain, tolerance in [(1.0, 1e-2), (2.0, 1e-3), (5.0, 0.3), (-3.0, 1e-3)]:
        plain.gain = fast.gain = gain
        assert fast.settle(tolerance) == plain.settle(tolerance)
        assert fast.advance(7) == plain.advance(7)
        assert fast.both(2) == (plain.settle(1e-2), plain.advance(2))
        assert_array_equal(fast.old.to_numpy(), plain.old.to_numpy())
        assert_array_equal(fast.new.to_numpy(), plain.new.to_numpy())
    needs_doubles()
    plain.gain = fast.gain = 100.0
    expected = plain.settle(1e-3)
    with stream.followed_by(watch := Watch()):
        assert fast.settle(1e-3) == expected
    assert watch.reads < 10


RATE, TOTAL = 1.0, 0.0


def test_python_values_are_followed_from_call_to_call(ti, monkeypatch):
    (a, b), settings, step = arrays(), SimpleNamespace(trips=3, extra=False), bump

    @ti.program
    def run():
        global TOTAL
        for _ in range(settings.trips):
            step(a, RATE)
            TOTAL += RATE
            if settings.extra:
                step(a, 100)

    monkeypatch.setitem(globals(), "TOTAL", 0.0)
    run()
    monkeypatch.setitem(globals(), "RATE", 2.5)
    settings.trips = 4
    run()
    assert (a[0], TOTAL) == (13, 13)
    a, settings.extra = b, True
    run()
    assert b[0] == 410

    def undo(x, by):
        bump(x, -by)

    step = undo
    run()
    assert (b[0], TOTAL) == (0, 33)


def test_two_names_for_one_object_are_told_from_two_objects(ti):
    @ti.program
    def run(x, one, other):
        for _ in range(5):
            one.count += 1
            bump(x, other.count)

    (x,), one, other = arrays(1), SimpleNamespace(count=0), SimpleNamespace(count=1)
    run(x, one, other)
    run(x, one, one)
    run(x, one, other)
    assert (x[0], one.count) == (5 + sum(range(6, 11)) + 5, 15)


@pytest.mark.parametrize("reads", [False, True])
def test_another_thread_can_stop_a_loop(ti, reads):
    state = SimpleNamespace(running=True, trips=0)

    @ti.program
    def run(x):
        while state.running:
            bump(x, first(x) * 0 + 1 if reads else 1)
            state.trips += 1

    def stop():
        while type(state.trips) is not int or not state.trips:
            time.sleep(0.01)
        state.running = False

    (x,), thread = arrays(1), threading.Thread(target=stop)
    thread.start()
    run(x)
    thread.join()
    assert x[0] == state.trips > 0


def test_prints_come_in_order(ti, capsys):
    def run(a, b):
        for i in range(12):
            bump(a, 1)
            if first(a) % 5 == 0:
                print("python", i)
        while whole(a) < 15:
            bump(a, 1)
            say(a)

    run(*arrays())
    expected = capsys.readouterr().out
    ti.program(run)(*arrays())
    assert capsys.readouterr().out == expected and expected.count("\n") == 5


def test_swapped_code_is_noticed(ti):
    def old(x):
        for _ in range(4):
            bump(x, 1)

    def new(x):
        for _ in range(4):
            bump(x, 10)

    program, (x,) = ti.program(old), arrays(1)
    program(x)
    program.__wrapped__.__code__ = new.__code__
    program(x)
    assert x[0] == 44


def test_the_profiler_counts_only_real_calls(init_options):
    glisk.init(kernel_profiler=True, **init_options)
    glisk.program(until)(*arrays(), 9)
    assert glisk.profiler.query_kernel_profiler_info("bump").counter == 9


def test_commands_name_the_callers_line(ti):
    with stream.followed_by(watch := Watch()):
        ti.program(swapped)(*arrays(), 2)
    line = swapped.__code__.co_firstlineno
    assert [tuple(each.line) for each in watch.commands] == [(__file__, line + k) for k in (2, 2, 4)]


@pytest.mark.parametrize("function", [swapped, until])
def test_it_keeps_no_array_alive(ti, function):
    program, given = ti.program(function), arrays()
    program(*given, 9)
    gone = [weakref.ref(each) for each in (given[0], given[0]._storage)]
    ti.sync()
    del given
    gc.collect()
    assert [each() for each in gone] == [None, None]


def test_what_it_cannot_compile_is_refused_by_line(ti):
    @ti.program
    def generates():
        yield 1

    @ti.program
    def escapes():
        try:
            return 1
        finally:
            pass

    for program, offset, words in [(generates, 2, "cannot `yield`"), (escapes, 3, "`return` from inside `try`")]:
        with pytest.raises(ti.KernelSyntaxError, match=words) as caught:
            program()
        assert caught.value.position[:2] == (__file__, program.__wrapped__.__code__.co_firstlineno + offset)


def test_only_a_plain_function_can_be_a_program(ti):
    async def waits():
        pass

    with pytest.raises(ti.KernelSyntaxError, match="`async`") as caught:
        ti.program(waits)
    assert caught.value.position[:2] == (__file__, waits.__code__.co_firstlineno)
    with pytest.raises(ti.CompilationError, match="not a Kernel"):
        ti.program(bump)


def test_programs_call_programs_and_make_their_own_kernels_and_arrays(ti):
    inner = ti.program(until)

    @ti.program
    def outer(n, *, by=2):
        a, b = arrays()

        @ti.kernel
        def scale(x: Array):
            x[0] *= by

        for _ in range(3):
            trips: int = inner(a, b, n)
            scale(a)
            n *= 3
        return trips, a[0]

    assert outer(5) == (15, 90)
    assert outer(5, by=1) == (30, 45)


def test_every_type_of_argument_and_result_crosses_the_device(ti):
    needs_doubles()
    sums = ti.field(ti.f64, 7)

    @ti.kernel
    def take(a: ti.f64, b: ti.i64, c: ti.u8, d: ti.f16, e: ti.u32, f: ti.u1, g: ti.f32) -> ti.f64:
        for k, value in ti.static(enumerate([a, b, c, d, e, f, g])):
            sums[k] += value
        return a / 3

    @ti.kernel
    def narrow(a: ti.i8, b: ti.u32) -> ti.u32:
        return b + ti.u32(a * a)

    def run():
        x, k = 1.0, 0
        while x < 1e4:
            k = narrow(-(k % 9), 4_000_000_000) - 4_000_000_000 + 2
            x += take(x, -k * 10**12, k, x / 7, k + 2**31, k > 9, k)
        return x, k, sums.to_numpy().tolist()

    expected = run()
    sums.fill(0)
    with stream.followed_by(watch := Watch()):
        assert ti.program(run)() == expected
    assert watch.reads < 12


def test_square_roots_are_rounded_as_pythons_are(ti):
    needs_doubles()
    given, found = ti.ndarray(ti.f32, 500), ti.ndarray(ti.f32, 500)
    data = np.random.default_rng(0).lognormal(0, 10, 500).astype(np.float32)
    data[:2] = 0, np.inf
    given.from_numpy(data)

    @ti.program
    def run():
        for i in range(500):
            root = math.sqrt(given[i] / 3)
            found[i] = root * root - given[i] / 3 if i > 1 else root

    with stream.followed_by(watch := Watch()):
        run()
    assert watch.reads < 50
    squares = data[2:].astype(np.float64) / 3
    assert_array_equal(found.to_numpy(), np.float32([0, np.inf, *(np.sqrt(squares) ** 2 - squares)]))


def test_a_bad_read_warns_by_the_programs_end(ti):
    @ti.kernel
    def peek(x: Array, at: ti.i32) -> ti.f32:
        return x[at]

    @ti.program
    def run(x):
        return peek(x, 1) + peek(x, whole(x) + 9)

    with pytest.warns(ti.OutOfBoundsWarning):
        assert run(*arrays(1)) == 0


def test_a_kernel_cannot_call_a_program(ti):
    program = ti.program(until)

    @ti.kernel
    def outer():
        program(1, 2, 3)

    with pytest.raises(ti.KernelSyntaxError, match="cannot call the program `until`"):
        outer()


def test_bad_arguments_raise_as_in_python(ti):
    with pytest.raises(TypeError, match=r"until\(\) missing 1 required positional argument: 'n'"):
        ti.program(until)(1, 2)
    with pytest.raises(ti.KernelRuntimeTypeError, match="argument `source` of `halve`"):
        ti.program(swapped)("text", 2, 3)


def test_a_program_that_is_called_again_and_again_sees_each_change(ti):
    @ti.kernel
    def add(x: ti.types.ndarray(), by: ti.f32, plus: ti.f32):
        for i in x:
            x[i] += by + plus

    @ti.program
    def ramp(x, y, scale, plus):
        for k in range(20):
            add(x if k % 2 else y, k * math.copysign(1, scale), plus)
        return k * scale

    arrays, expected = [ti.ndarray(ti.f32, 3) for _ in range(2)], [0, 0]
    for x, y, scale, plus in [(0, 1, 0.0, 0), (0, 1, -0.0, 0), (1, 0, -0.0, 0), (1, 1, -0.0, 0), (1, 1, 2.0, 3)]:
        for _ in range(4):
            assert ramp(arrays[x], arrays[y], scale, plus) == 19 * scale
            for k in range(20):
                expected[x if k % 2 else y] += k * math.copysign(1, scale) + plus
            assert [each[2] for each in arrays] == expected
