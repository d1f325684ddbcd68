"""Runs the drawing shaders.

Nothing is a vertex attribute: shaders fetch their inputs from buffer textures laid over the arrays' own memory, which
reads any layout and needs only GLSL 4.10.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p
from functools import cache
from typing import Any, NamedTuple

import jinja2
import moderngl
import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.devices.base import Span
from glisk.runtime.devices.opengl.calls import Waits
from glisk.runtime.devices.opengl.context import GLContext, current_context
from glisk.runtime.devices.opengl.device import GLDevice, device_of
from glisk.runtime.devices.opengl.objects import GLBuffer
from glisk.runtime.ui.sources import Constant, Source
from glisk.transpiler.errors import DeviceError

TEXTURE0 = 0x84C0
TEXTURE_BUFFER = 0x8C2A
ARRAY_UNITS = 8  # texture units below this hold arrays, the others pictures

# Texel formats by NumPy's name for the scalar; a 64-bit scalar is two words.
TEXEL_FORMATS = {
    "f2": 0x822D, "f4": 0x822E, "f8": 0x823C,
    "i1": 0x8231, "i2": 0x8233, "i4": 0x8235, "i8": 0x823B,
    "u1": 0x8232, "u2": 0x8234, "u4": 0x8236, "u8": 0x823C, "b1": 0x8232,
}  # fmt: skip

Size = tuple[int, int]


class Blend(NamedTuple):
    source: int
    destination: int
    alpha_equation: int = moderngl.FUNC_ADD


# Every shader writes premultiplied colour.
OVER = Blend(moderngl.ONE, moderngl.ONE_MINUS_SRC_ALPHA)
SUM = Blend(moderngl.ONE, moderngl.ONE)


class Reader(NamedTuple):
    """What a shader must know at compile time to read one input."""

    scalar: str  # a key of TEXEL_FORMATS, or "constant"
    components: int


class Target:
    """A picture that can be drawn into and sampled."""

    def __init__(self, gl: moderngl.Context, size: Size, dtype: str = "f1", channels: int = 4, depth: bool = False):
        self.size = size
        self.color = gl.texture(size, channels, dtype=dtype)
        self.color.repeat_x = self.color.repeat_y = False
        if depth:
            self.depth = gl.depth_texture(size)
            self.depth.compare_func = ""
            self.depth.filter = moderngl.NEAREST, moderngl.NEAREST
        self.framebuffer = gl.framebuffer([self.color], self.depth if depth else None)

    def read(self, channels: int, dtype: str) -> NDArray[Any]:
        """Pixels indexed [y, x, channel] from the bottom left."""
        pixels = np.empty((self.size[1], self.size[0], channels), np.uint8 if dtype == "f1" else np.float32)
        self.framebuffer.read_into(pixels, components=channels, dtype=dtype)
        return pixels


class Renderer:
    """The programs and scratch memory that every window on one context shares."""

    def __init__(self, context: GLContext) -> None:
        self.context = context
        self.gl, self.finish = context.gl, Waits(context).finish
        self.gl.gc_mode = "context_gc"  # dropped objects wait for `collect`, since finalizers run on any thread
        self.max_size: int = self.gl.info["GL_MAX_TEXTURE_SIZE"]
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("glisk.templates", "draw"),
            trim_blocks=True,
            lstrip_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        self._programs: dict[tuple[Any, ...], moderngl.VertexArray] = {}
        self._drawer: int | None = None  # the thread that is inside `active`
        self._scratch: dict[str, Target] = {}
        self._uploads = [self.gl.buffer(reserve=16, dynamic=True) for _ in range(ARRAY_UNITS)]
        self._activate = context.function("glActiveTexture", None, c_uint)
        self._attach = context.function("glTexBuffer", None, c_uint, c_uint, c_uint)
        self._set_sampler = context.function("glProgramUniform1i", None, c_uint, c_int, c_int)
        generate = context.function("glGenTextures", None, c_uint, c_void_p)
        bind = context.function("glBindTexture", None, c_uint, c_uint)
        for unit in range(ARRAY_UNITS):
            name = c_uint()
            generate(1, byref(name))
            self._activate(TEXTURE0 + unit)
            bind(TEXTURE_BUFFER, name)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Wrap all use of OpenGL, so that the context is current and kernels find it as they expect."""
        if self._drawer == threading.get_ident():
            yield
            return
        with _drawing(self.context):
            try:
                self._drawer = threading.get_ident()
                yield
            finally:
                self._drawer = None

    def collect(self) -> None:
        """Free dropped objects. `gl.gc()` fails on any that other code on this context has released by hand."""
        while self.gl.objects:
            if release := getattr(self.gl.objects.popleft(), "release", None):
                release()

    def scratch(self, purpose: str, size: Size, dtype: str = "f1", channels: int = 4) -> Target:
        """A target whose contents matter only during one call."""
        key = f"{purpose} {dtype}"
        if key not in self._scratch or self._scratch[key].size != size:
            self._scratch[key] = Target(self.gl, size, dtype, channels)
        return self._scratch[key]

    def fill(self, target: Target, shader: str, **options: Any) -> None:
        """Run a shader over every pixel of the target."""
        self.draw(target, shader, 3, **options)

    def draw(
        self,
        target: Target,
        shader: str,
        vertices: int,
        *,
        blend: Blend | None = None,
        depth: bool = False,
        mode: int = moderngl.TRIANGLES,
        instances: int = 1,
        defines: Mapping[str, Any] | None = None,
        **inputs: Any,
    ) -> None:
        """Run templates/draw/`shader`.glsl. Inputs are arrays, constants, textures, uniforms or None."""
        if vertices <= 0 or instances <= 0:
            return
        readers = {name: _reader(value) for name, value in inputs.items() if isinstance(value, Source | Constant)}
        vertex_array = self._program(shader, readers, defines or {})
        uniforms: dict[str, Any] = {"pixels": target.size}
        arrays, pictures = 0, ARRAY_UNITS
        for name, value in inputs.items():
            if isinstance(value, Source):
                self._bind(value, arrays)
                strides = (*value.strides, 0)[:2]
                uniforms[f"{name}_data"] = arrays
                uniforms[f"{name}_layout"] = (*strides, value.component_stride, value.start)
                arrays += 1
            elif isinstance(value, Constant):
                uniforms[f"{name}_value"] = value.value + (0.0, 0.0, 0.0, 1.0)[len(value.value) :]
            elif isinstance(value, moderngl.Texture):
                value.use(pictures)
                uniforms[name] = pictures
                pictures += 1
            elif value is not None:
                uniforms[name] = value
        for name in vertex_array.program:
            if name in uniforms:  # a driver may list one that the shader never uses
                self._set(vertex_array.program[name], uniforms[name])
        self.prepare(target, blend, depth)
        vertex_array.render(mode, vertices, instances=instances)
        for unit in range(arrays):  # a texture would keep a dropped array's memory alive
            self._activate(TEXTURE0 + unit)
            self._attach(TEXTURE_BUFFER, TEXEL_FORMATS["f4"], 0)

    def prepare(self, target: Target, blend: Blend | None, depth: bool = False) -> None:
        target.framebuffer.use()
        self.gl.enable_only((moderngl.BLEND if blend else 0) | (moderngl.DEPTH_TEST if depth else 0))
        self.gl.depth_func = "<="
        if blend:
            self.gl.blend_func = blend.source, blend.destination
            self.gl.blend_equation = moderngl.FUNC_ADD, blend.alpha_equation

    def compile(self, shader: str, **variables: Any) -> moderngl.Program:
        template = self._templates.get_template(f"{shader}.glsl")
        vertex, fragment = (template.render(variables, stage=stage) for stage in ("vertex", "fragment"))
        return self.gl.program(vertex_shader=vertex, fragment_shader=fragment)

    def _program(self, shader: str, readers: dict[str, Reader], defines: Mapping[str, Any]) -> moderngl.VertexArray:
        key = (shader, *readers.items(), *defines.items())
        if key not in self._programs:
            self._programs[key] = self.gl.vertex_array(self.compile(shader, inputs=readers, **defines), [])
        return self._programs[key]

    def _set(self, uniform: Any, value: Any) -> None:
        if isinstance(value, np.ndarray):  # a row-major matrix, or one column for each element of an array
            uniform.write(value.astype(np.float32).tobytes("F"))
        elif uniform.name.endswith("_data"):  # moderngl silently skips buffer samplers
            self._set_sampler(uniform.program_obj, uniform.location, value)
        else:
            uniform.value = value

    def _bind(self, source: Source, unit: int) -> None:
        data, texel_format = source.data, TEXEL_FORMATS[source.dtype.str[1:]]
        if isinstance(data, Span) and isinstance(data.buffer, GLBuffer) and _context_of_kernels() is self.context:
            self._activate(TEXTURE0 + unit)
            _attach_range(self.context)(TEXTURE_BUFFER, texel_format, data.buffer.glo, data.offset, data.size)
            return
        if isinstance(data, Span):
            span, data = data, np.empty(data.size, np.uint8)
            session.current().device.read(span.buffer, span.offset, data)
            self.context.make_current()  # that device may have a context of its own
        upload = self._uploads[unit]
        upload.orphan(max(data.nbytes, 16))
        upload.write(data)
        self._activate(TEXTURE0 + unit)
        self._attach(TEXTURE_BUFFER, texel_format, upload.glo)


def current_renderer() -> Renderer:
    context = _context_of_kernels() or current_context()
    with _drawing(context):
        return _renderer_on(context)


def _context_of_kernels() -> GLContext | None:
    device = session.current().device
    if not isinstance(device, GLDevice):
        return None
    if not isinstance(device.context, GLContext):
        raise DeviceError(
            "Glisk's windows cannot draw in the context given to `init`. Draw `array.to_moderngl()` yourself, or leave "
            "out `context` and take Glisk's own from `moderngl_context()`."
        )
    return device.context


def _drawing(context: GLContext) -> AbstractContextManager[None]:
    if _context_of_kernels() is context:
        return device_of(context).drawing()
    context.make_current()
    return nullcontext()


_renderer_on = cache(Renderer)


@cache
def _attach_range(context: GLContext) -> Any:
    """Newer than OpenGL 4.1, but present wherever kernels run on OpenGL."""
    return context.function("glTexBufferRange", None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t)


def _reader(value: Source | Constant) -> Reader:
    return Reader(value.dtype.str[1:], value.components) if isinstance(value, Source) else Reader("constant", 4)
