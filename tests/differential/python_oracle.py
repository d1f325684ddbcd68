"""Runs a program of everyday Python just as it is written, over arrays of Python's own numbers."""

from types import SimpleNamespace

import numpy as np

from tests.differential.values import EXACT, require


def means_python(source):
    return source.startswith("meaning = ")


class Array:
    def __init__(self, dtype, shape):
        self.cells = np.zeros(shape, dtype)

    def __getitem__(self, index):
        return self.cells[index].tolist()

    def __setitem__(self, index, value):
        require(self.cells.dtype.kind != "f" or abs(value) < EXACT, "an inexact float")
        require(np.all(np.abs(value) < 2**31), "an integer that wraps")
        self.cells[index] = value

    def to_numpy(self):
        return self.cells.copy()

    def from_numpy(self, data):
        self.cells[:] = data


def _unchanged(definition):
    return definition


def load(source):
    """The program's globals."""
    language = SimpleNamespace(
        i32=np.int32,
        f32=np.float32,
        field=Array,
        ndarray=Array,
        Vector=SimpleNamespace(field=lambda size, dtype, shape: Array(dtype, (*shape, size))),
        kernel=_unchanged,
        func=_unchanged,
        data_oriented=_unchanged,
        template=object,
    )
    names = {"ti": language}
    exec(source, names)
    return names
