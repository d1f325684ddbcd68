"""Uses the C library of `every_step` as an application would: `python -m THIS LIBRARY FOLDER TARGET`."""

import ctypes
import re
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_float, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from tests.export import every_step

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()
PRINT = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)


class Options(ctypes.Structure):
    _fields_ = [("data_folder", c_char_p), ("loader", c_void_p), ("exclusive", c_bool), ("metal_queue", c_void_p)]
    _fields_ += [("seed", c_uint64), ("print", PRINT), ("user", c_void_p)]


class Array(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("buffer", c_size_t), ("offset", c_size_t), ("size", c_size_t), ("type", c_int)]
    _fields_ += [("axes", c_int), ("element_axes", c_int), ("shape", c_size_t * 12)]


class Simulation:
    def __init__(self, library, folder, **options):
        self.library, self.handle, self.printed = library, c_void_p(), []
        self._print = PRINT(lambda text, _: self.printed.append(text.decode()))
        library.sim_time_create(byref(self.handle), byref(Options(folder.encode(), print=self._print, **options)))

    def __call__(self, name, *arguments, result=c_bool):
        function = self.library[name]
        function.restype = result
        given = (each.encode() if isinstance(each, str) else each for each in arguments)
        return function(self.handle, *(c_double(each) if isinstance(each, float) else each for each in given))

    def error(self):
        return self("glisk_error", result=c_char_p).decode()

    def array(self, name):
        return self("glisk_array", name, result=POINTER(Array))

    def read(self, name):
        array = self.array(name).contents
        data = np.empty(array.shape[: array.axes], DTYPES[array.type])
        assert self("glisk_read", name, c_void_p(data.ctypes.data), c_size_t(data.nbytes)), self.error()
        return data

    def step(self, frames=1):
        for _ in range(frames):
            assert self("sim_time_frame"), self.error()


def check_frames(sim):
    every_step.check_set_up(sim.read)
    assert sim("glisk_set", "int", 1.5) and not sim("glisk_set", "int", 2.5) and not sim("glisk_set", "mode", 0.5)
    assert not sim("glisk_set", "time", 1.0) and sim.error() == "there is no parameter `time`"
    sim.step(5)
    np.testing.assert_array_equal(sim.read("old"), every_step.relaxed(5, 1.5))
    np.testing.assert_array_equal(sim.read("new"), every_step.relaxed(4, 1.5))
    noise = sim.read("noise")
    sim.step(5)
    assert len({*noise, *sim.read("noise")}) == 10

    turns, before = c_double(), sim.read("old")
    assert sim("sim_time_call_settle", 1e-3, byref(turns)) and turns.value == every_step.settled(before, 1e-3)
    assert sim("glisk_set", "speak", 1.0)
    sim.step(2)
    assert sim.printed == [every_step.printed(-1234.5, 4331)]


def check_kernels(sim):
    data, most, old, new = np.float32([3, 1, 8, 2, 5]), c_float(), sim.array("old"), sim.array("new")
    assert sim("glisk_write", "old", c_void_p(data.ctypes.data), c_size_t(20))
    assert sim("sim_time_launch_relax", old, c_float(0.25), new, -1)
    assert sim("sim_time_launch_largest", new, byref(most)) and most.value == (0.5 * data + 0.25 - 1).max()
    for other, error in ((old, "twice"), (sim.array("huge"), "1 x 1 f32"), (sim.array("nothing"), "NULL")):
        assert not sim("sim_time_launch_relax", old, c_float(), other, 0) and error in sim.error()
    assert not sim("glisk_read", "old", c_void_p(data.ctypes.data), c_size_t(16)) and "20 bytes" in sim.error()


def check_inputs(sim):
    def seen():
        sim.step()
        return sim.read("seen").tolist()

    assert seen() == [0.5, 0, 0, 0, -1, 0]
    sim("glisk_cursor", 0.25, 0.75)
    sim("glisk_ray", (c_double * 3)(1, 2, 3), (c_double * 3)(4, 5, 6))
    for key, down in (("LMB", True), ("LMB", False), ("q", True)):
        sim("glisk_key", key, down)
    assert seen() == [0.25, 0.75, 1, 1, 1, 6]
    assert [seen()[2:5] for _ in range(3)] == [[0, 2, 1], [0, 1, -1], [0, 0, -1]]


def check_failures(sim):
    for mode, error in (every_step.FAILURES | {"fail": re.escape(every_step.AWKWARD)}).items():
        assert sim("glisk_reset") and sim("glisk_set", "mode", float(every_step.MODES.index(mode)))
        assert sim("sim_time_frame") == (mode == "bad index"), "only a wait brings a kernel's failure"
        assert mode != "bad index" or not sim("glisk_wait")
        assert re.search(error, sim.error()), sim.error()
    assert sim("glisk_set", "mode", 1.0)
    assert not all(sim("sim_time_frame") for _ in range(100_000)) and "out of bounds" in sim.error()
    assert sim("glisk_reset")
    sim.step(3)
    np.testing.assert_array_equal(sim.read("old"), every_step.relaxed(3, 0.25))


def check_all(sim):
    assert sim.error() == ""
    for check in (check_frames, check_kernels, check_inputs, check_failures):
        check(sim)


def on_opengl(library, folder):
    import moderngl

    loader = ctypes.cast(ctypes.CDLL("libEGL.so.1").eglGetProcAddress, c_void_p)
    assert "no OpenGL context" in Simulation(library, folder, loader=loader).error()
    gl = moderngl.create_context(430, standalone=True, backend="egl")
    own = gl.buffer(bytes(512))
    count = gl.compute_shader(
        "#version 430\nlayout(local_size_x = 1) in; layout(binding = 1) buffer B { int n; }; void main() { n++; }"
    )
    own.bind_to_storage_buffer(1, 256, 16)
    count.run()

    sim = Simulation(library, folder, loader=loader)
    check_all(sim)
    ctypes.CFUNCTYPE(None)(gl.mglo._context.load_opengl_function("glDispatchCompute"))(1, 1, 1)
    assert np.frombuffer(own.read(), np.int32)[64] == 2, "the caller's program and bindings are still in place"
    old = sim.array("old").contents
    gl.copy_buffer(own, gl.external_buffer(old.buffer, old.offset + old.size), 20, old.offset)
    assert own.read(20) == every_step.relaxed(3, 0.25).tobytes()
    sim("glisk_destroy")
    assert gl.error == "GL_NO_ERROR"


def on_metal(library, folder):
    import Metal

    from tests.metal.bridge import Bridge

    bridge = Bridge(library)
    queue = bridge.handle(Metal.MTLDevice().newCommandQueue())
    sim = Simulation(library, folder, metal_queue=queue)
    check_all(sim)
    sim("glisk_destroy")
    bridge.release(queue)
    assert not bridge.live


if __name__ == "__main__":
    {"glsl": on_opengl, "metal": on_metal}[sys.argv[3]](ctypes.CDLL(sys.argv[1]), sys.argv[2])
