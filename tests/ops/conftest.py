import pytest

import glisk as ti
from glisk.runtime.devices import open_device


@pytest.fixture(params=["own schedule", "GPU schedule", "unoptimised"])
def schedule(request, init_options, monkeypatch):
    ti.init(advanced_optimization=request.param != "unoptimised", **init_options)
    if request.param == "GPU schedule":
        device = open_device()
        monkeypatch.setattr(device, "target", device.target.as_gpu().having(resident_threads=2048))
