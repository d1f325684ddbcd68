"""The driver's own textures. Each is a copy of an array's texels, made again when it is sampled after a write."""

from collections.abc import Sequence
from ctypes import byref, c_uint, c_void_p
from functools import partial
from typing import Any

from glisk.runtime.devices.base import Span
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.guest import UsersBindings
from glisk.transpiler.shader import Sampler

# By the number of axes: the target, and the query for what is bound to it.
TARGETS = {1: (0x0DE0, 0x8068), 2: (0x0DE1, 0x8069), 3: (0x806F, 0x806A)}
# By the scalar: its name in OpenGL, and the internal format for one to four channels.
FORMATS = {
    "u8": (0x1401, (0x8229, 0x822B, 0x8051, 0x8058)),
    "u16": (0x1403, (0x822A, 0x822C, 0x8054, 0x805B)),
    "f16": (0x140B, (0x822D, 0x822F, 0x881B, 0x881A)),
    "f32": (0x1406, (0x822E, 0x8230, 0x8815, 0x8814)),
}
CHANNELS = (0x1903, 0x8227, 0x1907, 0x1908)
# Texels are packed tightly: no swapped bytes, row length or skips, an alignment of one, and no image height.
UNPACKING = {0x0CF0: 0, 0x0CF2: 0, 0x0CF3: 0, 0x0CF4: 0, 0x806D: 0, 0x0CF5: 1, 0x806E: 0}
UNPACK_BUFFER, UNPACK_BINDING, PIXEL_BUFFER_BARRIER = 0x88EC, 0x88EF, 0x80
TEXTURE0, ACTIVE_TEXTURE, SAMPLER_BINDING, MIN_FILTER, LINEAR = 0x84C0, 0x84E0, 0x8919, 0x2801, 0x2601


class Copy:
    """The name of a texture, which lives as long as this does."""

    def __init__(self, gl: Calls, buffer: Any, sampler: Sampler) -> None:
        name, rank = c_uint(), len(sampler.shape)
        gl.named("CreateTextures")(TARGETS[rank][0], 1, byref(name))
        self.name = name.value
        buffer.garbage.watch(self, lambda dropped: gl.named("DeleteTextures")(1, byref(c_uint(dropped))), self.name)
        internal = FORMATS[sampler.dtype][1][sampler.channels - 1]
        gl.named(f"TextureStorage{rank}D")(self.name, 1, internal, *sampler.shape[::-1])
        gl.named("TextureParameteri")(self.name, MIN_FILTER, LINEAR)  # it magnifies so, and repeats, by default


def bind(gl: Calls, samplers: Sequence[Sampler], spans: Sequence[Span], users: UsersBindings | None) -> None:
    """Sampler k reads unit k."""
    for unit, sampler in enumerate(samplers):
        span = spans[sampler.buffer]
        buffer: Any = span.buffer
        copy = buffer.copies.get(span.offset) or buffer.copies.setdefault(span.offset, Copy(gl, buffer, sampler))
        if copy not in buffer.current:
            _upload(gl, copy, sampler, buffer.glo, span.offset)
            buffer.current += (copy,)
        if users:
            _save(gl, unit, *TARGETS[len(sampler.shape)], users)
            gl.named("BindSampler")(unit, 0)
        gl.named("BindTextureUnit")(unit, copy.name)


def _upload(gl: Calls, copy: Copy, sampler: Sampler, buffer: int, offset: int) -> None:
    set_option, rank = gl.named("PixelStorei"), len(sampler.shape)
    bound, options = gl.integer(UNPACK_BINDING), {option: gl.integer(option) for option in UNPACKING}
    try:
        gl.memory_barrier(PIXEL_BUFFER_BARRIER)
        gl.bind_buffer(UNPACK_BUFFER, buffer)
        for option, value in UNPACKING.items():
            set_option(option, value)
        layout = CHANNELS[sampler.channels - 1], FORMATS[sampler.dtype][0], c_void_p(offset)
        gl.named(f"TextureSubImage{rank}D")(copy.name, 0, *[0] * rank, *sampler.shape[::-1], *layout)
    finally:
        gl.bind_buffer(UNPACK_BUFFER, bound)
        for option, value in options.items():
            set_option(option, value)


def _save(gl: Calls, unit: int, target: int, binding: int, users: UsersBindings) -> None:
    activate, active = gl.named("ActiveTexture"), gl.integer(ACTIVE_TEXTURE)
    users.undoing.append(partial(activate, active))
    activate(TEXTURE0 + unit)
    users.undoing += [
        partial(gl.named("BindSampler"), unit, gl.integer(SAMPLER_BINDING)),
        partial(gl.named("BindTexture"), target, gl.integer(binding)),
        partial(activate, TEXTURE0 + unit),
    ]
