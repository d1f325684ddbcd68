"""The oracle's numbers and memory: NumPy values with the kernel language's types. Imports nothing from Glisk."""

import functools
import math
import operator
import sys
from collections import defaultdict

import numpy as np

I32, F32, BOOL = np.dtype("i4"), np.dtype("f4"), np.dtype(bool)
# Floats stay below this and are multiples of a quarter, so f32 sums are exact in any order and results compare equal.
EXACT = 1 << 19
FILE = "<oracle>"


class Undefined(Exception):
    """The program has no one right answer: it races, or rounds."""


def require(condition, fault):
    if not condition:
        raise Undefined(fault)


class Threads:
    """Which iteration of a parallel loop is running, and what each has done to the memory that they share."""

    current = None
    accesses = {}

    @classmethod
    def note(cls, memory, start, count, kind):
        for cell in range(start, start + count):
            key = (memory, cell)
            seen = cls.accesses.get(key)
            if seen is None:
                cls.accesses[key] = (cls.current, kind)
            elif seen != (cls.current, kind):
                # Many threads may read a cell, or combine into it with one operation. Anything else needs one thread.
                thread, kind_so_far = (seen[0] if seen[0] == cls.current else "many"), seen[1]
                mixed = kind if kind == kind_so_far else "write"
                require(thread != "many" or mixed != "write", "a race")
                cls.accesses[key] = (thread, mixed)


class Mishaps:
    """The lines at which one call of a kernel used a bad index, or divided by zero."""

    current = None

    def __init__(self):
        self.reads, self.writes, self.divisions = set(), set(), set()
        self._by_element = defaultdict(set)

    def note(self, lines, element=None):
        frame = sys._getframe()
        while frame.f_code.co_filename != FILE:
            frame = frame.f_back
        lines.add(frame.f_lineno)
        self._by_element[element].add(frame.f_lineno)

    @property
    def sole_reads(self):
        """Those that must each be warned of: no other line touches the same element."""
        return self.reads - self.writes & {min(lines) for lines in self._by_element.values() if len(lines) == 1}


class Memory:
    def __init__(self, cells):
        self.cells = cells
        self.shared = Threads.current is None
        self.added = 0.0


@functools.cache
def promote(a, b):
    """Float beats integer, then wider wins, then unsigned."""
    return max(a, b, key=lambda t: (t.kind == "f", t.kind != "b", t.itemsize, t.kind == "u"))


def exact(x):
    if x.dtype.kind == "f":
        for part in x.ravel().tolist() if x.ndim else (float(x),):
            require(abs(part) < EXACT and (4 * part).is_integer(), "an inexact float")
    return x


def convert(x, dtype):
    if x.dtype == dtype:
        return x
    require(x.dtype.kind != "f" or dtype.kind == "f" or dtype == I32, "a float that may not fit its integer")
    return exact(x.astype(dtype))


def read(value):
    """The NumPy scalar or array that a value, or a Python literal, stands for."""
    if isinstance(value, Value):
        return value.get()
    return {bool: np.bool_, int: np.int32, float: np.float32}[type(value)](value)


def unify(*values):
    parts = [read(value) for value in values]
    dtype = functools.reduce(promote, (part.dtype for part in parts))
    return [convert(part, dtype) for part in parts]


def binary(function, flipped=False):
    def apply(a, b):
        x, y = (read(b), read(a)) if flipped else (read(a), read(b))
        if x.dtype != y.dtype:
            dtype = promote(x.dtype, y.dtype)
            x, y = convert(x, dtype), convert(y, dtype)
        return Value(exact(function(x, y)))

    return apply


def division(function):
    def divide(x, y):
        if not y.all():
            require(y.dtype.kind != "f", "an infinite float")
            Mishaps.current.note(Mishaps.current.divisions)
        return function(x, y)

    return divide


def shift(function):
    def apply(a, b):
        x, by = read(a), int(read(b))
        require(0 <= by < 8 * x.itemsize, "a shift beyond the width")
        return Value(function(x, x.dtype.type(by)))

    return apply


class Value:
    """A scalar, vector or matrix."""

    __slots__ = ("data",)

    def __init__(self, data):
        self.data = data

    def get(self):
        return self.data

    def __index__(self):
        return operator.index(self.get())

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        return variable(self)[index]

    def __neg__(self):
        return Value(-self.get())

    def __invert__(self):
        return Value(~self.get())

    def __abs__(self):
        return Value(abs(self.get()))

    def sum(self):
        x = self.get()
        return Value(exact(x.sum(dtype=x.dtype)))

    def dot(self, other):
        return (self * other).sum()

    def norm_sqr(self):
        return self.dot(self)

    def transpose(self):
        return Value(self.get().T)

    __lshift__, __rshift__ = shift(operator.lshift), shift(operator.rshift)


for _name in "add sub mul and or xor matmul truediv floordiv mod".split():
    _function = getattr(operator, f"__{_name}__")
    _function = division(_function) if _name in ("truediv", "floordiv", "mod") else _function
    setattr(Value, f"__{_name}__", binary(_function))
    setattr(Value, f"__r{_name}__", binary(_function, flipped=True))
for _name in "lt le gt ge eq ne".split():
    setattr(Value, f"__{_name}__", binary(getattr(operator, _name)))

COMBINE = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Place(Value):
    """A variable, an array, or part of either."""

    __slots__ = ("memory", "start", "shape", "size", "outside")

    def __init__(self, memory, start, shape, outside=None):
        self.memory, self.start, self.shape, self.size = memory, start, shape, math.prod(shape)
        self.outside = outside  # The first bad index on the way here, and the extent that it missed.

    def _cells(self, kind):
        if self.outside:
            mishaps = Mishaps.current
            mishaps.note(mishaps.reads if kind == "read" else mishaps.writes, self.outside)
            return np.zeros(self.shape, self.memory.cells.dtype)
        if self.memory.shared and Threads.current is not None:
            Threads.note(self.memory, self.start, self.size, kind)
        return self.memory.cells[self.start : self.start + self.size].reshape(self.shape)

    def get(self):
        cells = self._cells("read")
        return cells.copy() if self.shape else cells[()]

    def set(self, value):
        value = convert(read(value), self.memory.cells.dtype)
        self._cells("write")[...] = value

    def combine(self, operation, value):
        value = convert(read(value), self.memory.cells.dtype)
        cells = self._cells("add" if operation == "sub" else operation)
        old = cells.copy()[()]
        if value.dtype.kind == "f" and operation in ("add", "sub"):
            self.memory.added += float(abs(value).max())
            require(self.memory.added < 4 * EXACT, "a sum that rounds in some order")
        cells[...] = exact(COMBINE[operation](old, value))
        return Value(old)

    def __getitem__(self, indices):
        return self.at(integers(indices))

    def at(self, indices):
        start, shape, outside = self.start, self.shape, self.outside
        for index in indices:
            if not 0 <= index < shape[0]:
                outside = outside or (index, shape[0])
            shape = shape[1:]
            start += index * math.prod(shape)
        return Place(self.memory, start, shape, outside)


def integers(subscript):
    """A subscript's indices, with any vector among them spread out."""
    found = []
    for index in map(read, () if subscript is None else subscript if type(subscript) is tuple else (subscript,)):
        found += index.tolist() if index.ndim else [operator.index(index)]
    return found


class Struct:
    def __init__(self, **members):
        vars(self).update(members)

    def set(self, other):
        for name, member in vars(variable(other)).items():
            getattr(self, name).set(member)


def variable(value):
    """A new variable, holding a copy of the value."""
    if isinstance(value, Struct):
        return Struct(**{name: variable(member) for name, member in vars(value).items()})
    data = read(value)
    return Place(Memory(data.flatten()), 0, data.shape)
