"""Random sequences of calls give NumPy's answers, and would not if a pass over them were wrong."""

from collections import Counter
from unittest import mock

import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl.device import GLDevice
from glisk.transpiler.policy import SEQUENCE_PASSES
from glisk.transpiler.sequence import rename, stencil
from tests.differential.faults import always
from tests.differential.sequences import check


def _sweeps_reach_one_cell(piece, are_tiled, reach=stencil.reach):
    return reach(piece, are_tiled) and 1


def _one_overwrite_too_many(parts, sizes, count=rename.count_overwrites):
    return count(parts, sizes) + Counter(set(count(parts, sizes)))


# For each pass: what is replaced, its replacement, and the seed of a program that catches it.
FAULTS = {
    "drop": ("drop.overwrites", lambda use, _: use.writes and not use.reads, 134),
    "stencil": ("stencil.reach", _sweeps_reach_one_cell, 0),
    "rename": ("rename.count_overwrites", _one_overwrite_too_many, 21),
    "join": ("join.stays_in_its_iteration", always(True), 2),
    "chain": ("chain.wait_for_the_group", always(None), 0),
    "overlap": ("pieces.Use.conflicts", lambda use, other: use.reads and other.writes, 0),
}


@pytest.fixture(autouse=True)
def only_opengl():
    if not isinstance(open_device(), GLDevice):
        pytest.skip("only the OpenGL device optimises sequences")


def test_every_pass_has_a_fault():
    assert set(FAULTS) == set(SEQUENCE_PASSES)


@pytest.mark.parametrize("seed", [3, 7, 11])
def test_floats_and_random_numbers_are_the_same_to_the_bit(seed):
    agrees, applied = check(seed)
    assert agrees and applied & {"join", "chain", "stencil"}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    target, replacement, seed = FAULTS[name]
    agrees, applied = check(seed)
    assert agrees and name in applied
    if not open_device().capabilities.software:
        pytest.skip("some faults are races, which only the software driver is sure to lose")
    with mock.patch(f"glisk.transpiler.sequence.{target}", replacement):
        assert not check(seed)[0]
