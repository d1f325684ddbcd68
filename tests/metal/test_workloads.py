"""The benchmark programs give the same results on Metal as on OpenGL."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import glisk as ti

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "workloads.py"))["ALL"]

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has no OpenGL compute to compare with")


def result_of(build):
    ti.init()
    step, result = build(ti, small=True)
    step()
    step()
    return np.float64(result())


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, on_metal, monkeypatch):
    metal = result_of(WORKLOADS[name])
    assert "Metal" in ti.device_info().name
    monkeypatch.setenv("GLISK_DEVICE", "opengl")
    opengl = result_of(WORKLOADS[name])
    assert np.linalg.norm(metal - opengl) < 1e-3 * np.linalg.norm(opengl)
