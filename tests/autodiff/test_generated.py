import pytest

from tests.differential.gradients import check


@pytest.mark.parametrize("seed", [1, 12])
def test_derivatives_agree_with_finite_differences(ti, seed):
    if not ti.device_info().capabilities.float64:
        pytest.skip("no f64 here")
    assert check(seed) == "agreed"
