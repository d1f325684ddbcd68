"""Making and deleting programs. The home of one is the context that was current when it was made."""

from collections import defaultdict
from collections.abc import Sequence

from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.objects import Garbage, GLProgram
from glisk.transpiler.shader import Shader


class Programs:
    def __init__(self, gl: Calls, version: str) -> None:
        self._gl, self._is_mesa = gl, "Mesa" in version
        self._garbage: defaultdict[object, Garbage] = defaultdict(Garbage)
        self.slots, self._next_slot = gl.integer(calls.MAX_STORAGE_BINDINGS), 0

    def compile(self, shaders: Sequence[Shader], home: object) -> list[GLProgram]:
        programs = self.start_compiling(shaders, home)
        for program in programs:
            program.finish()
        return programs

    def start_compiling(self, shaders: Sequence[Shader], home: object) -> list[GLProgram]:
        programs = [GLProgram(self._gl, self._garbage[home], each, home, self._take_slots(each)) for each in shaders]
        for program in programs:
            program.link()
        return programs

    def _take_slots(self, shader: Shader) -> int:
        """Programs take different slots while there are any, so that their buffers can stay bound."""
        count = shader.buffer_count + shader.scalars_in_buffer
        first = self._next_slot if self._next_slot + count <= self.slots else 0
        self._next_slot = first + count
        return first

    def away_from_home(self, program: GLProgram, context: object) -> GLProgram:
        """What to run in its place. Mesa 22 crashes after one context deletes a program that another has run."""
        if self._is_mesa and context not in program.twins:
            (program.twins[context],) = self.compile([program.shader], context)
        return program.twins.get(context, program)

    def collect(self, home: object) -> None:
        """Delete those that have been dropped."""
        self._garbage[home].collect()
