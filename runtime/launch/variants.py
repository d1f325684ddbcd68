"""A kernel's specialisations for one kind of arguments, and which of them suits Python's values as they are now."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, ref

from glisk.runtime.arrays.fields import StructField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.arrays.trees import SNode
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.compiler import compile_kernel
from glisk.runtime.launch.plan import Plan
from glisk.transpiler.errors import GliskError, KernelRuntimeError
from glisk.transpiler.frontend.state.context import Dependencies
from glisk.transpiler.frontend.state.tape import Arguments, Check
from glisk.transpiler.position import Position

T = TypeVar("T")
Key = tuple[Hashable, ...]

# For one key. Beyond that, the one that has gone longest without a call is dropped.
MAX_VARIANTS = 32
# With more changing numbers than this, a trace that fails is not tried again for each of them.
_MAX_RETRIES = 32


class Match(NamedTuple):
    """A variant, and what Python's values give it to launch with."""

    variant: Variant
    # The arrays that its check has reached.
    reached: Sequence[object]
    # What the slots after the arguments' are bound to.
    captured: list[Storage]
    scalars: Sequence[int | float]


class Variant:
    """One specialisation. It keeps none of the user's arrays or objects alive, and serves others that are alike."""

    def __init__(
        self,
        plan: Plan,
        check: Check | None,
        dependencies: Dependencies,
        call: Call,
        captured: Sequence[Storage],
        templates: Iterable[object],
    ) -> None:
        # Compiled on conditions that the first call's scalars met.
        self.plan, self.check = plan, check
        # For the calls that break those conditions, once there has been one.
        self.general: Plan | None = None
        # As `Captures.no_gradient`.
        self.no_gradient: tuple[str, Position | None] | None = None
        self.staging: dict[int, Storage] = {}
        # For hot reload: the call that it was made for.
        self._values = call.values
        self._given = [ref(each) if isinstance(each, Storage) else None for each in call.arrays]

        self._kinds, storages = _describe(step.value for step in dependencies.tape.arrays)
        others = [storage for storage in captured if storage not in storages]
        if not set(others) <= set(_describe(templates)[1]):
            others += storages  # There is no telling how the kernel got at one, so none may be replaced.
        self._fixed = list(map(ref, others))
        storages += others
        self._sources = list(map(storages.index, captured))
        self._pattern = _pattern([*call.arrays, *storages])

    def match(self, arguments: Arguments, call: Call) -> Match | None:
        found = ((), ()) if self.check is None else self.check.read(arguments, None)
        if found is None:
            return None
        reached, scalars = found
        if not reached and not self._fixed:
            return Match(self, reached, [], scalars)
        kinds, storages = _describe(reached)
        fixed: list[Any] = [each() for each in self._fixed]
        storages += fixed
        if kinds != self._kinds or None in fixed or _pattern([*call.arrays, *storages]) != self._pattern:
            return None
        return Match(self, reached, [storages[k] for k in self._sources], scalars)

    def first_call(self) -> Call:
        """The call that it was compiled for, with stand-ins for the arrays that have gone."""
        call = Call()
        call.values = self._values
        call.arrays = [each and each() or first for each, first in zip(self._given, self._pattern, strict=False)]
        return call

    @property
    def plans(self) -> list[Plan]:
        return [self.plan] if self.general is None else [self.plan, self.general]

    def plan_for(self, scalars: Sequence[int | float]) -> Plan:
        if self.plan.suits is None or self.plan.suits(scalars):
            return self.plan
        if self.general is None:
            current, code = self.plan.session, self.plan.code
            compiled = compile_kernel(code.trace.kernel, current.options, current.device.target, ())
            self.general = Plan(current, replace(code, compiled=compiled))
            self.general.draws = self.plan.draws
        return self.general


@dataclass(eq=False)
class Family:
    """The variants for one key."""

    key: Key
    # By position, a way to get each template argument back for as long as it lives.
    templates: dict[int, Callable[[], Any]]
    # The latest to be used comes first. The list is replaced, and never changed.
    variants: list[Variant] = field(default_factory=list)
    # The paths to Python's values that have been seen to change.
    changing: frozenset[int] = frozenset()

    def match(self, arguments: Arguments, call: Call) -> Match | None:
        for variant in self.variants:
            if match := variant.match(arguments, call):
                if variant is not self.variants[0]:
                    self.put_first(variant)
                return match
        return None

    def put_first(self, variant: Variant, replaced: Sequence[Variant] = ()) -> None:
        others = (each for each in self.variants if each is not variant and each not in replaced)
        self.variants = [variant, *others][:MAX_VARIANTS]

    def changing_now(self, arguments: Arguments) -> frozenset[int]:
        check = self.variants[0].check
        return self.changing if check is None else self.changing | check.changed(arguments)


def with_most_of(changing: frozenset[int], trace: Callable[[frozenset[int]], T]) -> T:
    """Trace with as many of the changing numbers as can be left until the launch. The others are constants."""
    if changing:
        with suppress(GliskError):
            return trace(changing)
    best, kept = trace(frozenset()), frozenset[int]()
    for path in changing if 1 < len(changing) <= _MAX_RETRIES else ():
        with suppress(GliskError):
            best, kept = trace(kept | {path}), kept | {path}
    return best


def _pattern(arrays: Sequence[Hashable]) -> list[int]:
    """For each array, the first that it is."""
    firsts: dict[Hashable, int] = {}
    return [firsts.setdefault(array, k) for k, array in enumerate(arrays)]


_described: WeakKeyDictionary[Any, tuple[Hashable, list[Storage]]] = WeakKeyDictionary()


def forget_description(array: object) -> None:
    """Call when hot reload has given it another size or type."""
    _described.pop(array, None)


def _describe(values: Iterable[object]) -> tuple[list[Hashable], list[Storage]]:
    """Of the arrays among them: all that a kernel compiles in, and their memory."""
    kinds: list[Hashable] = []
    storages: list[Storage] = []
    for value in values:
        if isinstance(value, SNode):
            kind, memory = value._description()
            kinds.append(kind)
            storages += memory
            continue
        if isinstance(value, NumericArray | StructField):
            with suppress(KernelRuntimeError):  # It is not placed yet, so no kernel has used it.
                kind, memory = _described.get(value) or _described.setdefault(value, _describe_one(value))
                kinds.append(kind)
                storages += memory
                continue
        kinds.append(None)
    return kinds, storages


def _describe_one(array: Any) -> tuple[Hashable, list[Storage]]:
    if not isinstance(array, StructField):
        if array._is_virtual:
            return array._description()  # type: ignore[no-any-return]
        contents = array._contents
        return _shared((contents.type, contents.shape, contents.component, contents.texture)), [contents.storage]
    kinds, storages = zip(*map(_describe_one, array._members.values()), strict=True)
    behaviour = array._type if array._type.methods else None
    return (behaviour, tuple(array._members), kinds), [each for memory in storages for each in memory]


@lru_cache(maxsize=1024)
def _shared(kind: Hashable) -> Hashable:
    """One object for equal kinds, which are then quick to compare."""
    return kind
