"""Assignment statements."""

from __future__ import annotations

import ast

from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.interpreter import intrinsics
from glisk.transpiler.frontend.interpreter.expressions import (
    OPERATORS,
    binary,
    bind,
    calls,
    evaluate,
    may_assign,
    subscript,
)
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.variables import assign_name, new_variable, settled, store, unpack, writable
from glisk.transpiler.frontend.values.annotations import result_type
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.datatypes import convert
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.structs import is_place

_ATOMIC_OPERATORS = ("+", "-", "&", "|", "^")


def run_assignment(frame: Frame, node: ast.Assign) -> None:
    value = evaluate(frame, node.value)
    is_alias = calls(frame, node.value, intrinsics.static)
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
        starred = next((k for k, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
        for each, part in zip(target.elts, unpack(settled(value), len(target.elts), starred), strict=True):
            _assign(frame, each.value if isinstance(each, ast.Starred) else each, part)
    else:
        _store(_place(frame, target, value), value, target)


def _store(place: object, value: object, target: ast.expr) -> None:
    if isinstance(place, Expr) and place._is_place:
        place._assign(value)
    else:
        store(place, value, f"`{ast.unparse(target)}`")


def _place(frame: Frame, target: ast.expr, first_value: object = None) -> object:
    """What a target stands for. An entry of a Python container or object becomes a variable when first assigned."""
    if isinstance(target, ast.Name):
        return writable(frame, target.id)
    if isinstance(target, ast.Attribute):
        owner, name = evaluate(frame, target.value), frame.mangled(target.attr)
        _, region = frame.tracer.objects.get(id(owner), (None, None))
        if region is frame.tracer.region and not is_place(current := getattr(owner, name, None)):
            setattr(owner, name, new_variable(name, current if first_value is None else first_value))
        return getattr(owner, name)
    assert isinstance(target, ast.Subscript)
    container = evaluate(frame, target.value)
    key: PythonValue = evaluate(frame, target.slice)
    if isinstance(container, Expr | Indexable):
        return container[key]
    if isinstance(container, dict) and key not in container or isinstance(container, list) and container[key] is None:
        container[key] = new_variable("item", first_value)
        frame.tracer.note_change(container)
    return subscript(container, key)


def run_augmented_assignment(frame: Frame, node: ast.AugAssign) -> None:
    place, operation = _place(frame, node.target), OPERATORS[type(node.op)]
    if operation in _ATOMIC_OPERATORS and isinstance(place, Expr) and place._is_place:
        place._update(operation, evaluate(frame, node.value), f"`{operation}=`")
    elif isinstance(place, list) and operation == "+" and frame.scope_of(ast.unparse(node.target)) is frame.scopes[-1]:
        items: PythonValue = evaluate(frame, node.value)
        place += [new_variable(f"item_{k}", item) for k, item in enumerate(items)]
    else:
        before = settled(place)
        _store(place, binary(operation, before, evaluate(frame, node.value)), node.target)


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
