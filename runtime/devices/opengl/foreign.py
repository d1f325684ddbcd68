"""A context that the user made, and lends through `init(context=...)`."""

import os
import threading
from typing import Any

import moderngl

from glisk.runtime.devices.opengl import native
from glisk.runtime.devices.opengl.context import FORKED, own_context_is_current
from glisk.transpiler.errors import DeviceError

NOT_CURRENT = (
    "the moderngl context given to `init` is not current on thread {thread!r}. Use kernels and arrays where your own "
    "OpenGL calls work: after `glfw.make_context_current`, Qt's `makeCurrent`, or inside `with context:`."
)


class ForeignContext:
    """Its toolkit decides where it is current. Glisk binds only a standalone one, and never in place of the user's."""

    has_spare = borrowed = False

    def __init__(self, gl: moderngl.Context) -> None:
        self.gl = gl
        self._check_alive()
        if gl.version_code < 430:
            major, minor = divmod(gl.version_code // 10, 10)
            raise DeviceError(
                f"the context has OpenGL {major}.{minor}, and kernels need 4.3: make it with `require=430`"
            )
        self._loader: Any = gl.mglo._context
        self._standalone = getattr(self._loader, "standalone", False)
        self._thread, self._process = threading.current_thread(), os.getpid()
        if self._standalone:
            self._bind()
        system = native.in_use()
        if system is None or own_context_is_current():
            raise self._not_current()
        self._current_handle, self._handle = system.current_handle, system.current_handle()

    def address_of(self, name: str) -> int:
        return int(self._loader.load_opengl_function(name) or 0)

    def is_current(self) -> bool:
        return self._current_handle() == self._handle

    def enter(self) -> object:
        self._check_alive()
        if os.getpid() != self._process:
            raise DeviceError(FORKED)
        if not self.is_current():
            vacant = own_context_is_current() or not native.in_use()
            if self._standalone and vacant and threading.current_thread() is self._thread:
                self._bind()
            if not self.is_current():
                raise self._not_current()
        return self

    def leave(self) -> None:
        pass

    def _bind(self) -> None:
        native.unbind()
        self._loader.__enter__()

    def _check_alive(self) -> None:
        if is_released(self.gl):
            raise DeviceError("the moderngl context given to `init` has been released, and every array with it")

    def _not_current(self) -> DeviceError:
        return DeviceError(NOT_CURRENT.format(thread=threading.current_thread().name))


def is_released(thing: moderngl.Context | moderngl.Buffer) -> bool:
    return isinstance(thing.mglo, moderngl.InvalidObject)
