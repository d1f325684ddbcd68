import itertools
from pathlib import Path

import numpy as np
import pytest

from glisk.demos.sph import SLIDERS, Fluid, paint

GRAVITY = 9.8
DAM_BREAK = np.loadtxt(Path(__file__).with_name("dam-break.csv"), delimiter=",", skiprows=4)
SMALL_DAMS = [(2, 512), (3, 1000)]
GATE_DELAY = 0.2  # the experiment's gate took time to lift


def without_ball(fluid):
    fluid.ball = fluid.hand = np.full(fluid.dim, -1.0)
    return fluid


def run_until(fluid, time):
    while fluid.time < time:
        fluid.step()


def dam_break_front(dim, count, times):
    """Where the front is, in column widths, at each of the experiment's dimensionless times."""
    width = 0.2
    fluid = without_ball(Fluid(dim, count, tank=(1.7, 0.6, 0.1), column=(width, 2 * width, 0.1)))
    fronts = []
    for time in times:
        run_until(fluid, time / np.sqrt(2 * GRAVITY / width))
        fronts.append((fluid.position.to_numpy()[:, 0].max() + fluid.spacing / 2) / width)
    return np.array(fronts)


@pytest.mark.parametrize(("dim", "count"), SMALL_DAMS)
def test_front_follows_the_experiment(dim, count):
    times, fronts = DAM_BREAK.T
    assert dam_break_front(dim, count, times - GATE_DELAY) == pytest.approx(fronts, rel=0.15)


@pytest.mark.parametrize(("dim", "count"), [(2, 400), (3, 1000)])
def test_still_water_stays_still_at_hydrostatic_pressure(dim, count):
    depth = 0.4
    fluid = without_ball(Fluid(dim, count, tank=(0.4, 0.6, 0.4), column=(0.4, depth, 0.4)))
    run_until(fluid, 1.5)
    profiles = []
    for time in np.linspace(1.5, 1.8, 30):  # sound still rings in the tank, so average over a few periods
        run_until(fluid, time)
        heights, pressure = fluid.position.to_numpy()[:, 1], fluid.pressure.to_numpy()
        profiles.append(pressure[heights.argsort()].reshape(5, -1).mean(axis=1))
    assert np.mean(profiles, axis=0) == pytest.approx(GRAVITY * depth * np.array([0.9, 0.7, 0.5, 0.3, 0.1]), rel=0.1)
    assert heights.mean() == pytest.approx(depth / 2, rel=0.04)
    assert np.linalg.norm(fluid.velocity.to_numpy(), axis=1).mean() < 0.02 * np.sqrt(GRAVITY * depth)


@pytest.mark.parametrize("dim", [2, 3])
def test_stable_at_the_sliders_extremes_while_stirred(dim):
    fluid, rng = Fluid(dim, 300), np.random.default_rng(0)
    for settings in itertools.product(*SLIDERS.values()):
        vars(fluid).update(zip(SLIDERS, settings, strict=True))
        fluid.hand = rng.random(dim) * fluid.tank
        for _ in range(130):
            fluid.step()
        position, speed = fluid.position.to_numpy(), np.linalg.norm(fluid.velocity.to_numpy(), axis=1)
        assert ((position > 0) & (position < fluid.tank)).all()
        assert speed.mean() < np.sqrt(2 * 20 * np.linalg.norm(fluid.tank))  # the speed of a fall across the tank


def test_the_ball_follows_the_hand_and_keeps_water_out():
    fluid = Fluid(2, 600)
    fluid.hand = np.array([0.3, 0.14])
    run_until(fluid, 0.5)
    assert fluid.ball == pytest.approx(fluid.hand, abs=0.01)
    gap = np.linalg.norm(fluid.position.to_numpy() - fluid.ball, axis=1).min() - fluid.ball_radius
    assert -1e-5 < gap < fluid.spacing


def test_a_nan_stays_a_nan_and_stops_the_picture(ti):
    fluid = Fluid(2, 300)
    velocity = np.zeros((300, 2))
    velocity[150, 0] = np.nan
    fluid.particles.scatter(fluid.velocity, velocity)
    for _ in range(3):
        fluid.step()
    assert np.isnan(fluid.particles.gather(fluid.position)[150]).any()
    with pytest.raises(ti.KernelAssertionError, match="a particle has become NaN"):
        paint(
            fluid.position, fluid.velocity, ti.Vector.ndarray(2, float, 300), ti.Vector.ndarray(3, float, 300), [1] * 3
        )
        ti.sync()
