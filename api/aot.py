"""Taichi's ahead-of-time modules, written as Glisk's own exports: shaders and a manifest."""

from __future__ import annotations

import itertools
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from glisk._paths import stand_for
from glisk.graph import Arg, ArgKind, Dispatch, Graph
from glisk.runtime import session
from glisk.runtime.arrays.fields import NumericField, StructField
from glisk.runtime.arrays.ndarrays import Ndarray, ndarray
from glisk.runtime.arrays.numeric import user_type
from glisk.runtime.config import Arch
from glisk.runtime.export.folder import write_folder
from glisk.runtime.export.kernels import Compiler, Exported, ExportError
from glisk.runtime.export.manifest import Described, Json, Manifest
from glisk.runtime.files import replacing
from glisk.runtime.launch.kernel import BoundKernel, Kernel
from glisk.runtime.launch.virtual import VirtualField
from glisk.runtime.left_out import LeftOut
from glisk.runtime.textures import Texture
from glisk.transpiler.errors import refuse
from glisk.transpiler.frontend.values.annotations import Template

__all__ = ["Module", "export", "export_as"]

K = TypeVar("K")

GRAPHS_VERSION = 1
# Any other arch gets plain GLSL.
_TARGETS = {Arch.metal: "metal", Arch.vulkan: "vulkan", Arch.dx11: "vulkan", Arch.dx12: "vulkan"}
# What `export_as` has said of each kernel.
_marks: WeakKeyDictionary[Any, tuple[str | None, Mapping[str, Any]]] = WeakKeyDictionary()

stand_for(__name__, "conventions module utils")
GfxRuntime140 = LeftOut("ti.aot.GfxRuntime140", "the module format of Taichi's C runtime")

_FEATURES = """
    atomic_float atomic_float_add atomic_float_minmax atomic_float16 atomic_float16_add atomic_float16_minmax
    atomic_float64 atomic_float64_add atomic_float64_minmax atomic_int64 float16 float64 int8 int16 int64
    no_integer_wrap_decoration non_semantic_info physical_storage_buffer subgroup_arithmetic subgroup_ballot
    subgroup_basic subgroup_vote variable_ptr
    """
# What Taichi's programs pass as `caps`.
DeviceCapability = SimpleNamespace(
    **{f"spirv_has_{name}": f"spirv_has_{name}" for name in _FEATURES.split()},
    **{f"spirv_version_1_{minor}": f"spirv_version={1 << 16 | minor << 8}" for minor in (3, 4, 5)},
)


def export_as(name: str, *, template_types: Mapping[str, Any] | None = None) -> Callable[[K], K]:
    """Give a kernel the name and the arguments that `Module.add_kernel` uses when it is told no others."""

    def mark(kernel: K) -> K:
        _marks[kernel] = name, template_types or {}
        return kernel

    return mark


def export(f: Kernel) -> Kernel:
    return export_as(f.__name__)(f)


class Module:
    """Kernels, graphs and fields for one export, whose language follows `arch`.

    `caps` changes nothing: each task lists the extensions that it cannot do without.
    """

    def __init__(self, arch: Arch | None = None, caps: Sequence[str] | None = None) -> None:
        if not isinstance(arch, Arch | list | None):
            raise ExportError(f"`arch` is one such as `ti.vulkan`, not {arch!r}")
        chosen = arch if isinstance(arch, Arch) else session.configuration().arch
        self._compiler = Compiler(_TARGETS.get(chosen, "glsl"), native=False)
        self._kernels: list[Exported] = []
        self._fields: dict[str, NumericField] = {}
        self._graphs: dict[str, list[tuple[Dispatch, Exported]]] = {}

    def add_kernel(
        self, kernel_fn: Any, template_args: Mapping[str, Any] | None = None, name: str | None = None
    ) -> None:
        """`template_args` has each template's value, and an example of each ndarray that its annotation leaves open."""
        if not isinstance(kernel_fn, Kernel | BoundKernel):
            raise ExportError(f"only kernels can be exported, not {kernel_fn!r}")
        marked_name, marked = _marks.get(getattr(kernel_fn, "func", kernel_fn), (None, {}))
        given, arguments = {**marked, **(template_args or {})}, []
        for parameter in kernel_fn.definition.parameters[len(getattr(kernel_fn, "args", ())) :]:
            if isinstance(parameter.annotation, Template) and parameter.name not in given:
                raise ExportError(f"`{kernel_fn.__name__}` needs `{parameter.name}` in `template_args`")
            arguments.append(_example(given.pop(parameter.name, parameter.annotation)))
        for unknown in given:
            raise ExportError(f"`{kernel_fn.__name__}` has no parameter `{unknown}`")
        kernel, name = self._compiler.compile_call(kernel_fn, arguments), name or marked_name
        self._kernels.append(replace(kernel, compiled=replace(kernel.compiled, name=name)) if name else kernel)

    @contextmanager
    def add_kernel_template(self, kernel_fn: Any) -> Iterator[Any]:
        """Gives an object whose `instantiate(**template_args)` adds the kernel once more."""
        yield SimpleNamespace(instantiate=lambda **template_args: self.add_kernel(kernel_fn, template_args))

    def add_field(self, name: str, field: Any) -> None:
        """Name a field in the manifest. A struct's members are `name_member`."""
        if isinstance(field, StructField):
            for member, part in field.field_dict.items():
                self.add_field(f"{name}_{member}", part)
        elif isinstance(field, NumericField) and not isinstance(field, VirtualField):
            self._fields[name] = field
        else:
            raise ExportError(f"`{name}` must be a field that is neither sparse nor quantised, not {field!r}")

    def add_graph(self, name: str, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise ExportError(f"`{name}` must be what a `GraphBuilder` compiles, not {graph!r}")
        # Real arrays, so that a kernel which is given the same one twice is compiled for that.
        examples = {key: _stand_in(argument) for key, argument in graph._arguments.items()}
        kernels = {
            each: self._compiler.compile_call(each.kernel, [examples[argument.name] for argument in each.arguments])
            for each in dict.fromkeys(graph._dispatches)
        }
        self._graphs[name] = [(each, kernels[each]) for each in graph._dispatches]

    def save(self, filepath: str | os.PathLike[str]) -> None:
        """Write the export to this folder."""
        manifest = Manifest(self._compiler)
        for name, field in self._fields.items():
            manifest.add_array(field._contents.storage, name, field._contents.type, field.shape)
        launched = (kernel for launches in self._graphs.values() for _, kernel in launches)
        names = {kernel: manifest.add_kernel(kernel) for kernel in dict.fromkeys([*self._kernels, *launched])}
        if self._graphs:
            graphs = {name: _describe(launches, names) for name, launches in self._graphs.items()}
            text = json.dumps({"version": GRAPHS_VERSION, "graphs": graphs}, indent=1)
            manifest.add_file("graphs", ".json", text.encode() + b"\n")
        write_folder(Path(filepath), manifest.finish())

    def archive(self, filepath: str | os.PathLike[str]) -> None:
        """Write the same files as one zip."""
        with tempfile.TemporaryDirectory() as folder, replacing(Path(filepath)) as draft:
            self.save(folder)
            with zipfile.ZipFile(draft, "w") as archive:
                for path in sorted(Path(folder).iterdir()):
                    archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes(), zipfile.ZIP_DEFLATED)


def _example(value: Any) -> Any:
    """An array only shows a type, so one that is given twice must not count as the same."""
    if isinstance(value, np.ndarray):
        return np.empty_like(value)
    if isinstance(value, Texture):
        return Texture(value.fmt, value.shape)
    return value.get_type() if isinstance(value, Ndarray) else value


def _stand_in(argument: Arg) -> Any:
    if argument.element is None:
        refuse("textures in a graph that is exported", argument.name)
    kind = user_type(argument.element)
    return ndarray(kind, (1,) * (argument.ndim or 0)) if argument.tag is ArgKind.NDARRAY else kind


def _describe(launches: Sequence[tuple[Dispatch, Exported]], names: Mapping[Exported, Described]) -> Json:
    arguments = {
        each.name: {"dtype": each.element.scalar.name, "element_shape": list(each.element.shape)}
        | ({"ndim": each.ndim} if each.tag is ArgKind.NDARRAY else {})
        for dispatch, _ in launches
        for each in dispatch.arguments
        if each.element is not None
    }
    steps = [_launch(dispatch, kernel, names[kernel]) for dispatch, kernel in launches]
    return {"arguments": arguments, "steps": steps}


def _launch(dispatch: Dispatch, kernel: Exported, names: Described) -> Json:
    """A kernel's arrays and scalars have their slots in the order of its arguments."""
    arrays = (each.name for each in dispatch.arguments if each.tag is ArgKind.NDARRAY)
    sources = itertools.chain.from_iterable(map(_scalars_of, dispatch.arguments))
    return {
        "launch": names.name,
        "arrays": {names.arrays[slot]: name for slot, name in enumerate(arrays) if slot in names.arrays},
        "scalars": {names.scalars[param]: source for param, source in zip(kernel.params, sources, strict=True)},
    }


def _scalars_of(argument: Arg) -> list[Json]:
    assert argument.element is not None
    if argument.tag is ArgKind.NDARRAY:
        return [{"argument": argument.name, "axis": axis} for axis in range(argument.ndim or 0)]
    return [{"argument": argument.name, "component": number} for number in range(argument.element.size)]
