"""From a loop that a program is about to enter, or from calls of programs, to a script."""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import CellType, FrameType
from typing import Any

import numpy as np

from glisk.runtime import frames
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.export.kernels import ExportError
from glisk.runtime.export.script import steps, tidying
from glisk.runtime.export.script.expressions import Scope
from glisk.runtime.export.script.flow import Action
from glisk.runtime.export.script.heap import Place, attribute_place, is_array
from glisk.runtime.export.script.launches import Kernels
from glisk.runtime.export.script.statements import Statements
from glisk.runtime.export.script.steps import Function, Script, Set, Variable, View
from glisk.runtime.export.script.values import (
    MISSING,
    Cases,
    Ended,
    Number,
    Opaque,
    Refusal,
    Unknown,
    expression_of,
    is_float,
    is_number,
    is_truth,
    operate,
)
from glisk.runtime.program.program import Program
from glisk.runtime.program.routines import Unsugar
from glisk.runtime.stream import Line

Loop = ast.For | ast.While
Calls = Mapping[Program, tuple[Sequence[Any], Mapping[str, Any]]]


class NotTheMainLoop(Exception):
    """It shows no frame, or does so in an inner loop, or launches nothing."""


@dataclass(frozen=True)
class Wishes:
    hears_input: bool = False
    has_widgets: bool = False
    draws: bool = False
    # Variables, and attributes of variables, that are to be parameters.
    parameters: Sequence[str] = ()
    programs: Calls = field(default_factory=dict)
    # Learnt from attempts that failed: branches not to take, and variables to follow case by case.
    untaken: frozenset[object] = frozenset()
    discrete: frozenset[str] = frozenset()
    # Learnt from the real program: what it changes in code that is not followed.
    unsteady: Sequence[Place] = ()


class Tracer(Statements):
    def __init__(self, kernels: Kernels, wishes: Wishes) -> None:
        super().__init__(wishes.untaken, wishes.discrete)
        self.kernels, self._wishes = kernels, wishes
        self.hears_input, self.has_widgets = wishes.hears_input, wishes.has_widgets
        self.views_of_elements = set()
        self.open_windows(list(frames.open_windows))
        self.begin()
        for place in wishes.unsteady:
            what = "a list or an array that it reads" if place.key is None else f"`{place.label}`"
            self.state[place] = Unknown(
                f"{what} is changed by a generator, a callback or other code that is not followed"
            )

    def follow(self, scope: Scope, loop: Loop | None) -> Script:
        script, wishes = self.script, self._wishes
        named = {name: self._named(scope, name) for name in wishes.parameters}
        bodies = [self._function(program, *call) for program, call in wishes.programs.items()]
        with np.errstate(all="ignore"):
            blocks = self.settle([*bodies, self._frame(scope, loop)] if loop else bodies, list(named.values()))
        for function, block in zip(script.functions.values(), blocks, strict=False):
            function.steps = block
        script.frame = blocks[-1] if loop else []
        for step in self.out:
            assert isinstance(step, Set)
            step.target.start = steps.evaluate(step.value, {})
        for name, place in named.items():
            self._expose(name.rpartition(".")[2], self.read(place))
        for place, value in self.state.items():
            if isinstance(value, Cases) and all(isinstance(each, NumericArray) for each in value.options):
                assert isinstance(value.selector, Variable)
                script.swaps.append((place.label, value.selector, [self.used(each).storage for each in value.options]))
        return script

    def _named(self, scope: Scope, name: str) -> Place:
        first, *rest = name.split(".")
        place = scope.place(first)
        for attribute in rest:
            place = attribute_place(self.read(place), attribute)
        value = self.read(place)
        if not (is_number(value) or is_array(value) or isinstance(value, list | tuple) and all(map(is_number, value))):
            raise ExportError(f"the parameter `{name}` must name a number or a vector that the main loop can see")
        return place

    def _expose(self, name: str, value: Any) -> None:
        numbers = self.numbers(value)
        parts = {f"{name}_{k}": x for k, x in enumerate(numbers.flat)} if np.ndim(numbers) else {name: numbers}
        for label, number in parts.items():
            kind = "bool" if is_truth(number) else "float" if is_float(number) else "int"
            number.expression.label = label
            self.script.parameters[number.expression] = {"kind": kind, "label": label}

    def _frame(self, scope: Scope, loop: Loop) -> Action:
        """A frame is as many trips as it takes to show one. The host says when to stop, not the loop."""
        self.line = Line(scope.file, loop.lineno)
        advance = self._advance(scope, loop) if isinstance(loop, ast.For) else partial(self.condition, scope, loop.test)
        going = self.temporary("going")

        def trip() -> None:
            self.state[self.shown] = False
            self.attempt(advance)
            self.trip(scope, loop.body)
            self.write(going, self.guarded(self.operate, "not", self.read(self.shown)))

        def frame() -> None:
            self.start_frame()
            state, length = dict(self.state), len(self.out)
            trip()
            if self.read(going) is not False:
                self.state, self.out[length:] = state | {going: True}, []
                self.loop(going, trip)
            self.end_frame()

        return frame

    def _advance(self, scope: Scope, loop: ast.For) -> Action:
        node = loop.iter
        while isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("tqdm"):
            node = node.args[0]
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("trange"):
            node = ast.Call(ast.Name("range"), node.args, [])
        source, counter = self.evaluate(scope, node), self.temporary(getattr(loop.target, "id", "frame"))
        if type(source).__name__ == "count":
            source = range(first := next(source), first + 1, next(source) - first)
        if not isinstance(source, range):
            return partial(self.assign, scope, loop.target, self.unknown("the main loop's items are not a `range`"))
        self.state[counter] = source.start

        def advance() -> None:
            self.assign(scope, loop.target, self.read(counter))
            self.write(counter, operate("+", self.read(counter), source.step))

        return advance

    def _function(self, program: Program, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Action:
        """A program, with a variable for each argument that is a number."""
        code, name = program.__wrapped__.__code__, program.__wrapped__.__name__
        while name in self.script.functions:
            name += "_2"
        function = self.script.functions[name] = Function(Line(code.co_filename, code.co_firstlineno), [])
        bound = inspect.signature(program.__wrapped__).bind(*arguments, **keywords)
        bound.apply_defaults()
        for key, value in bound.arguments.items():
            if is_number(value) or value in (int, float, bool):
                kind = value if isinstance(value, type) else value.kind if isinstance(value, Number) else type(value)
                start = 0 if isinstance(value, Number | type) else +value
                function.arguments.append(Variable(f"{name}_{key}", start))
                bound.arguments[key] = Number(function.arguments[-1], kind, sources=frozenset([key]))

        def body() -> None:
            self.line, function.results = function.line, []
            result = self.resolved(self.guarded(self.call, program, bound.args, bound.kwargs))
            for part in self.items(result) if isinstance(result, list | tuple) or is_array(result) else [result]:
                if is_number(part):
                    function.results.append(Variable(f"{name}_result"))
                    self.out.append(Set(function.results[-1], expression_of(part)))

        return partial(self.attempt, body)


def scope_of(frame: FrameType) -> Scope:
    code = frame.f_code
    if frame.f_locals is frame.f_globals:
        return Scope(code.co_filename, frame.f_globals, {})
    values = dict(frame.f_locals)
    unset = dict.fromkeys([*code.co_varnames, *code.co_cellvars], MISSING)
    return Scope(code.co_filename, frame.f_globals, unset | values, _cells(frame, values))


def _cells(frame: FrameType, values: Mapping[str, Any]) -> dict[str, CellType]:
    """A frame does not give its cells away, but the functions that were defined in it do."""
    cells, kinds = dict[str, CellType](), [each if isinstance(each, type) else type(each) for each in values.values()]
    for each in (*values.values(), *(member for kind in kinds for member in vars(kind).values())):
        function = each if inspect.isfunction(each) else inspect.getattr_static(each, "__wrapped__", None)
        if inspect.isfunction(function) and function.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>"):
            cells |= dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return {
        name: cell for name, cell in cells.items() if name in (*frame.f_code.co_cellvars, *frame.f_code.co_freevars)
    }


def trace(kernels: Kernels, wishes: Wishes, scope: Scope, loop: Loop | None) -> Tracer:
    """A tracer that has its script. What cannot be followed is given up if only input leads there."""
    omissions: dict[Line, str] = {}
    while True:
        tracer = Tracer(kernels, wishes)
        try:
            script = tracer.follow(scope, loop)
            break
        except Ended:
            raise NotTheMainLoop from None
        except Opaque as error:
            refusal = tracer.refusal(error.unknown)
        except Refusal as error:
            refusal = error
        if refusal.unknown.sources and not wishes.discrete:
            wishes = replace(wishes, discrete=refusal.unknown.sources)
            before = refusal
            continue
        if wishes.discrete:  # that was no cure
            refusal, wishes = before, replace(wishes, discrete=frozenset())
        cause = refusal.unknown
        why = f"since at line {cause.line and cause.line.number} {cause.reason}"
        if wishes.programs and loop:
            omissions[refusal.line] = f"the export has no functions for its programs, {why}"
            wishes = replace(wishes, programs={})
        elif cause.blame is not None and cause.blame not in wishes.untaken:
            omissions[Line((cause.line or refusal.line).file, getattr(cause.blame, "lineno", 0))] = (
                f"the export leaves out what input does here, {why}"
            )
            wishes = replace(wishes, untaken=wishes.untaken | {cause.blame})
        elif wishes.hears_input:
            omissions, wishes = {refusal.line: f"the export takes no input, {why}"}, replace(wishes, hears_input=False)
        elif wishes.has_widgets:
            omissions[refusal.line] = f"the export has no sliders, {why}"
            wishes = replace(wishes, has_widgets=False)
        else:
            raise refusal
    shows = any(isinstance(step, View) and step.name == "show" for step in steps.walk(script.frame))
    if loop and (tracer.shows_in_a_loop or not shows or not steps.has_commands(script.frame)):
        raise NotTheMainLoop
    script.omissions = (script.omissions if wishes.draws else {}) | omissions
    script.window = script.window if wishes.draws else None
    tidying.tidy(script, wishes.draws)
    return tracer


def unsugared(frame: FrameType, loop: Loop) -> Loop:
    Unsugar(frame.f_code).generic_visit(loop := copy.deepcopy(loop))
    return loop
