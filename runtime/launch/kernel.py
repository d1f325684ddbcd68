"""Kernels: compiled once for each kind of arguments, then launched from a plan."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from glisk.runtime import session, stream
from glisk.runtime.arrays import twins
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.collector import collected_after
from glisk.runtime.config import suggest
from glisk.runtime.launch.arguments import Aliases, Call, Declaration, Parameter, TemplateParameter, parameter_for
from glisk.runtime.launch.compiler import compile_kernel, sources
from glisk.runtime.launch.gradients import gradient_of
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.launch.repeats import Repeat, Repeats, Unsuited
from glisk.runtime.launch.seeds import Draws
from glisk.runtime.launch.staging import stage, unstage
from glisk.runtime.launch.template_keys import remember
from glisk.runtime.launch.variants import Family, Key, Match, Variant, with_most_of
from glisk.transpiler.errors import GliskError, KernelRuntimeTypeError, KernelSyntaxError, NotSupported, refuse
from glisk.transpiler.frontend.function import Definition, Function, Kind
from glisk.transpiler.frontend.state.context import Dependencies, active_tracer
from glisk.transpiler.frontend.state.tape import Check
from glisk.transpiler.frontend.trace import Trace, trace
from glisk.transpiler.frontend.values.annotations import NDArray
from glisk.transpiler.position import Position
from glisk.transpiler.target import GLSL, LANGUAGES, portable

ClassT = TypeVar("ClassT", bound=type)
Traced = tuple[Trace, Declaration, Check | None]

TARGETS = (*LANGUAGES, "ir")

_tracer, _consumers = active_tracer.get, stream.consumers


class CallError(KernelSyntaxError, KernelRuntimeTypeError):
    """A call's arguments do not line up with the kernel's parameters."""


class Kernel(Function):
    """A function that Python calls and the device runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, Kind.KERNEL)
        self.forget()

    def forget(self) -> None:
        """Drop all that depends on the session."""
        # How many specialisations have been compiled since `init`.
        self.variants = 0
        self._families: dict[Key, Family] = {}
        self._parameters: list[Parameter] | None = None
        self._repeats = Repeats([])
        # For each key, if the kernel draws random numbers and has a gradient.
        self._draws: dict[Key, Draws] = {}

    def _follow(self, newer: Function) -> None:
        super()._follow(newer)
        self.forget()
        self.grad.forget()

    def forget_launches(self) -> None:
        self._repeats.launches.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            repeats = self._repeats
            if keywords and len(arguments) + len(keywords) == repeats.count and not _tracer():
                try:
                    arguments += tuple(map(keywords.__getitem__, repeats.names[len(arguments) :]))
                    keywords = {}
                except KeyError:
                    pass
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
        """The source of each task, for a call with these arguments. `target` is a language, such as "wgsl", or "ir".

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

    @functools.cached_property
    def grad(self) -> Kernel:
        """A kernel with the same arguments, which moves gradients from what this one writes to what it reads."""
        return Gradient(self)

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if _tracer() is not None:
            return super().__call__(*arguments, **keywords)
        if _consumers:
            stream.announce_call()
        parameters = self.parameters
        if differentiator := stream.differentiator:
            is_plain = not keywords and len(arguments) == len(parameters)
            return differentiator.call(self, arguments if is_plain else self._bind(arguments, keywords))
        if keywords or len(arguments) != len(parameters):
            arguments = self._bind(arguments, keywords)
        call, match = self._match(parameters, arguments)
        variant, scalars = match.variant, [*call.values, *match.scalars]
        plan = variant.plan_for(scalars)
        if call.hosts:
            stage(call, plan, variant.staging)
        arrays = call.arrays + match.captured
        buffers = plan.bind(arrays)
        if not (call.hosts or _consumers):
            self._repeats.remember(plan, buffers, arguments, match)
        try:
            return plan.launch(scalars, arrays, buffers)
        finally:
            if call.hosts:
                unstage(call, plan, variant.staging)

    def _match(self, parameters: Sequence[Parameter], arguments: Sequence[Any]) -> tuple[Call, Match]:
        call = Call()
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.collect(argument, call)
        key = key_of(call)
        family = self._families.get(key)
        match = family and family.match(arguments, call) or self._specialise(key, arguments, call)
        if stream.differentiator and match.variant.no_gradient:
            _refuse_gradient(*match.variant.no_gradient)
        return call, match

    def line_up(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[tuple[Parameter, Any]]:
        """Each parameter, with its argument."""
        return list(zip(self.parameters, self._bind(arguments, keywords), strict=True))

    def repeat_for(self, arguments: Sequence[Any]) -> tuple[Repeat, list[int | float]]:
        """The earlier launch that a call would repeat, and its scalars. Raises `Unsuited` if there is none."""
        repeat = self._repeats.launches.get(self._repeats.ids(arguments))
        if repeat is None:
            raise Unsuited
        return repeat.resolve(arguments)

    def look_up(self, arguments: Sequence[Any]) -> tuple[Plan, list[int | float], list[Storage], Buffers]:
        """What a call without NumPy arrays would launch."""
        call, match = self._match(self.parameters, arguments)
        scalars, arrays = [*call.values, *match.scalars], call.arrays + match.captured
        plan = match.variant.plan_for(scalars)
        buffers = plan.bind(arrays)
        with suppress(Unsuited):
            if self.repeat_for(arguments)[0].plan is plan:
                return plan, scalars, arrays, buffers
        self._repeats.remember(plan, buffers, arguments, match)
        return plan, scalars, arrays, buffers

    def resolve(self, arguments: Sequence[Any]) -> tuple[Call, Plan, list[int | float], list[Storage]]:
        """Likewise with any arrays. Those of other libraries still have their stand-ins."""
        call, match = self._match(self.parameters, arguments)
        scalars = [*call.values, *match.scalars]
        return call, match.variant.plan_for(scalars), scalars, call.arrays + match.captured

    @property
    def parameters(self) -> list[Parameter]:
        return self._prepare() if self._parameters is None else self._parameters

    def _prepare(self) -> list[Parameter]:
        session.current().kernels.add(self)
        self._parameters = [parameter_for(self.__name__, p.name, p.annotation) for p in self.definition.parameters]
        self._repeats = Repeats(self._parameters, [each.name for each in self.definition.parameters])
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
        return tuple(given[name] for name in names)

    def _templates(self, arguments: Sequence[Any]) -> dict[int, Any]:
        templates = {
            position: argument
            for position, (parameter, argument) in enumerate(zip(self._parameters or (), arguments, strict=True))
            if isinstance(parameter, TemplateParameter) and not isinstance(argument, Ndarray | NDArray)
        }
        has_self = self.definition.is_method and 0 in templates and self.definition.parameters[0].name == "self"
        if has_self and not hasattr(templates[0], "_data_oriented"):
            owner = type(templates[0]).__name__
            raise KernelSyntaxError(f"`{owner}` has kernels, so it must be decorated with @ti.data_oriented")
        return templates

    def _trace_call(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], call: Call
    ) -> tuple[Trace, Declaration]:
        """Trace a call that will not be launched, in which types may stand for values and arrays."""
        parameters, arguments = self._prepare(), self._bind(arguments, keywords)
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.collect_type(argument, call)
        return self._trace(key_of(call), self._templates(arguments))

    def _trace(
        self, key: Key, templates: dict[int, Any], changing: frozenset[int] = frozenset()
    ) -> tuple[Trace, Declaration]:
        parameters = self._parameters or []
        declaration = Declaration(key, {parameters[position].name: value for position, value in templates.items()})
        declared = [parameter.declare(declaration) for parameter in parameters]
        token = captures.set(declaration.captures)
        try:
            traced = trace(self, declared, session.current().options, changing, len(declaration.params))
            if declaration.captures.lowerings:
                traced = replace(traced, kernel=declaration.captures.lowered(traced.kernel))
            return traced, declaration
        finally:
            captures.reset(token)

    def _specialise(self, key: Key, arguments: Sequence[Any], call: Call) -> Match:
        """Compile for Python's values as they are now. If that fails, nothing has changed."""
        families, templates = self._families, self._templates(arguments)
        if (family := families.get(key)) is None:
            remembered = {k: remember(value, lambda _: families.pop(key, None)) for k, value in templates.items()}
            family, changing = Family(key, remembered), frozenset[int]()
        else:
            changing = family.changing_now(arguments)
        match = self._compile(key, templates, call, changing)
        family.changing = changing
        self._adopt(family, match.variant)
        families[key] = family
        return match

    def _adopt(self, family: Family, variant: Variant, replaced: Sequence[Variant] = ()) -> None:
        family.put_first(variant, replaced)
        self.variants += 1

    def trace_for(self, arguments: Sequence[Any], call: Call, changing: frozenset[int]) -> Traced:
        """Trace a call whose arguments have been collected, without compiling it for this device."""
        return self._trace_varying(key_of(call), self._templates(arguments), call, changing)

    def _trace_varying(self, key: Key, templates: dict[int, Any], call: Call, changing: frozenset[int]) -> Traced:
        def attempt(varying: frozenset[int]) -> Traced:
            traced, declaration = self._trace(key, templates, varying)
            if not declaration.captures.ndarrays.keys().isdisjoint(call.arrays):
                traced, declaration = self._trace(
                    _aliased(key, call, declaration.captures.ndarrays), templates, varying
                )
            return traced, declaration, traced.dependencies.tape.finish(templates)

        return with_most_of(changing, attempt)

    @collected_after()
    def _compile(self, key: Key, templates: dict[int, Any], call: Call, changing: frozenset[int]) -> Match:
        start, current = time.perf_counter(), session.current()
        current.check_placed()

        traced, declaration, check = self._trace_varying(key, templates, call, changing)
        dependencies, tape = traced.dependencies, traced.dependencies.tape
        scalars = [number for step in tape.scalars for number in step.value]
        compiled = compile_kernel(traced.kernel, current.options, current.device.target, [*call.values, *scalars])
        if current.print_ir:
            print(*sources(compiled, "ir"), sep="\n")
        storages, name = declaration.captures.storages, self.qualified_name
        traced = replace(traced, dependencies=Dependencies())  # they hold the user's objects
        params = [*declaration.params, *tape.params]
        code = stream.Specialisation(
            name, traced, compiled, params, frozenset(storages), declaration.captures.supervisor
        )
        plan = Plan(current, code)
        if plan.seeded:
            self._arrange_draws(plan, key, declaration)
        captured = [storage for slot, storage in storages.items() if slot >= len(declaration.arrays)]
        variant = Variant(plan, check, dependencies, call, captured, templates.values())
        variant.no_gradient = declaration.captures.no_gradient
        stream.announce_compiled(plan.code, time.perf_counter() - start)
        return Match(variant, [step.value for step in tape.arrays], captured, scalars)

    def _arrange_draws(self, plan: Plan, key: Key, declaration: Declaration) -> None:
        if declaration.grads or not twins.twins("grad").keys().isdisjoint(declaration.captures.arrays):
            plan.draws = self._draws_for(plan, key, declaration).fresh

    def _draws_for(self, plan: Plan, key: Key, declaration: Declaration) -> Draws:
        return self._draws.setdefault(
            key, Draws(plan.session, len(declaration.params), plan.code.trace.kernel.position)
        )

    @property
    def qualified_name(self) -> str:
        return self.definition.function.__qualname__

    def __reduce__(self) -> str:
        return self.qualified_name


class Gradient(Kernel):
    """A kernel's `grad`. It is traced from the same code, and starts afresh when that, or a field's `grad`, is new."""

    def __init__(self, primal: Kernel) -> None:
        self._primal, self.kind = primal, primal.kind
        self.__name__, self.__doc__ = primal.__name__, primal.__doc__
        self._made_for: object = None
        self.forget()

    @property
    def definition(self) -> Definition:  # type: ignore[override]
        return self._primal.definition

    @property
    def qualified_name(self) -> str:
        return f"{self._primal.qualified_name}.grad"

    @property
    def grad(self) -> NoReturn:
        refuse("second derivatives (`kernel.grad.grad`)")

    @property
    def parameters(self) -> list[Parameter]:
        if self._made_for != (now := (self.definition.revision, twins.revision)):
            self.forget()
            self._made_for = now
        return super().parameters

    def _trace(
        self, key: Key, templates: dict[int, Any], changing: frozenset[int] = frozenset()
    ) -> tuple[Trace, Declaration]:
        traced, declaration = super()._trace(key, templates, changing)
        if declaration.captures.no_gradient:
            _refuse_gradient(*declaration.captures.no_gradient)
        traced = gradient_of(traced, declaration)
        for lowering in declaration.captures.lowerings.values():
            traced = replace(traced, kernel=lowering.for_gradient(traced.kernel))
        return traced, declaration

    def _arrange_draws(self, plan: Plan, key: Key, declaration: Declaration) -> None:
        plan.draws = self._primal._draws_for(plan, key, declaration).again


class BoundKernel(functools.partial[Any]):
    """A kernel that is a method, with its `self`."""

    def shaders(self, /, *arguments: Any, **keywords: Any) -> list[str]:
        assert isinstance(self.func, Kernel)
        return self.func.shaders(*self.args, *arguments, **keywords)

    @property
    def grad(self) -> BoundKernel:
        assert isinstance(self.func, Kernel)
        return BoundKernel(self.func.grad, *self.args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)


def _refuse_gradient(deed: str, position: Position | None) -> NoReturn:
    raise NotSupported(f"Glisk does not support the gradient of a kernel that {deed}", position)


def key_of(call: Call) -> Key:
    """The call's key, saying which of its arrays are the same as one another."""
    return tuple(call.key) if len(set(call.arrays)) == len(call.arrays) else _aliased(tuple(call.key), call, {})


def _aliased(key: Key, call: Call, captured: Mapping[Storage, Contents]) -> Key:
    """The key, saying also which of the call's arrays the kernel reaches by itself too."""
    firsts = tuple(captured.get(array, call.arrays.index(array)) for array in call.arrays)
    return *(part for part in key if not isinstance(part, Aliases)), Aliases(firsts)


def kernels_in_use() -> list[Kernel]:
    """Those that have been called in this session. Their gradients follow them."""
    return [each for each in session.current().kernels if isinstance(each, Kernel) and not isinstance(each, Gradient)]


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a function a kernel: its outermost loops run in parallel on the device."""
    return Kernel(function)


def data_oriented(cls: ClassT) -> ClassT:
    """Let a class have kernels and functions as methods. Each instance has specialisations of its own."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
