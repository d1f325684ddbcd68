"""The OpenGL device."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from time import perf_counter
from typing import Any
from weakref import WeakValueDictionary, ref

import moderngl
import numpy as np
from numpy.typing import NDArray

from glisk.runtime.devices.base import Buffer, Device, Download, Optimiser, Program, Span, round_up
from glisk.runtime.devices.opengl import bulk, calls, features, nvidia_memory, staging
from glisk.runtime.devices.opengl.commands import Command, CommandQueue, transfer
from glisk.runtime.devices.opengl.context import Context, GLContext
from glisk.runtime.devices.opengl.copies import PAGE_BYTES, Copies, Habits
from glisk.runtime.devices.opengl.foreign import ForeignContext, is_released
from glisk.runtime.devices.opengl.nvidia_cuda import NvidiaCuda
from glisk.runtime.devices.opengl.objects import Garbage, GLBuffer
from glisk.runtime.devices.opengl.pace import PAUSE_SECONDS
from glisk.runtime.devices.opengl.sweeper import Sweeper
from glisk.runtime.devices.opengl.timers import Timers
from glisk.runtime.devices.opengl.words import LONGEST_WRITE, Words, add_to_last, numbered
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader

REQUIRED_EXTENSIONS = ("GL_ARB_buffer_storage", "GL_ARB_direct_state_access", "GL_ARB_multi_bind")

# Up to this size, a write waits in the queue with a copy of its bytes.
QUEUED_BYTES = 1 << 14
# From this size, an array takes the host as long to rearrange once as a shader takes to compile.
_WORTH_A_SHADER = 32 << 20
# How much of a wait the optimiser may have, and how often it looks whether the wait is over.
_LENT_SHARE, _SLICE_SECONDS = 0.8, 500e-6
# What moderngl's `read`, `write` and `clear` need of a buffer.
HOST_ACCESS = calls.DYNAMIC_STORAGE | calls.MAP_READ | calls.MAP_WRITE


class GLDevice(Device):
    def __init__(self, context: Context) -> None:
        self.context = context
        context.enter()
        try:
            self._open(context)
        finally:
            context.leave()
        self._queue.turn(self._make_helpers)
        if self.capabilities.software:
            self.target = features.with_loop_limit(self)
            _announce_software(self.name)

    def _open(self, context: Context) -> None:
        self.name = context.gl.info["GL_RENDERER"]
        self.driver = "OpenGL " + context.gl.info["GL_VERSION"]
        extensions = context.gl.extensions
        if missing := [name for name in REQUIRED_EXTENSIONS if name not in extensions]:
            raise DeviceError(f"the driver of {self.name} lacks {' and '.join(missing)}: install a newer one")
        self._gl = gl = calls.Calls(context)
        self.target = features.query_target(gl, self.name, extensions)
        self._queue = queue = CommandQueue(context, gl, self.name, self.capabilities)
        # The context that the user's own calls go to, once there are any.
        self._users_gl = context.gl if isinstance(context, ForeignContext) else None
        queue.shared = self._users_gl is not None
        self._garbage = Garbage()
        # How long the last wait or read took, and when it ended.
        self._waited = self._waited_until = 0.0
        # Where planes are put side by side on their way to or from the host.
        self._interleaved: Buffer | None = None
        # Whether any shader samples a copy of a buffer.
        self._samples = False
        self._copies: Copies | None = None
        self._habits: Habits = {}
        # A software driver runs a kernel as it is issued, and in another context would first compile it again.
        self._sweeper = Sweeper(queue, is_wanted=not self.capabilities.software)
        self._wrappers: WeakValueDictionary[int, moderngl.Buffer] = WeakValueDictionary()

    def _make_helpers(self) -> None:
        gl, extensions = self._gl, self.context.gl.extensions
        if "GL_ARB_parallel_shader_compile" in extensions and not self._queue.shared:
            gl.set_compiler_threads(os.cpu_count() or 1)
        self._memory = nvidia_memory.open_memory(gl, self.context.gl.info["GL_VENDOR"], extensions)
        if self._memory:
            self.allocator = "libcuda, from 1 MiB"
            self.cuda = NvidiaCuda(self._memory, partial(self._queue.turn, self._adopt))
        self._queue.errors.take()  # a trial that failed is no command of the program's
        self._staging = staging.Staging(gl)
        self._bulk = bulk.Bulk(self)
        self._timers = Timers(self, self._queue, gl)

    def allocate(self, size: int) -> Buffer:
        return self._queue.turn(self._allocate, size, 0)

    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        assert data.flags.c_contiguous, "the driver would run past the array's memory"
        target = _checked(buffer, offset, data.nbytes)
        if data.nbytes <= QUEUED_BYTES:
            return self._write_small(target, offset, data.tobytes())
        self._submit(self._writing(target, offset, data))

    def _writing(self, buffer: GLBuffer, offset: int, data: NDArray[Any]) -> list[Command]:
        """They must be issued before the caller can change `data`."""
        if data.nbytes <= staging.SMALL:
            return [transfer(self._write, buffer, offset, data.reshape(-1).view("u1").data)]
        self._queue.turn(self._staging.prepare_for_large)
        return [transfer(buffer.outdate), transfer(self._staging.write_large, buffer, offset, data)]

    def _submit(self, commands: Iterable[Command], outdates_copies: bool = True) -> None:
        with self._queue.lock:
            try:
                self._queue.submit(commands)
            finally:
                if outdates_copies:  # not before, since a signal handler may read until they have been taken
                    self._copies = None

    def _write_small(self, buffer: GLBuffer, offset: int, data: bytes) -> None:
        queue, size = self._queue, len(data)
        try:
            if (offset | size) % 4 or size > LONGEST_WRITE:
                self.launch([transfer(self._write, buffer, offset, data)], False)
            elif not add_to_last(queue.waiting, buffer, offset, data):
                self.launch([transfer(Words({buffer: dict(numbered(offset, data))}), self._staging)], False)
            if copies := self._copies:
                with queue.lock:
                    copies.follow_write(buffer, offset, data)
        except BaseException:
            self._copies = None
            raise

    def peek(self, buffer: Buffer, offset: int, size: int) -> bytes | bytearray:
        (number, start), copies = divmod(offset, PAGE_BYTES), self._copies
        page = copies.pages.get((ref(buffer), number)) if copies else None
        if page is None or start + size > PAGE_BYTES:
            if start + size > PAGE_BYTES or self._changes_unseen(buffer):
                return super().peek(buffer, offset, size)
            with self._queue.lock:
                page = self._current_copies().fetch_page(_checked(buffer, offset, size), number)
        return page[start : start + size]

    def _current_copies(self) -> Copies:
        copies = self._copies = self._copies or Copies(self._habits, self._fetch)
        return copies

    def _changes_unseen(self, buffer: Any) -> bool:
        """Whether the user's own OpenGL calls, or CUDA, can reach it."""
        return self._queue.shared or bool(buffer.is_adopted)

    def read(self, buffer: Buffer, offset: int, out: NDArray[Any]) -> None:
        self.read_all([(buffer, offset, out)])

    def read_all(self, downloads: Sequence[Download]) -> None:
        for buffer, offset, out in downloads:
            assert out.flags.c_contiguous, "the driver would run past the array's memory"
            _checked(buffer, offset, out.nbytes)
        if not downloads or self._changes_unseen(downloads[0][0]):
            return self._fetch(downloads)
        with self._queue.lock:
            self._current_copies().read_all(downloads)

    def _fetch(self, downloads: Sequence[Download]) -> None:
        self._await(self._read_all, downloads)

    def moves_planes(self, span: Span) -> bool:
        limits = self.capabilities
        if limits.software or not bulk.SMALLEST <= span.size <= limits.max_buffer_bytes:
            return False
        return self._bulk.is_familiar(span) or span.size >= _WORTH_A_SHADER

    def read_planes(self, span: Span, stride: int, out: NDArray[Any], riders: Sequence[Download]) -> None:
        with self._queue.lock:
            for part, room, first in self._side_by_side(out):
                self._queue.waiting.append(self._bulk.interleave(room, span, out.shape[-1], stride, first))
                self._fetch([(room.buffer, 0, part), *(() if first else riders)])

    def write_planes(self, span: Span, stride: int, data: NDArray[Any]) -> None:
        with self._queue.lock:
            commands = [transfer(_checked(span.buffer, span.offset, span.size).outdate)]
            for part, room, first in self._side_by_side(data):
                commands += self._writing(_checked(room.buffer, 0, room.size), 0, part)
                commands.append(self._bulk.separate(span, room, data.shape[-1], stride, first))
            self._submit(commands)

    def _side_by_side(self, array: NDArray[Any]) -> Iterator[tuple[NDArray[Any], Span, int]]:
        """Each part of the array's bytes, room for it on the device, and the number of its first word."""
        data, size = array.reshape(-1).view(np.uint8), min(round_up(array.nbytes, 16), 2 * staging.CHUNK)
        if self._interleaved is None or self._interleaved.size < size:
            self._interleaved = self.allocate(size)
        for start in range(0, data.size, size):
            part = data[start : start + size]
            yield part, Span(self._interleaved, 0, part.size), start // 4

    def copy(self, target: Span, source: Span) -> None:
        if target.buffer is source.buffer and abs(target.offset - source.offset) < source.size:
            spare = Span(self.allocate(round_up(source.size, 16)), 0, source.size)  # OpenGL refuses overlaps
            self.launch(self._copying(spare, source) + self._copying(target, spare))
        else:
            self.launch(self._copying(target, source))

    def fill(self, span: Span, word: int) -> None:
        self.launch(self._filling(span, word))

    def compile(self, shaders: Sequence[Shader]) -> list[Program]:
        return self._queue.turn(self._compile, shaders)

    def compile_later(self, shader: Shader) -> Callable[[], Program | None]:
        if "GL_ARB_parallel_shader_compile" not in self.context.gl.extensions:
            return super().compile_later(shader)
        queue = self._queue
        (program,) = queue.turn(lambda: queue.programs.start_compiling([shader], queue.entered))
        return lambda: program if program.is_ready or queue.turn(program.finish_if_ready) else None

    def optimise_with(self, optimiser: Optimiser | None) -> None:
        self._queue.optimiser = optimiser

    def launch(self, dispatches: Iterable[Command], outdates_copies: bool = True) -> None:
        """The queue takes transfers as it takes dispatches."""
        queue = self._queue
        if outdates_copies:
            self._copies = None
        pace, now = queue.pace, perf_counter()
        has_paused = now > pace.latest + PAUSE_SECONDS
        if now < pace.due and (not has_paused or queue.may_start_waiting(dispatches)):
            pace.latest = now
            queue.waiting.extend(dispatches)
            if self._copies and outdates_copies:  # another thread has read meanwhile
                self._copies = None
            if len(queue.waiting) < pace.room:
                if self._sweeper.is_asleep:
                    self._sweeper.wake()
                return
            dispatches = ()
        elif has_paused and not queue.waiting:
            pace.end_burst()
        self._submit(dispatches, outdates_copies)
        # A program that has just waited long will wait again, and compiling now could leave the device idle.
        if queue.optimiser and not queue.in_turn and now > self._waited_until + self._waited:
            if queue.optimiser.work() and not queue.shared:
                pace.resume()  # the pause was not the program's

    def _await(self, work: Callable[..., None], *arguments: Any) -> None:
        """Take a turn that waits for the device. If the last was long, the optimiser has most of this one."""
        queue, start = self._queue, perf_counter()
        if not (queue.waiting or queue.is_at_work):
            return queue.turn(work, *arguments)
        queue.pace.awaiting(start)
        if (optimiser := queue.optimiser) and optimiser.is_busy and not queue.in_turn:
            self._lend_time(optimiser, start + self._waited * _LENT_SHARE)
        queue.turn(work, *arguments)
        self._waited_until = perf_counter()
        self._waited = self._waited_until - start

    def _lend_time(self, optimiser: Optimiser, until: float) -> None:
        queue = self._queue
        if not queue.context.is_current():  # as in a forked child, which lacks the thread that compiles
            return
        if queue.waiting and perf_counter() + _SLICE_SECONDS < until:
            queue.submit(())  # only a fence can tell whether the device is still running
        while perf_counter() + _SLICE_SECONDS < until and optimiser.is_busy and queue.turn(queue.is_running):
            if not optimiser.work(_SLICE_SECONDS):
                break
        optimiser.work()

    def timed(self, work: Callable[[], None]) -> Callable[[], float]:
        if self.capabilities.software or "GL_ARB_query_buffer_object" not in self.context.gl.extensions:
            return super().timed(work)  # a software driver's timer queries measure nothing
        try:
            return self._queue.turn(self._timers.measure, work)
        finally:
            self._copies = None  # the times go to a buffer

    def wait(self) -> None:
        if not self._queue.is_settled() or self._garbage.dropped:
            self._await(self._wait)
        self._queue.pace.latest = 0.0  # the GPU is idle, so a long launch should not wait

    def moderngl_context(self) -> moderngl.Context:
        queue, context = self._queue, self.context
        self._copies = None
        with queue.lock:
            if isinstance(context, GLContext):
                if self._users_gl is None:
                    # Glisk's windows go on drawing in the first context, so that neither sees the other's state.
                    self.wait()
                    sibling = context.sibling()
                    queue.shared, queue.context, self._users_gl = True, sibling, sibling.wrap()
                    queue.pace.due = 0.0
                elif is_released(self._users_gl):
                    assert isinstance(queue.context, GLContext)
                    queue.context.make_current()
                    self._users_gl = queue.context.wrap()
            queue.submit(())
        assert self._users_gl is not None
        return self._users_gl

    def allocate_shared(self, size: int) -> Buffer:
        return self._queue.turn(self._allocate, size, HOST_ACCESS)

    def to_moderngl(self, buffer: Buffer, size: int) -> moderngl.Buffer:
        if size >= 2**31:
            raise DeviceError(f"moderngl cannot wrap a buffer of 2 GiB or more, and this one has {size:,} bytes")
        gl, wrapper = self.moderngl_context(), self._wrappers.get(id(buffer))
        if wrapper is None or wrapper.ctx is not gl or is_released(wrapper):
            wrapper = self._wrappers[id(buffer)] = gl.external_buffer(_checked(buffer, 0, size).glo, size)
            vars(wrapper)["glisk_memory"] = buffer  # moderngl does not own it, and `extra` is the user's
        return wrapper

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Make Glisk's own context current for a window, which may read arrays and change any binding."""
        queue, context = self._queue, self.context
        assert isinstance(context, GLContext)
        with queue.lock:
            if queue.context is context:
                context.make_current()
            queue.turn(queue.finish if queue.shared else queue.forget_bindings)
            try:
                context.make_current()
                yield
            finally:
                if context.is_current():
                    self._end_drawing()

    def _end_drawing(self) -> None:
        queue, self._copies = self._queue, None
        queue.forget_bindings()
        errors = queue.errors.take()  # drawing leaves harmless ones behind
        if queue.shared:
            self._gl.finish()
        queue.submit(())  # fences the drawing, and gives the user their context back
        if calls.OUT_OF_MEMORY in errors:
            raise DeviceError(f"out of memory on {self.name}")

    def _allocate(self, size: int, flags: int) -> GLBuffer:
        queue, gl = self._queue, self._gl
        self._collect()
        failure = f"out of memory on {self.name}: cannot allocate {size:,} bytes, with {self._garbage.held:,} in use"
        if size > self._room():
            raise DeviceError(failure)
        try:
            name = None if flags else self._import(size)
        except MemoryError:
            raise DeviceError(failure) from None
        buffer = GLBuffer(gl, self._garbage, name or gl.new_buffer(size, flags), size)
        if not queue.errors.take():
            queue.submit(self._filling(Span(buffer, 0, size), 0))  # drivers may find the memory only now
            if not queue.errors.take():
                return buffer
        raise DeviceError(failure)

    def _adopt(self, size: int, make: Callable[[], int | None]) -> GLBuffer:
        self._collect()
        try:
            name = make()
        except MemoryError:
            raise DeviceError(f"out of memory on {self.name}: cannot allocate {size:,} bytes") from None
        if name is None:
            raise DeviceError(f"the driver of {self.name} will not share this memory with CUDA")
        buffer = GLBuffer(self._gl, self._garbage, name, size)
        self._queue.submit(self._filling(Span(buffer, 0, size), 0))
        self._queue.finish()
        buffer.is_adopted = True
        return buffer

    def _import(self, size: int) -> int | None:
        """A buffer in libcuda's memory, if that suits the size and works. A failed import gives only zeros."""
        name = self._memory.new_buffer(size) if self._memory and size >= nvidia_memory.SMALLEST else None
        if name is None:
            return None
        self._queue.catch_up()
        for offset in (0, size - 4):
            self._staging.write(name, offset, b"\xff" * 4)
            if self._staging.read(name, offset, 4) != b"\xff" * 4:
                self._gl.delete_buffer(name)
                return None
        return name

    def _write(self, buffer: GLBuffer, offset: int, data: bytes | memoryview) -> None:
        buffer.outdate()
        self._staging.write(buffer.glo, offset, data)

    def _read_all(self, downloads: Sequence[staging.Download]) -> None:
        self._staging.read_all(downloads, self._queue.finish)
        self._queue.errors.check()

    def _copying(self, target: Span, source: Span) -> list[Command]:
        into, out_of = (_checked(span.buffer, span.offset, source.size) for span in (target, source))
        if self._suits_a_shader(source.size) and (source.size | source.offset | target.offset) % 4 == 0:
            return [transfer(into.outdate), *self._bulk.copy(target, source)]
        return [transfer(into.copy, target.offset, out_of, source.offset, source.size)]

    def _filling(self, span: Span, word: int) -> list[Command]:
        buffer = _checked(span.buffer, span.offset, span.size)
        if not self.capabilities.software:
            is_familiar = self._bulk.is_familiar(span)
            if is_familiar or span.size >= bulk.SMALLEST:
                dispatches = self._bulk.fill(span, word, is_familiar)
                return [transfer(buffer.outdate), *dispatches] if self._samples else list(dispatches)
        return [transfer(buffer.fill, span.offset, span.size, word)]

    def _suits_a_shader(self, size: int) -> bool:
        return size >= bulk.SMALLEST and not self.capabilities.software

    def _compile(self, shaders: Sequence[Shader]) -> list[Program]:
        self._collect()
        self._samples |= any(shader.samplers for shader in shaders)
        return list(self._queue.programs.compile(shaders, self._queue.entered))

    def _wait(self) -> None:
        self._queue.wait()
        self._collect()

    def _collect(self) -> None:
        """Delete what has been dropped."""
        self._queue.errors.check()
        self._queue.programs.collect(self._queue.entered)
        self._garbage.collect()

    def _room(self) -> int:
        """The most that could be allocated. A software driver promises more, and the system then kills the process."""
        if self.capabilities.software and sys.platform == "linux":
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - self._garbage.held
        return sys.maxsize


_devices: dict[object, GLDevice] = {}


def device_of(context: GLContext) -> GLDevice:
    return _devices.get(context) or _devices.setdefault(context, GLDevice(context))


def device_in(gl: object) -> GLDevice:
    """The device that runs in the user's context."""
    if not isinstance(gl, moderngl.Context):
        raise DeviceError(f"`context` must be a moderngl.Context, not {type(gl).__name__}")
    for device in _devices.values():
        if device._users_gl is gl:
            device.moderngl_context()  # raises if it is no longer of use
            return device
    return _devices.setdefault(gl, GLDevice(ForeignContext(gl)))


@cache
def _announce_software(name: str) -> None:
    print(f"Glisk: no GPU in use; kernels run on the CPU through the software driver {name}.", file=sys.stderr)


def _checked(buffer: Buffer, offset: int, size: int) -> GLBuffer:
    assert isinstance(buffer, GLBuffer) and 0 <= offset <= offset + size <= buffer.size, "bytes outside the buffer"
    return buffer
