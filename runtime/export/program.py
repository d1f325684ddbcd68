"""A captured program's part of the manifest: the arrays' starting contents, the set-up, and one frame."""

from __future__ import annotations

import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays.storage import Storage
from glisk.runtime.export.capture import Capture, Change, Launch
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.manifest import Described, Json, Manifest
from glisk.runtime.launch.arguments import Slot
from glisk.transpiler import ir
from glisk.transpiler.ir.types import SCALARS, ArrayType, u8

# A write of more scalars than this goes in a file.
_LISTED_VALUES = 16

Steps = Sequence[Launch | Change]


def describe_program(capture: Capture, compiler: Compiler) -> tuple[Json, dict[str, bytes]]:
    """The manifest, and the other files."""
    manifest, start = Manifest(compiler), capture.frame_start
    _name_arguments(manifest, capture.steps)
    describe = cache(manifest.add_kernel)
    launches = {
        step: _launch(manifest, describe(step.kernel), step) for step in capture.steps if isinstance(step, Launch)
    }
    needed = _needed(capture.steps)
    contents = {storage: np.zeros(storage.size, np.uint8) for storage in needed}
    setup, frame = capture.steps[:start], capture.steps[start:] if start is not None else []
    setup, frame = ([s for s in steps if isinstance(s, Launch) or s.target in needed] for steps in (setup, frame))
    setup = _fold_into(contents, setup)
    if start is None:
        setup, frame = [], setup
    for storage, data in contents.items():
        if storage not in manifest.array_names:  # no kernel sees it, so its type is unknown
            manifest.add_array(storage, "copied", ArrayType(u8, (storage.size,)), (storage.size,))
        name = manifest.array_names[storage]
        manifest.arrays[name]["contents"] = manifest.add_file(name, ".npy", _npy(_typed(data, manifest.arrays[name])))

    def listed(steps: Steps) -> list[Json]:
        return [launches[step] if isinstance(step, Launch) else _change(manifest, step) for step in steps]

    return manifest.finish(setup=listed(setup), frame=listed(frame))


def _name_arguments(manifest: Manifest, steps: Steps) -> None:
    """Name each array as most of the launches that use it do; those that write it count double."""
    wishes: defaultdict[Storage, Counter[str]] = defaultdict(Counter)
    for step in steps:
        if isinstance(step, Launch):
            for key, storage in step.storages.items():
                wishes[storage][step.kernel.arrays[key].name] += 2 if key in step.kernel.written else 1
    for storage, votes in wishes.items():
        manifest.array_names.give(storage, max(votes, key=votes.__getitem__))


def _needed(steps: Steps) -> dict[Storage, None]:
    """The arrays that kernels use, and those that are copied into them."""
    needed = dict.fromkeys(storage for step in steps if isinstance(step, Launch) for storage in step.storages.values())
    copies = [(s.target, s.source[0]) for s in steps if isinstance(s, Change) and isinstance(s.source, tuple)]
    while more := [source for target, source in copies if target in needed and source not in needed]:
        needed |= dict.fromkeys(more)
    return needed


def _fold_into(contents: dict[Storage, NDArray[np.uint8]], steps: Steps) -> list[Launch | Change]:
    """Apply the changes that come before an array's first use to its starting contents. Return the other steps."""
    kept: list[Launch | Change] = []
    in_use: set[Storage] = set()
    for step in steps:
        if isinstance(step, Launch):
            involved = set(step.storages.values())
        else:
            involved = {step.target, step.source[0]} if isinstance(step.source, tuple) else {step.target}
        if isinstance(step, Launch) or involved & in_use:
            kept.append(step)
            in_use |= involved
            continue
        target = contents[step.target][step.offset :][: step.size]
        if isinstance(step.source, int):
            target.view(np.uint32)[:] = step.source
        elif isinstance(step.source, tuple):
            target[:] = contents[step.source[0]][step.source[1] :][: step.size]
        else:
            target[:] = step.source
    return kept


def _launch(manifest: Manifest, names: Described, launch: Launch) -> Json:
    arguments = {}
    for key, array in launch.kernel.arrays.items():
        if isinstance(key, Slot):
            shape = tuple(int(launch.values[extent]) for extent in array.extents if isinstance(extent, ir.Param))
            arguments[names.arrays[key]] = manifest.add_array(launch.storages[key], array.name, array.type, shape)
    for task in launch.kernel.compiled.tasks:
        for pool in (binding for binding in task.bindings if binding.offsets):
            keys = [array if array.key is None else launch.storages[array.key] for array in pool.arrays]
            manifest.share_buffer([manifest.array_names[key] for key in keys])
    scalars = {
        names.scalars[param]: value if math.isfinite(value) else str(value)
        for param, value in launch.values.items()
        if param in names.scalars
    }
    return {"launch": names.name, "arrays": arguments, "scalars": scalars}


def _change(manifest: Manifest, change: Change) -> Json:
    name, place = manifest.array_names[change.target], {"offset": change.offset, "size": change.size}
    if isinstance(change.source, int):
        return {"fill": name} | place | {"word": change.source}
    if isinstance(change.source, tuple):
        source, offset = change.source
        return {"copy": name} | place | {"from": manifest.array_names[source], "from_offset": offset}
    data = change.source.view(SCALARS[manifest.arrays[name]["dtype"]].numpy)
    if data.size <= _LISTED_VALUES and np.isfinite(data).all():
        return {"write": name} | place | {"values": data.tolist()}
    return {"write": name} | place | {"file": manifest.add_file(f"{name}_update", ".npy", _npy(data))}


def _typed(data: NDArray[np.uint8], array: Json) -> NDArray[Any]:
    """An array's bytes, in the order of memory: shaped as `to_numpy` gives it where that is the same, else flat."""
    scalars, shape = data.view(SCALARS[array["dtype"]].numpy), array["shape"] + array["element_shape"]
    if array["layout"] == "planar" or array["strides"] != sorted(array["strides"], reverse=True):
        return scalars
    return scalars[: math.prod(shape)].reshape(shape)


def _npy(data: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), data)
    return file.getvalue()
