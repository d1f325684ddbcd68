"""Running again the imports and assignments that an edit reaches, and running new definitions."""

from __future__ import annotations

import ast
import dataclasses
import enum
import importlib
import numbers
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.fields import Field
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.launch.kernel import kernels_in_use
from glisk.runtime.launch.template_keys import template_key
from glisk.runtime.reload.attempt import ABSENT, Attempt, Source
from glisk.runtime.reload.functions import define
from glisk.runtime.reload.outline import Role, Statement, is_device_code
from glisk.runtime.reload.shapes import shape_constants
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.values.annotations import NDArray, Template
from glisk.transpiler.frontend.values.datatypes import CompoundType
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.ir.types import Scalar

_DATA = (numbers.Number, str, bytes, range, enum.Enum, np.generic, np.ndarray, Matrix, Struct, type(None))
_TYPES = (Scalar, CompoundType, NDArray, Template, type)


class Launched(Exception):
    """A statement that was being run again called a kernel, or wrote to an array."""


def update_constants(sources: Sequence[Source], attempt: Attempt) -> None:
    """Bring every module's constants up to date, holding back the edits that would change an array's shape."""
    for source in sources:
        _hold_back_state(source, attempt)
    while True:
        for source in sources:
            _update(source, attempt)
        changed = {name for _, name in attempt.changed}
        shaping = changed and changed & shape_constants(source.old for source in sources)
        if not shaping or not _hold_back_causes(sources, shaping, attempt):
            return
        attempt.roll_back()


def _hold_back_state(source: Source, attempt: Attempt) -> None:
    for key, statement in source.edited().items():
        if statement.role is Role.ASSIGNMENT and (problem := _why_not_constant(source, statement)):
            source.held_back.add(key)
            attempt.obstacles[source.new.path, key, statement.fingerprint] = source.error(problem, statement.node)


def _why_not_constant(source: Source, statement: Statement) -> str | None:
    holder = source.holder(statement.scope)
    for name in statement.names:
        value = ABSENT if holder is None else vars(holder).get(name, ABSENT)
        if value is ABSENT:
            continue
        if isinstance(holder, enum.EnumType):
            return f"`{name}` is a member of an enum, which host code already holds"
        if isinstance(value, Field | NumericArray):
            return f"`{name}` is already allocated, so the shape and type of this field or ndarray cannot change"
        kernels = {kernel.__name__ for kernel in kernels_in_use()} if isinstance(value, np.ndarray) else ()
        if any((kernel, name) in source.old.arguments for kernel in kernels):
            return f"`{name}` is an array that kernels are given, so it keeps its contents and its shape"
        is_alias = isinstance(value, Function) and not any(isinstance(n, ast.Call) for n in ast.walk(statement.node))
        if not (is_alias or _is_data(value)) or (not statement.scope and name in source.old.variables):
            return f"`{name}` is state that host code is using, not a constant, so it is not made again"
    return None


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple | set | frozenset | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    if isinstance(value, _DATA + _TYPES):
        return True
    is_record = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
    return is_record and not hasattr(value, "_data_oriented") and _is_data(getattr(value, "__dict__", None))


def _reached(statements: Iterable[Statement], names: set[str]) -> set[str]:
    """`names`, and those whose values follow from them: by assignment, import or a call of host code."""
    carriers = [s for s in statements if s.role is not Role.HOST and not is_device_code(s.node)]
    reached = set(names)
    while True:
        more = {name for s in carriers if s.role is not Role.CLASS and s.reads & reached for name in s.names}
        # A class's constants may be the defaults of its instances.
        more |= {s.scope[-1] for s in carriers if s.scope and s.role is Role.ASSIGNMENT and reached & {*s.names}}
        if more <= reached:
            return reached
        reached |= more


def _update(source: Source, attempt: Attempt) -> None:
    edited = source.edited()
    statements = {key: s for key, s in source.new.statements.items() if key not in source.held_back}
    outside = {name for _, name in attempt.changed}
    own = {
        name for s in (*edited.values(), *source.removed().values()) if s.role is Role.ASSIGNMENT for name in s.names
    }
    if not (edited or outside or own):
        return
    dirty = _reached(statements.values(), own | outside | ({"*"} if outside else set()))
    imported = {name for s in edited.values() if s.role is Role.IMPORT for name in s.names}
    dirty |= _reached(statements.values(), imported)
    holders = {scope: source.holder(scope) for scope in {s.scope for s in statements.values()}}
    before = {scope: dict(vars(holder)) for scope, holder in holders.items() if holder is not None}

    for key, statement in statements.items():
        if (values := before.get(statement.scope)) is None:
            continue
        has_run = "*" in statement.names or all(name in values for name in statement.names)
        if key in edited and (has_run or key not in source.running):
            _run(source, statement, attempt, is_edited=True)
        elif has_run and not dirty.isdisjoint(statement.names):
            if statement.role is Role.IMPORT or (
                statement.role is Role.ASSIGNMENT and not _why_not_constant(source, statement)
            ):
                _run(source, statement, attempt, is_edited=False)

    for scope, values in before.items():
        holder = holders[scope]
        attempt.changed += [(holder, n) for n, v in vars(holder).items() if _differs(values.get(n, ABSENT), v)]
    changed = {name for _, name in attempt.changed}
    for statement in statements.values():
        if statement.role is Role.ASSIGNMENT and statement.reads & changed and _why_not_constant(source, statement):
            attempt.outdated += statement.names
    # A host function that a kernel calls while compiling now gives other results.
    stale = _reached(statements.values(), changed)
    attempt.changed += [
        (holders[s.scope], s.names[0])
        for s in statements.values()
        if s.role is Role.FUNCTION and s.scope in before and not is_device_code(s.node) and s.reads & stale
    ]


def _differs(old: Any, new: Any) -> bool:
    return old is not new and template_key(old) != template_key(new)


def _run(source: Source, statement: Statement, attempt: Attempt, is_edited: bool) -> None:
    holder, node = source.holder(statement.scope), statement.node
    before = dict(vars(holder))
    namespace = dict(before) if statement.scope else vars(holder)
    try:
        if isinstance(node, ast.FunctionDef):
            namespace[node.name] = define(source, node, holder)
        else:
            if statement.role is Role.IMPORT:
                importlib.invalidate_caches()
            with stream.followed_by(_ArrayGuard()) if statement.role is Role.ASSIGNMENT else nullcontext():
                exec(source.new.compile_statement(node), vars(source.module), namespace)
    except Launched:
        if is_edited:
            message = "this is host code that launches a kernel or changes an array, and it is not run again"
            attempt.obstacles[source.new.path, statement.fingerprint] = source.error(message, node)
        else:
            attempt.outdated += statement.names
    except (Exception, SystemExit) as error:
        if isinstance(error, GliskError) and error.position is not None:
            raise
        raise source.error(f"{type(error).__name__}: {error}", node) from None
    finally:
        for name, value in list(namespace.items()):
            if value is not before.get(name, ABSENT):
                attempt.note(holder, name, before.get(name, ABSENT))
                setattr(holder, name, value)
                _follow_default(holder, name, attempt)


class _ArrayGuard(stream.Consumer):
    """`count = place_particles()` looks like a constant, but running it again would reset the simulation."""

    def on_command(self, command: stream.Command) -> None:
        if command.writes:
            raise Launched


def _follow_default(holder: Any, name: str, attempt: Attempt) -> None:
    """A dataclass has a second copy of each default, in its `__init__`."""
    if dataclasses.is_dataclass(holder) and (init := vars(holder).get("__init__")) and init.__defaults__:
        names = init.__code__.co_varnames[: init.__code__.co_argcount][-len(init.__defaults__) :]
        defaults = zip(names, init.__defaults__, strict=True)
        attempt.note(init, "__defaults__", init.__defaults__)
        init.__defaults__ = tuple(vars(holder)[name] if each == name else value for each, value in defaults)


def _hold_back_causes(sources: Sequence[Source], shaping: set[str], attempt: Attempt) -> bool:
    """Hold back the edits that lead to these names. False if there are none."""
    everything = [statement for source in sources for statement in source.new.statements.values()]
    found = False
    for source in sources:
        for key, statement in source.edited().items():
            if statement.role is Role.ASSIGNMENT and (hit := shaping & _reached(everything, set(statement.names))):
                found = True
                source.held_back.add(key)
                message = f"`{min(hit)}` sets the shape or type of a field or ndarray that is already allocated"
                attempt.obstacles[source.new.path, key, statement.fingerprint] = source.error(message, statement.node)
    return found
