"""Kernels: compiled once for each kind of arguments, then launched from a plan."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from glisk.runtime import session
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.numeric import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.config import suggest
from glisk.runtime.launch.arguments import Aliases, Call, Declaration, Parameter, TemplateParameter, parameter_for
from glisk.runtime.launch.compiler import collected_after, compile_kernel, sources
from glisk.runtime.launch.plan import Launch, Plan
from glisk.runtime.launch.repeats import Repeats
from glisk.runtime.launch.staging import staged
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

_tracer = active_tracer.get


class CallError(KernelSyntaxError, KernelRuntimeTypeError):
    """A call's arguments do not line up with the kernel's parameters."""


@dataclass(eq=False)
class Variant:
    """One specialisation of a kernel."""

    key: Key
    # By parameter, a way to get each template argument back for as long as it lives.
    templates: dict[str, Callable[[], Any]]
    trace: Trace
    plan: Plan
    compile_seconds: float
    # The ndarrays that the kernel reaches other than as arguments, and might be given as arguments too.
    captured: dict[Storage, Contents]
    staging: dict[int, Storage] = field(default_factory=dict)

    def bind(self, call: Call) -> Launch:
        launch = self.plan.bind(call.values, call.arrays)
        launch.read_result = None if self.trace.result is None else self.trace.read_result
        return launch


# Both are empty unless something is watching. The first are called before a call is looked at, and the second
# just before it is launched, when all of its arrays are on the device.
call_observers: list[Callable[[], None]] = []
launch_observers: list[Callable[[Kernel, Variant, Call], None]] = []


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

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else BoundKernel(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            repeats = self._repeats
            if len(arguments) == repeats.count and not (keywords or call_observers or launch_observers or _tracer()):
                launch = repeats.launches.get((*map(id, repeats.objects(arguments)),))
                if launch is not None:
                    return launch.run(arguments)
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
        traced, _ = self._trace_call(arguments, keywords)
        return sources(compile_kernel(traced.kernel, current.options, chosen), target)

    @property
    def grad(self) -> Any:
        refuse("autodiff (`kernel.grad`)")

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if _tracer() is not None:
            return super().__call__(*arguments, **keywords)
        for observer in tuple(call_observers):
            observer()
        parameters = self._prepare() if self._parameters is None else self._parameters
        if keywords or len(arguments) != len(parameters):
            arguments = self._bind(arguments, keywords)
        call = Call()
        for parameter, argument in zip(parameters, arguments, strict=True):
            parameter.collect(argument, call)
        variant = self._variant(_key(call), arguments)
        if not variant.captured.keys().isdisjoint(call.arrays):
            variant = self._variant(_key(call, variant.captured), arguments)
        if call.hosts or launch_observers:
            with staged(call, variant.plan, variant.staging):
                for launch_observer in tuple(launch_observers):
                    launch_observer(self, variant, call)
                return variant.bind(call).run(arguments)
        launch = variant.bind(call)
        self._repeats.remember(launch, arguments)
        return launch.run(arguments)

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

    def _trace_call(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Trace, Declaration]:
        """Trace a call that will not be launched, in which types may stand for values and arrays."""
        parameters, arguments, call = self._prepare(), self._bind(arguments, keywords), Call()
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

    def _variant(self, key: Key, arguments: Sequence[Any]) -> Variant:
        variant = self._variants.get(key)
        if variant is None:
            variant = self._compile(key, self._templates(arguments))
            self._adopt(variant)
        return variant

    def _adopt(self, variant: Variant) -> None:
        self._variants[variant.key] = variant
        self.variants += 1

    @collected_after()
    def _compile(self, key: Key, templates: dict[str, Any]) -> Variant:
        start, current, variants = time.perf_counter(), session.current(), self._variants
        current.check_placed()
        traced, declaration = self._trace(key, templates)
        traced.dependencies.functions.pop(self)  # a cycle would keep a dropped kernel's fields alive
        device = current.device
        compiled = compile_kernel(traced.kernel, current.options, device.target)
        if current.print_ir:
            print(*sources(compiled, "ir"), sep="\n")
        plan = Plan(current, compiled, declaration.params, len(declaration.arrays))
        remembered = {name: remember(value, lambda _: variants.pop(key, None)) for name, value in templates.items()}
        return Variant(key, remembered, traced, plan, time.perf_counter() - start, declaration.captures.ndarrays)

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


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make a function a kernel: its outermost loops run in parallel on the device."""
    return Kernel(function)


def data_oriented(cls: ClassT) -> ClassT:
    """Let a class have kernels and functions as methods. Each instance has specialisations of its own."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
