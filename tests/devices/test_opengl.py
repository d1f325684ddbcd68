"""The OpenGL device, driven with hand-written shaders."""

import ctypes
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from random import Random

import numpy as np
import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Span
from glisk.runtime.devices.opengl import device as opengl
from glisk.runtime.devices.opengl import egl, words
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, Uniform

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs EGL")


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setenv("GLISK_DEVICE", "opengl")
    return open_device()


def shader(body, element="int", **uniforms):
    types = {"i32": "int", "u32": "uint", "f32": "float", "f64": "double", "i64": "int64_t", "u64": "uint64_t"}
    declarations = "".join(
        f"layout(location = {k}) uniform {types[dtype]} {name};" for k, (name, dtype) in enumerate(uniforms.items())
    )
    source = f"""#version 430
        #extension GL_ARB_gpu_shader_int64 : enable
        layout(local_size_x = 1) in;
        layout(std430, binding = 0) buffer X {{ {element} x[]; }};
        {declarations}
        void main() {{ {body} }}"""
    return Shader("task", source, 1, 1, tuple(Uniform(*pair) for pair in uniforms.items()), "user.py", 7)


def whole(buffer):
    return Span(buffer, 0, buffer.size)


def contents(device, buffer, dtype=np.int32):
    out = np.empty(buffer.size, np.uint8).view(dtype)
    device.read(buffer, 0, out)
    return out


def python(code, prefix=(), **variables):
    """Run the code in a process of its own, with no display unless `prefix` makes one."""
    dropped = ("DISPLAY", "WAYLAND_DISPLAY", "GLISK_HEADLESS", "GLISK_DEVICE", "GLISK_ROBUST")
    environment = {name: value for name, value in os.environ.items() if name not in dropped} | variables
    code = "from glisk.runtime.devices import open_device\n" + textwrap.dedent(code)
    command = [*prefix, sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("size", [0, 1, 4, 1 << 20, (1 << 20) + 1, (25 << 20) + 3])
def test_bytes_make_the_round_trip_at_any_offset(device, size):
    buffer = device.allocate((size + 32) // 16 * 16)
    data, back = np.random.default_rng(size).integers(1, 256, size, np.uint8), np.empty(size, np.uint8)
    device.write(buffer, 5, data)
    device.read(buffer, 5, back)
    assert np.array_equal(back, data)
    assert np.array_equal(contents(device, buffer, np.uint8), np.pad(data, (5, buffer.size - size - 5)))


def test_small_downloads_share_one_wait(device, monkeypatch):
    buffer, data = device.allocate(4 << 20), np.random.default_rng(0).integers(0, 256, 4 << 20, np.uint8)
    device.write(buffer, 0, data)
    waits, finish = [], device._gl.finish
    monkeypatch.setattr(device._gl, "finish", lambda: waits.append(finish()))
    for sizes, expected in [([3, 0, 1 << 20, 4, 1000], 1), ([400_001] * 5 + [3 << 20], 3)]:
        waits.clear()
        downloads = [(buffer, 7 * k, np.empty(size, np.uint8)) for k, size in enumerate(sizes)]
        device.read_all(downloads)
        assert all(np.array_equal(out, data[offset:][: out.size]) for _, offset, out in downloads)
        assert len(waits) == expected


def test_reads_that_followed_one_another_last_time_share_one_wait(device, monkeypatch):
    (add,) = device.compile([shader("x[1] += 1;")])
    buffers, waits, finish = [device.allocate(32) for _ in range(3)], [], device._gl.finish
    monkeypatch.setattr(device._gl, "finish", lambda: waits.append(finish()))
    for frame in (1, 2, 3):
        for buffer in buffers:
            device.dispatch(add, [whole(buffer)], [], 1)
        waits.clear()
        assert contents(device, buffers[0])[1] == contents(device, buffers[1])[1] == frame
        assert device.peek(buffers[2], 4, 1)[0] == frame
        assert len(waits) == (3 if frame == 1 else 1)


def test_what_has_been_fetched_in_advance_is_never_stale(device):
    (add,) = device.compile([shader("x[1] += 1;")])
    buffers, mirrors, random = [device.allocate(32) for _ in range(3)], np.zeros((3, 8), np.int32), Random(0)
    for step in range(3000):
        k, deed = random.randrange(3), random.choice(["read"] * 4 + ["peek"] * 3 + ["add", "write", "fill", "new"])
        if deed == "read":
            assert np.array_equal(contents(device, buffers[k]), mirrors[k])
        elif deed == "peek":
            assert device.peek(buffers[k], 4, 4) == mirrors[k, 1].tobytes()
        elif deed == "add":
            device.dispatch(add, [whole(buffers[k])], [], 1)
            mirrors[k, 1] += 1
        elif deed == "write":
            mirrors[k, 1] = step
            device.write(buffers[k], 4, mirrors[k, 1:2])
        elif deed == "fill":
            mirrors[k] = step
            device.fill(whole(buffers[k]), step)
        else:
            buffers[k], mirrors[k] = device.allocate(32), 0


def signal_after(monkeypatch, holder, name, handler):
    """Run the handler where Python would if a signal came during the next such call."""
    call, handlers = getattr(holder, name), [handler]
    monkeypatch.setattr(holder, name, lambda *arguments: (call(*arguments), handlers and handlers.pop()())[0])


def test_a_signal_handlers_write_during_a_read_is_seen_afterwards(device, monkeypatch):
    (add,) = device.compile([shader("x[1] += 1;")])
    buffers = [device.allocate(32) for _ in range(3)]
    device.dispatch(add, [whole(buffers[0])], [], 1)
    assert [device.peek(each, 0, 1)[0] for each in buffers] == [0, 0, 0]
    device.dispatch(add, [whole(buffers[0])], [], 1)
    signal_after(monkeypatch, device._gl, "finish", lambda: [device.write(x, 0, np.int32([9])) for x in buffers])
    device.peek(buffers[0], 0, 1)
    assert [device.peek(each, 0, 1)[0] for each in buffers[::-1]] == [9, 9, 9]


def test_a_signal_handlers_read_just_before_a_write_is_not_kept(device, monkeypatch):
    buffer = device.allocate(1 << 16)
    signal_after(monkeypatch, device._queue.pace, "excuse_pause", lambda: device.peek(buffer, 0, 1))
    device.write(buffer, 0, np.full(buffer.size, 9, np.uint8))
    assert device.peek(buffer, 0, 1)[0] == 9


@pytest.mark.parametrize("size", [4, 300], ids=["words", "bytes"])
def test_a_signal_handlers_small_transfers_do_not_mix_with_the_programs(device, monkeypatch, size):
    ours, theirs = device.allocate(size), device.allocate(size)
    ones, twos = np.full(size, 1, np.uint8), np.full(size, 2, np.uint8)
    signal_after(monkeypatch, device._staging, "_set_upload", lambda: (device.write(theirs, 0, twos), device.wait()))
    device.write(ours, 0, ones)
    device.wait()
    signal_after(monkeypatch, device._gl, "finish", lambda: contents(device, theirs))
    assert np.array_equal(contents(device, ours, np.uint8), ones)
    assert np.array_equal(contents(device, theirs, np.uint8), twos)


def test_a_program_that_an_interrupt_left_unfinished_can_be_finished(device, monkeypatch):
    def ctrl_c():
        raise KeyboardInterrupt

    if "GL_ARB_parallel_shader_compile" not in device.context.gl.extensions:
        pytest.skip("the driver compiles at once")
    monkeypatch.setattr(device._queue.programs, "_next_slot", 1)
    poll, buffer = device.compile_later(shader("x[0] = 7;")), device.allocate(16)
    signal_after(monkeypatch, device._gl, "set_block_binding", ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        while not poll():
            pass
    device.dispatch(poll(), [whole(buffer)], [], 1)
    assert contents(device, buffer)[0] == 7


def test_programs_share_slots_once_there_are_none_left(device, monkeypatch):
    monkeypatch.setattr(device._queue.programs, "_next_slot", device._queue.programs.slots - 2)
    first = device.compile([shader(f"x[0] = x[0] * 3 + {k};") for k in range(4)])
    monkeypatch.setattr(device._queue.programs, "_next_slot", 0)
    programs = [*first, *device.compile([shader(f"x[0] = x[0] * 3 + {k};") for k in range(4, 6)])]
    assert len({program.first_slot for program in programs}) == 4
    spans = [whole(device.allocate(16)) for _ in programs]
    for _ in range(3):
        for program, span in zip(programs, spans, strict=True):
            device.dispatch(program, [span], [], 1)
    assert [contents(device, span.buffer)[0] for span in spans] == [13 * k for k in range(6)]


def test_a_waiting_write_keeps_the_bytes_it_was_given(device, monkeypatch):
    buffer, data = device.allocate(16), np.int32([1, 2, 3, 4])
    monkeypatch.setattr(opengl, "perf_counter", lambda: -1.0)
    monkeypatch.setattr(device._queue.pace, "room", 100)
    device.write(buffer, 0, data)
    assert device._queue.waiting
    data[:] = 0
    assert contents(device, buffer).tolist() == [1, 2, 3, 4]


def test_small_writes_in_a_row_go_together_and_the_last_one_wins(device, monkeypatch):
    buffers, mirrors, random = [device.allocate(400) for _ in range(2)], np.zeros((2, 400), np.uint8), Random(0)
    monkeypatch.setattr(opengl, "perf_counter", lambda: -1.0)
    sent, copy = [], device._gl.copy_buffer
    monkeypatch.setattr(device._gl, "copy_buffer", lambda *arguments: sent.append(copy(*arguments)))
    for sizes, most_sent in [([4, 8, 12, 36], 8), ([1, 2, 4, 12, 300], 2002)]:
        for _ in range(2000):
            k, size = random.randrange(2), random.choice(sizes)
            at = random.randrange(0, 401 - size, min(sizes))
            mirrors[k, at : at + size] = list(random.randbytes(size))
            device.write(buffers[k], at, mirrors[k, at : at + size])
        assert np.array_equal([contents(device, each, np.uint8) for each in buffers], mirrors)
        assert len(sent) <= most_sent
        sent.clear()


def test_fills_and_copies_take_effect_in_order_even_when_they_overlap(device):
    buffer = device.allocate(32)
    device.write(buffer, 0, np.arange(8, dtype=np.int32))
    device.copy(Span(buffer, 4, 16), Span(buffer, 0, 16))
    device.fill(Span(buffer, 24, 4), 0xFFFFFFFF)
    device.copy(Span(buffer, 0, 4), Span(buffer, 28, 4))
    assert contents(device, buffer).tolist() == [7, 0, 1, 2, 3, 5, -1, 7]


@pytest.mark.parametrize("piece", [1 << 26, 50_000])
def test_large_fills_and_copies_by_shader_touch_exactly_their_bytes(device, monkeypatch, piece):
    monkeypatch.setattr(device, "target", device.target.as_gpu())
    monkeypatch.setattr(device._bulk, "_piece", piece)
    monkeypatch.setattr(device._gl, "fill", None)  # the driver's own
    buffer, expected = device.allocate(400_000), np.arange(100_000, dtype=np.uint32)
    assert not contents(device, buffer).any()
    device.write(buffer, 0, expected)
    device.fill(Span(buffer, 4 * 77, 4 * 20_001), 0xDEADBEEF)
    expected[77:20_078] = 0xDEADBEEF
    for to, start, size in [
        (4 * 60_003, 4 * 10_001, 4 * 30_005),
        (4 * 70_000, 4 * 60_000, 4 * 30_000),
        (1, 200_000, 70_001),
    ]:
        device.copy(Span(buffer, to, size), Span(buffer, start, size))
        expected.view(np.uint8)[to : to + size] = expected.view(np.uint8)[start : start + size].copy()
    assert np.array_equal(contents(device, buffer, np.uint32), expected)


def test_uniforms_of_every_type_arrive_and_unused_ones_do_no_harm(device):
    body = "x[0] = uint64_t(int64_t(a)); x[1] = b; x[2] = floatBitsToUint(c); x[3] = doubleBitsToUint64(d);"
    uniforms = dict(a="i32", unused="f32", b="u32", c="f32", d="f64", e="i64", f="u64")
    (program,) = device.compile([shader(body + "x[4] = uint64_t(e); x[5] = f;", "uint64_t", **uniforms)])
    buffer = device.allocate(48)
    for c in (1.5, 0.0, -0.0):
        device.dispatch(program, [whole(buffer)], [-3, 9.0, 2**32 - 1, c, 0.1, -(2**63), 2**64 - 1], 1)
        bits = [np.float32(c).view(np.uint32), np.float64(0.1).view(np.uint64)]
        assert contents(device, buffer, np.uint64).tolist() == [2**64 - 3, 2**32 - 1, *bits, 2**63, 2**64 - 1]


def test_skipped_bindings_never_go_stale(device):
    add, double = device.compile([shader("x[0] += by;", by="i32"), shader("x[0] *= 2;")])
    buffer = device.allocate(512)
    first, second = Span(buffer, 0, 16), Span(buffer, 256, 16)
    for program, span in [(add, first), (add, first), (add, second), (double, second), (add, second), (double, first)]:
        device.dispatch(program, [span], [5] if program is add else [], 1)
    with device.drawing():
        foreign = device.context.gl.buffer(reserve=16)
        foreign.bind_to_storage_buffer(double.first_slot)
    device.dispatch(double, [first], [], 1)
    foreign.release()
    assert contents(device, buffer)[[0, 64]].tolist() == [40, 15]

    for _ in range(3):  # the driver hands out the names of deleted objects again
        fresh = device.allocate(16)
        device.dispatch(device.compile([shader("x[0] += by;", by="i32")])[0], [whole(fresh)], [5], 1)
        assert contents(device, fresh)[0] == 5


def test_launches_over_the_group_limit_run_in_rows(device, monkeypatch):
    monkeypatch.setattr(device._queue, "_max_groups", 5)
    (program,) = device.compile([shader("uint k = gl_WorkGroupID.y * 5u + gl_WorkGroupID.x; if (k < 13u) x[k] += 1;")])
    buffer = device.allocate(64)
    device.dispatch(program, [whole(buffer)], [], 13)
    assert contents(device, buffer).tolist() == [1] * 13 + [0] * 3


def test_the_stated_loop_limit_is_the_real_one(device):
    (program,) = device.compile([shader("for (int i = 0; i < n; i++) x[i & 1] += 1;", n="i32")])
    buffer = device.allocate(16)
    device.dispatch(program, [whole(buffer)], [300_000], 1)
    assert contents(device, buffer).sum() == (device.capabilities.loop_limit or 300_000)


def test_dropped_buffers_are_deleted_even_when_last_bound_and_dropped_by_another_thread(device):
    is_buffer = device.context.function("glIsBuffer", ctypes.c_bool)
    (program,) = device.compile([shader("x[0] = 1;")])
    holder = [device.allocate(16)]
    name = holder[0].glo
    device.dispatch(program, [whole(holder[0])], [], 1)
    assert is_buffer(name)
    with ThreadPoolExecutor() as pool:
        pool.submit(holder.clear).result()
    device.wait()
    assert not is_buffer(name)


def test_failures_raise_and_leave_the_device_usable(device):
    with pytest.raises(DeviceError, match="out of memory.*1,099,511,627,776 bytes"):
        device.allocate(1 << 40)
    with pytest.raises(DeviceError, match=r"(?s)user.py:7: the driver cannot compile task.*missing"):
        device.compile([shader("x[0] = missing;")])
    (program,) = device.compile([shader("x[0] = 3;")])
    buffer = device.allocate(16)
    device.context.function("glDispatchCompute", None)(-1, -1, -1)
    with pytest.raises(DeviceError, match="dropped a command"):
        contents(device, buffer)
    device.dispatch(program, [whole(buffer)], [], 1)
    assert contents(device, buffer)[0] == 3


def test_the_drivers_own_refusal_to_allocate_raises(device, monkeypatch):
    monkeypatch.setattr(device, "_room", lambda: sys.maxsize)
    with pytest.raises(DeviceError, match="out of memory"):
        device.allocate(1 << 40)
    assert not contents(device, device.allocate(16)).any()


@pytest.mark.parametrize("entry, answer", [("get_error", 0x507), ("get_reset_status", 0x8253)])
def test_a_lost_context_raises_from_then_on(device, monkeypatch, entry, answer):
    buffer = device.allocate(16)
    monkeypatch.setattr(device._queue.errors, "is_lost", False)  # so that it is restored
    monkeypatch.setattr(device._queue.errors, "_reports_resets", True)
    with monkeypatch.context() as reset:
        reset.setattr(device._gl, entry, lambda: answer)
        with pytest.raises(DeviceError, match="context was lost"):
            contents(device, buffer)
    with pytest.raises(DeviceError, match="context was lost"):
        device.wait()


def test_timer_queries_run_the_work_and_give_a_time(device, monkeypatch):
    monkeypatch.setattr(device, "target", device.target.as_gpu())
    (program,) = device.compile([shader("x[0] += 1;")])
    buffer = device.allocate(16)
    timers = [device.timed(lambda: device.dispatch(program, [whole(buffer)], [], 1)) for _ in range(3)]
    with ThreadPoolExecutor(1) as pool:
        assert all(0 < pool.submit(seconds).result() < 60 for seconds in timers)
    assert contents(device, buffer)[0] == 3


def test_the_context_passes_on_when_its_thread_ends_but_not_to_a_forked_child():
    done = python("""
        import os, threading, numpy as np
        buffers, out = [], np.zeros(1, np.uint32)
        def first():
            buffers.append(open_device().allocate(16))
            open_device().write(buffers[0], 0, np.uint32([42]))
        thread = threading.Thread(target=first)
        thread.start()
        thread.join()
        device = open_device()
        device.read(buffers[0], 0, out)
        print(out[0], device is open_device(), device.capabilities.software, flush=True)
        if os.fork() == 0:
            for call in (device.wait, lambda: device.launch([]), open_device):
                try:
                    call()
                except RuntimeError as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
        device.wait()
    """)
    assert done.returncode == 0, done.stderr
    first, *refusals = done.stdout.splitlines()
    assert first.startswith("42 True")
    assert len(refusals) == 3 and all("forked child" in line and "spawn" in line for line in refusals)
    assert done.stderr.count("software driver") == first.endswith("True True")


def test_without_a_driver_the_error_says_what_to_install(tmp_path):
    done = python("open_device()", __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "DeviceError: no OpenGL 4.3 driver" in done.stderr and "apt-get install libegl1" in done.stderr


@pytest.mark.parametrize("platform, advice", [("win32", "GPU's maker"), ("darwin", "desktop session")])
def test_without_a_context_the_error_suits_the_platform_and_gives_glfws_reason(platform, advice):
    code = f"""
        import sys
        from glisk.runtime.devices.opengl import context, window
        sys.platform = {platform!r}
        context.native.unbind = lambda: None
        context.open_context()
    """
    error = python(code).stderr
    assert advice in error and "GLFW says: (" in error and "apt-get" not in error


def test_variables_choose_the_egl_device(monkeypatch):
    assert python("print(open_device() is open_device(0))", TI_VISIBLE_DEVICE="0").stdout == "True\n"
    assert "there is no device 99" in python("open_device()", TI_VISIBLE_DEVICE="99").stderr
    assert "TI_VISIBLE_DEVICE is 'a'" in python("open_device()", TI_VISIBLE_DEVICE="a").stderr
    cuda_numbers = {10: None, 11: 1, 12: 0}
    monkeypatch.setattr(egl, "devices", lambda: [10, 11, 12, 13])
    monkeypatch.setattr(egl, "_knows_cuda", cuda_numbers.__contains__)
    monkeypatch.setattr(egl, "_cuda_number", cuda_numbers.__getitem__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    assert egl.by_preference() == [(2, 12), (0, 10), (1, 11), (3, 13)]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert egl.by_preference()[0] == (0, 10)


@pytest.mark.parametrize(
    ("maker", "visible", "expected"),
    [
        (b"EGL_NV_device_cuda", "", [10, 11, 12, 10]),
        (b"EGL_NV_device_cuda", "2,1", [12, 11, 12, 11]),
        (b"", "", [10, 11, 12, 10]),
    ],
)
def test_a_machines_ranks_take_its_gpus_in_turn(maker, visible, expected, monkeypatch):
    monkeypatch.setattr(egl, "devices", lambda: [10, 11, 12, 13])
    monkeypatch.setattr(egl, "_extensions", lambda device: b"EGL_MESA_device_software" if device == 13 else maker)
    monkeypatch.setattr(egl, "_cuda_number", {10: None, 11: 1, 12: 0}.__getitem__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("PMI_SIZE", "8")
    for rank, device in enumerate(expected):
        monkeypatch.setenv("MPI_LOCALRANKID", str(rank))
        assert egl.by_preference()[0][1] == device


def test_bad_choices_of_device_are_refused(device, monkeypatch):
    for index in (-1, 99):
        with pytest.raises(DeviceError, match=f"there is no device {index}"):
            open_device(index)
    monkeypatch.setenv("GLISK_DEVICE", "cuda")
    with pytest.raises(DeviceError, match="GLISK_DEVICE is 'cuda'"):
        open_device()


CONTEXT = """
    device = open_device()
    flags = device._gl.integer(0x821E)
    print("window" if device.context.window else "egl", "robust" if flags & 4 else "plain")
"""


def test_robustness_can_be_turned_off_and_a_dead_display_means_headless():
    assert python(CONTEXT, DISPLAY="no display").stdout == "egl robust\n"
    assert python(CONTEXT, GLISK_ROBUST="0").stdout == "egl plain\n"


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_a_display_gives_a_hidden_window_unless_headless_and_contexts_can_alternate():
    alternate = """
    import numpy as np
    pairs = [(each, each.allocate(16)) for each in (device, open_device(0))]
    for k, (each, buffer) in enumerate(pairs):
        each.write(buffer, 0, np.int32([k + 1]))
    for each, buffer in pairs:
        each.read(buffer, 0, out := np.zeros(1, np.int32))
        print(out[0])
    """
    kind, _, *values = python(CONTEXT + alternate, ["xvfb-run", "-a"]).stdout.split()
    assert (kind, values) == ("window", ["1", "2"])
    assert python(CONTEXT, ["xvfb-run", "-a"], GLISK_HEADLESS="1").stdout == "egl robust\n"


@pytest.mark.parametrize("shape, element", [((701, 3001), (3,)), ((300, 333), (2, 3)), ((5, 7), (3,))])
def test_planes_are_put_side_by_side_and_apart_on_a_gpu(ti, device, monkeypatch, shape, element):
    monkeypatch.setattr(device, "target", device.target.as_gpu())
    field = (ti.Matrix if len(element) == 2 else ti.Vector).field(*element, ti.i32, shape)
    for seed in range(3):  # the host sees to the first
        field.from_numpy(data := np.random.default_rng(seed).integers(-(2**31), 2**31, shape + element, np.int32))
        assert np.array_equal(field.get_scalar_field(1).to_numpy(), data[:, :, 1].reshape(*shape, -1)[..., 0])
        assert np.array_equal(back := field.to_numpy(), data) and back.base is None


def test_an_error_comes_with_planes_that_are_read(ti, device, monkeypatch):
    monkeypatch.setattr(device, "target", device.target.as_gpu())
    field = ti.Vector.field(3, ti.i32, (200, 200))

    @ti.kernel
    def poke(at: ti.i32):
        field[at + field[0, 0].x, 0] = 0

    poke(0)
    for _ in range(2):
        field.to_numpy()
    poke(999)
    with pytest.raises(IndexError, match="999"):
        field.to_numpy()


def test_words_that_are_issued_while_one_is_added_do_not_lose_it(device, monkeypatch):
    buffer, numbered = device.allocate(32), words.numbered
    monkeypatch.setattr(opengl, "perf_counter", lambda: -1.0)
    device.write(buffer, 0, np.int32([1]))
    monkeypatch.setattr(words, "numbered", lambda *arguments: device.wait() or numbered(*arguments))
    device.write(buffer, 8, np.int32([2, 3]))
    assert contents(device, buffer)[:4].tolist() == [1, 0, 2, 3]


def test_only_the_first_dispatch_after_a_wait_has_no_barrier_before_it(device, monkeypatch):
    (program,) = device.compile([shader("x[0] += 1;")])
    dispatch, gl, calls = (program, [whole(device.allocate(16))], [], 1), device._gl, []
    device.launch([dispatch])
    run, bar = gl.dispatch, gl.memory_barrier
    monkeypatch.setattr(gl, "dispatch", lambda *groups: calls.append("d") or run(*groups))
    monkeypatch.setattr(gl, "memory_barrier", lambda bits: calls.append("m") or bar(bits))
    for draws, expected in [(False, "dmdmdm"), (True, "mdmdmdm")]:
        device.wait()
        with device.drawing() if draws else nullcontext():
            pass
        device.wait()
        calls.clear()
        device.launch([dispatch] * 3)
        device.wait()
        assert "".join(calls) == expected


def test_writes_from_two_threads_keep_their_bytes_behind_a_long_kernel(device):
    (slow,) = device.compile([shader("for (int i = 0; i < n; i++) x[i & 1] += x[2] + i;", n="i32")])
    busy, buffer = whole(device.allocate(16)), device.allocate(20 << 15)

    def write(number):
        device.dispatch(slow, [busy], [20_000], 1)
        device.write(buffer, number << 15, np.full(1 << 13, number, np.int32))

    with ThreadPoolExecutor(1) as pool:
        for number in range(20):
            pool.submit(write, number).result() if number % 2 else write(number)
    assert np.array_equal(contents(device, buffer), np.arange(20).repeat(1 << 13))
