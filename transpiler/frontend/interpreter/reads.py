"""Recording what a trace reads from Python's variables and objects, on a `Tape`.

A number, a string or a small array is relied on as soon as it is read. An object or a container is only *followed*:
its type is guarded, and the way to it is remembered for whatever is read from it later.
"""

from __future__ import annotations

import enum
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, ItemsView, KeysView, Mapping, Sequence, ValuesView
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.frontend.function import Function
from glisk.transpiler.frontend.interpreter import holders, likeness
from glisk.transpiler.frontend.state.context import active_tracer, current
from glisk.transpiler.frontend.state.tape import Step, Tape, Unrepeatable
from glisk.transpiler.frontend.values import arithmetic, expr
from glisk.transpiler.frontend.values.arrays import Indexable, View
from glisk.transpiler.frontend.values.compound import CompoundType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, is_runtime
from glisk.transpiler.frontend.values.structs import Struct, StructType
from glisk.transpiler.frontend.values.varying import Varying, VaryingArray, pin
from glisk.transpiler.ir.types import Scalar

# Well within what every device takes for one launch.
_MAX_SCALARS = 256
_METHODS = (Function, FunctionType, property, staticmethod, classmethod)
_CONSTANTS = (enum.Enum, frozenset, np.generic, np.dtype, Scalar, CompoundType, BuiltinMethodType, np.ufunc)


class _Underivable(Exception):
    """The host cannot have this value at each call."""


class Reads:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        # By id: each object that is followed, and the way to it.
        self.followed: dict[int, tuple[object, Step]] = {}
        # By id: what stands for each container that has been used whole.
        self.wholes: dict[tuple[int, bool], object] = {}
        # The calls of plain Python whose inputs are recorded already, each with its loans.
        self.exposed: dict[tuple[object, ...], list[Any]] = {}
        self._compared: defaultdict[type, dict[Step, None]] = defaultdict(dict)
        self._supplied: dict[tuple[Step, Scalar], list[ir.Param]] = {}
        self._kernel: FunctionType | None = None

    def way_to(self, value: object) -> Step | None:
        return self.followed[id(value)][1] if id(value) in self.followed else None

    def argument(self, position: int, name: str, value: object) -> None:
        """A template argument. The call's key vouches for it, but not for what it leads to."""
        step = self.tape.step("arguments[{0}]", self.tape.constant(position), value=value, label=name)
        if isinstance(value, MethodType):
            self.take(step, value)
        elif not (likeness.is_data(value) or _is_constant(value) or isinstance(value, View)):
            self.followed.setdefault(id(value), (value, step))

    def enter(self, function: Function) -> None:
        """The trace is about to interpret it."""
        definition, tape = function.definition, self.tape
        if self._kernel is None:
            self._kernel = definition.function
        elif not definition.is_library:
            step = tape.step("{0}.definition", self._root(function), value=definition)
            tape.guard("{0}.revision is {1}", step, tape.constant(definition.revision))
            python = definition.function
            self.followed.setdefault(id(python), (python, tape.step("{0}.function", step, value=python)))
            for k, default in enumerate(python.__defaults__ or ()):
                if type(default) not in holders.ATOMS:
                    self.read("{0}.__defaults__[{1}]", self._root(python), tape.constant(k), value=default, lift=False)

    def _root(self, function: object) -> Step:
        """Held weakly if no path leads to it, since its closure may hold a template argument."""
        if (step := self.way_to(function)) is None:
            reference = self.tape.constant(weakref.ref(function), ("weak", id(function)))
            step = self.tape.step("{0}()", reference, value=function)
            self.followed[id(function)] = function, step
        return step

    def variable(self, function: FunctionType, name: str, value: object, lift: bool = True) -> object:
        """One of the function's globals or closure variables."""
        tape, names = self.tape, function.__code__.co_freevars
        if not holders.is_users(function.__globals__.get("__name__")) or _is_glisk(value):
            return value
        if name not in names:
            step = tape.step("{0}[{1}]", tape.constant(function.__globals__), tape.constant(name), value=value)
        elif function is self._kernel and function.__closure__:
            step = tape.step("{0}.cell_contents", tape.constant(function.__closure__[names.index(name)]), value=value)
        else:
            number = tape.constant(names.index(name))
            step = tape.step("{0}.__closure__[{1}].cell_contents", self._root(function), number, value=value)
        step.label = name
        return self.take(step, value, lift)

    def attribute(self, owner: PythonValue, name: str, value: object, lift: bool = True) -> object:
        """`value` is the attribute, which no plain Python of the user's had to compute."""
        tape, step = self.tape, self.way_to(owner)
        if isinstance(owner, Expr | Varying):
            return value
        if isinstance(owner, super):
            kinds = getattr(owner, "__self_class__").__mro__  # noqa: B009
            later = kinds[kinds.index(getattr(owner, "__thisclass__")) + 1 :]  # noqa: B009
            base = next((kind for kind in later if name in vars(kind)), object)
            member = self.in_body(base, name, lift) if holders.is_users(base.__module__) else value
            return member if isinstance(member, Varying) else value
        struct_type = owner._type if isinstance(owner, Struct) else owner
        if isinstance(struct_type, StructType) and name in struct_type.methods and not name.startswith("__"):
            if name in vars(struct_type.instance_class):
                member = self.in_body(struct_type.instance_class, name, lift)
                if not hasattr(type(member), "__get__"):  # One of a dataclass's constants.
                    return member
        if isinstance(owner, enum.Enum) and name in vars(owner):
            step = tape.constant(owner)
        elif isinstance(owner, ModuleType | type):
            is_users = holders.is_users(owner.__module__ if isinstance(owner, type) else owner.__name__)
            step = tape.constant(owner) if is_users else None
        elif isinstance(owner, Struct):
            if step is not None and name in owner._entries:
                entries = tape.step("{0}._entries", step, value=owner._entries)
                return self.read("{0}[{1}]", entries, tape.constant(name), value=value, lift=lift, label=name)
            if not isinstance(getattr(value, "__func__", None), Function):
                self.whole(owner, lift=False)
            return value
        elif isinstance(owner, Indexable):  # The runtime compares the types and shapes of arrays.
            if step is not None and name in getattr(owner, "_members", ()):
                return self.read("{0}._members[{1}]", step, tape.constant(name), value=value)
            if not isinstance(value, Indexable) and (hasattr(type(owner), name) or name in ("shape", "n", "m")):
                return value
        elif name not in getattr(owner, "__dict__", ()):
            declared = holders.declaration(owner, name)
            is_users = holders.has_methods(owner)
            if is_users and declared is not None and (isinstance(declared, _METHODS) or step is None):
                member = self.member(owner, name, lift)
                return value if hasattr(type(declared), "__get__") else member
            if isinstance(value, MethodType | BuiltinMethodType):
                return value
        return (
            value if step is None else self.read("{0}.{1}", step, tape.name(name), value=value, lift=lift, label=name)
        )

    def member(self, owner: object, name: str, lift: bool = False) -> object:
        """What the object's class has under this name. Looking there is much quicker than binding a method."""
        tape, key = self.tape, self.tape.constant(name)
        if (step := self.way_to(owner)) is not None and hasattr(owner, "__dict__"):
            tape.guard("{1} not in {0}.__dict__", step, key)
        for base in type(owner).__mro__:
            if name in vars(base):
                return self.in_body(base, name, lift)
            tape.guard("{1} not in {0}", self._body(base), key)
        return None

    def in_body(self, kind: type, name: str, lift: bool) -> object:
        key = self.tape.constant(name)
        return self.read("{0}[{1}]", self._body(kind), key, value=vars(kind)[name], lift=lift, label=name)

    def _body(self, kind: type) -> Step:
        return self.tape.constant(vars(kind), ("body", id(kind)))

    def item(self, container: PythonValue, key: object) -> Computed:
        """`container[key]`; NotImplemented unless the container is followed, and Python can do this at each call."""
        step = self.way_to(container)
        if step is None or isinstance(container, Indexable | type) or isinstance(key, slice):
            return NotImplemented
        if isinstance(container, Struct) and isinstance(key, str) and key in container._entries:
            return self.attribute(container, key, container[key])
        if holders.is_users(getattr(holders.declaration(container, "__getitem__"), "__module__", "builtins")):
            return NotImplemented
        try:
            index = self._operand(key)
        except _Underivable:
            return NotImplemented
        label = f"{step.label}_{index.value}" if type(key) in (int, str) and f"_{key}".isidentifier() else step.label
        return self.read("{0}[{1}]", step, index, value=container[index.value], label=label)

    def whole(self, value: PythonValue, lift: bool = True) -> object:
        """Rely on all that a container holds. With `lift`, changing numbers are `Varying` in a copy of it."""
        if id(value) not in self.followed:
            return value
        if (id(value), lift) not in self.wholes:
            self.wholes[id(value), lift] = value  # It may hold itself.
            self.wholes[id(value), lift] = self._contents(self.followed[id(value)][1], value, lift)
        return self.wholes[id(value), lift]

    def _contents(self, step: Step, value: PythonValue, lift: bool) -> object:
        tape = self.tape
        if likeness.is_compared_whole(value):
            self.pin(step, value)
        elif isinstance(value, Struct):
            entries: Any = self.whole(self.read("{0}._entries", step, value=value._entries, label=step.label), lift)
            return value if entries is value._entries else current().own(value._map(lambda key, _: entries[key]))
        elif isinstance(value, Mapping) and not holders.has_methods(value) or isinstance(value, dict):
            if all(type(key) is str for key in value):
                tape.guard("tuple({0}) == {1}", step, tape.constant(tuple(value)))
            else:
                self.whole(self.read("tuple({0})", step, value=tuple(value), lift=False), lift=False)
            items = {key: self._part(step, key, part, lift) for key, part in value.items()}
            if type(value) is dict and any(items[key] is not value[key] for key in items):
                return current().own(items)
            list(map(pin, items.values()))
        elif isinstance(value, KeysView | ValuesView | ItemsView):
            self.whole(self.read("tuple({0})", step, value=tuple(value), lift=False), lift=False)
        elif isinstance(value, (*holders.SEQUENCES, tuple, np.ndarray)):
            tape.guard("len({0}) == {1}", step, tape.constant(len(value)))
            parts = [self._part(step, k, part, lift) for k, part in enumerate(value)]
            if any(new is not old for new, old in zip(parts, value, strict=True)):
                if type(value) in (list, tuple) or hasattr(value, "_make"):
                    kind: Any = type(value)
                    return current().own(getattr(kind, "_make", kind)(parts))
                pin(parts)
        return value

    def _part(self, step: Step, key: object, part: object, lift: bool) -> object:
        index = self.way_to(key) or self.tape.constant(key)
        label = f"{step.label}_{key}" if isinstance(key, int | str) and f"_{key}".isidentifier() else step.label
        return self.whole(self.read("{0}[{1}]", step, index, value=part, lift=lift, label=label), lift)

    def compare(self, value: object) -> None:
        """The trace may ask which object this is, so it must stay apart from the others that are asked about."""
        if (step := self.way_to(value)) is not None and step not in (others := self._compared[type(value)]):
            for other in others:
                self.tape.guard("{0} is not {1}", step, other)
            others[step] = None

    def read(self, form: str, *operands: Step, value: object, lift: bool = True, label: str = "") -> object:
        return self.take(self.tape.step(form, *operands, value=value, label=label), value, lift)

    def take(self, step: Step, value: PythonValue, lift: bool = True) -> object:
        """What the trace is to work with, for a value that `step` has reached."""
        tape = self.tape
        if isinstance(value, Expr | Varying) or isinstance(value, Matrix) and is_runtime(value):
            return value
        if likeness.is_data(value) and lift and step.varies:
            likeness.guard_kind(tape, step, value)
            return (VaryingArray if isinstance(value, Matrix | np.ndarray) else Varying)(tape, step, value)
        if isinstance(value, MethodType):
            self.read("{0}.__func__", step, value=value.__func__)
            self.read("{0}.__self__", step, value=value.__self__, lift=False)
        elif isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | type | None):
            tape.guard("{0}.__name__ == {1}", step, tape.constant(value.__name__))
            self.read("{0}.__self__", step, value=value.__self__, lift=False)
        elif likeness.is_data(value) or _is_constant(value):
            self.pin(step, value)
        elif (first := self.followed.setdefault(id(value), (value, step))[1]) is not step:
            tape.guard("{0} is {1}", step, first)
        elif isinstance(value, Indexable):
            tape.guard("type({0}) is {1}", step, tape.constant(type(value)))
            tape.arrays[step] = None
        else:
            self._follow(step, value)
        return value

    def _follow(self, step: Step, value: PythonValue) -> None:
        is_open = holders.is_record(value) or hasattr(value, "_data_oriented")
        if is_open or isinstance(value, (*_METHODS, *holders.CONTAINERS, tuple, Struct, np.ndarray, functools.partial)):
            self.tape.guard("type({0}) is {1}", step, self.tape.constant(type(value)))
        else:  # There is no seeing into it.
            likeness.guard_object(self.tape, step, value)
        if isinstance(value, property | staticmethod | classmethod):
            inner = "fget" if isinstance(value, property) else "__func__"
            self.read("{0}.{1}", step, self.tape.name(inner), value=getattr(value, inner))

    def pin(self, step: Step, value: object) -> None:
        likeness.guard_value(self.tape, step, value)

    def derive(
        self, function: PythonValue, arguments: Sequence[object], keywords: Mapping[str, object], known: Any = None
    ) -> Computed:
        """Have the host repeat a call at each launch; NotImplemented unless it only computes a Python value.

        It may also pick one of the objects whose ids are `known`, by default those that are followed.
        """
        try:
            callee, given = self._operand(function), list(map(self._operand, arguments))
            named = [(self.tape.constant(key), self._operand(value)) for key, value in keywords.items()]
        except _Underivable:
            return NotImplemented
        tracer, stand_in = current(), current().for_rehearsal()
        token = active_tracer.set(stand_in)
        try:
            value = callee.value(*(step.value for step in given), **{key.value: step.value for key, step in named})
        except Exception:  # If it is the user's mistake, it will come up again.
            return NotImplemented
        finally:
            active_tracer.reset(token)
        if stand_in.call_count or stand_in.builder.close() or not _is_result(value, known or self.followed):
            return NotImplemented
        spelt = [f"{{{k}}}" for k in range(1, 1 + len(given))]
        spelt += [f"**{{{{{{{k}}}: {{{k + 1}}}}}}}" for k in range(1 + len(given), 1 + len(given) + 2 * len(named), 2)]
        operands = callee, *given, *(step for pair in named for step in pair)
        step = self.tape.step(f"{{0}}({', '.join(spelt)})", *operands, value=value)
        step.varies = True
        result = self.whole(self.take(step, value))
        return tracer.own(result) if type(result) is list and id(value) not in (known or ()) else result

    def _operand(self, value: PythonValue) -> Step:
        tape = self.tape
        if isinstance(value, Varying):
            return value._step if value._is_current else tape.constant(value._value)
        if (step := self.way_to(value)) is not None:
            return step
        if type(value) in (list, tuple):
            parts = list(map(self._operand, value))
            form = "".join(f"{{{k}}}, " for k in range(len(parts))).join("[]" if type(value) is list else "()")
            return tape.step(form, *parts, value=type(value)(part.value for part in parts))
        if isinstance(value, MethodType):
            operands = tape.constant(MethodType), self._operand(value.__func__), self._operand(value.__self__)
            return tape.step("{0}({1}, {2})", *operands, value=value)
        if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | type | None):
            return tape.step("{0}.{1}", self._operand(value.__self__), tape.name(value.__name__), value=value)
        if isinstance(value, Expr | Varying) or is_runtime(value):
            raise _Underivable
        if isinstance(value, Matrix | np.ndarray):
            return tape.constant(+value if isinstance(value, Matrix) else value.copy())
        if isinstance(value, slice):
            return tape.step("slice(*{0})", self._operand((value.start, value.stop, value.step)), value=value)
        if likeness.is_data(value) or _is_constant(value):
            return tape.constant(value)
        raise _Underivable

    def supply(self, number: Varying, scalar: Scalar) -> ir.Value:
        """The changing value as scalars of the launch."""
        tape, step = self.tape, number._step
        shape = np.shape(number._value)
        if (step, scalar) not in self._supplied:
            convert = arithmetic.host_conversion(scalar)
            values = convert(number._value)
            if len(tape.params) + len(values) > _MAX_SCALARS:
                raise Unrepeatable("the kernel reads too many changing numbers")
            names = ("_".join(map(str, (step.label, *index))) for index in np.ndindex(shape))
            params = [ir.Param(scalar, tape.first_slot + len(tape.params) + k, name=x) for k, x in enumerate(names)]
            tape.scalars.append(tape.step("{0}({1})", tape.constant(convert), step, value=values))
            tape.params += params
            self._supplied[step, scalar] = params
        params = self._supplied[step, scalar]
        return current().builder.make(shape, params) if shape else params[0]

    # For `Varying`, which lies below run-time values.
    at_run_time: Callable[..., Expr] = staticmethod(expr.to_expr)
    apply_at_run_time: Callable[..., Expr] = staticmethod(expr.apply)


def _is_constant(value: object) -> bool:
    """Whether nothing that is read from it can change, or is another's to watch."""
    if isinstance(value, Function | FunctionType):
        function = value.definition.function if isinstance(value, Function) else value
        return not holders.is_users(function.__globals__.get("__name__")) and not hasattr(function, "__wrapped__")
    if callable(value) and type(value).__module__.startswith("numpy") or value is Ellipsis:
        return not isinstance(value, np.vectorize)
    return type(value) in holders.ATOMS or isinstance(value, (*_CONSTANTS, type, ModuleType)) or _is_c_method(value)


def _is_c_method(value: object) -> bool:
    return type(value) is type(list.append)


def _is_glisk(value: object) -> bool:
    """Nearly every kernel mentions `ti`, and most would otherwise need no check at all."""
    return isinstance(value, ModuleType) and value.__name__ == "glisk"


def _is_result(value: object, known: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_result(part, known) for part in value)
    if isinstance(value, Expr) or is_runtime(value):
        return False
    return likeness.is_data(value) or isinstance(value, str | bool | np.bool_ | enum.Enum) or id(value) in known
