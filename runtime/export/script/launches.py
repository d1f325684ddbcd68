"""Kernel calls as steps. What a kernel reads from Python's variables is followed too."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glisk.runtime import session
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.export.kernels import Compiler, Exported
from glisk.runtime.export.script.arrays import Arrays
from glisk.runtime.export.script.heap import SMALL, boxed, is_array
from glisk.runtime.export.script.steps import Expression, Launch, Store
from glisk.runtime.export.script.values import Cases, Number, Opaque, StandIn, Unknown, same
from glisk.runtime.launch.arguments import ArrayParameter, Call, MatrixParameter, Parameter, ScalarParameter
from glisk.runtime.launch.kernel import Kernel, key_of
from glisk.runtime.stream import Memory
from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.state.tape import Check, Step, Tape
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.ir.types import FROM_NUMPY

# The guards that hold for any value of the same kind.
_OF_KIND = ("type({0}) is {1}", "{0}.shape ==", "len({0}) ==")


@dataclass
class _Traced:
    exported: Exported
    tape: Tape
    check: Check | None


class Kernels:
    """What lasts from one attempt at a script to the next."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self._traces: dict[object, list[_Traced]] = {}
        # Where NumPy arguments go.
        self.staging: dict[object, Storage] = {}

    def traced(self, kernel: Kernel, arguments: Sequence[Any], call: Call, changing: frozenset[int]) -> _Traced:
        known = self._traces.setdefault((kernel, changing, key_of(call)), [])
        for each in known:
            found = each.check.read(arguments, None) if each.check else ((), ())
            if found and all(a is step.value for a, step in zip(found[0], each.tape.arrays, strict=True)):
                return each
        trace, declaration, check = kernel.trace_for(arguments, call, changing)
        tape = trace.dependencies.tape
        exported = self.compiler.compile(trace, [*declaration.params, *tape.params], declaration.captures.storages)
        known.append(_Traced(exported, tape, check))
        return known[-1]


class Launches(Arrays):
    kernels: Kernels

    def evaluate_form(self, node: ast.expr, names: dict[str, Any]) -> Any:
        raise NotImplementedError

    def launch(self, kernel: Kernel, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        try:
            return self._launch(kernel, kernel.line_up(arguments, keywords))
        except Opaque as error:
            raise self.refusal(error.unknown) from None
        except GliskError as error:
            raise self.refusal(f"`{kernel.__name__}` cannot be compiled for it: {error}") from None

    def _launch(self, kernel: Kernel, pairs: Sequence[tuple[Parameter, Any]]) -> Any:
        call, given, scalars, hosts = Call(), [], list[Expression](), {}
        for parameter, argument in pairs:
            argument, first = self.one(argument), len(call.values)
            is_numeric = isinstance(parameter, ScalarParameter | MatrixParameter)
            if isinstance(parameter, ArrayParameter) and isinstance(argument, np.ndarray):
                hosts[len(call.arrays)] = parameter, argument
                given.append(argument)
            else:
                given.append(self.sample(argument) if is_numeric else self.pinned(argument))
            parameter.collect(given[-1], call)
            is_changing = is_numeric and not self.is_plain(argument)
            scalars += self._spread(argument, len(call.values) - first) if is_changing else call.values[first:]
        traced, read = self._specialised(kernel, given, call)
        exported = traced.exported
        arrays = dict(enumerate(call.arrays)) | dict(exported.captured)
        for slot, (parameter, array) in hosts.items():
            arrays[slot] = self._staged(kernel, parameter, array, slot in exported.arrays)
        self.out.append(Launch(exported, scalars + read, [arrays[slot] for slot in sorted(arrays)], self.line))
        for slot, (_, array) in hosts.items():
            if slot in exported.written:
                self._copy_back(arrays[slot], array)
        return self._returned(exported.trace.result, kernel.__name__)

    def _specialised(self, kernel: Kernel, given: Sequence[Any], call: Call) -> tuple[_Traced, list[Expression]]:
        """The kernel with a scalar for each changing number that it reads, and those numbers."""
        changing = frozenset[int]()
        while True:
            with self.applied():
                traced = self.kernels.traced(kernel, given, call, changing)
            values: dict[Step, Any] = {}
            baked = {
                step.path: value
                for form, (step, *_) in traced.tape.guards
                if self._changes(value := self._value_on_tape(step, given, values), step, form)
            }
            if not baked:
                numbers = (self._value_on_tape(step.operands[1], given, values) for step in traced.tape.scalars)
                counts = (len(step.value) for step in traced.tape.scalars)
                return traced, [x for pair in zip(numbers, counts, strict=True) for x in self._spread(*pair)]
            for path, value in baked.items():
                if path in changing or not (is_array(value) or isinstance(value, Number) and value.count != 2):
                    self.pinned(value)
                    raise Opaque(f"`{kernel.__name__}` reads a container that changes")
            changing = changing.union(baked)

    def _changes(self, value: Any, step: Step, guard: str) -> bool:
        """Whether the guard can fail in some frame."""
        if isinstance(value, Cases | Unknown):
            self.one(value)
        if guard.startswith(_OF_KIND):
            return False
        is_compared_whole = is_array(value) or type(value) in (list, tuple, dict)
        return isinstance(value, StandIn) or is_compared_whole and not self.is_plain(value)

    def _value_on_tape(self, step: Step, arguments: Sequence[Any], values: dict[Step, Any]) -> Any:
        if not step.form:
            return step.value
        if step not in values:
            operands = {x.text: self._value_on_tape(x, arguments, values) for x in step.operands if x.text[0] != "n"}
            is_read = "(" not in step.form and not step.form.startswith("arguments")
            if is_read or any(x.varies or not same(operands.get(x.text, x.value), x.value) for x in step.operands):
                text = step.form.format(*(x.text for x in step.operands))
                tree = ast.parse(text, mode="eval").body
                for node in ast.walk(tree):
                    if isinstance(node, ast.Attribute):
                        node.attr = next((x.value for x in step.operands if x.text == node.attr), node.attr)
                values[step] = self.evaluate_form(tree, operands)
            else:
                values[step] = step.value
        return values[step]

    def _staged(self, kernel: Kernel, parameter: Parameter, array: Any, is_used: bool) -> Storage:
        key = kernel, parameter.name, array.shape, array.dtype
        if key not in self.kernels.staging:
            self.kernels.staging[key] = Storage(session.current(), array.nbytes, f"argument `{parameter.name}`")
        storage = self.kernels.staging[key]
        if is_used and self.is_plain(array):
            self.withheld(storage.write, 0, self.plain(array))
        elif is_used:
            self.out.append(Store(storage, 0, self._spread(array, array.size), FROM_NUMPY[array.dtype], self.line))
        return storage

    def _copy_back(self, storage: Memory, array: Any) -> None:
        if array.size > SMALL:
            return self.spoil(array, self.unknown("a kernel writes to a NumPy array; make that an ndarray"))
        offsets = range(0, array.nbytes, array.itemsize)
        numbers = [self.fetched(storage, each, FROM_NUMPY[array.dtype], "copy") for each in offsets]
        self.overwrite(array, ..., boxed(numbers, array.shape))

    def _returned(self, result: Any, name: str) -> Any:
        if isinstance(result, list):
            return self.born([self._returned(each, name) for each in result])
        if isinstance(result, Struct):
            return self.unknown(f"`{name}` returns a struct; return its members")
        if not isinstance(result, ir.Array):
            return None
        scalar, shape = result.element.scalar, result.element.shape
        offsets = range(0, result.element.size * scalar.numpy.itemsize, scalar.numpy.itemsize)
        numbers = [self.fetched(result, each, scalar, name) for each in offsets]
        return self.array_like(Matrix(np.ones(shape, scalar.numpy)), boxed(numbers, shape)) if shape else numbers[0]
