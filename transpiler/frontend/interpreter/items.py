"""Reading the attributes and items of Python's objects."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from types import ModuleType

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelAssertionError, KernelIndexError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders, native
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import expr, printing
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.iteration import unrolled
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import is_runtime
from glisk.transpiler.frontend.values.members import HasMembers
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.ir import ops, types


class _Row(Expr):
    """A row of a Python table, picked at run time. It is still indexed as Python would."""

    __slots__ = ()


def attribute(frame: Frame, owner: object, name: str) -> object:
    if isinstance(owner, HasMembers) and (member := owner._users_attribute(name)) is not NotImplemented:
        return frame.tracer.reads.attribute(owner, name, member)
    if holders.has_methods(owner) and _is_computed(owner, name):
        return native.run(frame, getattr, [owner, name])
    value = getattr(owner, name)
    if isinstance(owner, ModuleType | type):
        module = owner.__module__ if isinstance(owner, type) else owner.__name__
        if module.partition(".")[0] != "glisk" or module.startswith("glisk.demos"):
            frame.tracer.dependencies.note(owner, name, value)
    return frame.tracer.reads.attribute(owner, name, value)


def _is_computed(owner: object, name: str) -> bool:
    """Whether reading the attribute runs plain Python of the user's."""
    declared = holders.declaration(owner, name)
    if isinstance(declared, property):
        return not isinstance(declared.fget, Function)
    if name in getattr(owner, "__dict__", ()) or isinstance(owner, Struct):
        return False
    if declared is None:
        return hasattr(type(owner), "__getattr__")
    is_descriptor = hasattr(type(declared), "__get__") and holders.has_methods(declared)
    return is_descriptor or isinstance(declared, functools.cached_property)


def subscript(frame: Frame, container: PythonValue, key: object) -> object:
    if (found := frame.tracer.reads.item(container, key)) is not NotImplemented:
        return found
    if isinstance(container, list | tuple) or not holders.has_methods(container):
        container = frame.tracer.reads.whole(container)
    if isinstance(container, list | tuple | np.ndarray | _Row) and (is_runtime(key) or isinstance(container, _Row)):
        if not holders.is_users(getattr(type(container).__getitem__, "__module__", "builtins")):
            return _from_table(container, expr.flat_indices(key))
    if holders.has_methods(container) and not (isinstance(container, Struct) and isinstance(key, str)):
        return native.run(frame, operator.getitem, [container, key])
    item = container[key]
    return frame.tracer.own(item) if isinstance(key, slice) and isinstance(item, list | np.ndarray) else item


def _from_table(container: PythonValue, indices: list[object]) -> object:
    """An item of a list, a tuple or a NumPy array, at indices that need not be known yet."""
    given = [index if isinstance(index, slice) else expr.index_value(index) for index in indices]
    if not isinstance(container, Expr) and all(isinstance(index, slice | ir.Const) for index in given):
        known = tuple(index.value if isinstance(index, ir.Const) else index for index in given)
        return container[known[0] if len(known) == 1 else known]
    table = expr.to_expr(container)
    if len(given) > table.ndim:
        raise KernelIndexError(f"the table has {table.ndim} dimensions, but got {len(given)} indices")
    steps = [x if isinstance(x, slice) else _from_start(x, n) for x, n in zip(given, table.get_shape(), strict=False)]
    item = table[steps + [slice(None)] * (table.ndim - len(steps))]
    return _Row(item._load()) if item.ndim else item


def _from_start(index: ir.Value, length: int) -> Expr:
    """A negative index counts from the end, and one out of range is an error."""
    b = current().builder
    step = b.op(ops.SELECT, b.op(ops.LT, index, 0), b.op(ops.ADD, index, length), index)
    is_outside = b.op(ops.GE, b.cast(step, types.u32), length)
    message = printing.join(["index ", printing.formatted(Expr(index)), f" is out of range for {length} items"])
    if not length or isinstance(is_outside, ir.Const) and is_outside.value:
        raise KernelIndexError(f"the index is out of range for {length} items")
    with b.when(is_outside):
        printing.report(message, KernelAssertionError)
    return Expr(b.op(ops.SELECT, is_outside, 0, step))


def is_lazy(iterable: object) -> bool:
    """Whether going through it uses it up, or runs the user's code."""
    return isinstance(iterable, Iterator) or holders.has_methods(iterable) and not isinstance(iterable, tuple | Struct)


def items_of(frame: Frame, iterable: object, copies: int = 1) -> list[object]:
    """All its items, for code that is being copied `copies` times already."""
    if not is_lazy(iterable):
        return unrolled(iterable, copies)
    items: list[object] = native.run(frame, unrolled, [iterable, copies])
    return items
