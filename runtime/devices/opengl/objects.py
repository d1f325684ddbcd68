"""Buffers, programs and fences."""

from collections import deque
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, create_string_buffer
from typing import Any
from weakref import ref

from glisk.runtime.devices.base import Buffer, Program, Span
from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, packing

# Without loops, a shader is soon done with this many characters of its text times threads.
_BRIEF_WORK = 10**9


class Garbage:
    """Deletes objects some time after they are dropped.

    A finalizer could not: it runs on any thread, where OpenGL would ignore it, and it swallows a Ctrl-C.
    """

    def __init__(self) -> None:
        # The bytes in buffers that have not been deleted.
        self.held = 0
        self._watched: dict[ref[object], tuple[Callable[[int], None], int, int]] = {}
        self.dropped: deque[ref[object]] = deque()

    def watch(self, owner: object, delete: Callable[[int], None], name: int, size: int = 0) -> None:
        self._watched[ref(owner, self.dropped.append)] = delete, name, size
        self.held += size

    def collect(self) -> None:
        while self.dropped:
            delete, name, size = self._watched.pop(self.dropped.popleft())
            self.held -= size
            delete(name)


class Fence:
    """A point in one context's commands, which any context can wait for."""

    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._sync = 0
        # False once it is known to have been passed.
        self.is_pending = False

    def renew(self) -> None:
        gl = self._gl
        old, self._sync, self.is_pending = self._sync, gl.fence(calls.SYNC_GPU_COMMANDS_COMPLETE, 0), True
        gl.flush()
        gl.delete_fence(old)

    def is_ahead(self) -> bool:
        self.is_pending = self.is_pending and not self._gl.has_passed(self._sync)
        return self.is_pending

    def wait(self) -> None:
        if self.is_pending:
            self._gl.wait_for(self._sync)

    def precede(self) -> None:
        """Have this context's next commands wait for it, while the host goes on."""
        if self.is_pending:
            self._gl.have_device_wait(self._sync, 0, calls.TIMEOUT_IGNORED)


class GLBuffer(Buffer):
    # Those of its `copies` that no write has come after.
    current: tuple[object, ...] = ()
    # Whether CUDA may change it at any time.
    is_adopted = False

    def __init__(self, gl: Calls, garbage: Garbage, glo: int, size: int) -> None:
        self._gl, self.garbage, self.glo, self.size = gl, garbage, glo, size
        # By offset, the driver's textures that have been made from it.
        self.copies: dict[int, Any] = {}
        garbage.watch(self, gl.delete_buffer, glo, size)
        # Takes a slot, an offset and a size.
        self.bind: Callable[[int, int, int], None] = gl.wrap(glo, size).bind_to_storage_buffer

    def outdate(self) -> None:
        self.current = ()

    def fill(self, offset: int, size: int, word: int) -> None:
        self.current = ()
        self._gl.fill(self.glo, offset, size, word)

    def copy(self, offset: int, source: "GLBuffer", source_offset: int, size: int) -> None:
        self.current = ()
        self._gl.copy_buffer(source.glo, self.glo, source_offset, offset, size)


class ScalarBuffer:
    """Carries the scalars of a shader that has too many for uniforms."""

    def __init__(self, gl: Calls, garbage: Garbage, shader: Shader) -> None:
        self._packing = packing(shader.uniforms)
        size = self._packing.size + -self._packing.size % 16
        buffer = GLBuffer(gl, garbage, gl.new_buffer(size, calls.DYNAMIC_STORAGE), size)
        self._span, self._write = Span(buffer, 0, size), gl.wrap(buffer.glo, size).write

    def holding(self, scalars: Sequence[int | float]) -> Span:
        """OpenGL puts this write after the dispatches before it."""
        self._write(self._packing.pack(*scalars), 0)
        return self._span


class GLProgram(Program):
    """Compiling starts at once, and goes on in the driver's threads until `finish`."""

    def __init__(self, gl: Calls, garbage: Garbage, shader: Shader, home: object, first_slot: int) -> None:
        self._gl, self.shader = gl, shader
        # It looks for buffer k in slot `first_slot + k`.
        self.first_slot = first_slot
        # The context that it runs in, and the same program for other contexts.
        self.home = home
        self.twins: dict[object, GLProgram] = {}
        self.glo: int = gl.create_program()
        garbage.watch(self, gl.delete_program, self.glo)
        self._stage = gl.create_shader(calls.COMPUTE_SHADER)
        gl.shader_source(self._stage, 1, byref(c_char_p(shader.source.encode())), None)
        gl.compile_shader(self._stage)
        gl.attach_shader(self.glo, self._stage)
        gl.delete_shader(self._stage)  # it lives while it is attached
        # Each storage block's, as the source has it. They are kept, since `finish` is repeated after an interrupt.
        self._bindings: list[int] | None = None
        # The location, setter and C value of each uniform that the driver kept; what each location was last given.
        self.setters: list[tuple[int, Any, Any]] = []
        self.values: list[int | float | None] = [None] * len(shader.uniforms)
        self.scalar_buffer = ScalarBuffer(gl, garbage, shader) if shader.scalars_in_buffer else None
        self.is_special, self.is_ready = shader.is_special, False
        self.brief_groups = 0 if shader.loops else _BRIEF_WORK // len(shader.source) // shader.group_size

    def link(self) -> None:
        self._gl.link_program(self.glo)

    def finish_if_ready(self) -> bool:
        is_complete = c_int()
        self._gl.get_program(self.glo, calls.COMPLETION_STATUS, byref(is_complete))
        if is_complete.value:
            self.finish()
        return self.is_ready

    def finish(self) -> None:
        gl, shader, linked = self._gl, self.shader, c_int()
        gl.get_program(self.glo, calls.LINK_STATUS, byref(linked))
        if not linked.value:
            raise DeviceError(f"{shader.file}:{shader.line}: the driver cannot compile {shader.name}:\n{self._log()}")
        if self._bindings is None:
            self._bindings = self._each_active(calls.STORAGE_BLOCK, calls.BUFFER_BINDING)
            gl.detach_shader(self.glo, self._stage)
        for index, binding in enumerate(self._bindings):
            gl.set_block_binding(self.glo, index, self.first_slot + binding)
        active = set(self._each_active(calls.UNIFORM, calls.LOCATION))
        self.setters = [(k, *gl.set_uniform[each.dtype]) for k, each in enumerate(shader.uniforms) if k in active]
        self.is_ready = True

    def _each_active(self, kind: int, wanted: int) -> list[int]:
        """One property of each resource of this kind that the driver has kept."""
        gl, count, answer, found = self._gl, c_int(), c_int(), []
        gl.get_program_interface(self.glo, kind, calls.ACTIVE_RESOURCES, byref(count))
        for index in range(count.value):
            gl.get_program_resource(self.glo, kind, index, 1, byref(c_int(wanted)), 1, None, byref(answer))
            found.append(answer.value)
        return found

    def _log(self) -> str:
        compiling, linking = create_string_buffer(2048), create_string_buffer(2048)
        self._gl.get_shader_log(self._stage, len(compiling), None, compiling)
        self._gl.get_program_log(self.glo, len(linking), None, linking)
        return (compiling.value + linking.value).decode(errors="replace").strip()
