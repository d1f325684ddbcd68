"""What a trace took from Python, as a program that every call runs again.

A *step* reaches a value from a root, or computes one. A *guard* is something that the trace relied on. If all guards
hold, the code is still right, and the program gives the arrays and scalars to launch it with.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.errors import CompilationError

# A call's arguments by position; only the templates are looked at.
Arguments = Sequence[Any] | Mapping[int, Any]


@dataclass(eq=False)
class Step:
    # Its name in the program.
    text: str
    # A Python expression, with `{0}` and so on for the operands. A constant has none.
    form: str
    operands: tuple[Step, ...]
    value: Any
    # The same in every trace that reaches a value in this way.
    path: int
    label: str = "value"
    # Whether it is made from something that is known to change.
    varies: bool = False


class Guard(NamedTuple):
    form: str
    operands: tuple[Step, ...]


class Unrepeatable(CompilationError):
    """A changing number cannot be supplied at each call, so the kernel has to be traced with its value."""


@dataclass(eq=False)
class Tape:
    # The paths whose values have been seen to change.
    changing: frozenset[int] = frozenset()
    # That of the first scalar that the tape supplies.
    first_slot: int = 0
    steps: dict[Hashable, Step] = field(default_factory=dict)
    # Both are ordered sets.
    guards: dict[Guard, None] = field(default_factory=dict)
    arrays: dict[Step, None] = field(default_factory=dict)
    # Each gives a list, and together they have a number for each of `params`.
    scalars: list[Step] = field(default_factory=list)
    params: list[ir.Param] = field(default_factory=list)

    def constant(self, value: object, key: Hashable = None) -> Step:
        """The program keeps `value` alive. Give `key` for one that is made afresh, to say what it stands for."""
        if key is None:
            key = repr(value) if type(value) in (int, float, str, bool) else id(value)
        return self._add(("constant", key), "c", "", (), value, hash((key,)))

    def name(self, name: str) -> Step:
        """The name of an attribute."""
        return self._add(("name", name), "n", "", (), name, hash(name))

    def step(self, form: str, *operands: Step, value: object, label: str = "") -> Step:
        step = self._add((form, *operands), "v", form, operands, value, hash((form, *(x.path for x in operands))))
        step.label = label or next((x.label for x in operands if x.varies), step.label)
        step.varies = step.path in self.changing or any(x.varies for x in operands)
        return step

    def _add(self, key: Hashable, letter: str, form: str, operands: tuple[Step, ...], value: object, path: int) -> Step:
        if key not in self.steps:
            self.steps[key] = Step(f"{letter}{len(self.steps)}", form, operands, value, path)
        return self.steps[key]

    def guard(self, form: str, *operands: Step) -> None:
        """Should it fail, it is the first operand that has changed."""
        self.guards[Guard(form, operands)] = None

    def finish(self, arguments: Arguments) -> Check | None:
        """The program, less what compiling has itself changed, such as a cache. None if that leaves nothing."""
        check = Check(self) if self.guards else None
        if check is None or check.read(arguments, None) is not None:
            return check
        outcomes = check.outcomes(arguments)
        self.guards = {guard: None for guard, holds in zip(self.guards, outcomes, strict=True) if holds}
        reached = {step for guard in self.guards for step in guard.operands}
        self.arrays = {step: None for step in self.arrays if step in reached}
        check = Check(self)
        if self.scalars and check.read(arguments, None) is None:
            raise Unrepeatable("a number that the kernel reads cannot be computed again")
        return check


class Check:
    """A tape written out as Python. It holds none of the values on the way."""

    # `read(arguments, None)` gives the arrays and the scalars. Given a weak reference for each array in place of None,
    # it gives only the scalars, if the arrays are those. Either way it gives None if a guard fails.
    read: Callable[[Arguments, Sequence[Callable[[], object]] | None], Any]

    def __init__(self, tape: Tape) -> None:
        done: dict[Step, None] = {}

        def assignments(steps: Sequence[Step]) -> Iterator[str]:
            for step in steps:
                if step not in done:
                    done[step] = None
                    yield from assignments(step.operands)
                    if step.form:
                        yield f"{step.text} = {_spelt(step.form, step.operands)}"

        # In the order of the trace, so that a step is only taken once the guards before it hold.
        self._guards = [(list(assignments(each.operands)), _spelt(*each)) for each in tape.guards]
        self._paths = [each.operands[0].path for each in tape.guards]
        lines = [line for before, test in self._guards for line in (*before, f"if not ({test}): return None")]
        lines += assignments([*tape.arrays, *tape.scalars])
        self._constants = {step.text: step.value for step in done if step.text[0] == "c"}
        self._names = {step.text: sys.intern(step.value) for step in done if step.text[0] == "n"}
        arrays = "".join(f"{step.text}, " for step in tape.arrays)
        scalars = "".join(f"*{step.text}, " for step in tape.scalars)
        are_bound = " and ".join(f"{step.text} is bound[{k}]()" for k, step in enumerate(tape.arrays))
        self.read = self._function(
            "arguments, bound",
            *("try:", *(f" {line}" for line in lines or ["pass"]), "except Exception: return None"),
            f"if bound is None: return ({arrays}), ({scalars})",
            f"if {are_bound or True}: return ({scalars})",
        )

    def outcomes(self, arguments: Arguments) -> list[bool | None]:
        """Whether each guard holds; None if it cannot be reached."""
        lines = ["found = []"]
        for before, test in self._guards:
            for line in before:
                lines += [f"try: {line}", "except Exception: pass"]
            lines += [f"try: found.append(bool({test}))", "except Exception: found.append(None)"]
        return list(self._function("arguments", *lines, "return found")(arguments))

    def changed(self, arguments: Arguments) -> set[int]:
        """The paths that lead to other values by now."""
        return {path for path, holds in zip(self._paths, self.outcomes(arguments), strict=True) if holds is False}

    def _function(self, parameters: str, *lines: str) -> Callable[..., Any]:
        """The text has stand-ins for the user's names, which only go into the compiled code's table of names."""
        scope: dict[str, Any] = {}
        exec("\n ".join([f"def check({parameters}):", *lines]), {}, scope)
        code = scope["check"].__code__
        code = code.replace(co_names=tuple(self._names.get(name, name) for name in code.co_names))
        return FunctionType(code, dict(self._constants))


def _spelt(form: str, operands: Sequence[Step]) -> str:
    return form.format(*(step.text for step in operands))
