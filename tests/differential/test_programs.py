"""Random kernels give plain Python's answers, and would not if a pass were wrong."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl.device import GLDevice
from glisk.transpiler.lower import tables
from glisk.transpiler.pipeline import KERNEL_PASSES
from tests.differential.faults import FAULTS, planted
from tests.differential.harness import MODES, check, smallest
from tests.differential.programs import sample
from tests.differential.values import Undefined

HERE = Path(__file__).parent
NEED_SUBGROUPS = {"merge", "transpose"}
# Each shape of loop, and what it must bring about.
SHAPES = {
    "parallel": {"cse", "forward", "fuse", "(drew)"},
    "rows": {"hoist", "cache", "demote"},
    "streaming": {"vectorise", "coarsen"},
    "stencil": {"shape"},
    "reduction": {"reduce", "privatise"},
    "pairs": {"split", "tile"},
    "gather": {"batch"},
    "edges": {"(raised)", "(warned)", "(checked on the host)"},
}


def agree(sources, modes, until_fired=None):
    """Check the programs, or as many as it takes for these passes to fire. Returns the passes that fired."""
    fired, checked = set(), 0
    for source in sources:
        with suppress(Undefined):
            if failure := check(source, modes, fired):
                pytest.fail(str(smallest(failure, seconds=20)), pytrace=False)
            checked += 1
        if until_fired and until_fired <= fired:
            break
    assert checked
    return fired


@pytest.mark.parametrize("mode", MODES)
def test_random_kernels(mode):
    agree(sample(8, mode), [mode])


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_loop_fires_its_passes(shape):
    sources = sorted(sample(60, "passes", shape), key=len)
    assert agree(sources, ["gpu-like"], until_fired=SHAPES[shape]) >= SHAPES[shape]


def test_textures():
    agree(sorted(sample(20, "textures", "textured"), key=len)[:5], ["optimised", "gpu-like"])


def test_every_pass_has_a_shape():
    """But for `tables`, which changes only declarations."""
    assert set(KERNEL_PASSES) - {"tables"} <= NEED_SUBGROUPS.union(*SHAPES.values())


def test_most_everyday_python_runs():
    outcomes = [agree([source], ["optimised"]) for source in sample(12, "python", "everyday")]
    assert sum("(refused plain Python)" in outcome for outcome in outcomes) <= 4


def test_random_kernels_on_metal(on_metal):
    agree(sample(2, "metal"), ["unoptimised"])
    scatters = sorted(sample(40, "metal", "scatter"), key=len)
    assert agree(scatters, ["gpu-like"], until_fired=NEED_SUBGROUPS) >= NEED_SUBGROUPS


@pytest.mark.parametrize("path", sorted(HERE.glob("regressions/*.txt")), ids=lambda path: path.stem)
def test_a_program_that_once_failed(path):
    assert check(path.read_text()) is None


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, request):
    """Each program is what `python -m tests.differential --plant FAULT` found, shrunk."""
    if fault in NEED_SUBGROUPS:
        request.getfixturevalue("on_metal")
    elif not open_device().capabilities.software:
        pytest.skip("some faults are races, which only the software driver is sure to lose")
    source = (HERE / "caught" / f"{fault}.txt").read_text()
    assert check(source, ["gpu-like"]) is None
    with planted(fault):
        assert check(source, ["gpu-like"]).kind.startswith(("wrong answer", "InvalidIR", "missing", "spurious"))


def test_a_fault_planted_in_tables_is_caught(monkeypatch):
    """The generator's loops are too short for tables, so this program is not one of its own."""
    device = open_device()
    if not isinstance(device, GLDevice):
        pytest.skip("only OpenGL has tables")
    target = device.target.as_gpu().having(max_tables=12)
    monkeypatch.setattr(device, "target", replace(target, policy=replace(target.policy, fewest_table_threads=0)))
    source, size_of = (HERE / "caught" / "tables.txt").read_text(), tables._bytes
    assert "tables" in agree([source], ["gpu-like"])
    monkeypatch.setattr(tables, "_bytes", lambda storage: size_of(replace(storage, stored=False)))
    assert "the driver cannot compile" in check(source, ["gpu-like"]).kind


def test_a_failure_is_shrunk():
    source = """a = ti.field(ti.i32, (8,))
b = ti.field(ti.i32, (8,))
@ti.kernel
def kernel():
    for i in range(8):
        b[i] = ti.max(b[i], 3)
        if i >= 0:
            before = a[i]
            for j in range(3):
                a[i] = a[i] * 2 + 1
arguments = []
seed = 0
"""
    with planted("hoist"):
        shrunk = smallest(check(source, ["optimised"]), seconds=60).source
    assert [word for word in ("b[i]", "if", "before", "for j") if word in shrunk] == ["for j"]
