"""Importing memory from libcuda, against a model of both drivers. On NVIDIA, large arrays test the real thing."""

import ctypes
import os
import sys

import pytest

from glisk.runtime.devices.opengl.nvidia_memory import open_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is shared through Linux's file descriptors")

EXTENSIONS = {"GL_EXT_memory_object_fd"}


class Drivers:
    """libcuda and OpenGL at once, with two GPUs, of which OpenGL's is the second. The call named `failing` fails."""

    def __init__(self):
        self.failing, self.status, self.error = None, 1, 0
        self.live, self.created, self.sizes = set(), None, None

    def fails(self, name):
        return self.status if name == self.failing else 0

    def make(self, pointer, kind, name):
        pointer._obj.value = name
        self.live.add((kind, name))

    def cuInit(self, flags):
        return self.fails("init")

    def cuDeviceGetCount(self, count):
        count._obj.value = 1 if self.failing == "visibility" else 2

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal

    def cuDeviceGetUuid(self, uuid, device):
        uuid.raw = bytes([0, device.value] * 8)

    def cuMemCreate(self, handle, size, properties, flags):
        self.created = size.value, properties._obj.device
        return self.fails("create") or self.make(handle, "handle", 5)

    def cuMemExportToShareableHandle(self, descriptor, handle, kind, flags):
        if not self.fails("export"):
            descriptor._obj.value = os.open(os.devnull, os.O_RDONLY)
        return self.fails("export")

    def cuMemRelease(self, handle):
        self.live.remove(("handle", handle.value))

    def get_indexed_bytes(self, name, index, uuid):
        uuid.raw = bytes([0, 1] * 8)

    def create_memory_objects(self, count, memory):
        self.make(memory, "memory", 6)

    def delete_memory_objects(self, count, memory):
        self.live.remove(("memory", memory._obj.value))

    def import_memory(self, memory, size, kind, descriptor):
        self.error = self.fails("import") or os.close(descriptor)

    def create_buffers(self, count, buffer):
        self.make(buffer, "buffer", 7)

    def buffer_storage_in_memory(self, buffer, size, memory, offset):
        self.error, self.sizes = self.fails("storage"), (size, offset)

    def delete_buffer(self, buffer):
        self.live.remove(("buffer", buffer))

    def get_error(self):
        error, self.error = self.error, 0
        return error


@pytest.fixture
def drivers(monkeypatch):
    drivers, descriptors = Drivers(), os.listdir("/proc/self/fd")
    monkeypatch.delenv("GLISK_CUDA_MEMORY", raising=False)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: drivers)
    yield drivers
    assert not drivers.live and len(os.listdir("/proc/self/fd")) <= len(descriptors)


def test_whole_pages_come_from_the_same_gpu_and_only_the_buffer_keeps_them(drivers):
    memory = open_memory(drivers, "NVIDIA Corporation", EXTENSIONS)
    buffer = memory.new_buffer((2 << 20) + 16)
    assert (drivers.created, drivers.sizes) == ((4 << 20, 1), (4 << 20, 0))
    assert drivers.live == {("buffer", buffer)}
    drivers.delete_buffer(buffer)
    drivers.failing, drivers.status = "create", 2
    with pytest.raises(MemoryError):
        memory.new_buffer(1 << 40)


@pytest.mark.parametrize("failing", ["init", "visibility", "create", "export", "import", "storage"])
def test_any_failure_means_plain_buffers_and_leaks_nothing(drivers, failing):
    drivers.failing = failing
    assert open_memory(drivers, "NVIDIA Corporation", EXTENSIONS) is None


def test_it_is_for_nvidia_alone_and_can_be_turned_off(drivers, monkeypatch):
    assert open_memory(drivers, "AMD", EXTENSIONS) is None
    assert open_memory(drivers, "NVIDIA Corporation", set()) is None
    monkeypatch.setenv("GLISK_CUDA_MEMORY", "0")
    assert open_memory(drivers, "NVIDIA Corporation", EXTENSIONS) is None
    assert drivers.created is None


def test_neighbouring_arrays_of_sizes_around_a_page_keep_their_own_contents(ti):
    arrays = [ti.field(ti.i32, (quarters << 16) + extra) for quarters in (4, 4, 4, 8, 12, 12) for extra in (0, 0, 4)]
    for number, array in enumerate(arrays, 1):
        array.fill(number)
    assert [set(array.to_numpy()[::4093]) | {array[array.shape[0] - 1]} for array in arrays] == [
        {number} for number in range(1, len(arrays) + 1)
    ]
