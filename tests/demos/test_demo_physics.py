"""Each demo against a law of physics, and over thousands of steps with its sliders at their extremes."""

import itertools
import math

import numpy as np
import pytest

import glisk as ti
from glisk.demos import cloth, galaxy, mpm, pathtracer, smoke, tunnel
from glisk.math import mat3, vec2, vec3


@pytest.fixture(autouse=True)
def fresh_session():
    ti.init(arch=ti.gpu)


def extremes(demo, simulation, steps):
    """Count `steps` steps, shared between all the ways of putting every slider at one of its ends."""
    corners = list(itertools.product(*demo.SLIDERS.values()))
    for step in range(steps):
        for name, value in zip(demo.SLIDERS, corners[step * len(corners) // steps], strict=True):
            setattr(simulation, name, value)
        yield step


def is_a_picture(image):
    pixels = image.to_numpy()
    return np.isfinite(pixels).all() and pixels.min() >= 0 and pixels.std() > 0.02


def test_mpm_keeps_mass_and_momentum_and_stays_stable():
    tank = mpm.Tank(rows=20, pixels=40)
    material, mass = tank.material.to_numpy(), np.array(mpm.DENSITY)[tank.material.to_numpy()]
    assert set(material) == {mpm.WATER, mpm.JELLY, mpm.SNOW}
    for _ in range(150):  # until the snowballs have met, so that every material is under stress
        tank.step()
    tank.to_grid(tank.jelly, tank.snow)
    *momentum, total = tank.grid.to_numpy().sum(axis=(0, 1), dtype=np.float64)
    assert total == pytest.approx(mass.sum(), rel=1e-5)
    assert momentum == pytest.approx(mass @ tank.velocity.to_numpy(), abs=1e-5 * mass.sum())

    for step in extremes(mpm, tank, 3200):
        tank.step((0.8 + 0.6 * math.sin(step / 100), 0.3), grip=(0, 1, 0, -1, 0)[step // 130 % 5])
    assert ((tank.position.to_numpy() > 0) & (tank.position.to_numpy() < (mpm.WIDTH, 1))).all()

    # Left alone it comes nearly to rest, and its contents take up as much room as they did at first.
    tank.gravity, tank.rocking = 10.0, 0.0
    for _ in range(1500):
        tank.step()
    assert np.median(np.linalg.norm(tank.velocity.to_numpy(), axis=1)) < 0.6
    wall = mpm.WALL * tank.dx
    depth = len(material) * (tank.dx / 2) ** 2 / (mpm.WIDTH - 2 * wall)
    assert tank.position.to_numpy()[:, 1].mean() - wall == pytest.approx(depth / 2, abs=0.5 * tank.dx)
    tank.draw()
    assert is_a_picture(tank.image)


def test_smoke_is_incompressible_and_stays_stable():
    def divergence(u, v):
        return np.linalg.norm(np.diff(u.to_numpy(), axis=0) + np.diff(v.to_numpy(), axis=1))

    air = smoke.Smoke(rows=21, detail=2)
    for _ in range(40):
        air.step()
    assert divergence(air.u, air.v) < 0.03 * divergence(air.next_u, air.next_v)

    for _ in extremes(smoke, air, 2000):
        air.step()
    u, v, dye = air.u.to_numpy(), air.v.to_numpy(), air.dye.to_numpy()
    assert 0.1 < max(abs(u).max(), abs(v).max()) < 3
    assert not u[[0, -1]].any() and not v[:, [0, -1]].any(), "air went through a wall"
    assert dye.min() >= 0 and dye.max() <= 1.001, "dye was never poured in as strong as this"
    air.draw()
    assert is_a_picture(air.image)


def test_tunnel_gives_poiseuille_flow_between_walls_and_stays_stable():
    air = tunnel.Tunnel(rows=24, zoom=2)
    air.wind, air.viscosity = 0.03, 0.1
    air.empty(air.wind)
    for y in (1, 22):
        air.stroke(vec2(-5, y), vec2(60, y), 4.5, False)  # leaves a channel from 5.5 to 17.5
    air.step(pairs=750)
    parcels, profile = air.parcels.to_numpy()[:, 6:18], air.velocity.to_numpy()[24, 6:18, 0]
    parabola = 36 - (np.arange(6, 18) - 11.5) ** 2
    assert profile / profile.mean() == pytest.approx(parabola / parabola.mean(), abs=0.02)
    flux = (parcels @ np.array(tunnel.MOVES)[:, 0]).sum(axis=1)
    assert flux[4:-4] == pytest.approx(flux[24], rel=0.01), "air was made or lost along the channel"
    pressure = parcels.sum(axis=2).mean(axis=1) / 3
    assert (pressure[19] - pressure[29]) / 10 == pytest.approx(12 * air.viscosity * flux[24] / 12**3, rel=0.05)

    air.reset()
    for step in extremes(tunnel, air, 400):
        if step % 50 == 25:  # slam the tunnel shut, or nearly, then open it again
            air.stroke(vec2(30, step % 4), vec2(30, 24), 1.0, False)
        elif step % 50 == 45:
            air.stroke(vec2(30, 0), vec2(30, 24), 2.0, True)
        air.step(pairs=5)
    air.step(pairs=200)
    assert air.parcels.to_numpy().sum(axis=2) == pytest.approx(1, abs=0.4)
    air.draw(air.streaks)
    assert is_a_picture(air.image)


def test_galaxy_keeps_momentum_and_energy_and_stays_stable():
    stars = galaxy.Galaxies(stars=256, heavy=32, pixels=(48, 30))

    def invariants():
        mass = stars.mass.to_numpy().astype(np.float64)
        position, velocity = stars.position.to_numpy()[:32], stars.velocity.to_numpy()[:32]
        i, j = np.triu_indices(32, 1)
        softening = np.where(i < 2, galaxy.CORE_SIZE, galaxy.STAR_SIZE)
        potential = -mass[i] * mass[j] / np.hypot(np.linalg.norm(position[i] - position[j], axis=1), softening)
        energy = potential.sum() + mass @ (velocity**2).sum(axis=1) / 2
        return np.hstack([energy, mass @ velocity, mass @ np.cross(position, velocity)])

    before, start = invariants(), stars.position.to_numpy()
    stars.draw(mat3(np.eye(3).tolist()), 1.0, 1.0)
    assert is_a_picture(stars.image)
    for _ in range(500):  # through the first close pass
        stars.step(0.02)
    assert np.linalg.norm(stars.position.to_numpy()[1] - start[1]) > 1
    assert invariants() == pytest.approx(before, abs=2e-4)

    for step in extremes(galaxy, stars, 2000):
        stars.step(0.04, hole_mass=step // 100 % 2)
    assert np.linalg.norm(stars.velocity.to_numpy(), axis=1).max() < 10


def test_cloth_falls_freely_then_drapes_and_stays_stable():
    scarf = cloth.Cloth(side=17)

    def stretch():
        points = scarf.position.to_numpy().reshape(17, 17, 3)
        return np.array([np.linalg.norm(np.diff(points, axis=axis), axis=2).ravel() for axis in (0, 1)]) / scarf.spacing

    def stays_outside():
        points = scarf.position.to_numpy()
        return np.linalg.norm(points - cloth.BALL, axis=1).min() >= cloth.RADIUS and points[:, 1].min() >= 0

    # A flat sheet falling against linear drag nears its terminal speed exponentially.
    scarf.wind, drag = 0.0, cloth.FACE_DRAG + cloth.EDGE_DRAG
    scarf.position.from_numpy(scarf.position.to_numpy() * np.float32([1, 0, 1]) + np.float32([0, 4, 0]))
    for _ in range(100):
        scarf.step()
    speed = scarf.gravity / drag * (1 - math.exp(-drag * scarf.time))
    assert scarf.velocity.to_numpy().mean(axis=0) == pytest.approx([0, -speed, 0], abs=0.03)

    scarf.reset()
    for _ in range(600):
        scarf.step()
    heights = scarf.position.to_numpy()[:, 1].reshape(17, 17)
    assert heights[8, 8] == pytest.approx(cloth.BALL[1] + cloth.RADIUS, abs=0.03)
    assert heights[0, 0] < cloth.BALL[1]
    assert stays_outside() and stretch() == pytest.approx(1, abs=0.15)

    scarf.grab(ti.math.vec3(0, 5, 0), ti.math.vec3(0, -1, 0))
    assert scarf.held >= 0
    for step in extremes(cloth, scarf, 2400):
        scarf.hand = ti.math.vec3(math.sin(step / 40), 1.5, 0)
        scarf.held = scarf.held if step < 1200 else -1
        scarf.step()
    assert stays_outside() and stretch().mean() == pytest.approx(1, abs=0.05)
    assert abs(scarf.velocity.to_numpy()).max() < 15


def test_path_tracer_makes_white_marbles_vanish_under_an_even_sky():
    """The furnace test: if no light is absorbed, none may be gained or lost."""
    finishes = (pathtracer.GLAZED, pathtracer.METAL, pathtracer.GLASS)
    marbles = [pathtracer.Marble(vec3(1.6 * n - 1.6, 0.9, 0), 0.6, vec3(1.0), f) for n, f in enumerate(finishes)]
    tracer = pathtracer.PathTracer(marbles, (24, 16))
    tracer.zenith = tracer.horizon = (0.5, 0.5, 0.5)
    tracer.sunlight, tracer.tiles = (0.0, 0.0, 0.0), ((1.0, 1.0, 1.0),) * 2
    tracer.step(samples=64)
    assert tracer.mean.to_numpy().max() <= 0.50001
    assert tracer.mean.to_numpy().mean() == pytest.approx(0.5, rel=0.01)


def test_path_tracer_lights_the_floor_by_lamberts_law():
    tracer = pathtracer.PathTracer([pathtracer.Marble(vec3(0, -5, 0), 1.0, vec3(1.0), pathtracer.METAL)], (8, 8))
    tracer.zenith = tracer.horizon = (0.0, 0.0, 0.0)
    tracer.sunlight, tracer.tiles = (10.0, 10.0, 10.0), ((0.5, 0.5, 0.5),) * 2
    tracer.pitch, tracer.sun = 1.5, 0.6
    for _ in range(4):
        tracer.step(samples=64)
    irradiance = 10 * math.pi * (1 - pathtracer.SUN_COSINE**2) * math.sin(0.6)
    assert tracer.samples == 256
    assert tracer.mean.to_numpy().mean() == pytest.approx(0.96 * 0.5 / math.pi * irradiance, rel=0.02)


def test_path_tracer_starts_afresh_when_the_camera_moves_and_stays_finite():
    tracer = pathtracer.PathTracer(pathtracer.arrangement(), (12, 8))
    for _ in extremes(pathtracer, tracer, 2000):
        tracer.step(samples=1)
        assert tracer.samples == 1
    assert is_a_picture(tracer.image)
