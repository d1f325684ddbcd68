import pytest


@pytest.fixture(autouse=True)
def fresh_session(ti):
    """These tests import Glisk themselves, to use its names in parameter lists."""
