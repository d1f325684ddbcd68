import copy
import json
import os
import pickle
import random
import threading
import zipfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import glisk
from glisk.algorithms import HashGrid
from glisk.demos.sph import Fluid
from glisk.tools import VTKSeries
from tests.library.vtk_files import listed
from tests.runtime.checkpoints.make import Bounds, Event, Model, Phase

VERSION_1 = Path(__file__).parent / "checkpoints" / "version1.npz"


@pytest.fixture
def path(ti, tmp_path):
    return tmp_path / "état.ckpt"


def filled(array, data):
    array.from_numpy(data)
    return array


def check_advanced(model):
    assert np.array_equal(model.heat.to_numpy(), np.arange(36).reshape(3, 2, 2, 3))
    assert model.bodies.to_numpy()["spin"].tolist() == [[1, 2], [3, 4]] and model.bodies[1].mass == 2.5
    assert model.current is model.back and model.back.to_numpy().tolist() == [7, 8, 9] and model.front[0] == 0
    assert model.place.to_numpy().tolist() == [0.5, 0.25, 0.125]
    assert model.table.tobytes() == np.array([np.nan, -0.0]).tobytes()
    assert model.rng.random() == np.random.default_rng(5).random()
    assert (model.phase, model.bounds, model.events) == (Phase.DRAINING, Bounds(-1, np.inf), [Event(0.1)])
    assert model.bounds.high == np.inf and model.gravity.y == -9.8 and isinstance(model.gravity, glisk.Vector)
    assert model.notes == {(1, "é"): [1j, b"\0", Path("a/b"), np.float32(0.1)], 2**70: {3, 4}, None: deque([1])}
    assert type(model.notes[1, "é"][3]) is np.float32 and model.notes[None].maxlen == 5


def test_objects_are_restored_in_place(ti, path):
    ti.save(path, model=Model().advance(), step=12)
    model = Model()
    held = model.heat, model.front, model.back, model.table, model.events
    assert ti.load(path, model=model) == {"model": model, "step": 12}
    check_advanced(model)
    assert [*map(id, held)] == [*map(id, (model.heat, model.front, model.back, model.table, model.events))]
    assert os.listdir(path.parent) == [path.name]


def test_version_1_loads(ti):
    @ti.kernel
    def draw() -> float:
        return ti.random()

    ti.init(random_seed=3)
    expected = draw()
    ti.init()
    model = Model()
    assert ti.load(VERSION_1, model=model)["step"] == 12
    check_advanced(model)
    assert draw() == expected and np.random.rand() == np.random.RandomState(4).rand()


def test_numpy_reads_it_without_pickles(ti, path):
    ti.save(path, model=Model().advance())
    with np.load(path, allow_pickle=False) as file:
        members = dict(file)
    assert members["model.bodies.mass"].tolist() == [1.5, 2.5] and members["model.heat"].shape == (3, 2, 2, 3)
    assert json.loads(members["@manifest"].item())["version"] == 1


@pytest.mark.parametrize("dtype", "u1 i8 u16 f16 i32 f32 u64 f64".split())
def test_every_bit_comes_back_into_any_layout(dtype, ti, path):
    dtype = getattr(ti, dtype)
    noise = np.random.default_rng(0).integers(0, 2 if dtype == ti.u1 else 256, 45 * dtype.numpy.itemsize, np.uint8)
    data = noise.view(dtype.numpy).reshape(5, 3, 3)
    ti.save(path, x=filled(ti.Vector.ndarray(3, dtype, (5, 3)), data), one=filled(ti.field(dtype, ()), data[0, 0, 0]))
    x, one = ti.Vector.field(3, dtype, (5, 3), order="ji", layout=ti.Layout.SOA), ti.field(dtype, ())
    ti.load(path, x=x, one=one)
    assert x.to_numpy().tobytes() == data.tobytes() and one.to_numpy().tobytes() == data[0, 0, 0].tobytes()


def test_a_resumed_random_walk_equals_an_unbroken_one(ti, path):
    @ti.data_oriented
    class Walk:
        def __init__(self):
            self.old, self.new, self.pace = ti.field(float, 50), ti.field(float, 50), 1.0

        @ti.kernel
        def move(self):
            for i in self.old:
                self.new[i] = self.old[i] + self.pace * ti.random()

        def run(self, steps):
            for _ in range(steps):
                self.move()
                self.old, self.new, self.pace = self.new, self.old, random.random() + np.random.randn()
            return self.old.to_numpy().tobytes()

    walk = Walk()
    walk.run(3)
    ti.save(path, walk=walk)
    unbroken = walk.run(3)
    ti.load(path, walk=walk)
    assert walk.run(3) == unbroken
    ti.init(random_seed=9)
    assert ti.load(path, walk=Walk())["walk"].run(3) == unbroken


def test_the_water_resumes_bit_for_bit_and_pickles(ti, path):
    def run(fluid):
        for _ in range(20):
            fluid.step()
        return fluid.position.to_numpy().tobytes(), fluid.velocity.to_numpy().tobytes(), fluid.time, *fluid.ball

    fluid = Fluid(2, 200)
    fluid.hand = np.array([0.3, 0.2])
    run(fluid)
    ti.save(path, fluid=fluid)
    pickled = pickle.dumps(fluid)
    assert run(fluid) == run(ti.load(path, fluid=Fluid(2, 200))["fluid"]) == run(pickle.loads(pickled))


@pytest.mark.parametrize("other", ["metal", "wgpu"])
def test_a_file_loads_on_another_device(other, ti, path, request):
    ti.save(path, model=Model().advance())
    request.getfixturevalue(f"on_{other}")
    ti.init()
    check_advanced(ti.load(path, model=Model())["model"])


@pytest.mark.parametrize("way", ["checkpoint", "pickle", "copy"])
def test_a_hash_grid_searches_without_being_built_again(way, ti, path):
    points = np.random.default_rng(0).random((60, 2), np.float32)
    built, grid = (HashGrid((0, 0), (1, 1), 0.3, 60) for _ in range(2))
    built.build(filled(ti.Vector.field(2, float, 60), points))
    if way == "checkpoint":
        ti.save(path, grid=built)
        ti.load(path, grid=grid)
    else:
        grid = pickle.loads(pickle.dumps(built)) if way == "pickle" else copy.deepcopy(built)

    @ti.kernel
    def total() -> int:
        found = 0
        for j in grid.neighbors(ti.Vector([0.5, 0.5])):
            found += j
        return found

    assert total() == np.flatnonzero(np.linalg.norm(points - 0.5, axis=1) < 0.3).sum()


@dataclass(frozen=True, slots=True)
class Sample:
    values: object


def test_sharing_circles_and_views(ti, path):
    def state(ball, hand, row):
        table = np.zeros((2, 2))
        made = SimpleNamespace(ball=ball, hand=hand, table=table, row=table[row], log=[], wind=ti.Vector([0, 0]))
        made.own = made
        return made

    saved = state(np.array([1.0]), np.array([2.0]), 1)
    saved.row[:], saved.wind.x = 5, 3
    saved.log += [Sample([1]), Sample(saved.ball)]
    ti.save(path, state=saved, wind=saved.wind)
    live = state(both := np.zeros(1), both, 0)
    ti.load(path, state=live, wind=(wind := ti.Vector([0, 0])))
    assert (live.ball, live.hand, live.table.tolist(), live.row.tolist()) == (1, 2, [[0, 0], [5, 5]], [5, 5])
    assert live.own is live and live.log[0] == Sample([1]) and live.log[1].values is live.ball
    assert live.wind is wind and wind.x == 3


def test_code_resources_and_unsaved_attributes_stay_as_they_are(ti, path):
    class Holder:
        _unsaved = ["frames"]

        def __init__(self, window):
            self.frames, self.window, self.lock = iter(range(3)), window, threading.Lock()
            self.dtype, self.vector, self.stages = ti.f32, ti.math.vec3, [print, lambda: 1]

    ti.save(path, holder=Holder(None))
    holder = Holder(ti.GUI("unsaved", 8, show_gui=False))
    before = vars(holder).copy()
    ti.load(path, holder=holder)
    assert vars(holder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "back", glisk.ndarray(glisk.u8, 4)), r"`model.back` .* shape \(3,\) in the file"),
        (lambda m: setattr(m, "place", glisk.field(int, 3)), "`model.place` is an array of f32 .* but an array of i32"),
        (lambda m: setattr(m, "heat", glisk.Matrix.field(2, 3, glisk.i16, (3, 2))), r"offset \(-1, 0\)"),
        (lambda m: setattr(m, "bodies", m.bodies.mass), "`model.bodies` is a struct of mass, spin"),
        (lambda m: delattr(m, "place"), "`model.place` .* missing here"),
        (lambda m: setattr(m, "more", [glisk.field(int, 1)]), r"nothing for the array `model.more\[0\]`"),
        (lambda m: setattr(m, "phase", glisk.field(int, 1)), "nothing for the array `model.phase`"),
        (lambda m: setattr(m, "__class__", type("Other", (), {})), "a Model in the file, but a Other here"),
    ],
)
def test_a_mismatch_is_refused_by_name_and_changes_nothing(change, message, ti):
    model = Model()
    change(model)
    before, state = vars(model).copy(), random.getstate()
    with pytest.raises(ti.CheckpointError, match=f"cannot load .*version1.npz: .*{message}"):
        ti.load(VERSION_1, model=model)
    assert all(vars(model)[name] is part for name, part in before.items()) and len(vars(model)) == len(before)
    assert not model.heat.to_numpy().any() and not model.table.any() and random.getstate() == state


def test_arguments_that_cannot_be_restored_are_refused(ti, path):
    ti.save(path, x=np.ones(3), step=4)
    for given, message in [
        ({"y": []}, "no `y`, but only: x, step"),
        ({"step": 0}, "`step` .* in place"),
        ({"x": np.ones(4)}, r"shape \(3,\)"),
    ]:
        with pytest.raises(ti.CheckpointError, match=message):
            ti.load(path, **given)


def test_a_cut_or_damaged_file_is_refused_or_loads_rightly(ti, path):
    ti.save(path, x=np.arange(9.0), y=np.arange(9))
    whole, refused = path.read_bytes(), 0
    places = [*range(0, len(whole), 499), *range(len(whole) - 700, len(whole), 3)]
    flipped = [whole[:k] + bytes([whole[k] ^ 0x11]) + whole[k + 1 :] for k in places]
    for data in [whole[:k] for k in places] + flipped:
        path.write_bytes(data)
        x, y = np.zeros(9), np.zeros(9, int)
        try:
            ti.load(path, x=x, y=y)
        except ti.CheckpointError as error:
            refused += 1
            assert path.name in str(error) and not x.any() and not y.any()
        else:  # a zip has bytes that mean nothing here, such as dates
            assert len(data) == len(whole) and x.tolist() == y.tolist() == [*range(9)]
    assert refused > 1.5 * len(places)


def test_a_foreign_file_is_refused(ti, tmp_path):
    np.savez(tmp_path / "plain.npz", x=np.ones(3))
    (tmp_path / "text").write_text("hello")
    np.savez(tmp_path / "pickled.npz", **{"@manifest": np.array({}, object)})
    np.savez(tmp_path / "later.npz", **{"@manifest": json.dumps({"format": "glisk checkpoint", "version": 3})})
    np.savez(tmp_path / "bare.npz", **{"@manifest": json.dumps({"format": "glisk checkpoint", "version": 1})})
    causes = {"plain.npz": "not a Glisk", "text": "not a Glisk", "pickled.npz": "damaged", "later.npz": "version 3"}
    for name, cause in (causes | {"bare.npz": "manifest"}).items():
        with pytest.raises(ti.CheckpointError, match=f"{name}: .*{cause}"):
            ti.load(tmp_path / name, x=np.ones(3))


def test_a_failed_save_leaves_the_last_checkpoint(ti, path, monkeypatch):
    x = ti.field(int, 4)

    @ti.kernel
    def overrun(n: int):
        x[n] = 1

    ti.save(path, x=x)
    before = path.read_bytes()
    unfit = [(iter([]), r"`state\['it'\]` is a list_iterator"), (np.array([None]), "Python objects"), ({x: 1}, "a key")]
    for value, message in unfit:
        with pytest.raises(ti.CheckpointError, match=message):
            ti.save(path, x=x, state={"it": value})
    with pytest.raises(ti.KernelAssertionError):
        overrun(4)
        ti.save(path, x=x)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ti.save(path, y=np.ones(3))
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]
    assert zipfile.ZipFile(path).testzip() is None


def test_ctrl_c_does_not_leave_half_a_load(ti, path, monkeypatch):
    ti.save(path, x=np.ones(2), y=np.ones(2))
    interrupts, really = [KeyboardInterrupt], np.copyto

    def copy_or_stop(*arrays):
        if x.any() and interrupts:
            raise interrupts.pop()
        really(*arrays)

    x, y = np.zeros(2), np.zeros(2)
    monkeypatch.setattr(np, "copyto", copy_or_stop)
    with pytest.raises(KeyboardInterrupt):
        ti.load(path, x=x, y=y)
    assert x.all() and y.all()


def test_a_resumed_run_keeps_its_earlier_frames(ti, path):
    for times in (0, 1, 2), (2, 3):
        with VTKSeries(path.parent) as series:
            for time in times:
                series.write_particles(time, np.ones((1, 3)))
        ti.save(path)
        ti.load(path)
    assert [time for time, _ in listed(series.path)] == [0, 1, 2, 3]


@pytest.mark.parametrize("base", [dict, list, deque, set])
def test_a_containers_subclass_keeps_its_attributes(ti, path, base):
    held = type("Bag", (base,), {"_unsaved": ["log"]})({"time": 1})
    held.heat, held.time, held.log = filled(ti.field(int, 2), np.array([1, 2])), 0.5, iter([])
    ti.save(path, held=held)
    held.clear()
    held.heat.fill(0)
    held.time = 9
    ti.load(path, held=held)
    assert held == base({"time": 1}) and held.time == 0.5 and held.heat.to_numpy().tolist() == [1, 2]


def test_a_dictionary_may_be_its_own_attributes(ti, path):
    held = type("Settings", (dict,), {})(time=1)
    held.__dict__ = held
    ti.save(path, held=held)
    held.time = 2
    assert ti.load(path, held=held)["held"] == {"time": 1}


def test_a_classs_own_arrays_are_stored(ti, path):
    base = type("Base", (), {"heat": filled(ti.field(int, 2), np.array([1, 2]))})
    model = type("Derived", (base,), {})()
    ti.save(path, path=model)
    base.heat.fill(0)
    ti.load(path, path=model)
    assert base.heat.to_numpy().tolist() == [1, 2] and not vars(model)


def test_a_sparse_matrix_is_stored(ti, path):
    matrix, ones = ti.linalg.SparseMatrix(2, 2), filled(ti.ndarray(float, 2), np.ones(2))
    matrix[0, 1] = 5
    ti.save(path, model=SimpleNamespace(matrix=matrix))
    matrix[0, 1] = 7
    twin = ti.linalg.SparseMatrix(sm=matrix)
    assert (matrix @ ones).to_numpy().tolist() == [7, 0]
    for present in matrix, None, ti.linalg.SparseMatrix(3, 3, dtype=ti.f64):
        model = ti.load(path, model=SimpleNamespace(matrix=present))["model"]
        assert (model.matrix @ ones).to_numpy().tolist() == [5, 0] and model.matrix.dtype == ti.f32
    assert matrix[0, 1] == 5 and twin[0, 1] == 7
