"""The OpenGL device."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_uint, c_uint64
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray

from glisk.runtime.devices.base import Buffer, Device, Program, Span
from glisk.runtime.devices.opengl import bulk, calls, features, nvidia_memory
from glisk.runtime.devices.opengl.calls import SHADER_STORAGE_BARRIER, SHADER_STORAGE_BUFFER
from glisk.runtime.devices.opengl.context import GLContext
from glisk.runtime.devices.opengl.objects import Garbage, GLBuffer, GLProgram
from glisk.runtime.devices.opengl.staging import Staging
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader

REQUIRED_EXTENSIONS = ("GL_ARB_buffer_storage", "GL_ARB_direct_state_access")

LOST = (
    "the OpenGL context was lost, and every array with it: the driver reset the GPU. The usual causes are a kernel "
    "that runs for seconds on a GPU that drives a display, and a bad index, which init(debug=True) finds."
)


class GLDevice(Device):
    def __init__(self, context: GLContext) -> None:
        self.context = context
        self.name = context.gl.info["GL_RENDERER"]
        self.driver = "OpenGL " + context.gl.info["GL_VERSION"]
        extensions = context.gl.extensions
        if missing := [name for name in REQUIRED_EXTENSIONS if name not in extensions]:
            raise DeviceError(f"the driver of {self.name} lacks {' and '.join(missing)}: install a newer one")
        self._gl = gl = calls.Calls(context)
        self._garbage: Garbage = deque()
        self._lost = False
        self._reports_resets = "GL_ARB_robustness" in extensions
        self._allocated = 0
        self._program = 0
        self.target = features.query_target(gl, self.name, extensions)
        self._max_groups = self.capabilities.max_groups
        self._max_rows = gl.integer(features.MAX_GROUP_COUNT, 1)
        self._max_bytes = self.capabilities.max_buffer_bytes
        if "GL_ARB_parallel_shader_compile" in extensions:
            gl.set_compiler_threads(os.cpu_count() or 1)
        self.forget_bindings()
        self._memory = nvidia_memory.open_memory(gl, context.gl.info["GL_VENDOR"], extensions)
        if self._memory:
            self.allocator = "libcuda, from 1 MiB"
        self._take_errors()  # a trial that failed is no command of the program's
        self._staging = Staging(gl)
        # Through the class, so that the profiler does not take this work for a kernel's.
        self._bulk = bulk.Bulk(self, partial(GLDevice.dispatch, self))
        if self.capabilities.software:
            self.target = features.with_loop_limit(self)
            _announce_software(self.name)

    def allocate(self, size: int) -> Buffer:
        self._enter()
        self._collect()
        self._check()
        failure = f"out of memory on {self.name}: cannot allocate {size:,} bytes, with {self._allocated:,} in use"
        if size > self._room():
            raise DeviceError(failure)
        try:
            imported = self._memory.new_buffer(size) if self._memory and size >= nvidia_memory.SMALLEST else None
        except MemoryError:
            raise DeviceError(failure) from None
        if imported and not self._holds_data(imported, size):
            self._gl.delete_buffer(imported)
            imported = None
        buffer = GLBuffer(self._gl, self._garbage, imported or self._gl.new_buffer(size), size)
        self._allocated += size
        if not self._take_errors():
            self._fill(Span(buffer, 0, size), 0)  # drivers may find the memory only now
            if not self._take_errors():
                return buffer
        raise DeviceError(failure)

    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        self._begin_transfer()
        self._staging.write(_name(buffer, offset, data.nbytes), offset, _address(data), data.nbytes)

    def read(self, buffer: Buffer, offset: int, out: NDArray[Any]) -> None:
        self._begin_transfer()
        self._staging.read(_name(buffer, offset, out.nbytes), offset, _address(out), out.nbytes)
        self._check()

    def copy(self, target: Span, source: Span) -> None:
        if target.buffer is source.buffer and abs(target.offset - source.offset) < source.size:
            spare = Span(self.allocate(-(-source.size // 16) * 16), 0, source.size)  # OpenGL refuses overlaps
            self.copy(spare, source)
            source = spare
        names = [_name(span.buffer, span.offset, source.size) for span in (source, target)]
        if self._suits_a_shader(source.size) and (source.size | source.offset | target.offset) % 4 == 0:
            self._bulk.copy(target, source)
        else:
            self._begin_transfer()
            self._gl.copy_buffer(*names, source.offset, target.offset, source.size)

    def fill(self, span: Span, word: int) -> None:
        self._fill(span, word)

    def compile(self, shaders: Sequence[Shader]) -> list[Program]:
        self._enter()
        self._collect()
        self._check()
        programs = [GLProgram(self._gl, self._garbage, shader) for shader in shaders]
        for program in programs:
            program.link()
        for program in programs:
            program.finish()
        return list(programs)

    def dispatch(self, program: Any, spans: Sequence[Any], scalars: Sequence[int | float], groups: int) -> None:
        # Every launch comes through here, so each call to the driver or to a helper has to earn its place.
        context, gl = self.context, self._gl
        if context.current_handle() != context.handle:
            context.make_current()
        if program.glo != self._program:
            gl.use_program(program.glo)
            self._program = program.glo
        bound = self._bound
        slot = 0
        for span in spans:
            if span is not bound[slot]:
                if span.size > self._max_bytes:
                    raise self._over_block_limit(program.shader, span)
                if span.size == span.buffer.size:
                    gl.bind_buffer_base(SHADER_STORAGE_BUFFER, slot, span.buffer.glo)
                else:
                    gl.bind_buffer_range(SHADER_STORAGE_BUFFER, slot, span.buffer.glo, span.offset, span.size)
                bound[slot] = span
            slot += 1
        values = program.values
        for location, setter, box in program.setters:
            value = scalars[location]
            if value is not values[location]:  # by identity, since 0.0 == -0.0
                box.value = values[location] = value
                setter(location, box)
        if groups <= self._max_groups:
            gl.dispatch(groups, 1, 1)
        else:
            gl.dispatch(self._max_groups, self._rows(program.shader, groups), 1)
        gl.memory_barrier(SHADER_STORAGE_BARRIER)

    def timed(self, work: Callable[[], None]) -> Callable[[], float]:
        if self.capabilities.software:  # its timer queries measure nothing
            return super().timed(work)
        self._enter()
        gl, query, nanoseconds = self._gl, c_uint(), c_uint64()
        gl.create_queries(1, byref(query))
        gl.begin_query(calls.TIME_ELAPSED, query)
        try:
            work()
        finally:
            gl.end_query(calls.TIME_ELAPSED)

        def seconds() -> float:
            self._enter()
            gl.get_query(query, calls.QUERY_RESULT, byref(nanoseconds))
            gl.delete_query(query.value)
            return nanoseconds.value * 1e-9

        return seconds

    def wait(self) -> None:
        self._enter()
        self._gl.finish()
        self._check()
        self._collect()

    def forget_bindings(self) -> None:
        """Call after drawing, which rebinds programs and buffers, and leaves harmless errors behind."""
        self._enter()
        self._unbind()
        if calls.OUT_OF_MEMORY in self._take_errors():
            raise DeviceError(f"out of memory on {self.name}")

    def _fill(self, span: Span, word: int) -> None:
        name = _name(span.buffer, span.offset, span.size)
        if self._suits_a_shader(span.size):
            self._bulk.fill(span, word)
        else:
            self._begin_transfer()
            self._gl.fill(name, span.offset, span.size, word)

    def _suits_a_shader(self, size: int) -> bool:
        return size >= bulk.SMALLEST and not self.capabilities.software

    def _holds_data(self, name: int, size: int) -> bool:
        """Whether both ends of a buffer keep what is written. A failed import gives no error, only zeros."""
        sent, received = c_uint(0xFFFFFFFF), c_uint()
        for offset in (0, size - 4):
            self._staging.write(name, offset, addressof(sent), 4)
            self._staging.read(name, offset, addressof(received), 4)
            if received.value != sent.value:
                return False
        return True

    def _unbind(self) -> None:
        self._program = 0
        self._bound: list[Span | None] = [None] * self.capabilities.max_buffers

    def _enter(self) -> None:
        if self.context.current_handle() != self.context.handle:
            self.context.make_current()

    def _begin_transfer(self) -> None:
        self._enter()
        self._gl.memory_barrier(calls.BUFFER_UPDATE_BARRIER)

    def _collect(self) -> None:
        """Delete what has been dropped, including buffers that only the record of bindings kept alive."""
        self._unbind()
        while self._garbage:
            delete, name, size = self._garbage.popleft()
            delete(name)
            self._allocated -= size

    def _room(self) -> int:
        """The most that could be allocated. A software driver promises more, and the system then kills the process."""
        if self.capabilities.software and sys.platform == "linux":
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - self._allocated
        return sys.maxsize

    def _take_errors(self) -> list[int]:
        errors = []
        while not self._lost and (error := self._gl.get_error()):
            errors.append(error)
            self._lost = error == calls.CONTEXT_LOST
        if self._lost or (self._reports_resets and self._gl.get_reset_status()):
            self._lost = True
            raise DeviceError(LOST)
        return errors

    def _check(self) -> None:
        """OpenGL only records its errors; ask for them wherever the host waits anyway."""
        if errors := self._take_errors():
            cause = "it is out of memory" if calls.OUT_OF_MEMORY in errors else f"OpenGL error {errors[0]:#x}"
            raise DeviceError(f"{self.name} dropped a command, so recent results are incomplete: {cause}")

    def _rows(self, shader: Shader, groups: int) -> int:
        rows = -(-groups // self._max_groups)
        if rows > self._max_rows:
            raise DeviceError(f"{shader.file}:{shader.line}: {groups:,} work groups are more than {self.name} can run")
        return rows

    def _over_block_limit(self, shader: Shader, span: Span) -> DeviceError:
        return DeviceError(
            f"{shader.file}:{shader.line}: an array of {span.size:,} bytes is over the limit of {self._max_bytes:,} "
            f"that a shader can address on {self.name}. Split it into smaller arrays."
        )


device_of = cache(GLDevice)


@cache
def _announce_software(name: str) -> None:
    print(f"Glisk: no GPU in use; kernels run on the CPU through the software driver {name}.", file=sys.stderr)


def _name(buffer: Buffer, offset: int, size: int) -> int:
    assert isinstance(buffer, GLBuffer) and 0 <= offset <= offset + size <= buffer.size, "bytes outside the buffer"
    return buffer.glo


def _address(array: NDArray[Any]) -> int:
    assert array.flags.c_contiguous, "the driver would run past the array's memory"
    return array.ctypes.data
