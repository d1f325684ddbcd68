"""Opening an OpenGL context, and keeping calls away from threads and processes where they would be lost."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

import moderngl

from glisk.runtime.devices.opengl import egl
from glisk.transpiler.errors import DeviceError

# macOS stops at 4.1, which is enough to draw what Metal computes.
VERSION = (4, 1) if sys.platform == "darwin" else (4, 3)

NO_DRIVER = """no OpenGL 4.3 driver was found. Install your GPU's driver, or Mesa, which also runs without a GPU:
    Debian, Ubuntu:  sudo apt-get install libegl1 libgl1 libgl1-mesa-dri
    Fedora:          sudo dnf install mesa-libEGL mesa-libGL mesa-dri-drivers
    conda:           conda install -c conda-forge mesalib
In a container with an NVIDIA GPU, install libegl1 and set NVIDIA_DRIVER_CAPABILITIES=all."""

FORKED = (
    "the GPU cannot be used in a forked child of a process that has used it. Start workers with "
    "multiprocessing.get_context('spawn'), and call init() in each."
)


class Binding(Protocol):
    """How a context is tied to the window system."""

    @property
    def window(self) -> Any: ...
    @property
    def handle(self) -> int | None: ...
    @property
    def current_handle(self) -> Callable[[], int | None]: ...
    def address_of(self, name: str) -> int: ...
    def make_current(self) -> bool: ...
    def release(self) -> None: ...


class GLContext:
    """A context, which belongs to one thread until that thread ends.

    OpenGL drops calls made where the context is not current, so callers first check
    `current_handle() == handle`, which is cheap, and otherwise call `make_current`.
    """

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._owner: threading.Thread | None = None
        self._process = os.getpid()
        self.window = binding.window
        self.handle = binding.handle
        self.current_handle = binding.current_handle
        self.address_of = binding.address_of
        self.make_current()
        moderngl.init_context(SimpleNamespace(load_opengl_function=binding.address_of))
        self.gl = moderngl.get_context()

    def function(self, name: str, restype: Any, *argtypes: Any) -> Any:
        """An OpenGL function that moderngl lacks. Drivers answer to any name, so check the extension first."""
        return ctypes.CFUNCTYPE(restype, *argtypes)(self.address_of(name))

    def make_current(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(FORKED)
        thread = threading.current_thread()
        if self._owner not in (None, thread):
            raise DeviceError(
                f"the GPU was used from thread {thread.name!r}, but it belongs to thread {self._owner.name!r}, "
                "which used it first. Keep kernels and arrays in one thread, or use spawned processes."
            )
        if getattr(_thread, "context", self) is not self:
            _thread.context._binding.release()  # taking a thread from EGL to GLX without this kills the process
        if not self._binding.make_current():
            raise DeviceError("the OpenGL context cannot be made current: another library's context is in the way")
        _thread.context = self
        if self._owner is None:
            self._claim(thread)

    def _claim(self, thread: threading.Thread) -> None:
        self._owner = thread
        if thread is not threading.main_thread():
            # A thread drops its locals as it ends, and only that thread can let the context go.
            token = threading.Event()
            vars(_thread).setdefault("tokens", []).append(token)
            weakref.finalize(token, self._disown).atexit = False

    def _disown(self) -> None:
        if os.getpid() == self._process and not sys.is_finalizing():
            self._binding.release()
            self._owner = None


_thread = threading.local()
_contexts: dict[int | None, GLContext] = {}
_latest: GLContext | None = None
_opening = threading.Lock()


def open_context(index: int | None = None) -> GLContext:
    """The context on EGL device `index`; by default on the display, or else on the first device that works."""
    global _latest
    with _opening:
        if index not in _contexts:
            if any(context._process != os.getpid() for context in _contexts.values()):
                raise DeviceError(FORKED)
            _contexts[index] = _open_default() if index is None else _open_numbered(index)
        _contexts[index].make_current()
        _latest = _contexts[index]
        return _latest


def current_context() -> GLContext:
    """The context of the device that was opened last."""
    return _latest or open_context()


def has_display() -> bool:
    if os.environ.get("GLISK_HEADLESS", "0") not in ("", "0"):
        return False
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _open_default() -> GLContext:
    # Only Linux has EGL; elsewhere even a headless run needs its hidden window.
    if has_display() or sys.platform != "linux":
        from glisk.runtime.devices.opengl import window

        if context := _open(lambda robust: window.create(VERSION, robust)):
            return context
    for index, device in enumerate(egl.devices()):
        if context := _contexts.get(index) or _open_egl(device):
            return _contexts.setdefault(index, context)
    raise DeviceError(NO_DRIVER)


def _open_numbered(index: int) -> GLContext:
    if sys.platform != "linux":
        if index != 0:
            raise DeviceError(f"there is no device {index}: OpenGL can choose among GPUs only on Linux")
        return _contexts.get(None) or _contexts.setdefault(None, _open_default())
    devices = egl.devices()
    if not devices:
        raise DeviceError(NO_DRIVER)
    if not 0 <= index < len(devices):
        raise DeviceError(f"there is no device {index}: this machine has {len(devices)}, numbered from 0")
    if context := _open_egl(devices[index]):
        return context
    raise DeviceError(f"device {index} has no OpenGL 4.3 driver")


def _open_egl(device: int) -> GLContext | None:
    return _open(lambda robust: egl.create(device, VERSION, robust))


def _open(create: Callable[[bool], Binding | None]) -> GLContext | None:
    """A robust context where the driver has one: it survives bad indices, and reports resets."""
    wants_robust = os.environ.get("GLISK_ROBUST") != "0"
    binding = (create(True) if wants_robust else None) or create(False)
    return GLContext(binding) if binding else None


def _disable_after_fork() -> None:
    # The child inherits what looks like a current context, but a call on it hangs.
    for context in _contexts.values():
        context.current_handle = lambda: None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disable_after_fork)
