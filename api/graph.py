"""Compute graphs: kernels' calls, listed once with named arguments. A compiled graph is a `ti.program`."""

from __future__ import annotations

import enum
import itertools
import linecache
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from glisk.runtime.arrays.ndarrays import ArrayKind, Ndarray
from glisk.runtime.arrays.numeric import element_type
from glisk.runtime.launch.arguments import ArgumentError, ArrayParameter, MatrixParameter, ScalarParameter
from glisk.runtime.launch.kernel import BoundKernel, Kernel
from glisk.runtime.program.program import program
from glisk.transpiler.errors import KernelRuntimeError, KernelTypeError
from glisk.transpiler.ir.types import Numeric, tensor

__all__ = ["Arg", "ArgKind", "Graph", "GraphBuilder"]


class ArgKind(enum.Enum):
    SCALAR, MATRIX, NDARRAY, TEXTURE, RWTEXTURE = range(5)


_TEXTURES = (ArgKind.TEXTURE, ArgKind.RWTEXTURE)


@dataclass(frozen=True, init=False)
class Arg:
    """What a graph is given under `name`: a scalar, a vector or matrix, or an ndarray with `ndim` axes of `dtype`."""

    tag: ArgKind
    name: str
    element: Numeric | None
    ndim: int | None

    def __init__(
        self,
        tag: ArgKind,
        name: str,
        dtype: Any = None,
        ndim: int | None = None,
        field_dim: int | None = None,
        element_shape: tuple[int, ...] = (),
        fmt: object = None,
    ) -> None:
        ndim, element = field_dim if ndim is None else ndim, None if dtype is None else element_type(dtype)
        if element is not None and element_shape:
            element = tensor(element.scalar, tuple(element_shape))
        suits = {
            ArgKind.SCALAR: ("a scalar `dtype`, and no `ndim`", element and not element.shape and ndim is None),
            ArgKind.MATRIX: ("a vector or matrix `dtype`, and no `ndim`", element and element.shape and not ndim),
            ArgKind.NDARRAY: ("`dtype` and `ndim`", element and ndim is not None),
        }
        needed, is_given = suits.get(ArgKind(tag), ("`ndim`", ndim is not None))
        if not is_given:
            raise ArgumentError(f"the graph's {ArgKind(tag).name} argument `{name}` needs {needed}")
        vars(self).update(tag=ArgKind(tag), name=name, element=element, ndim=ndim)

    def __str__(self) -> str:
        if self.tag is ArgKind.NDARRAY:
            return f"a {self.ndim}-D ndarray of {self.element}"
        return f"a {self.ndim}-D texture" if self.tag in _TEXTURES else f"a value of type {self.element}"


class Dispatch(NamedTuple):
    kernel: Kernel | BoundKernel
    arguments: tuple[Arg, ...]


class Sequential:
    """Calls in order. It can be appended to a graph any number of times."""

    def __init__(self) -> None:
        self._steps: list[Dispatch | Sequential] = []

    def dispatch(self, kernel_fn: Kernel | BoundKernel, *args: Arg) -> None:
        """Add a call of the kernel, with an `Arg` for each parameter."""
        if not isinstance(kernel_fn, Kernel | BoundKernel):
            raise KernelTypeError(f"a graph dispatches kernels, not {kernel_fn!r}")
        bound = kernel_fn.args if isinstance(kernel_fn, BoundKernel) else ()
        for parameter, argument in kernel_fn.line_up((*bound, *args), {})[len(bound) :]:
            try:
                _check_against(parameter, argument)
            except ArgumentError as error:
                raise KernelTypeError(error.message) from None
        self._steps.append(Dispatch(kernel_fn, args))

    def append(self, node: Sequential) -> None:
        if not isinstance(node, Sequential):
            raise KernelTypeError(f"`append` takes what `create_sequential` gives, not {node!r}")
        self._steps.append(node)

    def _dispatches(self) -> Iterator[Dispatch]:
        for step in self._steps:
            yield from step._dispatches() if isinstance(step, Sequential) else [step]


def _check_against(parameter: Any, argument: object) -> None:
    if not isinstance(argument, Arg):
        raise parameter.refusal(f"must be a `ti.graph.Arg`, not {argument!r}")
    if argument.tag is ArgKind.NDARRAY and isinstance(parameter, ArrayParameter):
        assert argument.element is not None and argument.ndim is not None
        return parameter._check(ArrayKind(argument.element, argument.ndim))
    if isinstance(parameter, ArrayParameter):
        fits = argument.tag in _TEXTURES and getattr(parameter.annotation, "num_dimensions", None) == argument.ndim
    elif isinstance(parameter, MatrixParameter):
        element = tensor(parameter.component.scalar, parameter.shape)
        fits = argument.tag is ArgKind.MATRIX and argument.element is element
    elif isinstance(parameter, ScalarParameter):
        fits = argument.tag is ArgKind.SCALAR and argument.element is parameter.scalar
    else:
        fits = argument.tag not in (ArgKind.SCALAR, ArgKind.MATRIX)
    if not fits:
        raise parameter.refusal(f"is not annotated to take `{argument.name}`, which is {argument}")


class GraphBuilder(Sequential):
    def create_sequential(self) -> Sequential:
        return Sequential()

    def compile(self) -> Graph:
        return Graph(self)


class Graph:
    """`run(args)` makes the calls, with a dictionary that has a value for each argument's name."""

    run: Callable[[Mapping[str, Any]], None]

    def __init__(self, builder: Sequential) -> None:
        self._dispatches = list(builder._dispatches())
        self._arguments: dict[str, Arg] = {}
        for argument in (argument for dispatch in self._dispatches for argument in dispatch.arguments):
            if (other := self._arguments.setdefault(argument.name, argument)) != argument:
                raise KernelRuntimeError(f"the graph's argument `{argument.name}` is both {other} and {argument}")
        self.run = program(self._as_function(builder))

    def _check(self, args: Mapping[str, Any]) -> None:
        for name, wanted in self._arguments.items():
            if name not in args:
                raise ArgumentError(f"the graph needs `{name}`, {wanted}")
            given = args[name]
            if wanted.tag is ArgKind.NDARRAY and isinstance(given, Ndarray):
                if given._kind[:2] != (wanted.element, wanted.ndim):
                    raise ArgumentError(f"the graph's `{name}` must be {wanted}, not {given!r}")

    def _as_function(self, builder: Sequential) -> Any:
        """Programs are compiled from source. The user's names and kernels reach it as globals, and never as text."""
        variables = {name: f"argument{number}" for number, name in enumerate(self._arguments)}
        kernels = {each: f"kernel{k}" for k, each in enumerate(dict.fromkeys(x.kernel for x in self._dispatches))}
        lines = ["def run(args):", "    check(args)", *(f"    {x} = args[name_of_{x}]" for x in variables.values())]

        def write(steps: list[Dispatch | Sequential], indent: str) -> None:
            for step, same in itertools.groupby(steps):
                inner = indent
                if (count := len(list(same))) > 1:
                    lines.extend([f"{indent}for _ in range({count}):", f"{(inner := indent + '    ')}pass"])
                if isinstance(step, Sequential):
                    write(step._steps, inner)
                else:
                    given = ", ".join(variables[each.name] for each in step.arguments)
                    lines.append(f"{inner}{kernels[step.kernel]}({given})")

        write(builder._steps, "    ")
        text = "\n".join(lines) + "\n"
        file = f"<graph {hash(text) % 2**64:x}>"
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        # The calls are the user's own, and an export of a main loop follows them as such.
        namespace: dict[str, Any] = {"__name__": "__main__", "check": self._check}
        namespace |= {label: kernel for kernel, label in kernels.items()}
        namespace |= {f"name_of_{variable}": name for name, variable in variables.items()}
        exec(compile(text, file, "exec"), namespace)
        return namespace["run"]
