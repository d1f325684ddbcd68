"""What consumers see of a program, and kernels as plain data that the runtime binds."""

import gc
import inspect
import pickle
from types import FunctionType, ModuleType

import numpy as np
import pytest

from glisk.runtime import session, stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.launch.plan import Plan


class Log(stream.Consumer):
    def __init__(self):
        self.commands = []

    def on_command(self, command):
        self.commands.append(command)


class Refused(Exception):
    pass


class Refuser(stream.Consumer):
    def on_command(self, command):
        raise Refused


def storages(*arrays):
    return {array._contents.storage for array in arrays}


def launch_of(call):
    with stream.followed_by(log := Log()):
        call()
    (launch,) = (command for command in log.commands if isinstance(command, stream.Launch))
    return launch


def test_each_command_says_what_it_reads_and_writes_and_where_it_came_from(ti):
    a, b, total, unused = ti.ndarray(ti.i32, 4), ti.field(ti.i32, 4), ti.field(ti.i32, ()), ti.ndarray(ti.i32, 4)

    @ti.kernel
    def scale(spare: ti.types.ndarray(), source: ti.types.ndarray(), by: ti.i32):
        for i in source:
            b[i] = source[i] * by
            total[None] += 1

    scale(unused, a, 1)  # so that the next call is a repeat
    with stream.followed_by(log := Log()):
        first = inspect.currentframe().f_lineno + 1
        a.fill(3)
        a[1] = 5
        scale(unused, a, 2)
        a.copy_from(b)
        data = a.to_numpy()
    a.fill(0)

    assert data.tolist() == [6, 10, 6, 6]
    scratch = set(log.commands[2].scratch.values())  # the software driver has a log, to report loops that it cut short
    commands = [each for each in log.commands if (each.reads | each.writes) - scratch]
    assert [(type(each), each.reads - scratch, each.writes - scratch) for each in commands] == [
        (stream.Fill, set(), storages(a)),
        (stream.Write, set(), storages(a)),
        (stream.Launch, storages(a, total), storages(b, total)),
        (stream.Copy, storages(b), storages(a)),
        (stream.Read, storages(a), set()),
    ]
    assert [each.line for each in commands] == [(__file__, first + k) for k in range(5)]


def test_numpy_arguments_and_results_pass_through_the_stream(ti):
    @ti.kernel
    def double(values: ti.types.ndarray()) -> ti.i32:
        values[0] *= 2
        return values[0]

    with stream.followed_by(log := Log()):
        assert double(np.int32([4])) == 8
    write, launch, *_, result, back = log.commands
    assert write.writes == back.reads and write.writes | result.reads <= launch.writes
    assert {each.line.file for each in log.commands} == {__file__}


def test_an_unpickled_array_is_written_when_it_is_loaded_and_not_again(ti):
    x = ti.ndarray(ti.i32, 2)
    x.fill(7)
    stored = pickle.dumps(x)
    with stream.followed_by(log := Log()):
        x.copy_from(pickle.loads(stored))
    write, copy = log.commands
    assert write.data.view(np.int32).tolist() == [7, 7] and write.writes == copy.reads


def test_a_refused_command_changes_nothing(ti):
    x, other = ti.field(ti.i32, 2), ti.field(ti.i32, 2)

    @ti.kernel
    def bump():
        x[0] += 1

    bump()
    for attempt in (bump, lambda: x.fill(9), lambda: x.from_numpy(np.ones(2)), lambda: x.copy_from(other), x.to_numpy):
        with stream.followed_by(Refuser()), pytest.raises(Refused):
            attempt()
    assert x.to_numpy().tolist() == [1, 0]


def test_a_kernel_goes_to_the_device_whole_or_not_at_all(ti, monkeypatch):
    x, device, launches = ti.field(ti.i32, 4), session.current().device, []

    @ti.kernel
    def two_loops(n: ti.i32):
        for i in x:
            x[i] += 1
        for i, j in ti.ndrange(n, n):
            x[(i + j) % 4] += 1

    def launch(dispatches, run=device.launch):
        launches.append(dispatches)
        run(dispatches)

    monkeypatch.setattr(device, "launch", launch)
    for _ in range(2):  # a first call, and then a repeat
        with pytest.raises(ti.KernelRuntimeError, match="iterations"):
            two_loops(2**30)
        two_loops(1)
    assert list(map(len, launches)) == [2, 2] and x.to_numpy().tolist() == [4, 2, 2, 2]


def test_a_call_made_in_the_middle_of_another_does_not_change_its_scalars(ti):
    x = ti.field(ti.f32, 2)

    @ti.kernel
    def put(i: ti.i32, value: ti.f32):
        x[i] = value

    class Interrupting(float):
        def __le__(self, other):
            put(1, 20.0)
            return float(self) <= other

    put(0, 0.0)
    put(0, Interrupting(10))
    assert x.to_numpy().tolist() == [10, 20]


def test_a_call_made_in_the_middle_of_another_does_not_share_its_numpy_argument(ti):
    @ti.kernel
    def double(values: ti.types.ndarray()):
        values[0] *= 2

    class Interrupter(stream.Consumer):
        def on_command(self, command):
            if isinstance(command, stream.Launch):
                stream.unsubscribe(self)
                double(inner)

    outer, inner = np.int32([1]), np.int32([100])
    double(outer)
    with stream.followed_by(Interrupter()):
        double(outer)
    assert (outer[0], inner[0]) == (4, 200)


def reachable(root):
    seen, pending = {}, [root]
    while pending:
        each = pending.pop()
        if id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
            seen[id(each)] = each
            pending += gc.get_referents(each)
    return seen.values()


@pytest.mark.parametrize("count", [2, 40])  # 40 are more than a shader can bind, so they are pooled
def test_a_compiled_kernel_holds_no_storage_and_runs_on_other_arrays(ti, count):
    def arrays(value):
        made = [ti.ndarray(ti.i32, 8), *(ti.field(ti.i32, 8) for _ in range(count))]
        for each in made[1:]:
            each.fill(value)
        return made

    (out, *terms), others = arrays(1), arrays(5)

    @ti.kernel
    def add_up(sums: ti.types.ndarray(), by: ti.i32) -> ti.i32:
        for i in sums:
            for k in ti.static(range(count)):
                sums[i] += terms[k][i] * by
        return sums[7]

    launch = launch_of(lambda: add_up(out, 2))
    assert any(isinstance(each, Storage) for each in reachable(launch))
    assert not any(isinstance(each, Storage) for each in reachable((launch.code.compiled, launch.code.trace.kernel)))

    plan, rebound = Plan(session.current(), launch.code), [each._contents.storage for each in others]
    assert plan.launch([8, 3], rebound, plan.bind(rebound)) == 15 * count
    assert others[0].to_numpy().tolist() == [15 * count] * 8
    assert out.to_numpy().tolist() == [2 * count] * 8


def test_an_argument_that_is_also_captured_has_one_slot(ti):
    x, y, step = ti.ndarray(ti.i32, 2), ti.ndarray(ti.i32, 2), ti.field(ti.i32, ())
    step[None] = 5

    @ti.kernel
    def mix(first: ti.types.ndarray(), second: ti.types.ndarray(), third: ti.types.ndarray()):
        second[0] = step[None]
        first[0] = x[0] + third[0]

    launch = launch_of(lambda: mix(y, x, x))
    assert y[0] == 10 and launch.writes - set(launch.scratch.values()) == storages(x, y)
    assert launch.code.compiled.arrays.keys() - launch.scratch.keys() == {0, 1, 3}
