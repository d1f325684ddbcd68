"""Leaving a context as it was found, when the user makes OpenGL calls in it too."""

from collections.abc import Callable

from glisk.runtime.devices.opengl.calls import SHADER_STORAGE_BUFFER, UNIFORM_BUFFER, Calls

CURRENT_PROGRAM = 0x8B8D
# For each kind of slot, the queries for its buffer, start and size.
QUERIES = {SHADER_STORAGE_BUFFER: (0x90D3, 0x90D4, 0x90D5), UNIFORM_BUFFER: (0x8A28, 0x8A29, 0x8A2A)}


class UsersBindings:
    """The program and the buffers that the user has bound, and whatever else a dispatch changes."""

    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._program = gl.integer(CURRENT_PROGRAM)
        self._buffers: dict[int, int] = {}
        self._slots: dict[tuple[int, int], tuple[int, int, int]] = {}
        # What puts their textures back, from the last to the first.
        self.undoing: list[Callable[[], None]] = []

    def save(self, kind: int, slots: range) -> None:
        """Call before binding these."""
        ask, (binding, start, size) = self._gl.integer, QUERIES[kind]
        if kind not in self._buffers:
            self._buffers[kind] = ask(binding)
        for slot in slots:
            if (kind, slot) not in self._slots:
                name = ask(binding, slot)
                self._slots[kind, slot] = (name, ask(start, slot), ask(size, slot)) if name else (0, 0, 0)

    def restore(self) -> None:
        gl = self._gl
        for undo in reversed(self.undoing):
            undo()
        for (kind, slot), (name, start, size) in self._slots.items():
            if size:
                gl.bind_buffer_range(kind, slot, name, start, size)
            else:
                gl.bind_buffer_base(kind, slot, name)
        for kind, name in self._buffers.items():
            gl.bind_buffer(kind, name)
        # A program that was deleted while in use is gone by now.
        gl.use_program(self._program if gl.is_program(self._program) else 0)
