"""Device memory behind an array: allocated on first use, and free to move."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import stream
from glisk.runtime.devices.base import ALIGNMENT, Buffer, Device, Span, round_up
from glisk.runtime.session import Session
from glisk.transpiler.errors import DeviceError, KernelRuntimeError

if TYPE_CHECKING:
    import moderngl

# Shaders may read and write whole 16-byte vectors.
PADDING = 16
# How many copies of a repeated pattern come from the host; the device doubles them from there.
_FIRST_COPIES = 4096


class Storage:
    """A handle to `size` zeroed bytes. Ask for `span` at each use: it changes when arrays come to share a buffer."""

    __slots__ = (
        "session",
        "size",
        "label",
        "placed",
        "initial",
        "pool",
        "_front",
        "pinned",
        "fate",
        "on_discard",
        "__weakref__",
    )
    # Whether any has been larger than one binding.
    any_is_large: ClassVar[bool] = False

    def __init__(self, session: Session, size: int, label: str) -> None:
        self.session = session
        self.size = max(round_up(size, PADDING), PADDING)
        self.label = label
        self.placed: Span | None = None
        # The bytes that it is to start with, if not zeros, until it is placed.
        self.initial: NDArray[np.uint8] | None = None
        self.pool: Pool | None = None
        self._front: Span | None = None
        # Whether the user may hold its buffer, so that it cannot move.
        self.pinned = False
        # Why the memory is gone, once it is.
        self.fate: str | None = None
        self.on_discard: Callable[[], None] | None = None
        session.storages.add(self)

    @property
    def device(self) -> Device:
        return self.session.device

    @property
    def span(self) -> Span:
        if self.placed is None:
            self.check_alive()
            Storage.any_is_large |= self.size > self.device.capabilities.max_buffer_bytes
            try:
                self.move_to(Span(_allocate(self.device, self.size), 0, self.size))
            except DeviceError as error:
                raise DeviceError(f"{error.message}, for {self.label}") from None
        assert self.placed is not None
        return self.placed

    def part(self, offset: int, size: int) -> Span:
        """The part that a fill asks for each time is the same object, so that a device can tell that it has seen it."""
        span = self.span
        if offset:
            return Span(span.buffer, span.offset + offset, size)
        if self._front is None or self._front.size != size:
            self._front = Span(span.buffer, span.offset, size)
        return self._front

    @property
    def pool_span(self) -> Span:
        """All of the buffer that it shares with other arrays."""
        assert self.pool is not None
        return self.pool.span

    def check_binding(self, size: int) -> None:
        """For a use that needs this much of it in one binding."""
        limit = self.device.capabilities.max_buffer_bytes
        if size > limit:
            raise DeviceError(
                f"{self.label} takes {self.size:,} bytes, but for this use {self.device.name} allows {limit:,}; "
                "split it into several arrays, or use a narrower type"
            )

    def move_to(self, target: Span) -> None:
        if self.placed is not None:
            self.device.copy(target, self.placed)
        elif self.initial is not None:
            self.device.write(target.buffer, target.offset, self.initial)
        self.placed, self.initial, self._front = target, None, None

    def grow(self, size: int) -> None:
        """Add zeros at its end. If the device has no room, nothing changes."""
        size = round_up(size, PADDING)
        if self.placed is not None and size > self.size:
            self.session.forget_launches()
            self.move_to(Span(_allocate(self.device, size), 0, size))
            self.pool = None
        self.size = max(size, self.size)

    def pin(self, target: Span) -> None:
        """Move for the last time, to memory that others will hold."""
        self.session.forget_launches()
        self.move_to(target)
        self.pool, self.pinned = None, True

    def to_moderngl(self, size: int) -> moderngl.Buffer:
        self.check_alive()
        self.device.moderngl_context()
        if not self.pinned:
            self.check_binding(self.size)
            self.pin(Span(self.device.allocate_shared(self.size), 0, self.size))
        return self.device.to_moderngl(self.span.buffer, size)

    def check_alive(self) -> None:
        if self.fate is not None:
            raise KernelRuntimeError(f"{self.label} {self.fate}")

    def discard(self, fate: str) -> None:
        """Free the memory now; any later use raises, saying `fate`."""
        if self.on_discard:
            self.on_discard()
        self.placed = self.initial = self.pool = self._front = None
        self.fate = fate

    def read(self, offset: int, count: int, dtype: np.dtype[Any], checks: bool = True) -> NDArray[Any]:
        """`count` scalars from byte `offset`. With `checks`, it raises what any kernel before it has raised."""
        self.read_into(offset, out := np.empty(count, dtype), checks)
        return out

    def read_into(self, offset: int, out: NDArray[Any], checks: bool = True) -> None:
        span, logs = self.placed, self.session.logs
        if span is None or not out.size:
            if checks:
                logs.check()
            self._read_on_host(offset, out)
        elif logs.unread and checks:
            logs.read_along(lambda riders: stream.submit(stream.Read(self, offset, out, riders)))
        elif stream.consumers:
            stream.submit(stream.Read(self, offset, out))
        else:  # to a loop over elements, a command that nobody sees would add a fifth
            self.session.device.read(span.buffer, span.offset + offset, out)

    def moves_planes(self) -> bool:
        """As `Device.moves_planes`, unless a consumer must see the bytes as they lie."""
        return self.placed is not None and not stream.consumers and self.device.moves_planes(self.placed)

    def read_planes(self, stride: int, out: NDArray[Any]) -> None:
        self.session.logs.read_along(partial(self.device.read_planes, self.span, stride, out))

    def write_planes(self, stride: int, data: NDArray[Any]) -> None:
        self.device.write_planes(self.span, stride, data)

    def _read_on_host(self, offset: int, out: NDArray[Any]) -> None:
        self.check_alive()
        out[:] = 0 if self.initial is None else np.frombuffer(self.initial, out.dtype, out.size, offset)
        stream.announce(stream.Read(self, offset, out))

    def read_few(self, offset: int, size: int) -> bytes | bytearray:
        """`read`, for one element of perhaps many."""
        span, session = self.placed, self.session
        if span is None or session.logs.unread or stream.consumers:
            return self.read(offset, size, np.dtype(np.uint8)).tobytes()
        return session.device.peek(span.buffer, span.offset + offset, size)

    def peek(self) -> NDArray[np.uint8]:
        """Its bytes, straight from the device: this is no read of the program's, and raises no kernel's errors."""
        data = np.zeros(self.size, np.uint8)
        if self.placed is not None:
            self.device.read(self.placed.buffer, self.placed.offset, data)
        return data

    def start_with(self, data: NDArray[Any]) -> None:
        """Write all of a new storage, but leave the device alone until its first use."""
        initial = np.frombuffer(data.tobytes(), np.uint8)
        stream.announce(stream.Write(self, 0, initial))
        self.initial = initial

    def write(self, offset: int, data: NDArray[Any]) -> None:
        if not data.size:
            return
        span, data = self.placed, np.ascontiguousarray(data)
        if span is None or stream.consumers:
            stream.submit(stream.Write(self, offset, data))
        else:
            self.session.device.write(span.buffer, span.offset + offset, data)

    def repeat(self, offset: int, pattern: NDArray[Any], count: int) -> None:
        """Write `pattern` `count` times over from byte `offset`, sending little of it from the host."""
        size = count * pattern.nbytes
        words = pattern.tobytes() * 4
        if size and offset % 4 == size % 4 == 0 and words == words[:4] * pattern.nbytes:
            stream.submit(stream.Fill(self, offset, size, int.from_bytes(words[:4], sys.byteorder)))
            return
        self.write(offset, np.tile(pattern.ravel(), min(count, _FIRST_COPIES)))
        done = _FIRST_COPIES * pattern.nbytes
        while done < size:
            length = min(done, size - done)
            stream.submit(stream.Copy(self, offset + done, length, self, offset))
            done += length

    def copy_from(self, source: Storage) -> None:
        stream.submit(stream.Copy(self, 0, source.size, source, 0))


class Pool:
    """One buffer that holds several arrays, for tasks that use more of them than a shader can bind."""

    def __init__(self, members: Sequence[Storage]) -> None:
        device = members[0].device
        size, limit = _pooled_size(members), device.capabilities.max_buffer_bytes
        if size > limit:
            raise DeviceError(
                f"one loop uses more arrays than the {device.capabilities.max_buffers} that {device.name} binds, "
                f"and they take {size:,} bytes, over the {limit:,} that can share a buffer; split the loop"
            )
        self.span = Span(_allocate(device, size), 0, size)
        self.members = [ref(storage) for storage in members]
        members[0].session.forget_launches()
        offset = 0
        for storage in members:
            storage.pool = None  # an interrupt must not leave it naming the pool that it has left
            storage.move_to(Span(self.span.buffer, offset, storage.size))
            storage.pool = self
            offset += round_up(storage.size, ALIGNMENT)


def gather(groups: Sequence[Sequence[Storage]]) -> None:
    """Move arrays so that each group lies in one pool."""
    merged: list[dict[Storage, None]] = []
    for group in groups:
        touching = [other for other in merged if not other.keys().isdisjoint(group)]
        merged = [other for other in merged if other.keys().isdisjoint(group)]
        merged.append(dict.fromkeys(chain(*touching, group)))
    for members in merged:
        _gather(list(members))


def _gather(storages: list[Storage]) -> None:
    pools = dict.fromkeys(storage.pool for storage in storages)
    if len(pools) == 1 and None not in pools:
        return
    for storage in storages:
        storage.check_alive()
        if storage.pinned:
            raise DeviceError(
                f"one loop uses more arrays than the {storage.device.capabilities.max_buffers} that the device binds, "
                f"so some must share a buffer, but DLPack or `to_moderngl` has fixed {storage.label} in its own; "
                "split the loop"
            )
    # Old companions come along where they fit, or two kernels would pull the arrays they share to and fro.
    companions = [each for pool in pools if pool for member in pool.members if (each := member()) and each.pool is pool]
    everyone = list(dict.fromkeys([*storages, *companions]))
    fits = _pooled_size(everyone) <= storages[0].device.capabilities.max_buffer_bytes
    Pool(everyone if fits else storages)


def _allocate(device: Device, size: int) -> Buffer:
    try:
        return device.allocate(size)
    except DeviceError:
        gc.collect()  # dropped arrays may be waiting in cycles
    return device.allocate(size)


def _pooled_size(storages: Sequence[Storage]) -> int:
    return sum(round_up(storage.size, ALIGNMENT) for storage in storages)
