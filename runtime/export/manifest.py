"""The manifest: all that a host needs to know about the shaders. docs/manifest.schema.json defines it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from glisk.runtime.arrays.storage import PADDING
from glisk.runtime.devices.base import ALIGNMENT, round_up
from glisk.runtime.export.folder import NEEDS, Contents
from glisk.runtime.export.kernels import Compiler, Exported, ExportError, result_arrays
from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.ir.types import SCALARS, ArrayType
from glisk.transpiler.policy import PORTABLE
from glisk.transpiler.reports import Reports
from glisk.transpiler.shader import Shader, packing
from glisk.transpiler.target import GLSL, METAL, VULKAN, portable

Json = dict[str, Any]

# On Windows these name devices, whatever the folder and the suffix.
_DEVICES = {"con", "prn", "aux", "nul"} | {port + digit for port in ("com", "lpt") for digit in "0123456789¹²³"}


class Names(dict[object, str]):
    """A name for each thing, distinct from the others and fit for a file on any system."""

    def give(self, thing: object, wish: str | None, avoided: Iterable[str] = ()) -> str:
        if thing not in self:
            stem = re.sub(r"\W", "_", wish or "").lstrip("_")[:60] or "unnamed"
            taken = {name.casefold() for name in (*self.values(), *avoided)}
            candidates = (stem if number == 1 else f"{stem}_v{number}" for number in count(1))
            self[thing] = next(name for name in candidates if name.casefold() not in taken)
        return self[thing]


@dataclass
class Described:
    """A kernel's name in the manifest, and the names that its scalars and arrays have within it."""

    name: str
    scalars: Names
    arrays: Names


class Manifest:
    def __init__(self, compiler: Compiler) -> None:
        self.files: dict[str, bytes] = {}
        self.arrays: dict[str, Json] = {}
        self.array_names = Names()
        self._compiler = compiler
        self._kernels: dict[str, Json] = {}
        self._needs: dict[str, dict[str, int]] = {}
        self._kernel_names, self._file_names = Names(), Names()
        # For each array that shares a buffer, all that are in it.
        self._companions: dict[str, set[str]] = {}

    def add_file(self, stem: str, suffix: str, data: bytes) -> str:
        name = self._file_names.give(object(), stem, _DEVICES) + suffix
        self.files[name] = data
        return name

    def add_array(self, key: object, wish: str, type: ArrayType, shape: tuple[int, ...]) -> str:
        name, element = self.array_names.give(key, wish), type.element
        described = {
            "dtype": element.scalar.name,
            "element_shape": list(element.shape),
            "shape": list(shape),
            "first_index": list(type.starts),
            "layout": "planar" if type.planar else "interleaved",
            "strides": list(type.strides(shape)),
            "component_stride": type.component_stride,
            "size": round_up(type.bytes(shape) or 1, PADDING),
        }
        self.arrays.setdefault(name, described)
        return name

    def share_buffer(self, names: list[str]) -> None:
        group = set(names).union(*(self._companions.get(name, ()) for name in names))
        self._companions |= dict.fromkeys(group, group)

    def add_kernel(self, kernel: Exported) -> Described:
        kernel.refuse_if_sparse()
        compiled, position = kernel.compiled, kernel.trace.kernel.position
        if kernel.trace.kernel.is_derived and any(seed in task.params for task in compiled.tasks for seed in ir.SEEDS):
            problem = "this gradient needs the random numbers that its kernel drew, which a host does not keep"
            raise ExportError(f"{position.file}:{position.line}: {problem}\nDraw them into a field in another kernel.")
        names = Described(self._kernel_names.give(kernel, compiled.name), Names(), Names())
        scalars = _scalars(kernel, names.scalars)
        arrays = {names.arrays.give(key, a.name): self._array_use(kernel, a, names) for key, a in kernel.arrays.items()}
        tasks = [self._task(task, names, number, len(compiled.tasks)) for number, task in enumerate(compiled.tasks)]
        for binding in (binding for task in tasks for binding in task["bindings"] if "offsets" in binding):
            self.share_buffer([arrays[name]["array"] for name in binding["arrays"] if "array" in arrays[name]])
        entry: Json = {"source": source_of(position.file, position.line), "scalars": scalars, "arrays": arrays}
        if results := [names.arrays[array] for array in result_arrays(kernel.trace.result)]:
            entry["results"] = results
        if isinstance(compiled.reports, Reports):
            entry["status"] = _status(compiled.reports, names.arrays)
        self._kernels[names.name] = entry | {"tasks": tasks}
        self._needs[names.name] = needs = _needs([task.shader for task in compiled.tasks])
        if self._compiler.target == portable(VULKAN):
            _warn_past_guarantees(names.name, position, needs)
        return names

    def finish(self, version: int = 1, /, **program: object) -> Contents:
        buffers: dict[str, int] = {}
        for name, array in self.arrays.items():
            buffer = min(self._companions.get(name, [name]))
            offset = round_up(buffers.get(buffer, 0), ALIGNMENT)
            array |= {"buffer": buffer, "offset": offset}
            buffers[buffer] = offset + array["size"]
        head = {"version": version, "generator": "glisk", "target": self._compiler.language.name}
        body = {"max_groups": self._compiler.target.capabilities.max_groups, "buffers": buffers, "arrays": self.arrays}
        return Contents(head | body | {"kernels": self._kernels} | program, self._needs, self.files)

    def _array_use(self, kernel: Exported, array: ir.Array, names: Described) -> Json:
        written = array.identity in kernel.written
        if kernel.is_argument(array):
            element, shape = array.element, [names.scalars[extent] for extent in array.extents]
            kind = {"dtype": element.scalar.name, "element_shape": list(element.shape), "shape": shape}
            return {"role": "argument", "written": written} | kind
        role, wish = ("scratch", f"{names.name}_{array.name}") if array.slot is None else ("global", array.name)
        owner = array if array.slot is None else kernel.captured[array.slot]
        name = self.add_array(owner, wish, array.type, tuple(extent or 0 for extent in array.type.shape))
        return {"role": role, "written": written, "array": name}

    def _task(self, task: CompiledTask, names: Described, number: int, total: int) -> Json:
        shader, bindings, uniforms, offset = task.shader, [], [], 0
        if shader.scalars_in_buffer and self._compiler.language is not METAL:  # where they are a struct anyway
            limit = self._compiler.target.capabilities.max_scalar_bytes
            raise ExportError(
                f"{shader.file}:{shader.line}: `{names.name}` needs {packing(shader.uniforms).size} bytes of scalars, "
                f"and a {self._compiler.language.name} host may take only {limit}; "
                "pass its large vectors and matrices in a field or an ndarray"
            )
        for slot, binding in enumerate(task.bindings):
            arrays = [names.arrays[array.identity] for array in binding.arrays]
            bindings.append({"slot": slot, "arrays": arrays, "written": binding.written})
            if binding.offsets:
                offsets = [names.scalars[param] for param in binding.offsets]
                bindings[-1] |= {"offsets": offsets, "word_bytes": binding.word_bytes}
        for location, (uniform, param) in enumerate(zip(shader.uniforms, task.params, strict=True)):
            size = SCALARS[uniform.dtype].numpy.itemsize
            offset = round_up(offset, size)
            place = {"location": location} if self._compiler.language is GLSL else {"offset": offset}
            uniforms.append({"name": uniform.name, "dtype": uniform.dtype, "scalar": names.scalars[param]} | place)
            offset += size
        stem = names.name if total == 1 else f"{names.name}_{number}"
        return {
            "file": self.add_file(stem, self._compiler.language.suffix, shader.source.encode()),
            "entry": shader.name if self._compiler.language is METAL else "main",
            "source": source_of(shader.file, shader.line),
            "extensions": list(shader.extensions),
            "fast_math": shader.fast_math,
            "group_size": shader.group_size,
            "groups": _size(task.groups, names.scalars),
            "bindings": bindings,
            "uniforms": uniforms,
        }


def _needs(shaders: list[Shader]) -> dict[str, int]:
    """The most that any of a kernel's tasks asks of a device."""
    return {
        "group_size": max((shader.group_size for shader in shaders), default=0),
        "shared_bytes": max((shader.shared_bytes for shader in shaders), default=0),
        "scalar_bytes": max((packing(shader.uniforms).size for shader in shaders), default=0),
        "bindings": max((shader.buffer_count for shader in shaders), default=0),
    }


def _warn_past_guarantees(kernel: str, position: ir.Position, needs: dict[str, int]) -> None:
    for what, needed, limit in [
        ("threads in a group", needs["group_size"], PORTABLE.group_size),
        ("bytes of shared memory", needs["shared_bytes"], PORTABLE.shared_bytes),
    ]:
        if limit and needed > limit:
            message = f"`{kernel}` needs {needed} {what}, and a vulkan host may have only {limit}; see {NEEDS}"
            warnings.warn_explicit(message, UserWarning, position.file, position.line)


def _scalars(kernel: Exported, names: Names) -> Json:
    tasks = kernel.compiled.tasks
    roles: dict[object, str] = dict.fromkeys(ir.SEEDS, "seed")
    roles |= {extent: "extent" for array in kernel.arrays.values() for extent in array.extents}
    roles |= {param: "offset" for task in tasks for binding in task.bindings for param in binding.offsets}
    params = [*kernel.params, *(param for task in tasks for param in task.params)]
    return {names.give(p, p.name): {"dtype": p.type.scalar.name, "role": roles.get(p, "argument")} for p in params}


def _size(size: ir.Size, names: Names) -> Any:
    if isinstance(size, ir.Formula):
        return [size.op, _size(size.left, names), _size(size.right, names)]
    return names[size] if isinstance(size, ir.Param) else size


def _status(reports: Reports, names: Names) -> Json:
    messages = [
        {
            "kind": "error" if message.error else "print",
            "parts": [part if isinstance(part, str) else list(part) for part in message.parts],
            "values": [{"dtype": each.scalar.name, "shape": list(each.shape)} for each in message.types],
        }
        | ({"source": source_of(message.position.file, message.position.line)} if message.position else {})
        for message in reports.messages
    ]
    return {"array": names[reports.log], "prints_start": reports.prints_start, "messages": messages}


def source_of(file: str, line: int) -> str:
    """Without the folder, so that an export is the same wherever it was made."""
    return f"{Path(file).name}:{line}"
