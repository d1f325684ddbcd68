"""`pytest --wgpu` runs every test on the wgpu device; the `on_wgpu` fixture does so for one test."""

import pytest

from tests.wgsl import missing, use_wgpu


def pytest_addoption(parser):
    parser.addoption("--wgpu", action="store_true", help="run kernels on the wgpu device")


def pytest_configure(config):
    if config.getoption("--wgpu"):
        if config.getoption("--metal"):
            raise pytest.UsageError("choose one of --wgpu and --metal")
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        use_wgpu(patches)
        if reason := missing():
            raise pytest.UsageError(reason)


@pytest.fixture
def on_wgpu(monkeypatch):
    use_wgpu(monkeypatch)
    if reason := missing():
        pytest.skip(reason)
