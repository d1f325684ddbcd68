"""What the tape and forward mode share: taking over calls, and knowing which memory varies."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from glisk.runtime import session, stream
from glisk.runtime.arrays import twins
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.code import Pieces, pieces_of
from glisk.runtime.autodiff.host_steps import HostUpdate
from glisk.runtime.autodiff.mirrors import Mirrors
from glisk.runtime.autodiff.numbers import Followed, Parents, is_followed, plain
from glisk.runtime.autodiff.timeline import Scalars
from glisk.runtime.autodiff.tracks import Track
from glisk.runtime.launch.arguments import Call, ScalarParameter
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.launch.plan import Plan
from glisk.runtime.launch.repeats import Unsuited
from glisk.transpiler import ir
from glisk.transpiler.autodiff.parts import Part
from glisk.transpiler.autodiff.rules import NotDifferentiable
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.frontend.trace import map_result, result_value
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.frontend.values.iteration import grouped


@Kernel
def copy_from(target: Template(), source: Template()):  # type: ignore[no-untyped-def, valid-type]
    for index in grouped(target):
        target[index] = source[index]


class Placed(NamedTuple):
    """A task, with the memory of its arrays and of their derivatives."""

    pieces: Pieces
    part: Part
    memory: dict[ir.Array, Storage]


class Prepared(NamedTuple):
    """How to make a call, given its scalars."""

    plan: Plan
    steps: Sequence[Any]
    # Whether the steps leave the result in the pieces' memory, and not in the plan's.
    pieces: Pieces | None


class Following(stream.Differentiator):
    kind: twins.Kind

    def __init__(self, uses_twins: bool = True) -> None:
        self.session, self.is_open, self.uses_twins = session.current(), False, uses_twins
        # For all the memory that varies, where its derivative lies. Without a twin of the user's, that is ours.
        self.derivatives: dict[Storage, Storage] = {}
        self.hidden: set[Storage] = set()
        # The hidden ones whose adjoints may be other than zero.
        self.reached: set[Storage] = set()
        # Memory that holds derivatives, and so is no part of the state.
        self.apart: set[Storage] = set()
        self.mirrors = Mirrors(self)
        self.tracks: dict[Storage, Track] = {}
        self.turns = 0
        # The gradients that a `kernel.grad` has changed meanwhile.
        self._gradients: set[Storage] = set()
        # Why calls have no derivatives for now, if they have none.
        self.silence: Literal["", "constant", "custom"] = ""
        self._revision = -1
        self.prepared: dict[Hashable, Prepared] = {}
        # Whether the code that is running is Glisk's own, and not the program's.
        self.is_busy = False

    def open(self) -> None:
        require_none_open()
        self.is_open, stream.differentiator = True, self
        stream.subscribe(self)

    def close(self) -> None:
        self.is_open, stream.differentiator = False, None
        stream.unsubscribe(self)
        self.prepared.clear()

    def release(self) -> None:
        """Its parts refer back to it, so its memory would otherwise wait for the cycle collector."""
        vars(self).clear()
        self.is_open = False

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Around commands that are not the program's."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = was_busy

    def learn_twins(self) -> None:
        if self._revision != twins.revision:
            self._revision = twins.revision
            for storage, twin in twins.twins(self.kind).items():
                self.apart.add(twin.storage)
                if self.uses_twins:
                    self.derivatives.setdefault(storage, twin.storage)
            self.prepared.clear()

    def vary(self, storage: Storage) -> Storage:
        """Its derivative's memory, which is made if there is none."""
        if storage not in self.derivatives:
            self.derivatives[storage] = Storage(self.session, storage.size, f"the derivative of {storage.label}")
            self.hidden.add(storage)
            self.prepared.clear()
        return self.derivatives[storage]

    def track(self, storage: Storage) -> Track:
        return self.tracks.get(storage) or self.tracks.setdefault(storage, Track(storage))

    def cuts_off(self, command: HostUpdate) -> bool:
        """Whether derivatives stop at it. Until a kernel has touched that place, the host is only setting an input."""
        assert isinstance(command.target, Storage)
        track = self.track(command.target)
        return bool(track.touched & track.slabs_at(command.offset, command.size)) and not self.silence

    def copy(self, target: Any, source: Any) -> None:
        copy_from(target, source)

    def on_command(self, command: stream.Command) -> None:
        if not self.is_busy and isinstance(command, HostUpdate):
            self.learn_twins()
            if command.target not in self.apart:
                with self.unseen():
                    self.on_update(command)

    def call(self, kernel: Kernel, arguments: Sequence[Any]) -> Any:
        was_busy, self.is_busy = self.is_busy, True
        try:
            if Followed not in map(type, arguments):
                try:
                    repeat, scalars = kernel.repeat_for(arguments)
                    prepared = self.prepared[repeat, self.silence]
                except (Unsuited, KeyError):
                    pass
                else:
                    return self._make(prepared, scalars)
            return self._call_afresh(kernel, arguments)
        finally:
            self.is_busy = was_busy

    def _call_afresh(self, kernel: Kernel, given: Sequence[Any]) -> Any:
        arguments = list(map(plain, given))
        call, plan, scalars, arrays = kernel.resolve(arguments)
        self.learn_twins()
        if call.hosts:
            arrays[: len(call.arrays)] = self.mirrors.stage(call, plan)
        inputs = {} if self.silence else _followed_scalars(kernel, given)
        key = plan, *arrays, *inputs, self.silence
        known = len(self.derivatives)
        is_repeated = key in self.prepared
        prepared = self.prepared.get(key) or self._prepare(plan, scalars, arrays, tuple(inputs))
        if known == len(self.derivatives):  # Otherwise more of what it reads may vary next time.
            self.prepared[key] = prepared
            if is_repeated and not (call.hosts or inputs):
                kernel.look_up(arguments)
                with suppress(Unsuited):
                    self.prepared[kernel.repeat_for(arguments)[0], self.silence] = prepared
        for slot, number in inputs.items():
            self.on_input(
                number, self.vary(pieces_of(plan).storage(pieces_of(plan).input(slot))), plan.code.params[slot]
            )
        try:
            return self._make(prepared, scalars)
        finally:
            if call.hosts:
                self.mirrors.unstage(call, plan)

    def _prepare(self, plan: Plan, scalars: Scalars, arrays: Sequence[Storage], inputs: tuple[int, ...]) -> Prepared:
        pieces, placed = pieces_of(plan), []
        is_silent = self.silence or plan.code.trace.kernel.is_derived
        if not self.silence:
            self._check_order(plan.code, arrays)
        for number, used in enumerate(pieces.arrays):
            memory = {x: pieces.storage(x) if x.slot is None else arrays[x.slot] for x in used}
            varied = frozenset(() if is_silent else (x for x in used if memory[x] in self.derivatives))
            part = pieces.part(number, varied, inputs)
            memory |= {array: pieces.storage(array) for array in map(pieces.input, inputs)}
            memory |= {twin: self.vary(memory[array]) for array, twin in part.twins.items()}
            placed.append(Placed(pieces, part, memory))
        return self.prepare(plan, scalars, arrays, placed)

    def _check_order(self, code: stream.Specialisation, arrays: Sequence[Storage]) -> None:
        """A `kernel.grad` has no derivative of its own, so nothing that has one may use its results."""
        if code.trace.kernel.is_derived:
            if new := {arrays[slot] for slot in code.written if isinstance(slot, int)} - self._gradients:
                self._gradients |= new
                self.prepared.clear()
        elif self._gradients and any(arrays[slot] in self._gradients for slot in code.read if isinstance(slot, int)):
            raise NotDifferentiable(
                "this kernel reads what a `kernel.grad` has just computed, which would take a second derivative\n"
                "To treat that as a constant, call the `grad` under `ti.ad.no_grad`.",
                code.trace.kernel.position,
            )

    def _make(self, prepared: Prepared, scalars: Scalars) -> Any:
        plan, steps, pieces = prepared
        result = self.run(steps, scalars, plan.draw_seeds(scalars) if plan.seeded else ())
        if pieces is None or plan.code.trace.result is None:
            return result
        return map_result(plan.code.trace.result, lambda array: self._result(pieces, array))

    def _result(self, pieces: Pieces, array: ir.Array) -> Any:
        storage, trace = pieces.storage(array), pieces.code.trace
        value = result_value(array, storage.read(0, array.element.size, array.element.scalar.numpy))
        if storage not in self.derivatives or self.silence:
            return value
        if array.element.shape:
            raise NotDifferentiable(
                "a derivative cannot follow a vector or matrix that a kernel returns\n"
                "Return its components, or store it in a field; or call the kernel under `ti.ad.no_grad`.",
                trace.kernel.position,
            )
        return self.on_result(value, storage, array)

    def prepare(self, plan: Plan, scalars: Scalars, arrays: Sequence[Storage], placed: Sequence[Placed]) -> Prepared:
        raise NotImplementedError

    def run(self, steps: Sequence[Any], scalars: Scalars, seeds: Sequence[int]) -> Any:
        """Gives the plan's result, if the plan itself is run."""
        raise NotImplementedError

    def on_update(self, command: HostUpdate) -> None:
        """The host is about to set some of the state."""
        raise NotImplementedError

    def on_input(self, number: Followed, derivative: Storage, param: ir.Param) -> None:
        raise NotImplementedError

    def on_result(self, value: float, storage: Storage, array: ir.Array) -> Followed:
        raise NotImplementedError

    def derive(self, value: float, parents: Parents) -> Followed:
        raise NotImplementedError


def require_none_open() -> None:
    if stream.differentiator is not None:
        raise KernelRuntimeError("a tape or forward mode is open already, and they cannot be nested")


def _followed_scalars(kernel: Kernel, arguments: Sequence[Any]) -> dict[int, Followed]:
    """By their slots."""
    call, found = Call(), {}
    for parameter, argument in (
        zip(kernel.parameters, arguments, strict=True) if any(map(is_followed, arguments)) else ()
    ):
        if is_followed(argument):
            if not isinstance(parameter, ScalarParameter):
                raise parameter.refusal("is a result that has a derivative, so it must be annotated as a float")
            found[len(call.values)] = argument
        parameter.collect(plain(argument), call)
    return found
