"""Sparse fields, as programs use them."""

from pathlib import Path

import numpy as np
import pytest

from glisk.runtime.sparse.strips import Strips
from tests.runtime.reloads import starter
from tests.sparse import generated

VERSION_2 = Path(__file__).parents[1] / "runtime" / "checkpoints" / "version2.npz"


def visited(ti, source):
    @ti.kernel
    def visit(source: ti.template(), rows: ti.types.ndarray()) -> ti.i32:
        count = 0
        for cell in ti.grouped(source):
            row = ti.atomic_add(count, 1)
            for axis in ti.static(range(len(source.shape))):
                rows[row, axis] = cell[axis]
        return count

    rows = np.zeros((1000, len(source.shape)), np.int32)
    return sorted(map(tuple, rows[: visit(source, rows)].tolist()))


def device_bytes():
    from glisk.runtime import session

    return sum(storage.size for storage in session.current().storages)


@pytest.mark.parametrize("seed", [2, 6])
def test_generated_programs_agree_with_python(ti, seed):
    generated.check(seed, steps=4)


@pytest.mark.parametrize("device", ["on_wgpu", "on_metal"])
def test_other_devices(request, device):
    request.getfixturevalue(device)
    request.getfixturevalue("ti")
    generated.check(1, steps=2)


def test_memory_follows_what_is_active_and_no_write_is_lost_as_pools_grow(ti):
    mass, total = ti.field(ti.i32), ti.field(ti.i32, ())
    ti.root.pointer(ti.ijk, 32).pointer(ti.ijk, 32).dense(ti.ijk, 4).place(mass, offset=(-2048,) * 3)
    points = np.random.default_rng(0).integers(-150, 100, (3000, 3), np.int32)

    @ti.kernel
    def scatter(points: ti.types.ndarray(ti.math.ivec3), turns: ti.types.ndarray()):
        for p in points:
            turns[p] += 1
            total[None] += 1
            for step in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                mass[points[p] + step] += 1

    @ti.kernel
    def moment() -> ti.i32:
        result = 0
        for i, j, k in mass:
            result += mass[i, j, k] * (i + 2 * j + 3 * k)
        return result

    scatter(points, turns := np.zeros(len(points), np.int32))
    assert (turns == 1).all() and total[None] == len(points)
    assert moment() == (8 * points @ (1, 2, 3) + 24).sum()
    assert device_bytes() < 32 << 20


def test_a_list_of_a_billion_takes_the_memory_of_its_items(ti):
    x = ti.Vector.field(2, ti.f32)
    ti.root.dynamic(ti.i, 2**30, 2**20).place(x)

    @ti.kernel
    def count() -> ti.i32:
        for p in x:
            x[p].y += 1
        return x.length()

    x[50_000] = 1, 2
    assert count() == 50_001
    assert (x[50_000].to_list(), x[20_000].to_list(), x[50_001].to_list()) == ([1, 3], [0, 1], [0, 0])
    assert device_bytes() < 4 << 20


def test_a_call_that_is_repeated_prints_once_and_draws_the_same_numbers(ti, capsys):
    def run(blocks_first):
        ti.init(random_seed=3)
        x = ti.field(ti.f32)
        blocks = ti.root.pointer(ti.i, 4096)
        blocks.dense(ti.i, 256).place(x)

        @ti.kernel
        def draw():
            print("drawing")
            for i in range(500):
                while x[256 * i] == 0:
                    x[256 * i] = 1 + ti.random()

        if blocks_first:
            x.from_numpy(np.ones(x.shape))
            blocks.deactivate_all()
        draw()
        return x.to_numpy()

    assert np.count_nonzero(grown := run(False)) == 500
    assert (grown == run(True)).all()
    assert capsys.readouterr().out == "drawing\n" * 2


def test_a_pool_that_cannot_grow_raises_and_the_call_has_no_effect(ti, monkeypatch):
    from glisk.runtime import session

    device = session.current().device
    monkeypatch.setattr(device, "target", device.target.having(max_buffer_bytes=1 << 20))
    x, calls = ti.field(ti.i32, name="heat"), ti.field(ti.i32, ())
    ti.root.pointer(ti.i, 4096).dense(ti.i, 1024).place(x)

    @ti.kernel
    def spread(n: ti.i32):
        calls[None] += 1
        for i in range(n):
            x[1024 * i] += 1

    spread(3)
    with pytest.raises(ti.DeviceError, match="(?s)test_sparse_fields.py.*`heat`.*outgrown.*no effect"):
        spread(1000)
    monkeypatch.undo()
    assert (calls[None], x.to_numpy().sum()) == (1, 3)


def test_a_full_list_raises_and_counts_only_what_it_holds(ti):
    items = ti.field(ti.i32)
    ti.root.dense(ti.j, 2).dynamic(ti.i, 8, chunk_size=4).place(items)

    @ti.kernel
    def push(row: ti.i32, n: ti.i32):
        for _ in range(n):
            ti.append(items.parent(), row, 7)

    push(1, 3)
    with pytest.raises(RuntimeError, match="test_sparse_fields.py.*list is full.*8 items"):
        push(0, 20)
        ti.sync()
    assert items.to_numpy().T.tolist() == [[7] * 8, [7] * 3 + [0] * 5]
    assert len(visited(ti, items)) == 11


def test_lists_of_structs(ti):
    pair = ti.types.struct(a=ti.i16, b=ti.math.vec2)
    pairs = pair.field()
    lists = ti.root.dense(ti.i, 2).dynamic(ti.j, 16)
    lists.place(pairs)

    @ti.kernel
    def fill() -> ti.i32:
        pairs[0].append(pair(9, [9, 9]))
        pairs[0].deactivate()
        pairs[1].append(pair(3, [1, 2]))
        return 10 * ti.append(lists, 1, pair(5, [4, 6])) + pairs[1].length() + 100 * pairs[0].length()

    assert fill() == 12
    assert (pairs[1, 0].a, pairs[1, 1].b.to_list(), pairs[0, 0].a) == (3, [4, 6], 0)


def test_one_cell_can_be_switched_any_number_of_times_in_a_call(ti):
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 2)
    blocks.dense(ti.i, 2).place(x)

    @ti.kernel
    def flicker():
        ti.loop_config(serialize=True)
        for k in range(100):
            ti.deactivate(blocks, 1)
            x[2 + k % 2] += k

    flicker()
    assert x.to_numpy().tolist() == [0, 0, 0, 99]


def test_a_write_out_of_bounds_raises_and_the_others_are_kept(ti):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(x)

    @ti.kernel
    def smear(i: ti.i32):
        for step in ti.static(range(4)):
            x[i + step] += 1

    with pytest.raises(ti.GliskError, match=r"test_sparse_fields.py.*index \(8,\) is out of bounds for `x`"):
        smear(5)
        ti.sync()
    assert x.to_numpy().tolist() == [0] * 5 + [1] * 3
    assert visited(ti, x) == [(4,), (5,), (6,), (7,)]


def test_a_kernel_follows_a_variable_to_another_tree(ti):
    fields = [ti.field(ti.i32), ti.field(ti.i32)]
    blocks = [ti.root.pointer(ti.i, 4).place(x) for x in fields]

    @ti.kernel
    def wake(i: ti.i32):
        ti.activate(block, i)

    for k, block in enumerate(blocks):  # noqa: B007
        wake(k)
    assert [visited(ti, x) for x in fields] == [[(0,)], [(1,)]]


def test_no_activate_is_a_promise_that_is_checked(ti):
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 4)
    blocks.dense(ti.i, 2).place(x)

    @ti.kernel
    def add(i: ti.i32):
        ti.no_activate(blocks)
        x[i] += 1

    x[2] = 5
    add(3)
    with pytest.raises(RuntimeError, match="test_sparse_fields.py.*inactive cell of `x`"):
        add(4)
        ti.sync()
    assert x.to_numpy().tolist() == [0, 0, 5, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(("mask", "inner"), [(1000, 2), (1024, 1), (50, 40)])
def test_a_loop_under_a_large_mask(ti, mask, inner):
    x = ti.field(ti.i32)
    ti.root.dense(ti.i, 70).bitmasked(ti.i, mask).dense(ti.i, inner).place(x)
    chosen = [0, 31, 32, mask - 1, mask, 70 * mask - 1]
    for cell in chosen:
        x[cell * inner] = 1
    assert visited(ti, x) == [(cell * inner + k,) for cell in chosen for k in range(inner)]


def test_sparse_grid(ti):
    grid = ti.sparse.grid({"position": ti.math.vec2, "mass": ti.f32}, shape=(10, 10))
    grid[1, 2].position[1] = 3
    grid[4, 4].mass = 1
    assert (ti.sparse.usage(grid), grid[1, 2].position.to_list()) == (0.02, [0, 3])


def test_a_program_may_activate(ti):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4096).dense(ti.i, 1024).place(x)

    @ti.kernel
    def touch(i: ti.i32):
        x[1024 * i] += 1

    @ti.kernel
    def double():
        for i in x:
            x[i] *= 2

    @ti.program
    def both(n):
        for i in range(n):
            touch(i)
        x[1] = x[0] + 1
        for _ in range(3):
            double()

    both(40)
    assert x.to_numpy().sum() == 8 * 42


def tree(ti):
    x = ti.Vector.field(2, ti.f32)
    blocks = ti.root.pointer(ti.ij, 2**10)
    blocks.bitmasked(ti.ij, 4).place(x, offset=(-8, 0))
    return x, blocks


def test_a_load_never_takes_values_from_a_field_that_it_leaves_out(ti, tmp_path):
    mass, heat = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.i, 8).dense(ti.i, 4).place(mass, heat)
    mass[1] = 1
    ti.save(path := tmp_path / "both.npz", mass=mass, heat=heat)
    mass[1], heat[2] = 5, 2
    ti.load(path, mass=mass)
    assert (mass[1], heat[2]) == (1, 2)
    heat[20] = 3
    with pytest.raises(ti.CheckpointError, match="`mass` shares its blocks"):
        ti.load(path, mass=mass)
    assert heat[20] == 3
    ti.load(path, mass=mass, heat=heat)
    assert (mass[1], heat[2], heat[20]) == (1, 0, 0)


def test_a_checkpoint_holds_the_values_and_what_is_active(ti, tmp_path):
    x, blocks = tree(ti)
    x[100, 100] = 1, 1
    ti.load(VERSION_2, x=x)
    assert (visited(ti, x), visited(ti, blocks)) == ([(-8, 1), (900, 7)], [(0, 0), (5, 5), (227, 1)])
    assert (x[-8, 1].to_list(), x[900, 7].to_list()) == ([0, 0], [2.5, -1])
    ti.save(tmp_path / "again.npz", x=x)
    blocks.deactivate_all()
    ti.load(tmp_path / "again.npz", x=x)
    assert (len(visited(ti, blocks)), x[900, 7].to_list()) == (3, [2.5, -1])
    other = ti.Vector.field(2, ti.f32)
    ti.root.pointer(ti.ij, 2**9).bitmasked(ti.ij, 8).place(other, offset=(-8, 0))
    with pytest.raises(ti.CheckpointError, match=r"pointer \(1024, 1024\).* in the file.*pointer \(512, 512\)"):
        ti.load(VERSION_2, x=other)


@pytest.mark.parametrize("kind", ["pointer", "bitmasked"])
def test_gradients_reach_the_active_cells(ti, kind):
    x, y, loss = ti.Vector.field(2, ti.f32), ti.field(ti.f32), ti.field(ti.f32, ())
    getattr(ti.root, kind)(ti.i, 8).dense(ti.i, 2).place(x, y)
    ti.root.lazy_grad()

    @ti.kernel
    def blend():
        for i in x:
            y[i] = x[i].x * x[i].y + 3 * x[(i + 1) % 16].x

    @ti.kernel
    def total():
        for i in y:
            loss[None] += y[i] ** 2

    data, is_active = np.zeros((16, 2)), np.isin(np.arange(16), [2, 3, 4, 5, 10, 11])
    data[is_active] = np.arange(1, 13).reshape(6, 2)
    x.from_numpy(data)
    slope = 2 * (data.prod(axis=1) + 3 * np.roll(data[:, 0], -1)) * is_active
    expected = np.stack([slope * data[:, 1] + 3 * np.roll(slope, 1), slope * data[:, 0]], axis=1) * is_active[:, None]
    with ti.ad.Tape(loss):
        blend()
        total()
    assert (x.grad.to_numpy() == expected).all() and x.grad[6].x == x.grad[14].x == 0
    ti.ad.clear_all_gradients()
    loss.grad[None] = 1
    total.grad()
    blend.grad()
    assert (x.grad.to_numpy() == expected).all()


STENCILS = [
    ((8, 8), (0, 0), [(-1, 0), (1, 0), (0, 1), (1, -1)]),
    ((4, 3, 3), (-4, 0, 5), [(0, 0, -1), (-4, 1, 0), (3, -4, 2), (5, 0, 0)]),
    ((24, 8), (3, -3), [(4, 0), (-3, 9)]),
    ((6, 8), (0, 0), [(-2, 0), (1, 1)]),
]


@pytest.mark.filterwarnings("ignore:this reads outside")
@pytest.mark.parametrize(("leaf", "offset", "steps"), STENCILS)
def test_a_stencil_and_its_gradient_cross_blocks_and_edges(ti, monkeypatch, leaf, offset, steps):
    taken, along = [], Strips.along
    monkeypatch.setattr(Strips, "along", lambda *given: taken.append(1) or along(*given))
    x, y, loss = ti.Vector.field(2, ti.f32), ti.field(ti.f32), ti.field(ti.f32, ())
    axes, random = ti.axes(*range(len(leaf))), np.random.default_rng(0)
    ti.root.bitmasked(axes, 2).pointer(axes, 2).dense(axes, leaf).place(x, y, offset=offset)
    ti.root.lazy_grad()

    @ti.kernel
    def blend():
        for cell in ti.grouped(y):
            if cell.sum() % 5 == 0:
                continue
            for k in ti.static(range(len(steps))):
                y[cell] += (k + 1) * x[cell + ti.Vector(steps[k])][k % 2]
            y[cell] *= x[cell].x
            loss[None] += y[cell]

    def moved(values, step):
        return np.pad(values, 9)[tuple(slice(9 + d, 9 + d + n) for d, n in zip(step, y.shape, strict=True))]

    is_active = np.kron(random.random((4,) * len(leaf)) < 0.7, np.ones(leaf))
    data = random.integers(1, 5, (*y.shape, 2)) * is_active[..., None]
    x.from_numpy(data)
    y.fill(1)
    with ti.ad.Tape(loss):
        blend()
    is_blended = is_active * ((np.indices(y.shape).sum(axis=0) + sum(offset)) % 5 > 0)
    total = 1 + sum((k + 1) * moved(data[..., k % 2], step) for k, step in enumerate(steps))
    slope = np.stack([is_blended * total, 0 * total], axis=-1)
    for k, step in enumerate(steps):
        slope[..., k % 2] += (k + 1) * moved(is_blended * data[..., 0], np.negative(step))
    assert taken and loss[None] == (is_blended * total * data[..., 0]).sum()
    np.testing.assert_array_equal(y.to_numpy(), np.where(is_blended, total * data[..., 0], is_active))
    np.testing.assert_array_equal(x.grad.to_numpy(), slope * is_active[..., None])
    column = x.grad._column
    assert not column.storage.peek()[: column.bytes].any(), "a stencil reads block 0 for what is inactive"


def test_only_a_tape_knows_what_a_loop_visited_before_more_was_activated(ti):
    x, loss = ti.field(ti.f32, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    mask = ti.root.bitmasked(ti.i, 1 << 16)
    mask.place(x)

    @ti.kernel
    def spread():
        for i in x:
            loss[None] += x[i] + 3 * x[0]
        ti.activate(mask, 1000)

    x[0] = 1
    with ti.ad.Tape(loss):
        spread()
    assert (x.grad[0], x.grad[1000]) == (4, 0)
    with pytest.raises(ti.GliskError, match="test_sparse_fields.py.*cannot tell which it visited"):
        spread.grad()


def test_what_is_refused(ti, tmp_path):
    x, loss = ti.field(ti.f32, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(x)

    @ti.kernel
    def square():
        for i in range(8):
            x[i] *= loss[None]

    @ti.kernel
    def misuse():
        ti.deactivate(x.parent(), 1)

    square()
    with pytest.raises(ti.GliskError, match="test_sparse_fields.py.*gradient of a kernel that may take a block"):
        square.grad()
    with (
        pytest.raises(ti.GliskError, match="test_sparse_fields.py.*gradient of a kernel that may take a block"),
        ti.ad.Tape(loss),
    ):
        square()
    with pytest.raises(ti.GliskError, match="test_sparse_fields.py.*`square` uses a sparse field"):
        ti.export(tmp_path, square)
    with pytest.raises(ti.GliskError, match="test_sparse_fields.py.*needs a pointer, bitmasked or dynamic block"):
        misuse()
    with pytest.raises(ti.GliskError, match="no block above it"):
        ti.root.dense(ti.i, 2).dynamic(ti.i, 4)


def test_edits_keep_a_sparse_field(tmp_path):
    source = """
        x = ti.field(ti.i32)
        blocks = ti.root.pointer(ti.i, 8)
        blocks.dense(ti.i, 4).place(x)
        x[5] = 1
        @ti.kernel
        def step():
            for i in x:
                x[i] += 1
        while True:
            step()
            answer()
    """
    with starter(tmp_path) as start:
        program = start(source)
        program.ask("x.__setitem__(20, 1000)")
        program.edit(("+= 1", "+= 0"))
        before = program.ask("x.to_numpy().tolist()")
        assert before[20] >= 1000 and before[8] == 0 and program.ask("x[20]") == before[20]
        program.edit(("ti.i, 8", "ti.i, 16"), expect="restarted")
        assert program.ask("x.to_numpy().tolist()") == before + [0] * 32
