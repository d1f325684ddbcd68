"""A stand-in for PyObjC's `Metal`: calls are checked against the real metadata, and shaders run through clang.

Commands run as late as Metal allows, so that a missing wait gives a wrong result.
"""

import collections
import ctypes
import mmap
import runpy
import weakref

from objc import NSObject, require, unlisted

from tests.metal import METADATA, compiler

_metadata = runpy.run_path(str(METADATA))
_constants = dict(entry.split("@") for entry in _metadata["enums"].split("$") if entry)
MTLSize = _metadata["misc"]["MTLSize"]
_libc = ctypes.CDLL(None)


def __getattr__(name):
    if name not in _constants:
        raise AttributeError(f"Metal has no {name}")
    return int(_constants[name])


def _listed(function):
    require(function.__name__ in _metadata["functions"], f"PyObjC knows no function {function.__name__}")
    return function


@_listed
def MTLCopyAllDevices():
    return [MTLDevice()]


@_listed
def MTLCreateSystemDefaultDevice():
    return MTLDevice()


class NSError(NSObject):
    def __init__(self, text):
        self._text = text

    @unlisted
    def localizedDescription(self):
        return self._text


class MTLCompileOptions(NSObject):
    _version = None
    _fast_math = True

    @unlisted
    def setLanguageVersion_(self, version):
        self._version = version

    def setFastMathEnabled_(self, enabled):
        self._fast_math = enabled


class MTLDevice(NSObject):
    def name(self):
        return "Metal stand-in (clang)"

    def maxBufferLength(self):
        return 1 << 31

    def maxThreadsPerThreadgroup(self):
        return MTLSize(1024, 1024, 1024)

    def maxThreadgroupMemoryLength(self):
        return 32768

    def supportsFamily_(self, family):
        return __getattr__("MTLGPUFamilyApple1") <= family <= __getattr__("MTLGPUFamilyApple7")

    def newCommandQueue(self):
        return MTLCommandQueue()

    def newBufferWithLength_options_(self, length, options):
        require(0 < length <= self.maxBufferLength(), "a buffer's length must be positive and within the limit")
        require(options == __getattr__("MTLResourceStorageModeShared"), "only shared buffers are imitated")
        return MTLBuffer(length)

    def newLibraryWithSource_options_error_(self, source, options, _):
        require(options._version == __getattr__("MTLLanguageVersion2_3"), "the language version must be set to 2.3")
        try:
            names = compiler.kernel_names(source)
            kernels = {name: compiler.compile_kernel(source, name, options._fast_math) for name in names}
        except compiler.CompileError as error:
            return None, NSError(str(error))
        return MTLLibrary(kernels), None

    def newComputePipelineStateWithFunction_error_(self, function, _):
        require(isinstance(function, MTLFunction), "a pipeline needs a function")
        return MTLComputePipelineState(function._kernel), None


class MTLLibrary(NSObject):
    def __init__(self, kernels):
        self._kernels = kernels

    def newFunctionWithName_(self, name):
        return MTLFunction(self._kernels[name]) if name in self._kernels else None


class MTLFunction(NSObject):
    def __init__(self, kernel):
        self._kernel = kernel


class MTLComputePipelineState(NSObject):
    def __init__(self, kernel):
        self._kernel = kernel

    def maxTotalThreadsPerThreadgroup(self):
        return self._kernel.max_threads


class _Pointer:
    def __init__(self, memory):
        self._memory = memory

    def as_buffer(self, length):
        require(length <= len(self._memory), "the view is longer than the buffer")
        return self._memory[:length]


class MTLBuffer(NSObject):
    """Memory between two forbidden stretches, so that a stray access faults and harms nothing else."""

    _GUARD = 1 << 20

    def __init__(self, length):
        pages = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, pages + 2 * self._GUARD, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        for guard in (start, start + self._GUARD + pages):
            _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(self._GUARD), 0)
        self._address = start + self._GUARD
        self._memory = memoryview(mapping)[self._GUARD : self._GUARD + length]

    def contents(self):
        return _Pointer(self._memory)


class MTLCommandQueue(NSObject):
    def __init__(self):
        self._committed = collections.deque()

    def commandBuffer(self):
        require(len(self._committed) < 64, "a queue holds at most 64 unfinished command buffers")
        return MTLCommandBuffer(self)


class MTLCommandBuffer(NSObject):
    def __init__(self, queue):
        self._queue = queue
        self._commands = []
        self._state = "open"
        self._error = None

    def _advance(self, before, after):
        require(self._state == before, f"the command buffer is {self._state}, and must be {before}")
        self._state = after

    def computeCommandEncoder(self):
        return MTLComputeCommandEncoder(self)

    def blitCommandEncoder(self):
        return MTLBlitCommandEncoder(self)

    def commit(self):
        self._advance("open", "committed")
        self._queue._committed.append(self)

    def waitUntilCompleted(self):
        require(self._state in ("committed", "completed"), "waiting for an uncommitted command buffer never ends")
        while self._state != "completed":
            self._queue._committed.popleft()._run()

    def error(self):
        return self._error

    def _run(self):
        self._advance("committed", "completed")
        commands, self._commands = self._commands, []
        for command in commands:
            if fault := command():
                self._error = NSError(fault)
                break


class MTLCommandEncoder(NSObject):
    def __init__(self, batch):
        batch._advance("open", "encoding")
        self._batch = batch
        self._unended = weakref.finalize(self, require, False, "an encoder was freed without endEncoding")
        self._unended.atexit = False

    def endEncoding(self):
        require(self._unended.detach(), "the encoder has ended")
        self._batch._advance("encoding", "open")

    def _add(self, command):
        require(self._unended.alive, "the encoder has ended")
        self._batch._commands.append(command)


class MTLBlitCommandEncoder(MTLCommandEncoder):
    def copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(self, source, start, target, offset, size):
        require(size and not (start | offset | size) % 4, "on macOS, copies are of whole words")
        require(start + size <= len(source._memory) and offset + size <= len(target._memory), "the copy is too long")
        require(source is not target or abs(start - offset) >= size, "a copy must not overlap itself")

        def copy():
            target._memory[offset : offset + size] = source._memory[start : start + size]

        self._add(copy)


class MTLComputeCommandEncoder(MTLCommandEncoder):
    def __init__(self, batch):
        super().__init__(batch)
        self._kernel = None
        self._bound = {}

    def setComputePipelineState_(self, pipeline):
        self._kernel = pipeline._kernel

    def setBuffer_offset_atIndex_(self, buffer, offset, slot):
        require(slot < compiler.SLOTS, "there are 31 buffer slots")
        require(offset < len(buffer._memory) and not offset % 16, "the offset must be aligned and inside the buffer")
        self._bound[slot] = (buffer._address + offset, buffer)

    def setBytes_length_atIndex_(self, data, length, slot):
        require(slot < compiler.SLOTS, "there are 31 buffer slots")
        require(0 < length <= 4096, "setBytes takes up to 4 KB")
        copy = ctypes.create_string_buffer(bytes(data)[:length])
        self._bound[slot] = (ctypes.addressof(copy), copy)

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, size):
        kernel, bound = self._kernel, dict(self._bound)
        require(kernel, "no pipeline is set")
        require(set(kernel.slots) <= set(bound), "a buffer slot is not bound")
        require(min(groups) > 0, "a dispatch needs at least one group")
        require(0 < size.width <= kernel.max_threads, "the group is larger than the pipeline allows")
        require(size[1:] == (1, 1), "only one-dimensional groups are imitated")
        self._add(lambda: kernel.dispatch({slot: address for slot, (address, _) in bound.items()}, groups, size.width))
