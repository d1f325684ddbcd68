"""Other libraries' arrays as arguments: NumPy's, and torch's, CuPy's and JAX's on the host or in CUDA's memory."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from glisk.runtime import session
from glisk.runtime.arrays import sharing
from glisk.runtime.arrays.storage import Storage


class Foreign:
    """It is copied to a storage for a launch, and back if the launch writes it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Two arguments with the same one are one array. A tensor and its `detach()` are not, since their gradients differ.
    identity: Hashable
    is_writeable: bool
    # The storage, if it is all of an array of Glisk's own, which needs no copy.
    own: Storage | None = None

    def __init__(self, source: Any) -> None:
        self.source = source

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_gradient(self) -> bool:
        return is_tensor(self.source) and self.source.requires_grad

    def send(self, storage: Storage) -> None:
        raise NotImplementedError

    def fetch(self, storage: Storage) -> None:
        self._fetch(storage)
        if is_tensor(self.source):  # or a backward pass would trust what it saved
            sys.modules["torch"].autograd.graph.increment_version(self.source)

    def _fetch(self, storage: Storage) -> None:
        raise NotImplementedError

    def overlaps(self, other: Foreign) -> bool:
        raise NotImplementedError

    def fingerprint(self) -> Any:
        """Something to give `has_changed` later."""
        raise NotImplementedError

    def has_changed(self, fingerprint: Any) -> bool:
        raise NotImplementedError


class OnHost(Foreign):
    def __init__(self, source: Any, data: np.ndarray[Any, Any]) -> None:
        self.source, self.data, self.shape, self.dtype = source, data, data.shape, data.dtype
        self.identity = data.ctypes.data, data.shape, data.strides, self.has_gradient
        self.is_writeable = data.flags.writeable

    def send(self, storage: Storage) -> None:
        storage.write(0, self.data.astype(self.dtype.newbyteorder("="), copy=False))

    def _fetch(self, storage: Storage) -> None:
        scalars = storage.read(0, self.data.size, self.dtype.newbyteorder("="), checks=False)
        np.asarray(self.data)[...] = scalars.reshape(self.shape)  # assigning to a masked array itself would unmask it

    def overlaps(self, other: Foreign) -> bool:
        return isinstance(other, OnHost) and np.shares_memory(self.data, other.data)

    def fingerprint(self) -> bytes:
        return np.asarray(self.data).tobytes()

    def has_changed(self, fingerprint: bytes) -> bool:
        return self.fingerprint() != fingerprint


class OnCuda(Foreign):
    def __init__(self, source: Any, data: Any) -> None:
        interface = data.__cuda_array_interface__
        self.source, self.data = source, data
        self.shape, self.dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        self._address, is_read_only = interface["data"]
        self._strides = interface.get("strides")
        self.identity = self._address, self.shape, self._strides, self.has_gradient
        self.is_writeable = not is_read_only
        self._cuda = session.current().device.cuda
        if self._cuda is None or self.nbytes and not self._cuda.holds(self._address):
            raise TypeError("is on a GPU that kernels do not run on: move it to theirs, or to the host")
        self.own = None if self._strides else sharing.storage_at(self._address, self.nbytes)

    def _packed(self) -> Any:
        return self.data if not self._strides else self.data.contiguous() if is_tensor(self.data) else self.data.copy()

    def send(self, storage: Storage) -> None:
        packed = self._packed()
        sharing.copy_in(storage, packed.__cuda_array_interface__["data"][0], self.nbytes)

    def _fetch(self, storage: Storage) -> None:
        packed = self._packed()
        sharing.copy_out(storage, packed.__cuda_array_interface__["data"][0], self.nbytes)
        if packed is not self.data:
            self.data[...] = packed

    def _reach(self) -> tuple[int, int]:
        if not self._strides:
            return self._address, self._address + self.nbytes
        steps = [(extent - 1) * stride for extent, stride in zip(self.shape, self._strides, strict=True)]
        low, high = (self._address + sum(pick(step, 0) for step in steps) for pick in (min, max))
        return low, high + self.dtype.itemsize

    def overlaps(self, other: Foreign) -> bool:
        """Or might: views that only interleave count too."""
        if not isinstance(other, OnCuda):
            return False
        (start, stop), (other_start, other_stop) = self._reach(), other._reach()
        return start < other_stop and other_start < stop

    def fingerprint(self) -> Any:
        return self.data._version if is_tensor(self.data) else self.data.copy()

    def has_changed(self, fingerprint: Any) -> bool:
        if is_tensor(self.data):
            return bool(self.data._version != fingerprint)
        return bool(((self.data != fingerprint) & ((self.data == self.data) | (fingerprint == fingerprint))).any())


def is_tensor(value: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def foreign_arrays(argument: Any) -> list[Foreign]:
    """The array, if it is one; and then its gradient, if it is a tensor that requires one. Raises `TypeError`."""
    if isinstance(argument, np.ndarray):
        return [OnHost(argument, argument)]
    if hasattr(type(argument), "detach") and hasattr(type(argument), "numpy"):
        array = _tensor(argument)
        return [array, _tensor(gradient_of(argument))] if array.has_gradient else [array]
    if hasattr(argument, "__cuda_array_interface__"):
        return [OnCuda(argument, argument)]
    is_array = hasattr(type(argument), "__array_namespace__") and not isinstance(argument, np.generic)
    return [OnHost(argument, np.asarray(argument))] if is_array else []


def gradient_of(tensor: Any) -> Any:
    """Its `grad`, made now if it has none."""
    with warnings.catch_warnings(action="ignore"):  # that torch itself fills in only a leaf's
        if tensor.grad is None:
            tensor.grad = sys.modules["torch"].zeros_like(tensor)
        return tensor.grad


def _tensor(tensor: Any) -> Foreign:
    if is_tensor(tensor) and tensor.is_cuda:
        return OnCuda(tensor, tensor.detach())
    if str(tensor.device) != "cpu":
        raise TypeError(f"is a tensor on {tensor.device}: move it to the CPU with `.cpu()`")
    try:
        return OnHost(tensor, tensor.detach().numpy())
    except TypeError as error:
        raise TypeError(f"is a tensor that NumPy cannot view: {error}") from None
