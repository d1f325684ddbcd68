"""`pytest --metal` runs every test on the Metal device; the `on_metal` fixture does so for one test."""

import re
import sys

import pytest

from glisk.runtime.devices.opengl.context import NO_DRIVER
from glisk.transpiler.errors import KernelTypeError
from tests.metal import missing, use_metal


def pytest_addoption(parser):
    parser.addoption("--metal", action="store_true", help="run kernels on Metal (through clang, except on a Mac)")
    parser.addoption("--every", type=int, default=1, metavar="N", help="run only every Nth test")


def pytest_configure(config):
    if config.getoption("--metal"):
        if reason := missing():
            raise pytest.UsageError(reason)
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        use_metal(patches)


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("--every")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that needs what Metal or the machine lacks ends at Glisk's refusal, here or in a child process."""
    try:
        return (yield)
    except Exception as error:
        refusal = re.search(r"Metal has no (f64|64-bit atomics)", str(error))
        if refusal and isinstance(error, KernelTypeError):
            pytest.skip(refusal[0])
        # Hosted Mac runners have Metal, but can make no OpenGL context to draw in.
        computes_on_metal = sys.platform == "darwin" or item.config.getoption("--metal")
        if computes_on_metal and NO_DRIVER[sys.platform].splitlines()[0] in str(error):
            pytest.skip("drawing needs an OpenGL context, and none can be made")
        if (computes_on_metal or item.config.getoption("--wgpu")) and "whose memory moderngl cannot" in str(error):
            pytest.skip("moderngl cannot reach this device's memory")
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from pytest_runtest_call(item))


@pytest.fixture
def on_metal(monkeypatch):
    if reason := missing():
        pytest.skip(reason)
    use_metal(monkeypatch)
