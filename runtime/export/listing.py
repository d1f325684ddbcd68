"""A script's steps and variables, as the manifest has them."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays.storage import Storage
from glisk.runtime.export.folder import Contents
from glisk.runtime.export.manifest import Json, Manifest, Names, source_of
from glisk.runtime.export.script.steps import (
    Change,
    Fail,
    Fetch,
    If,
    Launch,
    Script,
    Set,
    Step,
    Store,
    Variable,
    View,
    While,
)
from glisk.runtime.export.script.tidying import mapped
from glisk.runtime.stream import Copy, Fill, Memory
from glisk.transpiler import ir
from glisk.transpiler.ir.types import SCALARS

# A write of more scalars than this goes in a file.
_LISTED_VALUES = 16
_NUMBERS = ("inf", "nan")


def bound_arrays(launch: Launch) -> dict[ir.Array, Memory]:
    """What each of the kernel's arrays is in this launch, apart from scratch."""
    return {array: launch.arrays[array.slot] for array in launch.kernel.arrays.values() if array.slot is not None}


def npy(data: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), data)
    return file.getvalue()


class StepWriter:
    def __init__(self, manifest: Manifest, script: Script) -> None:
        self._manifest, self._script = manifest, script
        self._describe = cache(manifest.add_kernel)
        self._variables = Names()
        self._files: dict[tuple[str, bytes], str] = {}
        # Whether version 1 has no way to say something that has been listed.
        self._is_beyond_version_1 = False
        for variable in (*script.parameters, *(each for x in script.functions.values() for each in x.arguments)):
            self._spelt(variable)

    def finish(self, **steps: list[Json]) -> Contents:
        script, arrays = self._script, self._manifest.array_names
        members = {
            "parameters": {self._spelt(variable): each for variable, each in script.parameters.items()},
            "inputs": {self._spelt(variable): each for variable, each in script.inputs.items()},
            "keys": script.keys if any(each["kind"] == "event_key" for each in script.inputs.values()) else [],
            "aliases": {
                arrays[first]: {"by": self._spelt(turn), "arrays": [arrays[each] for each in options]}
                for label, turn, options in script.swaps
                if arrays[first := options[int(turn.start)]].endswith(label.strip("_"))
            },
            "programs": {
                name: {"source": source_of(*each.line)}
                | self._spelt({"arguments": each.arguments, "results": each.results})
                | {"steps": self.listed(each.steps)}
                for name, each in script.functions.items()
            },
            "window": script.window,
        }
        variables = {name: self._spelt(variable.start) for variable, name in self._variables.items()}  # type: ignore[attr-defined]
        members = {key: each for key, each in ({"variables": variables} | members).items() if each}
        return self._manifest.finish(2 if members or self._is_beyond_version_1 else 1, **members, **steps)

    def _spelt(self, part: Any) -> Any:
        def spell(leaf: Any) -> Any:
            if isinstance(leaf, Variable):
                return self._variables.give(leaf, leaf.label, _NUMBERS)
            if isinstance(leaf, Storage | ir.Array):
                return self._manifest.array_names[leaf]
            return str(leaf) if isinstance(leaf, float) and not math.isfinite(leaf) else leaf

        return mapped(part, spell)

    def listed(self, steps: Sequence[Step]) -> list[Json]:
        return list(map(self._step, steps))

    def _step(self, step: Step) -> Json:
        if isinstance(step, Launch):
            return self._launch(step)
        if isinstance(step, Change):
            return self._change(step)
        self._is_beyond_version_1 = True
        match step:
            case If(condition, then, otherwise):
                other = {"else": self.listed(otherwise)} if otherwise else {}
                return {"if": self._spelt(condition), "then": self.listed(then)} | other
            case While(condition, body):
                return {"while": self._spelt(condition), "do": self.listed(body)}
            case Set(target, value):
                plain: Json = {"set": target, "to": value}
            case Fetch(target, source, offset):
                plain = {"read": source, "offset": offset, "into": target}
            case Store(target, offset, values, scalar):
                size = step.filled or len(values) * scalar.numpy.itemsize
                kind, given = ("fill", {"value": values[0]}) if step.filled else ("write", {"values": values})
                plain = {kind: target, "offset": offset, "size": size} | given
            case Fail(line, message):
                plain = {"fail": f"{source_of(*line)}: {message}"}
            case View(name, arguments):
                plain = {"view": name, "arguments": arguments}
        spelt: Json = self._spelt(plain)
        return spelt

    def describe_arrays(self, launch: Launch) -> dict[str, str]:
        """Put the launch's kernel and arrays in the manifest. Gives the array of each argument."""
        manifest, kernel = self._manifest, launch.kernel
        names, values, arguments = self._describe(kernel), dict(zip(kernel.params, launch.scalars, strict=True)), {}
        for array, storage in bound_arrays(launch).items():
            if kernel.is_argument(array):
                shape: Any = tuple(values[extent] for extent in array.extents if isinstance(extent, ir.Param))
                arguments[names.arrays[array.identity]] = manifest.add_array(storage, array.name, array.type, shape)
        for task in kernel.compiled.tasks:
            for pool in (binding for binding in task.bindings if binding.offsets):
                owners = [array if array.slot is None else launch.arrays[array.slot] for array in pool.arrays]
                manifest.share_buffer([manifest.array_names[owner] for owner in owners])
        return arguments

    def _launch(self, launch: Launch) -> Json:
        names = self._describe(launch.kernel)
        values = dict(zip([*launch.kernel.params, *ir.SEEDS], [*launch.scalars, *launch.seeds], strict=False))
        scalars = {names.scalars[param]: value for param, value in values.items() if param in names.scalars}
        return {"launch": names.name, "arrays": self.describe_arrays(launch), "scalars": self._spelt(scalars)}

    def _change(self, change: Change) -> Json:
        manifest = self._manifest
        name, place = manifest.array_names[change.target], {"offset": change.offset, "size": change.size}
        if isinstance(change, Fill):
            return {"fill": name} | place | {"word": change.word}
        if isinstance(change, Copy):
            source = {"from": manifest.array_names[change.source], "from_offset": change.source_offset}
            return {"copy": name} | place | source
        data = change.data.view(SCALARS[manifest.arrays[name]["dtype"]].numpy)
        if data.size <= _LISTED_VALUES and np.isfinite(data).all():
            return {"write": name} | place | {"values": data.tolist()}
        if (key := (name, data.tobytes())) not in self._files:
            self._files[key] = manifest.add_file(f"{name}_update", ".npy", npy(data))
        return {"write": name} | place | {"file": self._files[key]}
