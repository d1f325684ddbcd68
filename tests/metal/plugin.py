"""`pytest --metal` runs every test on the Metal device; the `on_metal` fixture does so for one test."""

import pytest

from tests.metal import missing, use_metal


def pytest_addoption(parser):
    parser.addoption("--metal", action="store_true", help="run kernels on Metal (through clang, except on a Mac)")


def pytest_configure(config):
    if config.getoption("--metal"):
        if reason := missing():
            raise pytest.UsageError(reason)
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        use_metal(patches)


@pytest.fixture
def on_metal(monkeypatch):
    if reason := missing():
        pytest.skip(reason)
    use_metal(monkeypatch)
