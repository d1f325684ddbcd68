"""Kernels: compiled once for each kind of arguments, then launched from a plan."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from glisk.runtime import session, stream
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.config import suggest
from glisk.runtime.launch.arguments import Aliases, Call, Declaration, Parameter, TemplateParameter, parameter_for
from glisk.runtime.launch.compiler import collected_after, compile_kernel, sources
from glisk.runtime.launch.plan import Plan
from glisk.runtime.launch.repeats import Repeats, Unsuited
from glisk.runtime.launch.staging import stage, unstage
from glisk.runtime.launch.template_keys import remember
from glisk.transpiler.errors import GliskError, KernelRuntimeTypeError, KernelSyntaxError, refuse
from glisk.transpiler.frontend.function import Function, Kind
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.trace import Trace, trace
from glisk.transpiler.frontend.values.annotations import NDArray
from glisk.transpiler.target import GLSL, LANGUAGES, portable

Key = tuple[Hashable, ...]
ClassT = TypeVar("ClassT", bound=type)

TARGETS = (*LANGUAGES, "ir")

_tracer, _consumers = active_tracer.get, stream.consumers


class CallError(KernelSyntaxError, KernelRuntimeTypeError):
    """A call's arguments do not line up with the kernel's parameters."""


@dataclass(eq=False)
class Variant:
    """One specialisation of a kernel, and the objects that it was compiled for."""

    key: Key
    # By parameter, a way to get each template argument back for as long as it lives.
    templates: dict[str, Callable[[], Any]]
    # Compiled on conditions that the first call's scalars met.
    plan: Plan
    scalars: Sequence[int | float]
    # What the slots after the arguments' are bound to.
    captured: list[Storage]
    # The ndarrays that the kernel reaches other than as arguments, and might be given as arguments too.
    ndarrays: dict[Storage, Contents]
    staging: dict[int, Storage] = field(default_factory=dict)
    # For the calls that break those conditions, once there has been one.
    general: Plan | None = None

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
        return self.general


class Kernel(Function):
    """A function that Python calls and the device runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, Kind.KERNEL)
        self.forget()

    def forget(self) -> None:
        """Drop all that depends on the session."""
        # How many specialisations have been compiled since `init`.
        self.variants = 0
        self._variants: dict[Key, Variant] = {}
        self._parameters: list[Parameter] | None = None
        self._repeats = Repeats([])
        self._takes_keywords = False

    def forget_launches(self) -> None:
        self._repeats.launches.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            repeats = self._repeats
            if len(arguments) == repeats.count and not (keywords or _consumers or _tracer()):
                repeat = repeats.launches.get(repeats.ids(arguments))
                if repeat is not None:
                    try:
                        return repeat.run(arguments)
                    except Unsuited:
                        pass
            return self._call(arguments, keywords)
        except GliskError as error:
            error.__traceback__ = None  # Glisk's own frames would only hide the caller's.
            raise

    def shaders(self, /, *arguments: Any, target: str = "glsl", **keywords: Any) -> list[str]:
        """The source of each task, for a call with these arguments. `target` is "glsl", "vulkan", "metal" or "ir".

        With an array, it is the code that this device would run. With a type in place of each array, such as
        `ti.types.ndarray(ti.f32, ndim=1)`, or for another device's target, it is portable code, and needs no driver.
        """
        if target not in TARGETS:
            raise ValueError(f"`target` is one of {', '.join(TARGETS)}, not {target!r}")
        current, chosen = session.current(), portable(LANGUAGES.get(target, GLSL))
        device = None if any(isinstance(a, NDArray) for a in (*arguments, *keywords.values())) else current.opened
        if device is not None and target in ("ir", device.target.language.name):
            chosen = device.target
        call = Call()
        traced, declaration = self._trace_call(arguments, keywords, call)
        is_whole = device and chosen is device.target and len(call.values) == len(declaration.params)
        return sources(
            compile_kernel(traced.kernel, current.options, chosen, call.values if is_whole else None), target
        )

    @property
    def grad(self) -> Any:
        refuse("autodiff (`kernel.grad`)")

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if _tracer() is not None:
            return super().__call__(*arguments, **keywords)
        if _consumers:
            stream.announce_call()
        parameters = self._prepare() if self._parameters is None else self._parameters
        if keywords or len(arguments) != len(parameters):
            arguments = self._bind(arguments, keywords)
            if not _consumers and (repeat := self._repeats.launches.get(self._repeats.ids(arguments))):
                with suppress(Unsuited):
                    return repeat.run(arguments)
        call = Call()
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.collect(argument, call)
        variant = self._variant(_key(call), arguments, call.values)
        if not variant.ndarrays.keys().isdisjoint(call.arrays):
            variant = self._variant(_key(call, variant.ndarrays), arguments, call.values)
        plan = variant.plan_for(call.values)
        if call.hosts:
            stage(call, plan, variant.staging)
        arrays = call.arrays + variant.captured
        buffers = plan.bind(arrays)
        if not (call.hosts or _consumers):
            self._repeats.remember(plan, buffers, arguments)
        try:
            return plan.launch(call.values, arrays, buffers)
        finally:
            if call.hosts:
                unstage(call, plan, variant.staging)

    def _prepare(self) -> list[Parameter]:
        session.current().kernels.add(self)
        self._parameters = [parameter_for(self.__name__, p.name, p.annotation) for p in self.definition.parameters]
        self._repeats = Repeats(self._parameters)
        return self._parameters

    def _bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        names = [parameter.name for parameter in self.definition.parameters]
        signature = f"`{self.__name__}({', '.join(names)})`"
        if len(arguments) > len(names):
            raise CallError(f"too many arguments: {signature} takes {len(names)}, but got {len(arguments)}")
        given = dict(zip(names, arguments, strict=False))
        for name in keywords:
            if name in given:
                raise CallError(f"{signature} got multiple values for argument `{name}`")
            if name not in names:
                raise CallError(f"{signature} has no parameter `{name}`{suggest(name, names)}")
        given |= keywords
        if missing := [f"`{name}`" for name in names if name not in given]:
            raise CallError(f"{signature} is missing {', '.join(missing)}")
        self._takes_keywords |= bool(keywords)
        return tuple(given[name] for name in names)

    def _templates(self, arguments: Sequence[Any]) -> dict[str, Any]:
        templates = {
            parameter.name: argument
            for parameter, argument in zip(self._parameters or (), arguments, strict=True)
            if isinstance(parameter, TemplateParameter) and not isinstance(argument, Ndarray | NDArray)
        }
        if self.definition.is_method and "self" in templates and not hasattr(templates["self"], "_data_oriented"):
            owner = type(templates["self"]).__name__
            raise KernelSyntaxError(f"`{owner}` has kernels, so it must be decorated with @ti.data_oriented")
        return templates

    def _trace_call(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], call: Call
    ) -> tuple[Trace, Declaration]:
        """Trace a call that will not be launched, in which types may stand for values and arrays."""
        parameters, arguments = self._prepare(), self._bind(arguments, keywords)
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.collect_type(argument, call)
        return self._trace(_key(call), self._templates(arguments))

    def _trace(self, key: Key, templates: dict[str, Any]) -> tuple[Trace, Declaration]:
        declaration = Declaration(key, templates)
        declared = [parameter.declare(declaration) for parameter in self._parameters or ()]
        token = captures.set(declaration.captures)
        try:
            return trace(self, declared, session.current().options), declaration
        finally:
            captures.reset(token)

    def _variant(self, key: Key, arguments: Sequence[Any], scalars: Sequence[int | float]) -> Variant:
        variant = self._variants.get(key)
        if variant is None:
            variant = self._compile(key, self._templates(arguments), scalars)
            self._adopt(variant)
        return variant

    def _adopt(self, variant: Variant) -> None:
        self._variants[variant.key] = variant
        self.variants += 1

    @collected_after()
    def _compile(self, key: Key, templates: dict[str, Any], scalars: Sequence[int | float]) -> Variant:
        start, current, variants = time.perf_counter(), session.current(), self._variants
        current.check_placed()
        traced, declaration = self._trace(key, templates)
        traced.dependencies.functions.pop(self)  # a cycle would keep a dropped kernel's fields alive
        compiled = compile_kernel(traced.kernel, current.options, current.device.target, scalars)
        if current.print_ir:
            print(*sources(compiled, "ir"), sep="\n")
        storages, name = declaration.captures.storages, self.definition.function.__qualname__
        plan = Plan(current, stream.Specialisation(name, traced, compiled, declaration.params, frozenset(storages)))
        captured = [storage for slot, storage in storages.items() if slot >= len(declaration.arrays)]
        remembered = {name: remember(value, lambda _: variants.pop(key, None)) for name, value in templates.items()}
        stream.announce_compiled(plan.code, time.perf_counter() - start)
        return Variant(key, remembered, plan, scalars, captured, declaration.captures.ndarrays)

    def __reduce__(self) -> str:
        return str(self.definition.function.__qualname__)


class BoundKernel(functools.partial[Any]):
    """A kernel that is a method, with its `self`."""

    def shaders(self, /, *arguments: Any, **keywords: Any) -> list[str]:
        assert isinstance(self.func, Kernel)
        return self.func.shaders(*self.args, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)


def _key(call: Call, captured: Mapping[Storage, Contents] = {}) -> Key:
    """The call's key, saying which of its arrays are the same as one another, or as one that the kernel captures."""
    if not captured and len(set(call.arrays)) == len(call.arrays):
        return tuple(call.key)
    firsts = tuple(captured.get(array, call.arrays.index(array)) for array in call.arrays)
    return *call.key, Aliases(firsts)


def kernels_in_use() -> list[Kernel]:
    """Those that have been called in this session."""
    return [each for each in session.current().kernels if isinstance(each, Kernel)]


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a function a kernel: its outermost loops run in parallel on the device."""
    return Kernel(function)


def data_oriented(cls: ClassT) -> ClassT:
    """Let a class have kernels and functions as methods. Each instance has specialisations of its own."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
