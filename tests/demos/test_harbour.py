"""The harbour demo at sizes that the software driver can afford. benchmarks/harbour_physics.py has the full checks."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh

import glisk as ti
from glisk.algorithms import Mesh, write_mesh
from glisk.demos import harbour
from glisk.demos.harbour import Box, Pipe, Water

PHYSICS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "harbour_physics.py"))


@pytest.fixture(autouse=True)
def fresh_session():
    ti.init(arch=ti.gpu)


def test_still_water_has_hydrostatic_pressure():
    assert PHYSICS["hydrostatic"](scale=0.4, seconds=0.6) < 0.02


def test_flow_between_plates_is_a_parabola():
    # With n layers, a layer's speed is its centre's plus 1 / n² of the greatest.
    assert PHYSICS["poiseuille"](scale=5 / 12) < 0.03 + 1 / 5**2


def test_a_jet_fills_one_side_of_a_thin_wall_and_keeps_its_volume():
    spacing, slant = 0.05, 0.3
    wall = Mesh([[0.25 + slant * y, y, z] for y in (-1, 2) for z in (-1, 2)], [[0, 1, 2], [1, 3, 2]])
    pipe = Pipe((0.12, 0.3, 0.05), 0.055)
    water = Water(spacing, (0.6, 0.8, 0.3), [((0, 0, 0), (0.25, 0.15, 1))], wall, pipe=pipe, spare=102)
    water.inflow, first = 3.0, water.count
    for at in PHYSICS["during"](water, 0, 0.8):
        assert (at[:, 0] < 0.25 + slant * at[:, 1]).all() and (at > 0).all() and (at < water.tank).all()
        assert water.count - first == 5 * min(int(3.0 * water.time / spacing + 1e-6), 20)
    assert sorted(water.id.to_numpy()[: water.count]) == list(range(water.count))

    q = np.linalg.norm(at[:, None] - at, axis=-1) / (2 * spacing)
    density = np.where(q < 0.5, 1 - 6 * q**2 + 6 * q**3, 2 * np.maximum(1 - q, 0) ** 3).sum(axis=1) / np.pi
    assert np.maximum(density - 1, 0).mean() < 0.001 and density.max() > 0.99
    surface = trimesh.Trimesh(*water.surface(), process=False)
    assert surface.is_watertight and surface.volume == pytest.approx(water.count * spacing**3, rel=0.25)


def test_tension_draws_a_weightless_bar_together_and_a_box_takes_its_momentum():
    spacing = 0.01
    box = Box((0.2, 0.15, 0.15), (0.04, 0.1, 0.1), density=0.5)
    water = Water(spacing, (0.4, 0.3, 0.3), [((0.05, 0.13, 0.13), (0.15, 0.17, 0.17))], boxes=[box])
    water.gravity, water.tension, water.viscosity = 0.0, 5.0, 1e-3
    *_, at = PHYSICS["during"](water, 0, 0.15)
    assert at[:, 0].std() < 0.7 * 0.1 / np.sqrt(12)  # a ball would have 0.52 of the bar's spread
    water.velocity.from_numpy(water.velocity.to_numpy() + (0.8, 0, 0))
    list(PHYSICS["during"](water, 0, 0.3))
    taken = 200 * water.bodies.velocity[0].x  # the box weighs as much as 200 particles
    assert taken > 0.4 * 0.8 * water.count
    assert taken + water.velocity.to_numpy()[:, 0].sum() == pytest.approx(0.8 * water.count, rel=0.02)


def test_an_obstacle_in_other_units_is_stood_in_the_tank(tmp_path, capsys):
    block = trimesh.creation.box((400, 100, 200))
    write_mesh(tmp_path / "far.stl", block.vertices + 5000, block.faces)
    vertices, _ = harbour.read_obstacle(str(tmp_path / "far.stl"))
    assert np.ptp(vertices, axis=0) == pytest.approx([0.8, 0.2, 0.4]) and vertices[:, 1].min() == pytest.approx(0)
    assert "0.002 times its size" in capsys.readouterr().out
    write_mesh(tmp_path / "near.stl", vertices / 2, _)
    assert harbour.read_obstacle(str(tmp_path / "near.stl"))[0] == pytest.approx(vertices / 2)


@pytest.mark.parametrize("name", ["missing.obj", "empty.obj"])
def test_a_bad_obstacle_is_refused_by_name(name, tmp_path, monkeypatch, capsys):
    (tmp_path / "empty.obj").touch()
    monkeypatch.setattr(sys, "argv", ["harbour", "--obstacle", str(tmp_path / name)])
    with pytest.raises(SystemExit):
        harbour.main()
    assert name in capsys.readouterr().err
