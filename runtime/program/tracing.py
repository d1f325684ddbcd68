"""Follows a program's statements from a loop's start or from anywhere else, and writes down its steps."""

from __future__ import annotations

import ast
import operator
import sys
import sysconfig
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any

from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.launch.kernel import BoundKernel, Kernel
from glisk.runtime.program import routines, steps
from glisk.runtime.program.evaluation import Evaluator, is_pure
from glisk.runtime.program.memory import Callee, Known, Local, Place, Scope, Slot, Untraceable, Value
from glisk.runtime.program.routines import RESULT, Advance, Choice, Frame, Routine, Simple, Statement
from glisk.runtime.program.sites import Site
from glisk.runtime.program.steps import KINDS, Exit, Input, Literal, Register, Resumption, Saved
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.frontend.source import defines, read_lines
from glisk.transpiler.frontend.state.tape import Check

# Before a loop's arrays must be back in places that they have had.
_MOST_TRIPS = 8
# Of an inner loop that is written out.
_MOST_COPIES = 32
_MOST_STATEMENTS = 4000
_DEEPEST_CALL = 8
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

State = dict[Place, Value]
# Where a walk has got to: None is the function's end.
Ends = Collection[Statement | None]


class _Left(Exception):
    """The steps being written end in a `Leave`."""


@dataclass(frozen=True)
class Traced:
    compiled: steps.Compiled
    sites: Sequence[Site]
    # `read(frame, None)` gives the inputs first, or None if the steps are not right for that frame.
    read: Callable[..., Any]
    # Whether an error cut it short, which another call might not meet.
    met_an_error: bool


def trace(frame: Frame, start: Statement) -> Traced:
    tracer = _Tracer(frame, start)
    try:
        tracer.trips() if isinstance(start, routines.Loop) else tracer.whole()
    except _Left:
        pass
    tracer.finish()
    tracer.tape.arrays = dict.fromkeys(tracer.inputs)
    routine, registers = frame.routine, list(tracer.registers.values())
    compiled = steps.Compiled(routine.code.co_name, routine.position(start.node), tracer.out, registers, tracer.exits)
    return Traced(compiled, list(tracer.sites.values()), Check(tracer.tape).read, tracer.met_an_error)


@lru_cache(maxsize=256)
def _helper(code: CodeType, file: str, module: str) -> Routine | None:
    """A plain function's routine, if it is the user's own, and its source is still there."""
    if file.startswith(LIBRARIES) or module.partition(".")[0] == "glisk" and not module.startswith("glisk.demos"):
        return None
    lines = read_lines(code, getattr(sys.modules.get(module), "__dict__", {}))
    try:
        return Routine(code, lines) if defines(lines, code) else None
    except CompilationError:
        return None


class _Tracer(Evaluator):
    def __init__(self, frame: Frame, start: Statement) -> None:
        super().__init__(frame)
        self.exits: list[Exit] = []
        self.met_an_error = False
        self._start, self._budget = start, _MOST_STATEMENTS
        # The statement being traced, the state before it, and its exit once that has been asked for.
        self._here: tuple[Scope, Statement | None, State] = self.entered, start, {}
        self._exit: int | None = None
        self.exit()

    def whole(self) -> None:
        self._walk(self.entered, self._start, [None])
        self._leave(self.entered, None)

    def trips(self) -> None:
        """Trace trips until one begins as an earlier one did. From there on they repeat."""
        seen: list[tuple[State, int]] = []
        while len(seen) <= _MOST_TRIPS:
            before = dict(self.places)
            seen.append((before, len(self.out)))
            self._walk(self.entered, self._start.after, [self._start])
            self._forget_made(self._start)
            changed = {place: x for place, x in self.places.items() if self._is_counter(place, x, before)}
            self.assign(changed, everything=True)
            for state, first in seen:
                if state == self.places:
                    self._arrive(self.entered, self._start)
                    self.out[first:] = [steps.Loop(self.out[first:], self.exit())]
                    return
        self._leave(self.entered, self._start)

    def _is_counter(self, place: Place, value: Value, before: State) -> bool:
        if not isinstance(value, Known) or self.kind(value) not in KINDS:
            return False
        return before[place] is not value if place in before else value in self.computed

    def _forget_made(self, loop: Statement) -> None:
        """At a loop's start, no variable that Glisk has made for its body matters."""
        advance = loop.after
        kept = advance.position if isinstance(advance, Advance) else None
        for place in list(self.places):
            if isinstance(place, Local) and _is_made(place) and place.name != kept:
                del self.places[place]

    def exit(self) -> int:
        if self._exit is None:
            scope, statement, state = self._here
            calls: list[Resumption] = []
            while True:
                own = {p.name: self._saved(x) for p, x in state.items() if isinstance(p, Local) and p.scope == scope}
                calls.insert(0, Resumption(scope.routine, self._saved(scope.function), statement, own))
                if scope.caller is None:
                    break
                scope, statement = scope.caller
            slots = [(place, x) for place, x in state.items() if isinstance(place, Slot)]
            stores = [(p.access[1], self._saved(p.holder), p.key, self._saved(x)) for p, x in slots]
            self.exits.append(Exit(calls, stores))
            self._exit = len(self.exits) - 1
        return self._exit

    def _saved(self, value: Value) -> Saved:
        if isinstance(value, list):
            return list(map(self._saved, value))
        if isinstance(value, Known):
            return Input(self.input(value), object) if value.form else Literal(value.value, object)
        assert isinstance(value, Register)
        return value

    def _arrive(self, scope: Scope, statement: Statement | None) -> None:
        self._here, self._exit = (scope, statement, dict(self.places)), None

    def _leave(self, scope: Scope, statement: Statement | None) -> None:
        self._arrive(scope, statement)
        self.out.append(steps.Leave(self.exit()))
        raise _Left

    def _walk(self, scope: Scope, statement: Statement | None, ends: Ends) -> Statement | None:
        """Trace up to one of `ends`, and say which."""
        while statement not in ends:
            self._budget -= 1
            is_outside = scope is self.entered and isinstance(self._start, routines.Loop)
            if statement is None or self._budget < 0 or is_outside and self._start not in statement.loops:
                self._leave(scope, statement)
            assert statement is not None
            self._arrive(scope, statement)
            state, out, length = self._here[2], self.out, len(self.out)
            try:
                statement = self._statement(scope, statement, ends)
            except _Left:
                raise
            except Exception as error:  # Python will meet it again, if it ever gets here.
                self.met_an_error |= not isinstance(error, Untraceable)
                self.places, self.out = state, out
                del out[length:]
                self._leave(scope, statement)
        return statement

    def _statement(self, scope: Scope, statement: Statement, ends: Ends) -> Statement | None:
        if isinstance(statement, Choice):
            return self._choose(scope, statement, self.evaluate(scope, statement.node), ends)
        if isinstance(statement, Advance):
            return self._advance(scope, statement)
        if isinstance(statement, routines.Loop):
            self._enter_loop(scope, statement)
        elif isinstance(statement, Simple):
            self._simple(scope, statement)
        return statement.after

    def _simple(self, scope: Scope, statement: Simple) -> None:
        match statement.node:
            case ast.Expr(ast.Call() as call):
                self._call(scope, statement, call)
            case ast.Assign([ast.Name(name)], ast.Call() as call) if name.startswith("."):
                self.assign({Local(scope, name): self._call(scope, statement, call)})
            case ast.AugAssign(ast.Name(name) as target, op, operand):
                result = self.operate(op, self.evaluate(scope, target), self.evaluate(scope, operand))
                self.assign({Local(scope, name): result})
            case ast.Assign(targets, source):
                value, values = self.evaluate(scope, source), dict[Place, Value]()
                for each in targets:
                    self._target(scope, each, value, values, is_alone=len(targets) == 1)
                self.assign(values)
            case _:
                raise Untraceable

    def _target(self, scope: Scope, node: ast.expr, value: Value, values: State, is_alone: bool = False) -> None:
        if isinstance(node, ast.Tuple | ast.List):
            for each, item in zip(node.elts, self.items(value), strict=True):
                self._target(scope, each, item, values)
            return
        if isinstance(node, ast.Name):
            values[self.variable(scope, node.id)] = value
            return
        if not isinstance(node, ast.Attribute | ast.Subscript):
            raise Untraceable
        # A later target may lead through an earlier one. That is left to Python.
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        keys = {each.attr for each in ast.walk(node.value) if isinstance(each, ast.Attribute)}
        passes_an_item = any(isinstance(each, ast.Subscript) for each in ast.walk(node.value))
        for place in values:
            if place in [self.variable(scope, name) for name in names] or (
                isinstance(place, Slot) and (place.key in keys or place.is_item and passes_an_item)
            ):
                raise Untraceable
        holder = self.evaluate(scope, node.value)
        if isinstance(node, ast.Attribute):
            values[self.attribute_slot(holder, node.attr, writes=True)] = value
        elif is_alone and issubclass(self.kind(holder), NumericArray):
            self.store_element(holder, self.evaluate(scope, node.slice), value)
        else:
            values[self.item_slot(holder, self.evaluate(scope, node.slice))] = value

    def _choose(self, scope: Scope, choice: Choice, condition: Value, ends: Ends) -> Statement | None:
        if isinstance(condition, Known) and not self.is_changeable(condition):
            return choice.targets[bool(self.pinned(self.call(bool, condition)))]
        test, exit, outer, before = self.number(condition), self.exit(), self.out, self.places
        blocks: list[list[steps.Step]] = [[], []]
        sides: dict[int, tuple[Statement | None, State]] = {}

        def follow(side: int, start: Statement | None, state: State, until: Ends) -> None:
            self.out, self.places = blocks[side], dict(state)
            try:
                sides[side] = self._walk(scope, start, until), self.places
            except _Left:
                sides.pop(side, None)

        for side, target in enumerate(choice.targets):
            follow(side, target, before, [*ends, choice.after])
        if len({end for end, _ in sides.values()}) == 2:  # one has jumped, so the other takes in what it skipped
            for side, (end, state) in list(sides.items()):
                follow(side, end, state, ends)
        if len(sides) == 2 and not self._merge(blocks, sides):
            blocks[True].clear()
            self.out, self.places = blocks[True], before
            del sides[True]
            try:
                self._leave(scope, choice.targets[True])
            except _Left:
                pass
        self.out = outer
        # A side that is the only one to go on needs no nesting.
        going_on = [blocks[side][:] for side in sides if len(sides) == 1]
        for side in sides if going_on else ():
            blocks[side].clear()
        outer += [steps.Branch(test, blocks[True], blocks[False], exit), *(going_on[0] if going_on else ())]
        if not sides:
            raise _Left
        end, self.places = next(iter(sides.values()))
        return end

    def _merge(self, blocks: list[list[steps.Step]], sides: dict[int, tuple[Statement | None, State]]) -> bool:
        """Make two sides end in one state, if they differ only in numbers."""
        (first_end, first), (second_end, second) = sides[0], sides[1]
        differing: list[State] = [{}, {}]
        made = [place for place in first.keys() ^ second.keys() if _is_made(place)]
        try:
            for place in first | second:
                if place not in made:
                    one, other = (state[place] if place in state else self.at_entry(place) for state in (first, second))
                    if one != other:
                        if not self.kind(one) is self.kind(other) in KINDS:
                            return False
                        differing[0][place], differing[1][place] = one, other
        except Untraceable:
            return False
        if first_end is not second_end:
            return False
        for side, state in enumerate((first, second)):
            self.out, self.places = blocks[side], state
            self.assign(differing[side], everything=True)
            for place in made:
                state.pop(place, None)
        return True

    def _advance(self, scope: Scope, advance: Advance) -> Statement | None:
        sequence, position = (self.read(Local(scope, name)) for name in (advance.sequence, advance.position))
        length = self.apply(len, sequence)
        if scope is self.entered and advance.loops[-1] is self._start:
            if not isinstance(sequence, Known) or self.kind(sequence) is not range:
                raise Untraceable
            remains = self.number(self.apply(operator.lt, position, length))
            self._arrive(scope, advance.ended)
            self.out.append(steps.Branch(remains, (), [steps.Leave(self.exit())], 0))
            self._arrive(scope, advance)
            first, stride = (self.attribute_of(sequence, name) for name in ("start", "step"))
            is_plain = self.pinned(self.call(operator.eq, stride, self.constant(1)))
            item = self.apply(operator.add, first, position if is_plain else self.apply(operator.mul, position, stride))
        elif self.pinned(position, "==") >= self.pinned(length, "=="):
            return advance.ended
        else:
            item = self.item(sequence, position)
        following = self.apply(operator.add, position, self.constant(1))
        self.assign({Local(scope, advance.item): item, Local(scope, advance.position): following})
        return advance.after

    def _enter_loop(self, scope: Scope, loop: routines.Loop) -> None:
        """A short inner `for` is written out. Any other loop gets a trace of its own."""
        if isinstance(advance := loop.after, Advance) and (scope is not self.entered or loop not in self._start.loops):
            sequence = self.read(Local(scope, advance.sequence))
            kind = self.kind(sequence)
            if isinstance(sequence, list):
                return
            if isinstance(sequence, Known) and kind in (tuple, list, range):
                is_steady = (
                    not sequence.form or isinstance(self._start, routines.Loop) and sequence not in self.computed
                )
                if kind is not range or is_steady:
                    if self.pinned(self.call(operator.le, self.call(len, sequence), self.constant(_MOST_COPIES))):
                        return
        raise Untraceable

    def _call(self, scope: Scope, statement: Statement, node: ast.Call) -> Value:
        if not routines.is_plain_call(node):
            raise Untraceable
        callee = self._known(self.evaluate(scope, node.func))
        arguments = [self.evaluate(scope, each) for each in node.args]
        keywords = {str(each.arg): self.evaluate(scope, each.value) for each in node.keywords}
        if is_pure(callee.value) and not keywords:
            return self.apply(self.pinned(callee), *arguments)
        if self.kind(callee) is BoundKernel:
            arguments.insert(0, self.item_of(self.attribute_of(callee, "args"), 0))
            callee = self.attribute_of(callee, "func")
        elif self.kind(callee) is MethodType:
            owner, callee = (self.attribute_of(callee, name) for name in ("__self__", "__func__"))
            if callee.value in (NumericArray.fill, NumericArray.copy_from) and len(arguments) == 1:
                if not issubclass(self.kind(owner), NumericArray) or keywords:
                    raise Untraceable
                return self.transfer(self.pinned(callee).__name__, owner, arguments[0])
            arguments.insert(0, owner)
        if self.kind(callee) is Kernel:
            return self.launch(callee, arguments, keywords, _is_unpacked(statement))
        is_program = issubclass(self.kind(callee), Callee)
        function = self.attribute_of(callee, "__wrapped__") if is_program else callee
        if self.kind(function) is not FunctionType or scope.depth == _DEEPEST_CALL:
            raise Untraceable
        code = self.pinned(self.attribute_of(function, "__code__"))
        routine = callee.value.routine() if is_program else _helper(code, code.co_filename, function.value.__module__)
        if routine is None:
            raise Untraceable
        return self._inline(Scope(routine, function, (scope, statement)), arguments, keywords, is_program)

    def _inline(self, scope: Scope, arguments: list[Value], keywords: dict[str, Value], is_program: bool) -> Value:
        positional, named = (self.attribute_of(scope.function, name) for name in ("__defaults__", "__kwdefaults__"))
        binder = scope.routine.binder(
            None if self.kind(positional) is NoneType else tuple(self.items(positional)),
            {key: self.item_of(named, key) for key in named.value or ()},
        )
        values: State = {Local(scope, RESULT): self.constant(None)}
        for name, value in zip(scope.routine.parameters, binder(*arguments, **keywords), strict=True):
            if isinstance(value, dict):
                raise Untraceable
            values[Local(scope, name)] = list(value) if isinstance(value, tuple) else value
        out, length, here = self.out, len(self.out), self._here
        self.assign(values)
        try:
            self._walk(scope, scope.routine.start, [None])
        except _Left:
            if is_program or _launches(out[length:]) or self._is_at_a_loop_that_launches():
                raise
            raise Untraceable from None  # Python runs such a helper faster whole.
        result = self.places[Local(scope, RESULT)]
        self.places = {p: x for p, x in self.places.items() if not (isinstance(p, Local) and p.scope == scope)}
        self._here, self._exit = here, None
        return result

    def _is_at_a_loop_that_launches(self) -> bool:
        scope, loop, state = self._here
        if not isinstance(loop, routines.Loop):
            return False
        here, out, self.out, self.places = self._here, self.out, [], dict(state)
        first = loop.after
        try:
            if isinstance(first, Advance):
                self.places[Local(scope, first.item)], first = self.register("probe", int), first.after
            self._walk(scope, first, [loop, None])
        except _Left:
            pass
        found = _launches(self.out) or self._here[1] is not loop and self._is_at_a_loop_that_launches()
        self.out, self._here = out, here
        return found


def _is_unpacked(call: Statement) -> bool:
    """Whether the call's result is dropped, or goes straight into several variables."""
    match call.node, call.after and call.after.node:
        case ast.Assign([ast.Name(made)]), ast.Assign([ast.Tuple() | ast.List()], ast.Name(used)):
            return made == used
    return isinstance(call.node, ast.Expr)


def _is_made(place: Place) -> bool:
    return isinstance(place, Local) and place.name.startswith((routines.PASSING, routines.HELD))


def _launches(block: Sequence[steps.Step]) -> bool:
    return any(isinstance(step, steps.Launch) for step in steps.walk(block))
