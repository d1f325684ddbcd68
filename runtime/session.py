"""What lasts from one `init` to the next: the options, the device, and the arrays and kernels made meanwhile."""

from __future__ import annotations

import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet, WeakValueDictionary

from glisk.runtime import config
from glisk.runtime.config import Arch, Extension
from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Device, Program
from glisk.runtime.logs import Logs
from glisk.runtime.sequences import Sequences
from glisk.runtime.stream import Memory
from glisk.transpiler.frontend.trace import Compiling
from glisk.transpiler.frontend.values.scalars import defaults
from glisk.transpiler.ir import types
from glisk.transpiler.options import Options
from glisk.transpiler.policy import SEQUENCE_PASSES
from glisk.transpiler.shader import Sampler, Shader
from glisk.transpiler.target import METAL, Capabilities

if TYPE_CHECKING:
    import moderngl


class Launcher(Protocol):
    """A kernel, as far as a session cares."""

    def forget(self) -> None: ...

    def forget_launches(self) -> None: ...


class Unplaced(Protocol):
    """A field that has no shape yet."""

    def _not_placed(self) -> Exception: ...


class Session:
    def __init__(
        self,
        options: Options,
        device_index: int | None = None,
        random_seed: int = 0,
        kernel_profiler: bool = False,
        print_ir: bool = False,
        context: moderngl.Context | None = None,
        arch: object = None,
    ) -> None:
        self.arch = arch
        self.options = options
        self.device_index = device_index
        self.context = context
        self.random_seed = random_seed
        self.seeds = random.Random(str(random_seed))  # as a number, -1 would be the same seed as 1
        # Whether a checkpoint has been loaded.
        self.resumed = False
        self.kernel_profiler = kernel_profiler
        self.print_ir = print_ir
        self.storages: WeakSet[Memory] = WeakSet()
        self.kernels: WeakSet[Launcher] = WeakSet()
        self.unplaced: WeakSet[Unplaced] = WeakSet()
        self.logs = Logs()
        # From the first kernel on, where it pays.
        self.sequences: Sequences | None = None
        # How often `forget_launches` has been called.
        self.moves = 0
        self.compile_seconds = 0.0
        self._programs: WeakValueDictionary[tuple[str, bool, tuple[Sampler, ...], tuple[int, ...]], Program] = (
            WeakValueDictionary()
        )

    @cached_property
    def device(self) -> Device:
        return open_device(self.device_index, self.context)

    def _optimise_sequences(self) -> None:
        skipped = self.device.target.policy.skipped
        if not self.sequences and any(self.options.enables(each) and each not in skipped for each in SEQUENCE_PASSES):
            self.sequences = Sequences(self.device, self.options)
            self.device.optimise_with(self.sequences)

    @property
    def opened(self) -> Device | None:
        """The device, if it has been opened."""
        return vars(self).get("device")

    def programs(self, shaders: Iterable[Shader]) -> list[Program]:
        """The shaders, compiled. The driver never sees a text that a live kernel has already given it."""
        self._optimise_sequences()
        start, Compiling.since = Compiling.since or time.perf_counter(), None
        keyed = [((each.source, each.fast_math, each.samplers, each.written_textures), each) for each in shaders]
        known = {key: program for key, _ in keyed if (program := self._programs.get(key))}
        missing = {key: shader for key, shader in keyed if key not in known}
        known.update(zip(missing, self.device.compile(list(missing.values())), strict=True))
        self._programs.update(known)
        self.compile_seconds += time.perf_counter() - start
        return [known[key] for key, _ in keyed]

    def check_placed(self) -> None:
        for field in self.unplaced:
            raise field._not_placed()

    def forget_launches(self) -> None:
        """Call when an array has moved or been freed, or a kernel has been replaced."""
        self.moves += 1
        for kernel in self.kernels:
            kernel.forget_launches()

    def close(self) -> None:
        self.logs.close()
        if self.opened:
            self.opened.optimise_with(None)
        for kernel in list(self.kernels):
            kernel.forget()
        for storage in list(self.storages):
            storage.discard("was made before the last `init` or `reset`, which discards every array; make it again")


_session: Session | None = None


def current() -> Session:
    """The session; with default options if `init` has not been called."""
    return _session or begin(Session(config.make_options()))


def begin(session: Session) -> Session:
    global _session
    _session = session
    defaults.fp, defaults.ip = session.options.default_fp, session.options.default_ip
    return session


def end() -> None:
    """Discard the session, if there is one, and all that was made in it."""
    global _session
    if _session is not None:
        _session.close()
    _session = None
    defaults.fp, defaults.ip = Options.default_fp, Options.default_ip


def has_device() -> bool:
    return _session is not None and _session.opened is not None


def sync() -> None:
    """Wait until every kernel launched so far has finished, and raise what any of them raised."""
    session = current()
    session.logs.check()
    session.device.wait()


def moderngl_context() -> moderngl.Context:
    """The moderngl context that kernels run in, made current: the one given to `init`, or else Glisk's own."""
    return current().device.moderngl_context()


def check_logs() -> None:
    """Raise what any kernel has raised. Unlike `sync`, it waits only if one may have."""
    if _session is not None:
        _session.logs.check()


def configuration() -> SimpleNamespace:
    """A copy of the options in force, which Taichi calls `cfg`."""
    session = current()
    own = {name: getattr(session, name) for name in ("random_seed", "kernel_profiler", "print_ir")}
    unsigned = types.SCALARS[f"u{session.options.default_ip.bits}"]
    return SimpleNamespace(**vars(session.options) | own, arch=_arch(session), default_up=unsigned)


def _arch(session: Session) -> Arch:
    """Libraries choose their algorithms by it, and many know only `cpu` and `cuda`. So it is the one asked for."""
    asked, device = session.arch, session.opened
    if isinstance(asked, Arch) or asked in ("cpu", *Arch.__members__):
        return Arch("x64" if asked == "cpu" else asked)
    is_nvidia = device is not None and "nvidia" in f"{device.name} {device.driver}".lower()
    if is_nvidia and (asked == "gpu" or isinstance(asked, list | tuple) and Arch.cuda in asked):
        return Arch.cuda
    return Arch.metal if device and device.target.language is METAL else Arch.opengl


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    driver: str
    # Whether kernels run on the CPU.
    software: bool
    capabilities: Capabilities


def device_info() -> DeviceInfo:
    """The device that kernels run on."""
    device = current().device
    return DeviceInfo(device.name, device.driver, device.capabilities.software, device.capabilities)


def is_extension_supported(arch: object, extension: Extension) -> bool:
    if extension is Extension.data64:
        capabilities = current().device.capabilities
        return capabilities.int64 and capabilities.float64
    return extension not in (Extension.extfunc, Extension.mesh)
