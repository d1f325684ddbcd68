"""Leaving a context as it was found, when the user makes OpenGL calls in it too."""

from collections.abc import Callable

from glisk.runtime.devices.opengl.calls import SHADER_STORAGE_BUFFER, Calls

CURRENT_PROGRAM = 0x8B8D
STORAGE_BINDING, STORAGE_START, STORAGE_SIZE = 0x90D3, 0x90D4, 0x90D5


class UsersBindings:
    """The program and the storage buffers that the user has bound, and whatever else a dispatch changes."""

    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._program, self._buffer = gl.integer(CURRENT_PROGRAM), gl.integer(STORAGE_BINDING)
        self._slots: dict[int, tuple[int, int, int]] = {}
        # What puts their textures back, from the last to the first.
        self.undoing: list[Callable[[], None]] = []

    def save(self, slots: range) -> None:
        """Call before binding these."""
        ask = self._gl.integer
        for slot in slots - self._slots.keys():
            name = ask(STORAGE_BINDING, slot)
            self._slots[slot] = (name, ask(STORAGE_START, slot), ask(STORAGE_SIZE, slot)) if name else (0, 0, 0)

    def restore(self) -> None:
        gl = self._gl
        for undo in reversed(self.undoing):
            undo()
        for slot, (name, start, size) in self._slots.items():
            if size:
                gl.bind_buffer_range(SHADER_STORAGE_BUFFER, slot, name, start, size)
            else:
                gl.bind_buffer_base(SHADER_STORAGE_BUFFER, slot, name)
        gl.bind_buffer(SHADER_STORAGE_BUFFER, self._buffer)
        # A program that was deleted while in use is gone by now.
        gl.use_program(self._program if gl.is_program(self._program) else 0)
