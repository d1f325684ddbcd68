"""Glisk's own OpenGL contexts: opening one, and lending it to threads."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import moderngl

from glisk.runtime.devices.opengl import egl, native
from glisk.transpiler.errors import DeviceError

# macOS stops at 4.1, which is enough to draw what Metal computes.
VERSION = (4, 1) if sys.platform == "darwin" else (4, 3)

NO_DRIVER = {
    "linux": """no OpenGL 4.3 driver was found. Install your GPU's driver, or Mesa, which also runs without a GPU:
    Debian, Ubuntu:  sudo apt-get install libegl1 libgl1 libgl1-mesa-dri
    Fedora:          sudo dnf install mesa-libEGL mesa-libGL mesa-dri-drivers
    conda:           conda install -c conda-forge mesalib
In a container with an NVIDIA GPU, install libegl1 and set NVIDIA_DRIVER_CAPABILITIES=all.""",
    "win32": "no OpenGL 4.3 driver was found. Install the driver from your GPU's maker: Windows's own has OpenGL 1.1, "
    "and it is all that some virtual machines and remote desktops offer.",
    "darwin": "drawing needs an OpenGL 4.1 context, which macOS gives only to a desktop session on a real GPU. "
    "Kernels run without one.",
}

FORKED = (
    "the GPU cannot be used in a forked child of a process that has used it. Start workers with "
    "multiprocessing.get_context('spawn'), and call init() in each."
)


class Context(Protocol):
    """What a device needs of a context, which may be Glisk's or the user's."""

    gl: moderngl.Context
    # Whether `enter` can give a different context from one time to the next.
    has_spare: bool
    # Whether it has given the spare one.
    borrowed: bool

    def address_of(self, name: str) -> int: ...

    def is_current(self) -> bool: ...

    def enter(self) -> object:
        """Make this thread's OpenGL calls reach the context's objects, and return a token of the context they go to.

        OpenGL silently drops calls made without this. One thread enters at a time.
        """

    def leave(self) -> None:
        """Undo `enter`, even one that did not finish. It does no harm to leave twice."""


class Binding(Protocol):
    """How a context is tied to the window system."""

    @property
    def window(self) -> Any: ...
    def address_of(self, name: str) -> int: ...
    def make_current(self) -> bool: ...
    def release(self) -> None: ...
    def share(self) -> Binding:
        """A new context with the same buffers, programs and textures."""


class GLContext:
    """A context, which stays current on one thread until that thread ends. Other threads borrow a spare one."""

    has_spare = True

    def __init__(self, binding: Binding, spare: Binding | None = None) -> None:
        self.binding, self.window = binding, binding.window
        self.address_of = binding.address_of
        self._spare, self.borrowed = spare, False
        self._owner: threading.Thread | None = None
        self._process = os.getpid()
        native.unbind()
        if not (binding.make_current() and (system := native.in_use())):
            raise DeviceError("the driver made an OpenGL context, but will not make it current")
        self._system, self._current_handle = system, system.current_handle
        self._handle = system.current_handle()
        self._claim()
        self.gl = self.wrap()
        _everyone.append(self)

    def wrap(self) -> moderngl.Context:
        """A new moderngl context for this one, which must be current. moderngl's default context stays as it is."""
        store = moderngl._store  # type: ignore[attr-defined]
        default = store.default_context
        try:
            moderngl.init_context(_Loader(self))
            return moderngl.get_context()
        finally:
            store.default_context = default

    def sibling(self) -> GLContext:
        """A context with the same objects as this one, and a state of its own."""
        self.make_current()
        return GLContext(self.binding.share(), self._spare)

    def function(self, name: str, restype: Any, *argtypes: Any) -> Any:
        """An OpenGL function that moderngl lacks. Drivers answer to any name, so check the extension first."""
        return ctypes.CFUNCTYPE(restype, *argtypes)(self.address_of(name))

    def is_current(self) -> bool:
        return self._current_handle() == self._handle

    def enter(self) -> object:
        if self._current_handle() == self._handle:
            return self.binding
        if self._owner in (None, threading.current_thread()) and "only_borrows" not in vars(_thread):
            self.make_current()
            return self.binding
        self._check_process()
        self._spare = self._spare or self.binding.share()
        self.borrowed = True
        self._bind(self._spare)
        return self._spare

    @staticmethod
    def only_lend_to_this_thread() -> None:
        """For a thread of Glisk's own, which must not come to own a context."""
        _thread.only_borrows = True

    def leave(self) -> None:
        if self.borrowed and self._spare:
            self._spare.release()
            self.borrowed = False

    def make_current(self) -> None:
        """For drawing, which the spare context cannot do: framebuffers and vertex arrays are not shared."""
        if self.is_current():
            return
        self._check_process()
        thread = threading.current_thread()
        if self._owner not in (None, thread):
            raise DeviceError(
                f"thread {thread.name!r} cannot draw or use moderngl: the OpenGL context belongs to thread "
                f"{self._owner.name!r}, which used the GPU first. Any thread may call kernels and use arrays."
            )
        self._bind(self.binding)
        if self._owner is None:
            self._claim()

    def _bind(self, binding: Binding) -> None:
        if not self._system.current_handle():
            native.unbind()  # another window system's context may be in the way
        if not binding.make_current():
            raise DeviceError("the driver will not make the OpenGL context current")

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(FORKED)

    def _claim(self) -> None:
        self._owner = threading.current_thread()
        if self._owner is not threading.main_thread():
            # A thread drops its locals as it ends, and only that thread can let the context go.
            token = threading.Event()
            vars(_thread).setdefault("tokens", []).append(token)
            weakref.finalize(token, self._disown).atexit = False

    def _disown(self) -> None:
        if os.getpid() == self._process and not sys.is_finalizing():
            self.binding.release()
            self._owner = None


class _Loader:
    """What moderngl asks of a context that it did not make."""

    def __init__(self, context: GLContext) -> None:
        self._context = context
        self.load_opengl_function = context.address_of

    def __enter__(self) -> None:
        self._context.make_current()

    def __exit__(self, *_: object) -> None:
        pass

    def release(self) -> None:
        pass


_thread = threading.local()
_everyone: list[GLContext] = []
_contexts: dict[int | None, GLContext] = {}
_latest: GLContext | None = None
_opening = threading.Lock()


def open_context(index: int | None = None) -> GLContext:
    """The context on EGL device `index`; by default on the display, or else on the first device that works."""
    global _latest
    with _opening:
        for context in _everyone:
            context._check_process()
        if index not in _contexts:
            _contexts[index] = _open_default() if index is None else _open_numbered(index)
        _latest = _contexts[index]
        return _latest


def current_context() -> GLContext:
    """The context of the device that was opened last."""
    return _latest or open_context()


def own_context_is_current() -> bool:
    return any(context.is_current() for context in _everyone)


def has_display() -> bool:
    if os.environ.get("GLISK_HEADLESS", "0") not in ("", "0"):
        return False
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _open_default() -> GLContext:
    reason = ""
    # Only Linux has EGL; elsewhere even a headless run needs its hidden window.
    if has_display() or sys.platform != "linux":
        try:
            return _open_on_display()
        except DeviceError as error:
            reason = f"\n{error}"
    if sys.platform == "linux":
        if chosen := os.environ.get("TI_VISIBLE_DEVICE"):
            if not chosen.strip().isdecimal():
                raise DeviceError(f"TI_VISIBLE_DEVICE is {chosen!r}; it must be the number of one device")
            return _contexts.get(int(chosen)) or _contexts.setdefault(int(chosen), _open_numbered(int(chosen)))
        for index, device in egl.by_preference():
            try:
                return _contexts.get(index) or _contexts.setdefault(index, _open_egl(device))
            except DeviceError:
                continue
    raise DeviceError(NO_DRIVER.get(sys.platform, NO_DRIVER["linux"]) + reason)


def _open_numbered(index: int) -> GLContext:
    if sys.platform != "linux":
        if index != 0:
            raise DeviceError(f"there is no device {index}: OpenGL can choose among GPUs only on Linux")
        return _contexts.get(None) or _contexts.setdefault(None, _open_default())
    devices = egl.devices()
    if not devices:
        raise DeviceError(NO_DRIVER["linux"])
    if not 0 <= index < len(devices):
        raise DeviceError(f"there is no device {index}: this machine has {len(devices)}, numbered from 0")
    try:
        return _open_egl(devices[index])
    except DeviceError as error:
        raise DeviceError(f"device {index} has no OpenGL 4.3 driver: {error}") from None


def _open_on_display() -> GLContext:
    from glisk.runtime.devices.opengl import window

    native.unbind()  # GLFW tries out each context that it makes
    binding = _robust_if_possible(partial(window.create, VERSION))
    # Other threads cannot open a window when they come to need one. On macOS they use Metal.
    return GLContext(binding, None if sys.platform == "darwin" else binding.share())


def _open_egl(device: int) -> GLContext:
    return GLContext(_robust_if_possible(partial(egl.create, device, VERSION)))


def _robust_if_possible(create: Callable[[bool], Binding]) -> Binding:
    """A robust context survives bad indices, and reports resets."""
    try:
        return create(os.environ.get("GLISK_ROBUST") != "0")
    except DeviceError:
        return create(False)


def _disable_after_fork() -> None:
    # The child inherits what looks like a current context, but a call on it hangs.
    for context in _everyone:
        context._current_handle = lambda: None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disable_after_fork)
