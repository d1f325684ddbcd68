"""Assignment statements."""

from __future__ import annotations

import ast
import operator
from collections import deque
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import NamedTuple

from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders, intrinsics, native
from glisk.transpiler.frontend.interpreter.expressions import (
    OPERATORS,
    binary,
    bind,
    calls,
    evaluate,
    may_assign,
)
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.holders import declaration
from glisk.transpiler.frontend.interpreter.items import attribute, is_lazy, items_of, subscript
from glisk.transpiler.frontend.interpreter.variables import (
    assign_name,
    is_assignable,
    numbers_in,
    pinned,
    settled,
    store,
    unpack,
    writable,
)
from glisk.transpiler.frontend.values.annotations import result_type
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.datatypes import convert
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, is_runtime
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.tensors import Operand

_ATOMIC_OPERATORS = ("+", "-", "&", "|", "^")
_IN_PLACE = {
    "+": "iadd", "-": "isub", "*": "imul", "/": "itruediv", "//": "ifloordiv", "%": "imod", "**": "ipow",
    "@": "imatmul", "&": "iand", "|": "ior", "^": "ixor", "<<": "ilshift", ">>": "irshift",
}  # fmt: skip


class _Target(NamedTuple):
    """What stands left of `=`. Unless plain Python must do the assigning, what it reads is stored to."""

    read: Callable[[], object]
    write: Callable[[object], object] | None = None
    # Whether it is a variable that an object or a container of the kernel's holds.
    is_held: bool = False


def run_assignment(frame: Frame, node: ast.Assign) -> None:
    if isinstance(node.value, ast.GeneratorExp) and not isinstance(node.targets[0], ast.Tuple | ast.List):
        raise KernelSyntaxError("a generator expression must be used where it is written\nMake it a list: `[...]`.")
    value = evaluate(frame, node.value)
    is_alias = calls(frame, node.value, intrinsics.static)
    if value.__class__ is int and calls(frame, node.value, int):
        value = convert(value, int)  # Unlike a literal, this names a type.
    if not is_alias and (len(node.targets) > 1 or may_assign(node.targets[0])):
        value = settled(value)
    for target in node.targets:
        if is_alias and not isinstance(target, ast.Subscript | ast.Attribute):
            bind(frame, target, value, lambda name, part: _define_alias(frame, name, part))
        else:
            _assign(frame, target, value)


def _define_alias(frame: Frame, name: str, value: object) -> None:
    if name != "_" and name in frame.scopes[-1]:
        raise KernelSyntaxError(
            f"`{name}` is already defined, so `ti.static` cannot give it a meaning\nUse a new name."
        )
    frame.define(name, value)


def _assign(frame: Frame, target: ast.expr, value: object) -> None:
    if isinstance(target, ast.Name):
        assign_name(frame, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        value = items_of(frame, value) if is_lazy(value) and isinstance(value, Iterable) else value
        starred = next((k for k, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
        for each, part in zip(target.elts, unpack(settled(value), len(target.elts), starred), strict=True):
            _assign(frame, each.value if isinstance(each, ast.Starred) else each, part)
    else:
        read, write, _ = _target(frame, target)
        if write is None:
            _store(read(), value, target)
        else:
            write(settled(value))


def _store(place: object, value: object, target: ast.expr) -> None:
    if isinstance(place, Expr) and place._is_place:
        place._assign(value)
    else:
        store(place, value, f"`{ast.unparse(target)}`")


def _target(frame: Frame, node: ast.expr) -> _Target:
    if isinstance(node, ast.Name):
        return _Target(lambda: writable(frame, node.id))
    if isinstance(node, ast.Attribute):
        return _attribute_target(frame, evaluate(frame, node.value), frame.mangled(node.attr))
    assert isinstance(node, ast.Subscript)
    return _item_target(frame, evaluate(frame, node.value), evaluate(frame, node.slice))


def _attribute_target(frame: Frame, owner: object, name: str) -> _Target:
    target = _Target(lambda: attribute(frame, owner, name), lambda x: native.run(frame, setattr, [owner, name, x]))
    if isinstance(owner, Expr) or isinstance(owner, Struct) and name in owner._names:
        return _Target(target.read)
    declared = declaration(owner, name)
    if isinstance(declared, property):  # Without a setter, it may still give an array's element.
        return target if declared.fset else _Target(target.read)
    if _is_users(declaration(owner, "__setattr__")) or _is_users(declaration(declared, "__set__")):
        return target
    if isinstance(owner, Struct | Matrix) or id(owner) not in frame.tracer.objects.origins:
        return _Target(target.read)
    return _Target(target.read, is_held=True) if native.is_variable(holders.contents(owner).get(name)) else target


def _item_target(frame: Frame, container: PythonValue, key: PythonValue) -> _Target:
    if isinstance(container, Expr | Indexable):
        return _Target(lambda: container[key])
    target = _Target(
        lambda: subscript(frame, container, key), lambda x: native.run(frame, operator.setitem, [container, key, x])
    )
    if _is_users(declaration(container, "__setitem__")):
        return target
    if not isinstance(container, list | dict | deque) or id(container) not in frame.tracer.objects.origins:
        return _Target(target.read)
    frame.tracer.objects.note_change(container)
    is_there = key in container if isinstance(container, dict) else True
    if is_there and (is_runtime(key) or _has_places(container[key])):
        return _Target(target.read, is_held=not is_runtime(key))
    return target


def _has_places(value: object) -> bool:
    return is_assignable(value) and bool(numbers_in(value))


def _is_users(method: object) -> bool:
    return isinstance(method, FunctionType | Function) and holders.is_users(method.__module__)


def run_augmented_assignment(frame: Frame, node: ast.AugAssign) -> None:
    (read, write, is_held), operation = _target(frame, node.target), OPERATORS[type(node.op)]
    place, in_place = read(), _IN_PLACE[operation]
    changes_itself = not isinstance(place, Operand) and hasattr(type(place), f"__{in_place}__")
    # In `a.count -= a.add(4)`, Python reads the count before the call, and assigns to whatever `a` holds after it.
    may_be_rebound = is_held and may_assign(node.value) and _is_own_variable(frame, place)
    if write is not None or changes_itself:
        before = pinned(place) if isinstance(place, Expr) else place
        result = native.run(frame, getattr(operator, in_place), [before, settled(evaluate(frame, node.value))])
        if write is not None:
            write(result)
        elif result is not place:
            _store(place, result, node.target)
    elif operation in _ATOMIC_OPERATORS and isinstance(place, Expr) and place._is_place and not may_be_rebound:
        place._update(operation, evaluate(frame, node.value), f"`{operation}=`")
    elif operation == "*" and isinstance(place, Expr) and place._is_place and not _is_own_variable(frame, place):
        _multiply_shared(frame, place, node)
    else:
        before = settled(place)
        result = binary(frame, operation, before, evaluate(frame, node.value))
        _store(read() if may_be_rebound else place, result, node.target)


def _multiply_shared(frame: Frame, place: Expr, node: ast.AugAssign) -> None:
    """Atomically, unless converting the factor first would change the product, as in `count[i] *= 0.5`."""
    before, factor = settled(place), settled(evaluate(frame, node.value))
    product = binary(frame, "*", before, factor)
    if isinstance(product, Expr) and product._type is place._type and not may_assign(node.value):
        place._update("*", factor, "`*=`")
    else:
        _store(place, product, node.target)


def _is_own_variable(frame: Frame, value: object) -> bool:
    return isinstance(value, Expr) and value._is_place and not any(map(frame.tracer.is_shared, value._places))


def run_annotated_assignment(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is None:
        raise KernelSyntaxError("a variable needs a value as well as a type")
    value, declared = evaluate(frame, node.value), result_type(evaluate(frame, node.annotation))
    if isinstance(node.target, ast.Name) and calls(frame, node.value, intrinsics.static):
        return _define_alias(frame, node.target.id, value)
    if declared is not None and not isinstance(declared, tuple):
        value = convert(value, declared)
        if isinstance(node.target, ast.Name) and frame.scope_of(node.target.id) is not None:
            existing = frame.look_up(node.target.id)
            if isinstance(existing, Expr) and isinstance(value, Expr) and existing._type is not value._type:
                raise KernelSyntaxError(f"`{node.target.id}` has type {existing._type}, and cannot be given another")
    _assign(frame, node.target, value)
