"""Running plain Python while compiling, so that the kernel does what the Python would.

Python runs it once, natively, and its operators on run-time values emit code. What it does to Python's objects
emits nothing, so each object that it can reach is compared before and after. A change to one that was made

    under the same branches and loops   stands;
    further out, in the kernel          becomes a store, if it replaces a number; if not, the object is in doubt;
    before the kernel                   is refused, unless it only fills a cache: it would not happen at each call.
"""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CellType
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError, KernelSyntaxError
from glisk.transpiler.frontend.interpreter import exposure, holders
from glisk.transpiler.frontend.interpreter.conditionals import type_of
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.holders import CONTAINERS, Contents
from glisk.transpiler.frontend.interpreter.reach import Reach, newly_made, referents
from glisk.transpiler.frontend.interpreter.variables import (
    is_assignable,
    new_variable,
    numbers_in,
    pinned,
    settled,
    store,
)
from glisk.transpiler.frontend.state.lessons import TraceAgain
from glisk.transpiler.frontend.state.objects import Origin
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct, is_place


def run(
    frame: Frame,
    function: PythonValue,
    arguments: Sequence[object],
    keywords: Mapping[str, object] | None = None,
) -> PythonValue:
    """Call a function that is not the kernel language's."""
    tracer, keywords = frame.tracer, keywords or {}
    repeated = exposure.repeated(tracer.reads, function, arguments, keywords, frame.in_static)
    if repeated is not NotImplemented:
        return repeated
    loans = exposure.expose(tracer.reads, function, [*arguments, *keywords.values()], lends=True)
    with exposure.lending(loans, frame.in_static):
        result = _watched(frame, function, arguments, keywords)
    if loans and isinstance(result, Iterator):  # It will read the numbers themselves, later.
        exposure.expose(tracer.reads, function, [*arguments, *keywords.values()])
    return result


def _watched(
    frame: Frame, function: PythonValue, arguments: Sequence[object], keywords: Mapping[str, object]
) -> PythonValue:
    tracer, given = frame.tracer, [*arguments, *keywords.values()]
    names = [getattr(function, "__name__", ""), *keywords, *(each for each in given if isinstance(each, str))]
    if function is getattr or function is setattr:
        del names[0]  # The attribute's name is there.
    watch = Watch(frame, [function, *given], names)
    tracer.python_call_count += 1
    try:
        with tracer.running_python(watch):
            result = function(*map(_handed_out, arguments), **{name: _handed_out(x) for name, x in keywords.items()})
            if tracer.undecided is not None:  # A helper has caught it, and gone on where Python would not have.
                raise tracer.undecided
    except Exception as error:
        watch.undo()
        if isinstance(error, GliskError) and error.position is None:
            error.position = _users_line(error)
        raise
    return watch.finish(result)


def _handed_out(value: object) -> object:
    return value._handed_out() if isinstance(value, Expr | Struct) else value


def _users_line(error: Exception) -> ir.Position | None:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        if holders.is_users(frame.f_globals.get("__name__")) and (text := linecache.getline(file, line).rstrip()):
            return ir.Position(file, line, 0, 0, text)
    return None


class Watch:
    """The objects that one call can reach, as they were before it."""

    def __init__(self, frame: Frame, roots: list[object], names: list[str]) -> None:
        self._tracer, self._objects, self._is_static = frame.tracer, frame.tracer.objects, frame.in_static
        self._roots, self._names = roots, names
        self._start()
        self._outer = [pair for pair in self._reach.holders if id(pair[0]) not in self._objects.origins]
        for iterator in self._reach.iterators:
            self._advance(iterator)

    def _start(self) -> None:
        self._reach = Reach(self._roots, self._names, self._objects.origins)
        self._own = [pair for pair in self._reach.holders if id(pair[0]) in self._objects.origins]
        # The variable behind each number that was read in advance, by the number's id.
        self._variables: dict[int, tuple[Expr, Expr]] = {}
        for holder, before in self._own:
            self._objects.check(holder, f"a {type(holder).__name__} that is used here")
            for key, value in before.items() if self._reach.assigns else ():
                if isinstance(value, Expr) and value._is_place and not value.ndim:
                    # `old = self.count` must keep its value when a @ti.func assigns to the variable.
                    number = value._pinned()
                    self._variables[id(number)] = number, value
                    holders.put(holder, key, number)

    def interrupt(self, call: Callable[[], object], arguments: Sequence[object]) -> object:
        """The Python code calls a @ti.func, which must find the kernel's objects in order."""
        self._settle(arguments)
        if any(holders.changed_keys(before, holders.contents(holder)) for holder, before in self._outer):
            self._note_change()
        with self._tracer.running_python(None):
            result = call()
        self._roots = [*self._roots, *(each for each in (*arguments, result) if id(each) in self._objects.origins)]
        self._start()
        return result

    def finish(self, result: object) -> object:
        changed = [
            (holder, before, after, keys)
            for holder, before in self._outer
            if (keys := holders.changed_keys(before, after := holders.contents(holder)))
        ]
        try:
            for change in changed:
                self._check_outer(*change)
        except GliskError:
            self.undo()
            raise
        return self._settle([result])[0]

    def undo(self) -> None:
        for holder, before in (*self._outer, *self._own):
            if holders.changed_keys(before, holders.contents(holder)):
                holders.restore(holder, before)

    def _note_change(self) -> None:
        self._objects.change_count += 1
        self._tracer.outlined.clear()  # They were compiled for the objects as they were.

    def _advance(self, iterator: object) -> None:
        """An iterator's progress cannot be seen, so it is taken to make some."""
        origin = self._objects.origins.get(id(iterator))
        self._objects.check(iterator, "an iterator that is used here")
        if origin is None and (not self._is_static or self._tracer.is_rehearsal):
            raise _happens_once("advances an iterator")
        if origin is not None and origin.region is not self._tracer.region:
            self._doubt(iterator, origin)

    def _check_outer(self, holder: object, before: Contents, after: Contents, keys: list[Any]) -> None:
        what = f"changes {_describe(holder, keys[0])}"
        values = [after.get(key) for key in keys]
        fresh = list(newly_made(values, self._reach.seen, ()))
        inside = [holders.contents(each) for each in fresh if holders.is_record(each) or isinstance(each, CellType)]
        if holders.has_runtime_values([values, inside]) or holders.has_runtime_values(holder):
            raise KernelSyntaxError(
                f"this puts a run-time value in {_describe(holder, keys[0])}, which outlives the kernel\n"
                "Keep it in a field, or return it."
            )
        self._reach.seen.update((id(each), each) for each in fresh)
        self._note_change()
        if holders.is_random_generator(holder):
            if "seed" in self._reach.names or self._is_static:
                return
            raise KernelSyntaxError(
                "Python would draw this random number once, while compiling\n"
                "Use `ti.random`, or wrap the call in `ti.static(...)` to make it a constant."
            )
        if self._is_static and not self._tracer.is_rehearsal:
            return
        only_adds = all(before.get(key) is None and key in after for key in keys)
        is_cache = self._reach.runs_users_code and not isinstance(holder, (*holders.SEQUENCES, set))
        if not only_adds or not is_cache and (self._tracer.region.depth or self._tracer.is_rehearsal):
            raise _happens_once(what)
        if isinstance(holder, dict):
            self._objects.doubtful[id(holder)] = holder, self._tracer.region

    def _settle(self, results: Sequence[object]) -> Sequence[object]:
        """Take over what the call has made, and act on what it did to the kernel's own objects."""
        changed = []
        for holder, before in self._own:
            after = holders.contents(holder)
            for key, value in after.items() if self._variables else ():
                if id(value) in self._variables and self._variables[id(value)][1] is before.get(key):
                    after[key] = before[key]
                    holders.put(holder, key, before[key])
            if keys := holders.changed_keys(before, after):
                changed.append((holder, before, after, keys))
        inside = [each for iterator in self._reach.iterators for each in referents(iterator)]
        values = [after.get(key) for _, _, after, keys in changed for key in keys]
        for made in list(newly_made([*results, *inside, *values], self._reach.seen, self._objects.origins)):
            self._adopt(made)
        if not changed:
            return results
        self._note_change()
        results = [_read_now(result) for result in results]
        stores = [each for change in changed for each in self._carry_over(*change)]
        for variable, value, what in stores:  # Only now that all are read: a swap has two.
            store(variable, value, what)
        return results

    def _adopt(self, made: object) -> None:
        """Give a new object variables for its run-time values, and for the numbers that are known to need one."""
        site, wanted = self._tracer.site(type(made).__name__), self._tracer.lessons.variables
        self._tracer.own(made, site)
        has_attributes = holders.is_record(made) or isinstance(made, CellType)
        if not has_attributes and not isinstance(made, (*holders.SEQUENCES, dict)):
            return
        for key, value in holders.contents(made).items():
            if (site, _kind_of(made, key)) in wanted or has_attributes and _needs_variable(value):
                holders.put(made, key, new_variable(_name(key), value))
            elif isinstance(value, Expr) and not value.ndim:
                holders.put(made, key, value._snapshot())

    def _carry_over(
        self, holder: object, before: Contents, after: Contents, keys: list[Any]
    ) -> Iterable[tuple[object, object, str]]:
        """The stores that a change to one of the kernel's objects amounts to."""
        origin, lessons = self._objects.origins[id(holder)], self._tracer.lessons
        self._objects.note_change(holder)
        if origin.region is not self._tracer.region:
            replaces = list(before) == list(after) and not isinstance(holder, Matrix)
            if replaces and all(numbers_in(before[key]) and numbers_in(after[key]) for key in keys):
                if all(is_variable(before[key]) for key in keys):
                    return [self._as_store(holder, key, before[key], after[key]) for key in keys]
                wanted = {(origin.site, _kind_of(holder, key)) for key in keys if origin.site is not None}
                if not wanted <= lessons.variables:
                    lessons.variables |= wanted
                    raise TraceAgain
            self._doubt(holder, origin)
        needs_variable = holders.has_runtime_values if isinstance(holder, CONTAINERS) else _needs_variable
        for key in keys if not isinstance(holder, set | Matrix | Struct) else ():
            keeps_variable = is_variable(before.get(key)) or (origin.site, _kind_of(holder, key)) in lessons.variables
            if key in after and (keeps_variable or needs_variable(after[key])):
                holders.put(holder, key, new_variable(_name(key), after[key]))
        return ()

    def _as_store(self, holder: object, key: object, variable: object, value: object) -> tuple[object, object, str]:
        what = _describe(holder, key)
        if isinstance(variable, Expr) and not variable.dtype.is_float and type_of(value).scalar.is_float:
            if variable._places[0].root not in self._tracer.literals:
                raise KernelSyntaxError(f"{what} holds an integer, and cannot be given a float\nStart it as a float.")
        holders.put(holder, key, variable)
        return variable, settled(value), what

    def _doubt(self, holder: object, origin: Origin) -> None:
        if len(self._tracer.loops) > origin.loop_depth:
            raise KernelSyntaxError(
                f"this changes a {type(holder).__name__} from before the run-time loop, but Python does that only "
                "once, while compiling\nGive it all its items first, and assign numbers here; or unroll the loop."
            )
        self._objects.doubtful[id(holder)] = holder, self._tracer.region


def is_variable(value: object) -> bool:
    """Whether it is assignable, and no part of it is an array's element, which a holder can only refer to."""
    numbers = numbers_in(value) if is_assignable(value) else []
    return bool(numbers) and all(isinstance(x, Expr) and isinstance(x._places[0].root, ir.Cell) for x in numbers)


def _needs_variable(value: object) -> bool:
    """An attribute copies a run-time value, but only refers to an array's vector, matrix or struct, as in Python."""
    is_element = is_place(value) and not is_variable(value) and (isinstance(value, Struct) or value.ndim > 0)
    return not is_element and holders.has_runtime_values(value)


def _read_now(result: object) -> object:
    return tuple(map(_read_now, result)) if type(result) is tuple else pinned(result)


def _kind_of(holder: object, key: object) -> object:
    """The items of a container are all treated alike."""
    return None if isinstance(holder, CONTAINERS) else key


def _name(key: object) -> str:
    return key if isinstance(key, str) and key.isidentifier() else "item"


def _describe(holder: object, key: object) -> str:
    if isinstance(holder, CellType):
        return "a `nonlocal` variable"
    if isinstance(holder, dict) and "__builtins__" in holder:
        return f"the global `{key}`"
    kind = holder if isinstance(holder, type) else type(holder)
    is_attribute = isinstance(key, str) and not isinstance(holder, CONTAINERS)
    return f"`{kind.__name__}.{key}`" if is_attribute else f"a {kind.__name__}"


def _happens_once(what: str) -> KernelSyntaxError:
    return KernelSyntaxError(
        f"this {what} from outside the kernel, which would happen once, while compiling, and not at each call\n"
        "Keep what changes in a field, or change it in Python scope. If once is meant, wrap it in `ti.static(...)`."
    )
