"""Compiling kernels for other machines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from glisk.runtime import session
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.kernel import BoundKernel, Kernel
from glisk.runtime.stream import Launch, Memory
from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledKernel
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.trace import Trace
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.pipeline import compile_kernel
from glisk.transpiler.target import LANGUAGES, Target, portable


class ExportError(GliskError, ValueError):
    """What was asked cannot be exported, or not to there."""


@dataclass(frozen=True, eq=False)
class Exported:
    """One specialisation, compiled for the export's target."""

    trace: Trace
    # The scalar of each slot.
    params: Sequence[ir.Param]
    # The arrays that the code reaches by itself, by slot. Kernels that reach the same one share it in the export.
    captured: Mapping[int, Memory]
    compiled: CompiledKernel

    @cached_property
    def arrays(self) -> dict[int | ir.Array, ir.Array]:
        """The arrays that the tasks bind, by their identities, with the types that the program gave them."""
        roots = (node.place.root for node in ir.walk(self.trace.kernel.body) if isinstance(node, ir.Access))
        originals = {root.identity: root for root in roots if isinstance(root, ir.Array)}
        return {identity: originals.get(identity, array) for identity, array in self.compiled.arrays.items()}

    @cached_property
    def written(self) -> set[int | ir.Array]:
        return {array.identity for array in self.compiled.written}

    def refuse_if_sparse(self, called_from: ir.Position | None = None) -> None:
        """The caller's line is the one to show if it is known: the kernel may be Glisk's own, behind `x[i] = 1`."""
        if any(array.grows for array in self.arrays.values()):
            what = "this" if called_from else f"`{self.trace.kernel.name}`"
            raise ExportError(
                f"{what} uses a sparse field, which cannot be exported: a host has no way to give it more memory",
                called_from or self.trace.kernel.position,
            )

    def is_argument(self, array: ir.Array) -> bool:
        return array.slot is not None and array.slot not in self.captured


class Compiler:
    def __init__(self, language: str, native: bool) -> None:
        if language not in LANGUAGES:
            raise ExportError(f"`target` is one of {', '.join(LANGUAGES)}, not {language!r}")
        self.language, self._native = LANGUAGES[language], native
        self._launched: dict[tuple[object, ...], Exported] = {}
        # A kernel that is traced again, and comes out the same, is exported once.
        self._compiled: dict[tuple[object, ...], Exported] = {}

    @cached_property
    def target(self) -> Target:
        general = portable(self.language)
        if not self._native:
            return general
        device = session.current().device
        if device.target.language.suffix != self.language.suffix:
            raise ExportError(
                f"a native export is for this device, and {device.name} does not run {self.language.name}"
            )
        # No host binds samplers or tables.
        target = device.target.having(max_texture=general.capabilities.max_texture, max_tables=0)
        if device.capabilities.software:  # the export is for a GPU that has this driver's features
            return replace(target.as_gpu().having(loop_limit=0), language=self.language, faults=general.faults)
        return replace(target, language=self.language)

    def compile_launch(self, launch: Launch) -> Exported:
        code = launch.code
        captured = {slot: launch.arrays[slot] for slot in code.captured}
        key = code, *captured.values()
        if key not in self._launched:
            self._launched[key] = self.compile(code.trace, code.params, captured)
        return self._launched[key]

    def compile_call(self, kernel: object, arguments: Sequence[Any]) -> Exported:
        """Compile for these arguments or types, and for the annotations of any that are left out."""
        if isinstance(kernel, BoundKernel):
            return self.compile_call(kernel.func, [*kernel.args, *arguments])
        if not isinstance(kernel, Kernel):
            raise ExportError(f"only kernels can be exported, not {kernel!r}")
        left_out = kernel.definition.parameters[len(arguments) :]
        for parameter in left_out:
            if isinstance(parameter.annotation, Template):
                raise ExportError(f"`{kernel.__name__}` needs a value for its template parameter `{parameter.name}`")
        traced, declaration = kernel._trace_call(
            [*arguments, *(parameter.annotation for parameter in left_out)], {}, Call()
        )
        return self.compile(traced, declaration.params, declaration.captures.storages)

    def compile(self, traced: Trace, params: Sequence[ir.Param], captured: Mapping[int, Memory]) -> Exported:
        compiled = compile_kernel(traced.kernel, session.current().options, self.target)
        tasks = ((task.shader.source, task.groups) for task in compiled.tasks)
        key = traced.kernel.position, *map(repr, tasks), *(each.name for each in params), *captured.items()
        return self._compiled.setdefault(key, Exported(traced, params, captured, compiled))


def result_arrays(result: Any) -> Iterator[ir.Array]:
    if isinstance(result, ir.Array):
        yield result
    elif result is not None:
        for part in result._entries.values() if isinstance(result, Struct) else result:
            yield from result_arrays(part)
