"""`pytest --metal` runs every test on the Metal device; the `on_metal` fixture does so for one test."""

import re

import pytest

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
def pytest_runtest_call():
    """A test that needs what Metal lacks ends at Glisk's refusal."""
    try:
        return (yield)
    except KernelTypeError as error:
        if refusal := re.search(r"Metal has no (f64|64-bit atomics)", str(error)):
            pytest.skip(refusal[0])
        raise


@pytest.fixture
def on_metal(monkeypatch):
    if reason := missing():
        pytest.skip(reason)
    use_metal(monkeypatch)
