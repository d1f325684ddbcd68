"""The `ti` fixture: Glisk, freshly initialised, with the IR verified after every pass."""

import os

import pytest

import glisk

os.environ.setdefault("GLISK_VERIFY", "1")

pytest_plugins = ["tests.metal.plugin", "tests.wgsl.plugin"]


@pytest.fixture
def init_options():
    """The keyword arguments given to `init`, for tests that initialise again."""
    return {"arch": glisk.gpu}


@pytest.fixture
def ti(init_options):
    glisk.init(**init_options)
    return glisk
