"""Traces expressions, and the calls and stores that become launches."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Hashable, Sequence
from functools import reduce
from types import NoneType
from typing import Any

import numpy as np

from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.launch.arguments import ArrayParameter, Call, ScalarParameter, TemplateParameter
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.program import steps, transfers
from glisk.runtime.program.memory import Known, Local, Memory, Place, Scope, Slot, Untraceable, Value
from glisk.runtime.program.routines import PASSING, Frame
from glisk.runtime.program.sites import UNKNOWN, Site, Varied
from glisk.runtime.program.steps import KINDS, Apply, Expression, Input, Literal, Register
from glisk.transpiler import language
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.ir.types import Scalar

# fmt: off
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: operator.not_,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not,
}
# fmt: on
# Functions of numbers that have no effects.
_PURE = {abs, min, max, int, float, bool, round, range, len, np.sqrt, np.abs, np.isnan, np.isinf, np.isfinite}
_PURE |= {each for each in vars(math).values() if callable(each)}
_PURE |= {language.abs, language.sqrt, language.exp, language.log, language.sin, language.cos}
_PURE_IDS = frozenset(map(id, _PURE))
_IMMUTABLE = (*KINDS, str, NoneType, range, np.float32, np.int32, np.int64)


def is_pure(function: object) -> bool:
    return id(function) in _PURE_IDS


def _is_detached(value: object) -> bool:
    """Whether it holds its own numbers, unlike a view of an array's element."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_detached, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, Matrix | Struct) or "_link" not in vars(value)


def _bounds(array: Any) -> tuple[tuple[int, int], ...]:
    contents = array._contents
    return tuple((first, first + n) for first, n in zip(contents.type.starts, contents.shape, strict=True))


def _layout(array: Any) -> Hashable:
    return array._element, len(array.shape)


def _are_alike(first: Any, second: Any) -> bool:
    return bool(first._element is second._element and _bounds(first) == _bounds(second))


def power(base: Any, exponent: Any) -> Any:
    """`**`, where the result has to be a float."""
    result = base**exponent
    if not isinstance(result, float):
        raise ValueError
    return result


class Evaluator(Memory):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.out: list[steps.Step] = []
        self.inputs: dict[Known, int] = {}
        self.registers: dict[Hashable, Register] = {}
        self.sites: dict[Hashable, Site] = {}
        # The known values that arithmetic has made, and that are therefore likely to differ from call to call.
        self.computed: set[Known] = set()

    def exit(self) -> int:
        """The way back to Python at the statement that is being traced."""
        raise NotImplementedError

    def input(self, value: Known) -> int:
        return self.inputs.setdefault(value, len(self.inputs))

    def number(self, value: Value) -> Expression:
        kind = self.kind(value)
        if isinstance(value, list) or kind not in KINDS:
            raise Untraceable
        if not isinstance(value, Known):
            return value
        return Input(self.input(value), kind) if value.form else Literal(value.value, kind)

    def register(self, key: Hashable, kind: type) -> Register:
        return self.registers.setdefault((key, kind), Register(len(self.registers), kind))

    def assign(self, values: dict[Place, Value], everything: bool = False) -> None:
        """All at once. What is computed goes into the place's own register, as does every number with `everything`."""
        moves: dict[Register, Expression] = {}

        def settled(key: Hashable, value: Value) -> Value:
            if isinstance(value, list):
                return [settled((key, k), item) for k, item in enumerate(value)]
            if isinstance(value, Known) and not everything:
                return value
            register = self.register(key, self.kind(value))
            if register != value:
                moves[register] = self.number(value)
            return register

        values = {place: settled(place, value) for place, value in values.items()}
        if moves:
            may_fail = any(isinstance(each, Apply) for each in moves.values())
            self.out.append(steps.Assign(tuple(moves), tuple(moves.values()), self.exit() if may_fail else 0))
        for place, value in values.items():
            self.write(place, value)

    def evaluate(self, scope: Scope, node: ast.AST) -> Value:
        """It changes nothing that Python could see, so Python may still run the whole statement."""
        match node:
            case ast.Constant(value):
                return self.constant(value)
            case ast.Name(name):
                found = self.name(scope, name)
                if name.startswith(PASSING):
                    self.places.pop(Local(scope, name), None)
                return found
            case ast.Attribute(holder, name):
                return self.attribute(self.evaluate(scope, holder), name)
            case ast.Subscript(holder, index):
                return self.item(self.evaluate(scope, holder), self.evaluate(scope, index))
            case ast.Tuple(items):
                return [self.evaluate(scope, item) for item in items]
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.evaluate(scope, operand))
            case ast.BinOp(left, op, right):
                return self.operate(op, self.evaluate(scope, left), self.evaluate(scope, right))
            case ast.Compare(left, ops, others):
                sides = [self.evaluate(scope, side) for side in (left, *others)]
                tests = [self.operate(*each) for each in zip(ops, sides, sides[1:], strict=False)]
                return reduce(lambda first, second: self.apply(operator.and_, first, second), tests)
        raise Untraceable

    def operate(self, op: ast.AST, *operands: Value) -> Value:
        function = _OPERATORS.get(type(op))
        if function in (operator.is_, operator.is_not):
            known = [each for each in operands if isinstance(each, Known)]
            if len(known) == 2:
                return self.call(function, *known)
            if known and self.kind(known[0]) is NoneType:
                return self.constant(function is operator.is_not)
        elif function is not None:
            return self.apply(function, *operands)
        raise Untraceable

    def apply(self, function: Any, *operands: Value) -> Value:
        kinds = list(map(self.kind, operands))
        known = [each for each in operands if isinstance(each, Known)]
        if function is len and kinds in ([list], [dict], [tuple]):
            return self.constant(len(operands[0])) if isinstance(operands[0], list) else self.call(len, *known)
        if len(known) == len(operands) and all(kind in _IMMUTABLE for kind in kinds):
            result = self.call(function, *known)
            if function is range and not self.computed.intersection(known):
                return result
            if any(map(self.is_changeable, known)):
                self.computed.add(result)
            return result
        numbers = tuple(map(self.number, operands))
        kind = type(function(*(kind(1) for kind in kinds)))
        if function is operator.pow and not (kind is int and isinstance(numbers[1], Literal) and numbers[1].value >= 0):
            function = power
        if kind not in KINDS or function in (min, max) and len(set(kinds)) > 1 or function is power and kind is int:
            raise Untraceable  # the kind would depend on the values
        return Apply(function, numbers, kind)

    def is_changeable(self, value: Known) -> bool:
        """Flags, names and missing values are worth a trace for each case. Numbers are not."""
        return bool(value.form) and (value in self.computed or self.kind(value) not in (bool, str, NoneType))

    def items(self, value: Value) -> list[Value]:
        if isinstance(value, list):
            return value
        if not isinstance(value, Known) or self.kind(value) not in (tuple, list):
            raise Untraceable
        return [self.item(value, self.constant(k)) for k in range(self.pinned(self.call(len, value), "=="))]

    def item(self, holder: Value, index: Value) -> Value:
        kind = self.kind(holder)
        if issubclass(kind, NumericArray):
            scalar, indices = self._element(holder, index)
            return self.launch(self.constant(transfers.reader(scalar)), [holder, *indices], {})
        if kind in (tuple, range) and self.kind(index) is int:
            key = self.pinned(index, "==")
            return self.item_of(holder, key) if isinstance(holder, Known) else self.items(holder)[key]
        return self.read(self.item_slot(holder, index))

    def store_element(self, array: Value, index: Value, value: Value) -> None:
        scalar, indices = self._element(array, index)
        self.launch(self.constant(transfers.writer(scalar)), [array, value, *indices], {})

    def transfer(self, name: str, array: Known, argument: Value) -> Value:
        """`fill` or `copy_from`."""
        if name == "fill":
            self.number(argument)
            kernel = transfers.filler(self.pinned(self.attribute_of(array, "dtype")))
        elif isinstance(argument, Known) and self.pinned(self.call(_are_alike, array, argument)):
            kernel = transfers.copier()
        else:
            raise Untraceable
        return self.launch(self.constant(kernel), [array, argument], {})

    def _element(self, array: Value, index: Value) -> tuple[Scalar, list[Value]]:
        """Its type, and its indices, having left if they are outside the array."""
        assert isinstance(array, Known)
        element, rank = self.pinned(self.call(_layout, array), "==")
        kind = self.kind(index)
        indices = [] if kind is NoneType else self.items(index) if kind is tuple else [index]
        if element.shape or rank != len(indices) or rank > transfers.MOST_AXES:
            raise Untraceable
        for axis, each in enumerate(indices):
            if self.kind(each) is not int:
                raise Untraceable
            first, stop = self.items(self.item_of(self.call(_bounds, array), axis))
            inside = self.apply(
                operator.and_, self.apply(operator.le, first, each), self.apply(operator.lt, each, stop)
            )
            self.out.append(steps.Branch(self.number(inside), (), [steps.Leave(self.exit())], self.exit()))
        return element, indices + [self.constant(0)] * (transfers.MOST_AXES - rank)

    def launch(
        self, callee: Known, arguments: Sequence[Value], keywords: dict[str, Value], is_unpacked: bool = False
    ) -> Value:
        """Several results come in a list, which a tuple can only stand for if it `is_unpacked` at once."""
        kernel: Kernel = callee.value
        self.pinned(self.attribute_of(callee, "definition"))
        given: list[Known] = []
        varied: list[Varied] = []
        scalars: list[Expression] = []
        call = Call()
        for parameter, argument in kernel.line_up(arguments, keywords):
            kind = self.kind(argument)
            if isinstance(argument, Register | Apply):
                if not isinstance(parameter, ScalarParameter) or issubclass(kind, float) > parameter.scalar.is_float:
                    raise Untraceable
                varied.append(Varied(len(call.values), parameter))
                scalars.append(Apply(steps.fitted, (argument, Literal(parameter.scalar, Scalar)), kind))
                argument = self.constant(0)
            given.append(known := self._known(argument))
            if not isinstance(parameter, ScalarParameter | ArrayParameter | TemplateParameter):
                if not self.pinned(self.call(_is_detached, known)):
                    raise Untraceable
            parameter.collect(known.value, call)
        if call.hosts:
            raise Untraceable
        bound = self._bind(callee, given, varied)
        habits = self.pinned(self.attribute_of(bound, "habits"), "==")
        if habits.results is None or habits.lists and not is_unpacked:
            raise Untraceable
        number = self.input(bound)
        registers = tuple(self.register(("argument", k), each.kind) for k, each in enumerate(scalars))
        if registers:
            self.out.append(steps.Assign(registers, tuple(scalars), self.exit()))
        kinds = (type(each.numpy.type(0).item()) for each in habits.results)
        results = tuple(self.register(("result", len(self.out), k), kind) for k, kind in enumerate(kinds))
        self.out.append(steps.Launch(number, registers, results, self.exit()))
        return list(results) if habits.lists else results[0] if results else self.constant(None)

    def _known(self, value: Value) -> Known:
        if isinstance(value, list):
            return self.tuple_of(list(map(self._known, value)))
        if not isinstance(value, Known):
            raise Untraceable
        return value

    def _bind(self, kernel: Known, arguments: list[Known], varied: list[Varied]) -> Known:
        """A kernel reads Python's values too, so it is looked up with the stores that the trace has made so far."""
        slots = [place for place in self.places if isinstance(place, Slot)]
        values = [self.places[slot] for slot in slots]
        stored = [
            self.tuple_of([slot.holder, value if isinstance(value, Known) else self.constant(UNKNOWN)])
            for slot, value in zip(slots, values, strict=True)
        ]
        site = self.sites.setdefault((*varied, *slots, *stored), Site(varied, [slot.access for slot in slots]))
        return self.call(Site.bind, self.constant(site), kernel, self.tuple_of(arguments), *stored)
