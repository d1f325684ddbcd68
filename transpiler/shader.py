"""A finished shader, as a device receives it."""

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass

_STRUCT_CODES = {"f32": "f", "i32": "i", "u32": "I", "f64": "d", "i64": "q", "u64": "Q"}
_COMMENT, _LOOP = re.compile(r"//.*"), re.compile(r"\b(?:for|while|do)\b|\bloop \{")


@dataclass(frozen=True)
class Uniform:
    name: str
    # "f32", "i32", "u32", "f64", "i64" or "u64".
    dtype: str


@dataclass(frozen=True)
class Sampler:
    """Filters a copy of the array in `buffer`, whose scalars are "u8", "u16", "f16" or "f32"."""

    buffer: int
    dtype: str
    channels: int
    shape: tuple[int, ...]


def packing(uniforms: Iterable[Uniform]) -> struct.Struct:
    """The uniforms as the naturally aligned members of a struct. A count of zero pads its end as C does."""
    return struct.Struct("".join(_STRUCT_CODES[uniform.dtype] for uniform in uniforms) + "0q")


@dataclass(frozen=True)
class Shader:
    """One task's source, and how to feed it.

    In GLSL, buffer k is the storage block at binding k, and uniform k is the scalar at location k.
    In Metal, buffer k is `[[buffer(k)]]`; the uniforms, if any, are the naturally aligned members
    of one struct in the slot after the last buffer, and `name` is the kernel function.
    In WGSL, buffer k is `@binding(k)` of group 0, and that same struct is a uniform buffer at the next binding.
    """

    name: str
    source: str
    group_size: int
    buffer_count: int
    uniforms: tuple[Uniform, ...]
    # The task's place in the user's program.
    file: str
    line: int
    # Whether Metal's compiler may use its fast math, which assumes that there is no NaN or infinity.
    fast_math: bool = True
    extensions: tuple[str, ...] = ()
    # If it runs in slices: the buffer whose first word is not 0 while it needs another dispatch.
    progress_buffer: int | None = None
    # Whether there are more uniforms than a dispatch can carry. Their `packing` is then bound after the last buffer.
    scalars_in_buffer: bool = False
    # Of a group's shared memory.
    shared_bytes: int = 0
    # The buffers that it may write.
    written: frozenset[int] = frozenset()
    # Only in OpenGL's GLSL, where sampler k is at texture unit k.
    samplers: tuple[Sampler, ...] = ()
    # The written buffers that hold a texture.
    written_textures: tuple[int, ...] = ()
    # Only in OpenGL's GLSL: the buffer of the uniform block at each binding.
    tables: tuple[int, ...] = ()

    @property
    def loops(self) -> int:
        """How many its text has, those of its helper functions included."""
        return len(_LOOP.findall(_COMMENT.sub("", self.source)))

    @property
    def is_special(self) -> bool:
        """Whether a dispatch takes more than bindings and uniforms."""
        binds_more = bool(self.samplers or self.written_textures or self.tables)
        return binds_more or self.scalars_in_buffer or self.progress_buffer is not None
