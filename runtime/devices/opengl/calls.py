"""The OpenGL calls that kernels need.

moderngl binds buffers, uploads and sets barriers, which it does faster than ctypes. The rest go through ctypes:

- It lacks immutable and imported storage, fences, flushing, timestamps, 64-bit integer uniforms, queries of bindings,
  and compiling without waiting. It dispatches only programs that it has compiled, and waited for, one by one.
- It sets a uniform in twice the time, and reads an error more slowly too.
- Its copies refuse buffers of 2 GiB, and its `clear` and `read` map the buffer, which slows NVIDIA's kernels.
- Its `finish` holds the GIL, which would stop every other thread.
"""

from ctypes import (
    CFUNCTYPE,
    PYFUNCTYPE,
    byref,
    c_bool,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_ssize_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from functools import cache
from typing import Any

from glisk.runtime.devices.opengl.context import Context

UNSIGNED_INT = 0x1405
R32UI, RED_INTEGER = 0x8236, 0x8D94
SHADER_STORAGE_BUFFER, UNIFORM_BUFFER, UNIFORM_BARRIER = 0x90D2, 0x8A11, 0x4
SHADER_STORAGE_BARRIER, BUFFER_UPDATE_BARRIER, TEXTURE_FETCH_BARRIER, ALL_BARRIERS = 0x2000, 0x200, 0x8, 0xFFFFFFFF
MAP_READ, MAP_WRITE, MAP_PERSISTENT, MAP_COHERENT = 0x1, 0x2, 0x40, 0x80
DYNAMIC_STORAGE, CLIENT_STORAGE = 0x100, 0x200
SYNC_GPU_COMMANDS_COMPLETE, SYNC_FLUSH_COMMANDS, TIMEOUT_EXPIRED = 0x9117, 0x1, 0x911B
_SECOND, TIMEOUT_IGNORED = 10**9, 2**64 - 1
COMPUTE_SHADER, LINK_STATUS, COMPLETION_STATUS = 0x91B9, 0x8B82, 0x91B1
UNIFORM, ACTIVE_RESOURCES, LOCATION = 0x92E1, 0x92F5, 0x930E
STORAGE_BLOCK, BUFFER_BINDING, MAX_STORAGE_BINDINGS = 0x92E6, 0x9302, 0x90DD
OUT_OF_MEMORY, CONTEXT_LOST = 0x505, 0x507

UNIFORM_SETTERS = {
    "f32": ("Uniform1f", c_float),
    "f64": ("Uniform1d", c_double),
    "i32": ("Uniform1i", c_int),
    "u32": ("Uniform1ui", c_uint),
    "i64": ("Uniform1i64ARB", c_int64),
    "u64": ("Uniform1ui64ARB", c_uint64),
}


class Waits:
    """The calls that drawing needs too, and that OpenGL 4.1 has."""

    def __init__(self, context: Context) -> None:
        self.flush = CFUNCTYPE(None)(context.address_of("glFlush"))
        self.fence = CFUNCTYPE(c_void_p)(context.address_of("glFenceSync"))
        self.delete_fence = CFUNCTYPE(None, c_void_p)(context.address_of("glDeleteSync"))
        self._wait = CFUNCTYPE(c_uint, c_void_p, c_uint, c_uint64)(context.address_of("glClientWaitSync"))

    def finish(self) -> None:
        """After `glFinish`, NVIDIA's driver gives up its command buffers, and takes 0.4 ms to get one back."""
        fence = self.fence(SYNC_GPU_COMMANDS_COMPLETE, 0)
        self.wait_for(fence, SYNC_FLUSH_COMMANDS)
        self.delete_fence(fence)

    def has_passed(self, fence: int) -> bool:
        return bool(self._wait(fence, 0, 0) != TIMEOUT_EXPIRED)

    def wait_for(self, fence: int, flags: int = 0) -> None:
        while self._wait(fence, flags, _SECOND) == TIMEOUT_EXPIRED:
            pass


class Calls(Waits):
    """One context's entry points. Those that take only ints and pointers declare no types, which is faster."""

    def __init__(self, context: Context) -> None:
        def load(name: str, *argtypes: Any, result: Any = None) -> Any:
            return CFUNCTYPE(result, *argtypes)(context.address_of("gl" + name))

        def load_quick(name: str) -> Any:
            """For calls that never wait, so that letting go of the GIL would be a waste."""
            return PYFUNCTYPE(None)(context.address_of("gl" + name))

        super().__init__(context)
        self._moderngl = context.gl
        # For the calls that few programs make.
        self.named = cache(load)
        size, pointer = c_ssize_t, c_void_p
        self.get_error = load("GetError", result=c_uint)
        self.get_reset_status = load("GetGraphicsResetStatusARB", result=c_uint)
        self.get_integer = load("GetInteger64v")
        self.get_indexed_integer = load("GetInteger64i_v")
        self.have_device_wait = load("WaitSync", pointer, c_uint, c_uint64)
        self.memory_barrier = context.gl.mglo.memory_barrier

        self.create_buffers = load("CreateBuffers")
        self.delete_buffers = load("DeleteBuffers")
        self.buffer_storage = load("NamedBufferStorage", c_uint, size, pointer, c_uint)
        self.map_buffer = load("MapNamedBufferRange", c_uint, size, size, c_uint, result=pointer)
        self.get_buffer_data = load("GetNamedBufferSubData", c_uint, size, size, pointer)
        self.copy_buffer = load("CopyNamedBufferSubData", c_uint, c_uint, size, size, size)
        self.clear_buffer = load("ClearNamedBufferSubData", c_uint, c_uint, size, size, c_uint, c_uint, pointer)
        self.bind_buffer = load_quick("BindBuffer")
        self.bind_buffer_base = load_quick("BindBufferBase")
        self.bind_buffers = load_quick("BindBuffersBase")
        self.bind_buffer_range = load("BindBufferRange", c_uint, c_uint, c_uint, size, size)

        self.get_indexed_bytes = load("GetUnsignedBytei_vEXT")
        self.create_memory_objects = load("CreateMemoryObjectsEXT")
        self.delete_memory_objects = load("DeleteMemoryObjectsEXT")
        self.import_memory = load("ImportMemoryFdEXT", c_uint, c_uint64, c_uint, c_int)
        self.buffer_storage_in_memory = load("NamedBufferStorageMemEXT", c_uint, size, c_uint, c_uint64)

        self.set_compiler_threads = load("MaxShaderCompilerThreadsARB")
        self.create_shader = load("CreateShader", result=c_uint)
        self.shader_source = load("ShaderSource")
        self.compile_shader = load("CompileShader")
        self.get_shader_log = load("GetShaderInfoLog", c_uint, c_int, pointer, c_char_p)
        self.delete_shader = load("DeleteShader")
        self.create_program = load("CreateProgram", result=c_uint)
        self.attach_shader = load("AttachShader")
        self.detach_shader = load("DetachShader")
        self.link_program = load("LinkProgram")
        self.get_program = load("GetProgramiv")
        self.get_program_log = load("GetProgramInfoLog", c_uint, c_int, pointer, c_char_p)
        self.get_program_interface = load("GetProgramInterfaceiv")
        self.get_program_resource = load("GetProgramResourceiv")
        self.set_block_binding = load("ShaderStorageBlockBinding")
        self.delete_program = load("DeleteProgram")
        self.is_program = load("IsProgram", result=c_bool)
        self.use_program = load_quick("UseProgram")
        self.dispatch = load("DispatchCompute")
        # Each with a C value to pass, which is faster to refill than to make.
        self.set_uniform = {dtype: (load_quick(name), box()) for dtype, (name, box) in UNIFORM_SETTERS.items()}

        self.create_queries = load("GenQueries")
        self.delete_queries = load("DeleteQueries")
        self.query_counter = load("QueryCounter")
        self.store_query = load("GetQueryBufferObjectui64v", c_uint, c_uint, c_uint, size)

    def integer(self, name: int, index: int | None = None) -> int:
        value = c_int64()
        if index is None:
            self.get_integer(name, byref(value))
        else:
            self.get_indexed_integer(name, index, byref(value))
        return value.value

    def wrap(self, name: int, size: int) -> Any:
        """moderngl's C object for a buffer. Calls to its Python wrapper could be interrupted before they act."""
        return self._moderngl.external_buffer(name, size).mglo

    def new_buffer(self, size: int, flags: int = 0) -> int:
        name = c_uint()
        self.create_buffers(1, byref(name))
        self.buffer_storage(name.value, size, None, flags)
        return name.value

    def delete_buffer(self, name: int) -> None:
        self.delete_buffers(1, byref(c_uint(name)))

    def fill(self, name: int, offset: int, size: int, word: int) -> None:
        self.clear_buffer(name, R32UI, offset, size, RED_INTEGER, UNSIGNED_INT, byref(c_uint(word)))
