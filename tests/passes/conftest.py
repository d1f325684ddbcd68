import pytest

from glisk.runtime.devices import open_device
from glisk.transpiler import ir, pipeline


class Compilations(list):
    """What the pipeline has made during a test, latest last."""

    @property
    def applied(self):
        return self[-1].applied

    def nodes(self, kind):
        return [node for task in self[-1].scheduled for node in ir.walk(task.body) if isinstance(node, kind)]

    def accesses(self, kind, inside_loops=False):
        """Accesses to device memory; with `inside_loops`, only those in a serial loop."""
        found = self.nodes(kind)
        if inside_loops:
            found = [node for loop in self.nodes(ir.Repeat) for node in ir.walk(loop.body) if isinstance(node, kind)]
        return [node for node in found if isinstance(node.place.root, ir.Array)]


@pytest.fixture
def compiled(monkeypatch):
    made, compile_kernel = Compilations(), pipeline.compile_kernel

    def recording(*arguments):
        made.append(compile_kernel(*arguments))
        return made[-1]

    monkeypatch.setattr(pipeline, "compile_kernel", recording)
    return made


@pytest.fixture
def like_a_gpu(ti, monkeypatch):
    """Schedule as for a small GPU, whatever the device is."""
    device = open_device()
    monkeypatch.setattr(device, "target", device.target.as_gpu().having(resident_threads=2048))
