import os
import threading

import meshio
import numpy as np
import pytest

import glisk as ti
from glisk._vtk.datasets import Dataset
from glisk.tools import VTKSeries, write_vtk
from tests.cli.command import glisk, write
from tests.library.vtk_files import listed, read_raw
from tests.runtime.restarts import Program

POINTS = np.random.default_rng(0).random((200, 3), np.float32)


def filled(array, data):
    array.from_numpy(data)
    return array


def test_particles_of_every_kind_of_array(tmp_path):
    bodies = ti.Struct.field({"mass": ti.f16, "spin": ti.math.vec2}, shape=200)
    bodies.from_numpy({"mass": np.arange(200), "spin": POINTS[:, 1:]})
    stress = filled(ti.Matrix.field(2, 2, ti.f32, 200, layout=ti.Layout.SOA), np.arange(800).reshape(200, 2, 2))
    odd = {'<größe> & "so"': np.arange(400, dtype=">i8")[::2]}
    with VTKSeries(tmp_path / "résultats", "a&b") as series:
        flat = filled(ti.Vector.ndarray(2, float, 200), POINTS[:, :2])
        series.write_particles(0.1, flat, body=bodies, stress=stress, wet=POINTS[:, 0] > 0.5, **odd)
    [(time, path)] = listed(tmp_path / "résultats" / "a&b.pvd")
    found = meshio.read(path)
    assert time == 0.1 and np.array_equal(found.points, POINTS * [1, 1, 0])
    assert np.array_equal(found.cells_dict["vertex"].ravel(), np.arange(200))
    assert np.array_equal(found.point_data["body.mass"].ravel(), np.arange(200))
    assert np.array_equal(found.point_data["body.spin"], np.roll(POINTS, -1, 1) * [1, 1, 0])
    assert found.point_data["stress"][1].tolist() == [4, 5, 0, 6, 7, 0, 0, 0, 0]
    assert np.array_equal(found.point_data["wet"].ravel(), POINTS[:, 0] > 0.5)
    assert np.array_equal(found.point_data[next(iter(odd))].ravel(), np.arange(0, 400, 2))


def test_meshio_reads_any_number_of_points(tmp_path):
    with VTKSeries(tmp_path, "few") as series:
        for count in range(1, 20):
            rows = np.arange(count, dtype=np.float32)
            series.write_particles(count, np.ones((count, 3), np.float32), mass=rows, heat=-rows)
    for count, path in listed(tmp_path / "few.pvd"):
        data = meshio.read(path).point_data
        assert data["mass"].ravel().tolist() == (-data["heat"]).ravel().tolist() == list(range(int(count)))


def test_a_mesh_may_change_and_be_empty(tmp_path):
    corners = np.arange(120)
    with VTKSeries(tmp_path) as series:
        series.write_mesh(0, POINTS, filled(ti.field(int, 120), corners), cell_data={"area": np.arange(40.0)})
        series.write_mesh(1, POINTS, corners.reshape(-1, 4), height=POINTS[:, 1])
        series.write_mesh(2, POINTS[:0], corners[:0], height=POINTS[:0, 1])
    triangles, quads, empty = (path for _, path in listed(series.path))
    assert np.array_equal(meshio.read(triangles).cells_dict["triangle"], corners.reshape(-1, 3))
    assert np.array_equal(meshio.read(triangles).cell_data["area"][0].ravel(), np.arange(40))
    assert np.array_equal(meshio.read(quads).cells_dict["quad"], corners.reshape(-1, 4))
    assert read_raw(empty)[0] == {"NumberOfPoints": "0", "NumberOfCells": "0"}


@pytest.mark.parametrize("shape", [(5,), (4, 3), (4, 3, 2)])
def test_a_grids_first_axis_runs_fastest(shape, tmp_path):
    place = np.moveaxis(np.indices(shape), 0, -1)
    with VTKSeries(tmp_path) as series:
        field = filled(ti.Vector.field(len(shape), int, shape), place)
        series.write_grid(0, origin=[1.5] * len(shape), spacing=0.25, host=place, place=field)
    attributes, arrays = read_raw(tmp_path / "frames_000000.vti")
    sides = (*shape, 1, 1)[:3]
    assert attributes["WholeExtent"] == attributes["Extent"] == " ".join(f"0 {side - 1}" for side in sides)
    assert attributes["Origin"].split()[0] == "1.5" and attributes["Spacing"].split()[0] == "0.25"
    expected = [[i, j, k] for k in range(sides[2]) for j in range(sides[1]) for i in range(sides[0])]
    assert (
        arrays["place"].tolist() == arrays["host"].tolist() == [row[: 1 if len(shape) == 1 else 3] for row in expected]
    )


@pytest.mark.parametrize("shape", [(4, 3), (4, 3, 2)])
def test_write_vtk_has_a_cell_for_each_element(shape, tmp_path):
    values = np.arange(np.prod(shape)).reshape(shape)
    write_vtk(filled(ti.field(float, shape), values), str(tmp_path / "heat"))
    attributes, arrays = read_raw(tmp_path / "heat.vtr")
    assert attributes["Extent"] == "0 4 0 3 0 " + ("2" if len(shape) == 3 else "0")
    assert arrays["x"].ravel().tolist() == [0, 1, 2, 3, 4]
    assert np.array_equal(arrays["heat"].ravel(), values.ravel(order="F"))
    with pytest.raises(ValueError, match="2-D or 3-D"):
        write_vtk(ti.field(float, 4), tmp_path / "line")


def test_the_program_goes_on_and_may_change_its_arrays_while_a_frame_is_written(tmp_path, monkeypatch):
    go_on, really = threading.Event(), Dataset.write
    monkeypatch.setattr(Dataset, "write", lambda *given: go_on.wait(30) and really(*given))
    host, device = POINTS.copy(), filled(ti.field(float, 200), POINTS[:, 0])
    with VTKSeries(tmp_path) as series:
        series.write_particles(0, host, heat=device)
        host.fill(0), device.fill(0)
        assert list(tmp_path.iterdir()) == []
        go_on.set()
    found = meshio.read(tmp_path / "frames_000000.vtu")
    assert np.array_equal(found.points, POINTS) and np.array_equal(found.point_data["heat"].ravel(), POINTS[:, 0])


@pytest.mark.parametrize(("resume", "expected"), [(None, [1.5]), (True, [0, 1, 1.5])])
def test_a_second_run_replaces_the_first_or_carries_on(resume, expected, tmp_path):
    with VTKSeries(tmp_path) as series:
        for time in range(5):
            series.write_particles(time, POINTS + time)
    with VTKSeries(tmp_path, resume=resume) as series:
        series.write_particles(1.5, POINTS + 1.5)
    frames = listed(series.path)
    assert [time for time, _ in frames] == expected
    assert all(np.array_equal(meshio.read(path).points, POINTS + time) for time, path in frames)
    assert {*tmp_path.iterdir()} == {series.path, *(path for _, path in frames)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.write_particles(1, POINTS[:, 0]), r"shape \(n, 2\) or \(n, 3\)"),
        (lambda s: s.write_particles(1, POINTS, heat=np.zeros(7)), r"`heat` has the shape \(7,\), but there are 200"),
        (lambda s: s.write_particles(1, POINTS, phase=np.zeros(200, complex)), "`phase` must hold real numbers"),
        (lambda s: s.write_particles(0, POINTS), "later than those before"),
        (lambda s: s.write_particles(np.nan, POINTS), "must be finite"),
        (lambda s: s.write_mesh(1, POINTS, [[0, 1, 200]]), "points 0 to 200, but there are 200"),
        (lambda s: s.write_mesh(1, POINTS, [[0.0, 1.0, 2.0]]), "integers"),
        (lambda s: s.write_grid(1, a=np.zeros((2, 3)), b=np.zeros((3, 2))), "`b` has the shape"),
        (lambda s: s.write_grid(1, spacing=(1, 2, 3), a=np.zeros((2, 3))), "each of the 2 axes"),
    ],
)
def test_a_wrong_frame_is_refused_at_once_and_spoils_nothing(call, message, tmp_path):
    with VTKSeries(tmp_path) as series:
        series.write_particles(0, POINTS)
        with pytest.raises(ValueError, match=message):
            call(series)
        series.write_particles(1, POINTS)
    assert [time for time, _ in listed(series.path)] == [0, 1]


def test_another_programs_series_is_left_alone(tmp_path):
    theirs = '<VTKFile><Collection><DataSet timestep="0" file="thesis.vtu"/></Collection></VTKFile>'
    (tmp_path / "frames.pvd").write_text(theirs)
    with pytest.raises(FileExistsError, match="frames.pvd"):
        VTKSeries(tmp_path).write_particles(0, POINTS)
    assert (tmp_path / "frames.pvd").read_text() == theirs


def test_a_failure_in_the_thread_is_raised(tmp_path):
    (tmp_path / "frames_000000.vtu").mkdir()
    series = VTKSeries(tmp_path)
    series.write_particles(0, POINTS)
    with pytest.raises(OSError, match="frames_000000.vtu"):
        series.close()
    assert [path.name for path in tmp_path.iterdir()] == ["frames_000000.vtu"]


def test_the_last_frame_is_written_without_close(tmp_path):
    program = """
        import numpy as np, glisk as ti
        series = ti.tools.VTKSeries("out")
        series.write_particles(0, np.ones((300_000, 3)))
    """
    glisk(tmp_path, "run", write(tmp_path, program))
    assert meshio.read(listed(tmp_path / "out" / "frames.pvd")[0][1]).points.sum() == 900_000


def test_a_series_carries_on_through_a_restart(tmp_path):
    source = """
        series, gui = ti.tools.VTKSeries("out"), ti.GUI("Test", 16)
        for n in range(100):
            series.write_particles(n, np.full((1, 3), n))
            gui.show()
            obey()
    """
    program = Program(tmp_path, source, os.environ | {"GLISK_HEADLESS": "1"})
    with program.process:
        program.advance(3)
        program.ask("series.close()")
        program.restart()
        program.advance(2)
        program.finish()
    frames = listed(tmp_path / "out" / "frames.pvd")
    assert [(time, read_raw(path)[1]["points"][0, 0]) for time, path in frames] == [(n, n) for n in range(6)]
