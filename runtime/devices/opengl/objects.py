"""Buffers and programs.

Finalizers run on any thread, where OpenGL would ignore them, so they only queue the deletion.
"""

from collections import deque
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, create_string_buffer
from typing import Any

from glisk.runtime.devices.base import Buffer, Program
from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader

# The function that deletes an object, the object's name, and the bytes that this frees.
Garbage = deque[tuple[Callable[[int], None], int, int]]


class GLBuffer(Buffer):
    def __init__(self, gl: Calls, garbage: Garbage, glo: int, size: int) -> None:
        self._gl, self._garbage = gl, garbage
        self.glo, self.size = glo, size

    def __del__(self) -> None:
        self._garbage.append((self._gl.delete_buffer, self.glo, self.size))


class GLProgram(Program):
    """Compiling starts at once, and goes on in the driver's threads until `finish`."""

    def __init__(self, gl: Calls, garbage: Garbage, shader: Shader) -> None:
        self._gl, self._garbage = gl, garbage
        self.shader = shader
        self.glo: int = gl.create_program()
        self._stage = gl.create_shader(calls.COMPUTE_SHADER)
        gl.shader_source(self._stage, 1, byref(c_char_p(shader.source.encode())), None)
        gl.compile_shader(self._stage)
        gl.attach_shader(self.glo, self._stage)
        gl.delete_shader(self._stage)  # it lives while it is attached
        # The location, setter and C value of each uniform that the driver kept; what each location was last given.
        self.setters: list[tuple[int, Any, Any]] = []
        self.values: list[int | float | None] = [None] * len(shader.uniforms)

    def link(self) -> None:
        self._gl.link_program(self.glo)

    def finish(self) -> None:
        gl, shader, linked = self._gl, self.shader, c_int()
        gl.get_program(self.glo, calls.LINK_STATUS, byref(linked))
        if not linked.value:
            raise DeviceError(f"{shader.file}:{shader.line}: the driver cannot compile {shader.name}:\n{self._log()}")
        gl.detach_shader(self.glo, self._stage)
        active = self._active_locations()
        self.setters = [(k, *gl.set_uniform[each.dtype]) for k, each in enumerate(shader.uniforms) if k in active]

    def _active_locations(self) -> set[int]:
        count, location, wanted = c_int(), c_int(), c_int(calls.LOCATION)
        self._gl.get_program_interface(self.glo, calls.UNIFORM, calls.ACTIVE_RESOURCES, byref(count))
        locations = set()
        for index in range(count.value):
            self._gl.get_program_resource(self.glo, calls.UNIFORM, index, 1, byref(wanted), 1, None, byref(location))
            locations.add(location.value)
        return locations

    def _log(self) -> str:
        compiling, linking = create_string_buffer(2048), create_string_buffer(2048)
        self._gl.get_shader_log(self._stage, len(compiling), None, compiling)
        self._gl.get_program_log(self.glo, len(linking), None, linking)
        return (compiling.value + linking.value).decode(errors="replace").strip()

    def __del__(self) -> None:
        self._garbage.append((self._gl.delete_program, self.glo, 0))
