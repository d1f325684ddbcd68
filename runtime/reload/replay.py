"""Runs again those statements of a set-up that have been edited, or that read something which has changed.

A set-up is the body of a module, of a class, or of an `__init__` for one instance, or what comes before a running main
loop in its function. A variable that the program has changed since it was set up keeps the program's value.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import importlib
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from glisk.runtime import session, stream
from glisk.runtime.reload import arrays, changes, effects, syntax
from glisk.runtime.reload.attempt import ABSENT, Attempt
from glisk.runtime.reload.carry import Carrier, Carry, holds_window, parts
from glisk.runtime.reload.functions import Functions
from glisk.runtime.reload.guard import ArrayGuard, Overwrites, Unrepeatable, inside_python
from glisk.runtime.reload.imprints import imprint, is_record, merged
from glisk.runtime.reload.reach import Reach
from glisk.runtime.reload.scopes import CallScope, ClassScope, Scope, class_of
from glisk.runtime.reload.statements import Role, Statement, pair
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.values.structs import StructType

# What a variable has settled to once it has been renamed: if the name comes back, it is another variable's.
_RETIRED = object()
_CACHED = type(cache(id))


class Instances(Protocol):
    """The live instances, each of which has set-ups of its own."""

    def update(self, instance: object) -> None: ...

    def call_again(self, scope: Scope, call: ast.Call, instance: object) -> bool: ...

    def set_up_like(self, old: object, new: object, carry: Carry) -> bool: ...


@dataclass
class Context:
    """What all the replays of one reload share."""

    attempt: Attempt
    functions: Functions
    effects: effects.Effects
    instances: Instances


class Replay:
    """`arguments` are those of the call. `is_state` says if the program changes a variable that has not settled."""

    def __init__(
        self,
        context: Context,
        scope: Scope,
        old: Sequence[Statement],
        new: Sequence[Statement],
        arguments: Mapping[str, Any] = {},
        is_state: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._context, self._attempt, self._scope, self._source = context, context.attempt, scope, scope.source
        self._statements, self._arguments, self._is_state = list(new), arguments, is_state
        self._old = old
        self._earlier, self._removed = pair(old, new)
        self._done: set[Statement] = set()
        # The variables that are part of the way through being made again, each with its live value.
        self._open: dict[str, Any] = {}
        # For each of those, the memory that there was before: all else is what its statements have allocated.
        self._existing: dict[str, set[stream.Memory]] = {}
        self._abandoned: set[str] = set()
        assigned = {name for each in new if each.role is Role.ASSIGNMENT for name in each.names}
        self._sets = {each: self._variables_set(each, assigned) for each in (*old, *new)}
        self._writers: dict[str, list[Statement]] = {}
        for statement in new:
            for name in self._sets[statement]:
                self._writers.setdefault(name, []).append(statement)

    def run(self) -> None:
        if self._attempt.renames:
            self._follow_renames()
        unsettled = {name for statement in self._removed for name in self._sets[statement]}
        for statement in self._removed:
            if statement.role is Role.EFFECT and not self._sets[statement]:
                self._context.effects.consider_removal(self._scope, statement)
        for statement in self._statements:
            if statement.role is Role.FUNCTION:
                self._pass_function(statement)
            elif statement.role is Role.CLASS:
                self._pass_class(statement)
            elif "*" in statement.names:
                self._pass_star(statement)
            elif not (names := self._sets[statement]):
                self._pass_effect(statement)
            else:
                if self._is_edited(statement) or unsettled.intersection(names) or self._is_reached(statement):
                    self._make(statement)
                for name in names:
                    for part in parts(self._scope.get(name)):
                        self._context.instances.update(part)

    def _follow_renames(self) -> None:
        """A renamed variable has its old value, and a statement that only follows suit has already run."""
        renames = self._attempt.renames
        before, after = (
            {name for each in version if _only_runs(each) for name in (*each.names, *syntax.bound_names([each.node]))}
            for version in (self._old, self._statements)
        )
        for former in sorted(before - after):
            if (name := _renamed(former, renames)) in after - before and self._scope.own(former) is not ABSENT:
                self._take_name(former, name)
        for new in filter(_only_runs, self._statements):
            if not self._is_edited(new):
                continue
            earlier = self._earlier.get(new)
            for old in [earlier] if earlier else self._removed:
                if old.role is new.role is Role.EFFECT and changes.is_renamed(old.node, new.node, renames):
                    self._earlier[new] = new
                elif new.names and not earlier and new.names == tuple(_renamed(each, renames) for each in old.names):
                    # Its value is still worked out again if its text has changed: `np.sin` is not the variable `sin`.
                    first, second = (syntax.fingerprint(getattr(each.node, "value", each.node)) for each in (old, new))
                    self._earlier[new] = new if first == second else old
                else:
                    continue
                if not earlier:
                    self._removed.remove(old)
                break

    def _take_name(self, former: str, name: str) -> None:
        """The old name stays bound, for a trip that is part of the way through its old code."""
        scope, before = self._scope, self._scope.own(name)
        if isinstance(scope, CallScope) and scope.is_copy and name in scope.cells():
            raise self._source.restart(f"`{name}` is a variable of `{scope.code.co_name}`, which is running")
        self._attempt.on_failure(lambda: scope.set(name, before))
        scope.set(name, scope.own(former))
        if former in scope.settled or name in scope.settled:
            self._settle(name, scope.settled.get(former, imprint(scope.own(name))))
        self._settle(former, _RETIRED)
        self._attempt.notes.append(f"`{name}` carries on from `{former}`.")

    def _variables_set(self, statement: Statement, assigned: set[str]) -> tuple[str, ...]:
        if statement.role is Role.EFFECT:
            return tuple(sorted(effects.builds(self._scope, statement) & assigned))
        return statement.names if statement.role in (Role.IMPORT, Role.ASSIGNMENT) else ()

    def _is_edited(self, statement: Statement) -> bool:
        return statement not in self._earlier or self._earlier[statement].fingerprint != statement.fingerprint

    def _is_reached(self, statement: Statement) -> bool:
        if isinstance(statement.node, ast.ImportFrom):
            return any(self._has_changed(alias.name) for alias in statement.node.names)
        if any(self._scope.get(name) is ABSENT for name in statement.names):
            return False  # it has yet to run, or the program has deleted what it made
        touched = {name for text in (*statement.reads, *statement.names) for name in _prefixes(text)}
        return not touched.isdisjoint(self._open) or Reach(self._attempt).reaches(self._scope, statement.reads)

    def _has_changed(self, name: str) -> bool:
        """Whether a variable of that name has, in any module."""
        return any(name in self._attempt.changed.get(namespace, ()) for namespace in self._attempt.sources)

    def _pass_star(self, statement: Statement) -> None:
        if not (self._is_edited(statement) or self._attempt.changed):
            return
        before = dict(self._scope.globals)
        try:
            self._execute(statement, ())
            imported = {name: value for name, value in self._scope.globals.items() if value is not before.get(name)}
        finally:
            self._scope.globals.update(before)
        own = {name for each in self._statements for name in each.names}
        for name in imported.keys() - own:
            if name not in before or self._has_changed(name):
                self._scope.set(name, before.get(name, ABSENT))
                self._bind(name, imported[name], statement.node)

    def _pass_effect(self, statement: Statement) -> None:
        match statement.node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr="__init__")) as call) if statement in self._earlier:
                instance = next(iter(self._arguments.values()), None)
                if self._context.instances.call_again(self._scope, call, instance):
                    return
        lines = {each.node.lineno for each in self._statements}
        self._context.effects.consider(self._scope, statement, self._earlier.get(statement), lines)

    def _pass_function(self, statement: Statement) -> None:
        node, name, functions = statement.node, statement.names[0], self._context.functions
        assert isinstance(node, ast.FunctionDef)
        if statement in self._earlier and self._is_edited(statement):
            if not self._is_found_by_name(name):
                raise self._source.restart(f"the decorators of `{name}` have changed", node)
        elif statement in self._earlier and functions.update(self._scope, node):
            # A cache holds the old code's results. Defining it again, unlike clearing it, can be undone.
            is_cached = isinstance(self._scope.own(name), _CACHED)
            if not (is_cached and Reach(self._attempt).reaches(self._scope, [name])):
                return
        self._bind(name, functions.define(self._scope, node), node)

    def _is_found_by_name(self, name: str) -> bool:
        """A decorator may have registered the old function somewhere, unless it is one of Glisk's or Python's."""
        old = self._scope.own(name)
        return type(old).__module__.startswith(("glisk", "builtins", "functools"))

    def _pass_class(self, statement: Statement) -> None:
        node, name, earlier = statement.node, statement.names[0], self._earlier.get(statement)
        value = self._scope.own(name)
        if earlier is not None and (holder := class_of(value)) is not None:
            if self._is_edited(statement):
                raise self._source.restart(f"the bases or decorators of `{name}` have changed", node)
            is_data = isinstance(value, StructType) or dataclasses.is_dataclass(value)
            members = _members(statement) if is_data else []
            is_same = not is_data or syntax.fingerprint(members) == syntax.fingerprint(_members(earlier))
            types = {each for member in members for each in syntax.reads(member.annotation)}
            if is_same and not Reach(self._attempt).reaches(self._scope, types):
                Replay(self._context, ClassScope(self._scope, holder), earlier.body, statement.body).run()
                return
            if hasattr(value, "_data_oriented"):
                raise self._source.restart(f"the members of `{name}` have changed", node)
        elif earlier is not None:
            return
        for former in (was for was, now in self._attempt.renames.items() if now == name):
            if isinstance(self._scope.own(former), type):  # its instances would be left with the old code
                raise self._source.restart(f"the class `{former}` has been renamed", node)
        self._attempt.on_failure(lambda: self._scope.set(name, value))
        try:
            self._execute(statement, _memory())
        except Overwrites:
            raise self._source.restart(f"the class `{name}` changes arrays as it is defined", node) from None
        made = self._scope.own(name)
        self._scope.set(name, value)
        self._bind(name, made, node)
        if isinstance(made, type):
            self._context.functions.adopt_class(self._scope, made)

    def _make(self, statement: Statement) -> None:
        """Run it, after any earlier statements that set a variable which has more than one value on the way."""
        names, position = self._sets[statement], self._statements.index(statement)
        if statement in self._done or self._abandoned.intersection(names):
            return
        self._done.add(statement)
        if self._is_applied_in_place(statement):
            return
        read = {name for text in statement.reads for name in _prefixes(text) if name in self._writers}
        later = {name for name in read if self._statements.index(self._writers[name][-1]) >= position}
        for name in (*names, *sorted(later)):
            self._begin(name, statement)
            for writer in self._writers[name]:
                if self._statements.index(writer) < position:
                    self._make(writer)
        try:
            self._execute(statement, set.intersection(*(self._existing[name] for name in names)))
        except Overwrites:
            self._abandon(statement)
            return
        for name in names:
            if self._writers[name][-1] is statement:
                self._finish(name, statement)

    def _is_applied_in_place(self, statement: Statement) -> bool:
        """A constructor's new arguments go to the live instance."""
        match statement.node, statement.names:
            case (ast.Assign(value=ast.Call() as call) | ast.AnnAssign(value=ast.Call() as call), [name]):
                value = self._scope.own(name)
                return len(self._writers[name]) == 1 and self._context.instances.call_again(self._scope, call, value)
        return False

    def _begin(self, name: str, statement: Statement) -> None:
        if name in self._open:
            return
        if self._scope.settled.get(name) is _RETIRED:
            self._attempt.on_failure(partial(self._scope.set, name, self._scope.own(name)))
            self._scope.set(name, ABSENT)
        self._open[name] = live = self._scope.own(name)
        self._existing[name] = _memory()
        if holds_window(live):
            raise self._source.restart(f"`{name}` is a window that is already open", statement.node)
        if isinstance(live, enum.Enum) and self._scope.holder(name) is type(live):
            raise self._source.restart(f"`{name}` is a member of an enum", statement.node)
        self._attempt.on_failure(lambda: self._scope.set(name, live))
        if name in self._arguments:
            self._scope.set(name, self._arguments[name])

    def _execute(self, statement: Statement, existing: Container[stream.Memory]) -> None:
        node = statement.node
        try:
            if statement.role is Role.IMPORT:
                if self._is_edited(statement):
                    importlib.invalidate_caches()
                self._scope.run(node)
                return
            guard = ArrayGuard(existing.__contains__, existing if self._attempt.effects else ())
            with stream.followed_by(guard), inside_python():
                self._scope.run(node)
        except Unrepeatable as action:
            raise self._source.restart(f"`{syntax.header(node)}` {action}", node) from None
        except (Exception, SystemExit) as error:
            if isinstance(error, GliskError) and error.position is not None:
                raise
            # It may have counted on something that has since been used up, such as a builder or a dropped argument.
            if statement.role is Role.EFFECT or self._is_lost(error):
                raise self._source.restart(f"`{syntax.header(node)}` cannot run again by itself", node) from None
            raise self._source.error(f"{type(error).__name__}: {error}", node) from None

    def _is_lost(self, error: BaseException) -> bool:
        name = getattr(error, "name", None) if isinstance(error, NameError) else None
        return name in self._scope.cells() and name not in self._writers

    def _abandon(self, statement: Statement) -> None:
        node, names = statement.node, self._sets[statement]
        if any(self._open[name] is ABSENT for name in names):
            raise self._source.restart(f"`{syntax.header(node)}` changes arrays that the simulation is using", node)
        for name in names:
            self._scope.set(name, self._open.pop(name))
        self._abandoned.update(names)
        self._attempt.notes.append(
            f"`{names[0]}` keeps its value: running {self._source.line(node)} again would overwrite arrays."
        )

    def _finish(self, name: str, statement: Statement) -> None:
        context, scope = self._context, self._scope
        live, made = self._open.pop(name), scope.own(name)
        scope.set(name, live)
        if made is ABSENT or made is live:
            return
        # If the old statements made nothing, the live value belongs to another.
        old = [self._earlier.get(each, each) for each in self._writers[name]]
        if any(isinstance(node, ast.Call) for each in old for node in ast.walk(each.node)):
            carrier = Carrier(self._attempt, self._existing[name], context.instances.set_up_like)
            try:
                made = carrier.carry(live, made, name)
            except Unrepeatable as reason:
                raise self._source.restart(str(reason), statement.node) from None
        if made is live:
            return
        self._attempt.has_retyped |= _is_resized(live, made)
        before, after = imprint(live), imprint(made)
        if live is ABSENT or (scope.settled[name] == before if name in scope.settled else not self._is_state(name)):
            if before != after:
                self._bind(name, made, statement.node)
        elif _is_resized(live, made):
            arrays.copy_overlap(live, made)
            self._bind(name, made, statement.node)
            self._attempt.notes.append(f"`{name}` is now {made.dtype} of shape {made.shape}: what overlaps is kept.")
        elif self._merge(name, live, made):
            pass
        elif after not in (before, scope.settled.get(name)):
            self._attempt.notes.append(f"`{name}` keeps the value that the program has given it.")
        self._settle(name, after)

    def _merge(self, name: str, live: Any, made: Any) -> bool:
        """In a record or dictionary of settings, the entries that the program has left alone follow the source."""
        attempt, settled = self._attempt, self._scope.settled.get(name)
        is_alike = type(live).__qualname__ == type(made).__qualname__
        if not is_alike or (plan := merged(live, made, settled)) is None:
            return False
        entries, kept = plan
        holder, prefix = (vars(live), f"{name}.{{}}") if is_record(live) else (live, f"{name}[{{!r}}]")
        before = dict(holder)
        if type(live) is not type(made):  # past a frozen dataclass's `__setattr__`
            attempt.on_failure(partial(object.__setattr__, live, "__class__", type(live)))
            object.__setattr__(live, "__class__", type(made))
        attempt.on_failure(lambda: (holder.clear(), holder.update(before)))
        holder.update(entries)
        for key in entries:
            attempt.mark(live, str(key))
            (attempt.assigned if key in before else attempt.defined).append(prefix.format(key))
        attempt.notes += [f"`{prefix.format(key)}` keeps the value that the program has given it." for key in kept]
        if entries and not is_record(live):
            attempt.mark(self._scope.holder(name), name.rpartition(".")[2])
        return True

    def _settle(self, name: str, value: Any) -> None:
        settled = self._scope.settled
        before = {name: settled[name]} if name in settled else {}
        self._attempt.on_failure(lambda: (settled.pop(name), settled.update(before)))
        settled[name] = value

    def _bind(self, name: str, value: Any, node: ast.stmt) -> None:
        scope, attempt = self._scope, self._attempt
        if isinstance(scope, CallScope) and scope.is_copy and name in scope.cells():
            raise self._source.restart(f"`{name}` is a variable of `{scope.code.co_name}`, which is running", node)
        before, holder, last = scope.own(name), scope.holder(name), name.rpartition(".")[2]
        attempt.on_failure(lambda: scope.set(name, before))
        scope.set(name, value)
        attempt.mark(holder, last)
        is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef) or before is ABSENT
        (attempt.defined if is_definition else attempt.assigned).append(name)
        _follow_default(holder, last, attempt)


def _only_runs(statement: Statement) -> bool:
    """Whether it defines no function or class, and imports nothing."""
    kinds = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
    return not any(isinstance(node, kinds) for node in syntax.own_statements([statement.node]))


def _renamed(name: str, renames: Mapping[str, str]) -> str:
    owner, dot, last = name.rpartition(".")
    return owner + dot + renames.get(last, last)


def _memory() -> set[stream.Memory]:
    return set(session.current().storages)


def _members(statement: Statement) -> list[ast.AnnAssign]:
    """Those that a dataclass declares, less their defaults."""
    nodes = (node for node in getattr(statement.node, "body", ()) if isinstance(node, ast.AnnAssign))
    return [ast.AnnAssign(node.target, node.annotation, None, node.simple) for node in nodes]


def _is_resized(old: Any, new: Any) -> bool:
    are_arrays = isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
    return are_arrays and (old.shape, old.dtype) != (new.shape, new.dtype)


def _prefixes(name: str) -> list[str]:
    steps = name.split(".")
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


def _follow_default(holder: Any, name: str, attempt: Attempt) -> None:
    """A dataclass has a second copy of each default, in its `__init__`."""
    is_dataclass = isinstance(holder, type) and dataclasses.is_dataclass(holder)
    if is_dataclass and (init := vars(holder).get("__init__")) and init.__defaults__:
        names = init.__code__.co_varnames[: init.__code__.co_argcount][-len(init.__defaults__) :]
        defaults = zip(names, init.__defaults__, strict=True)
        attempt.set(init, "__defaults__", tuple(vars(holder)[name] if n == name else value for n, value in defaults))
