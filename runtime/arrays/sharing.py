"""Memory that CUDA reaches too, for torch, CuPy and JAX.

OpenGL and CUDA have no fence in common without a third interface, so the host waits for one before the other starts.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, finalize

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Buffer, Cuda, Device, Span

# DLPack's numbers for kinds of device.
_HOST, _CUDA = (1, 0), 2
# Where a `DLTensor` lies in what each kind of capsule points to. Its device follows its address.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_HATCH_BYTES = 64 << 20

_addresses: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()
# For each device, the buffer that other libraries' arrays are copied through, and its address.
_hatches: dict[Device, tuple[Buffer, int]] = {}


class _Turns(stream.Consumer):
    """Keeps commands on arrays that have been lent in order with CUDA's work."""

    def __init__(self) -> None:
        self._loans: dict[object, Storage] = {}

    def lend(self, borrower: object, storage: Storage) -> None:
        self._loans[ticket := object()] = storage
        stream.subscribe(self)
        finalize(borrower, self._take_back, ticket).atexit = False

    def _take_back(self, ticket: object) -> None:
        _cuda(self._loans.pop(ticket)).wait()
        if not self._loans:
            stream.unsubscribe(self)

    def _lent(self, command: stream.Command) -> Storage | None:
        touched = command.reads | command.writes
        return next((storage for storage in tuple(self._loans.values()) if storage in touched), None)

    def on_command(self, command: stream.Command) -> None:
        if storage := self._lent(command):
            _cuda(storage).wait()

    def after_command(self, command: stream.Command) -> None:
        if storage := self._lent(command):
            storage.device.wait()


_turns = _Turns()


class _Borrower:
    """Shows NumPy the device's memory as if it were the host's, so that NumPy can wrap it for DLPack."""

    def __init__(self, storage: Storage, contents: Contents) -> None:
        self._buffer = storage.span.buffer
        where = {"data": (_addresses[storage], False), "shape": (contents.count,), "typestr": contents.dtype.str}
        self.__array_interface__ = where | {"version": 3}


def dlpack_device(storage: Storage) -> tuple[int, int]:
    return _HOST if (cuda := storage.device.cuda) is None else (_CUDA, cuda.ordinal)


def dlpack(contents: Contents, max_version: Any, device: Any, copy: bool | None) -> Any:
    storage, options = contents.storage, {} if max_version is None else {"max_version": max_version}
    own = dlpack_device(storage)
    if device is not None and tuple(device) not in (own, _HOST):
        raise BufferError(f"{storage.label} cannot be given to DLPack's device {tuple(device)}")
    if _HOST in (own, device and tuple(device)):
        if copy is False or not (copy or device):
            raise BufferError(f"{storage.label} is in memory that the host cannot share: ask for a copy, `copy=True`")
        return contents.read().__dlpack__(**options)
    if copy:
        storage = Storage(storage.session, storage.size, f"a copy of {storage.label}")
    _share(storage)
    borrower = _Borrower(storage, contents)
    if copy:
        storage.copy_from(contents.storage)
    else:
        _turns.lend(borrower, storage)
    storage.session.logs.check()
    storage.device.wait()
    return _moved(contents.window(np.asarray(borrower)).__dlpack__(**options), own)


def _moved(capsule: Any, device: tuple[int, int]) -> Any:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(capsule)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + _TENSOR_OFFSETS[name]
    (ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p))[:] = list(device)
    return capsule


def _cuda(storage: Storage) -> Cuda:
    assert storage.device.cuda is not None
    return storage.device.cuda


def _share(storage: Storage) -> int:
    """Its address for CUDA. It moves once to have one, and never again."""
    storage.check_alive()
    if storage not in _addresses:
        if storage.pinned:
            raise BufferError(f"`to_moderngl` has fixed {storage.label} in memory that CUDA cannot reach")
        buffer, address = _cuda(storage).allocate(storage.size)
        storage.pin(Span(buffer, 0, storage.size))
        _addresses[storage] = address
    return _addresses[storage]


def storage_at(address: int, size: int) -> Storage | None:
    """The array that has been lent, if these bytes begin it."""
    found = (storage for storage, start in list(_addresses.items()) if start == address and size <= storage.size)
    return next((storage for storage in found if not storage.fate and storage in _turns._loans.values()), None)


def _pieces(storage: Storage, size: int) -> Iterator[tuple[int, Span, Span, int]]:
    """For each piece that fits the hatch: its offset, its span, and the hatch's span and address."""
    if storage.device not in _hatches:
        _hatches[storage.device] = _cuda(storage).allocate(_HATCH_BYTES)
    (hatch, address), span = _hatches[storage.device], storage.span
    for offset in range(0, size, _HATCH_BYTES):
        length = min(size - offset, _HATCH_BYTES)
        yield offset, Span(span.buffer, span.offset + offset, length), Span(hatch, 0, length), address


def copy_in(storage: Storage, source: int, size: int) -> None:
    for offset, piece, hatch, address in _pieces(storage, size):
        storage.device.wait()
        _cuda(storage).copy(address, source + offset, piece.size)
        storage.device.copy(piece, hatch)


def copy_out(storage: Storage, target: int, size: int) -> None:
    for offset, piece, hatch, address in _pieces(storage, size):
        storage.device.copy(hatch, piece)
        storage.device.wait()
        _cuda(storage).copy(target + offset, address, piece.size)
