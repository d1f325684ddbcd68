"""A finished shader, as a device receives it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Uniform:
    name: str
    # "f32", "i32", "u32", "f64", "i64" or "u64".
    dtype: str


@dataclass(frozen=True)
class Shader:
    """One task's source, and how to feed it.

    In GLSL, buffer k is the storage block at binding k, and uniform k is the scalar at location k.
    In Metal, buffer k is `[[buffer(k)]]`; the uniforms, if any, are the naturally aligned members
    of one struct in the slot after the last buffer, and `name` is the kernel function.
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
