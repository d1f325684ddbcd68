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

from glisk.runtime.export.capture import Capture, Step
from glisk.runtime.export.folder import Contents
from glisk.runtime.export.kernels import Compiler, Exported
from glisk.runtime.export.manifest import Described, Json, Manifest
from glisk.runtime.stream import Copy, Fill, Launch, Memory, Write
from glisk.transpiler import ir
from glisk.transpiler.ir.types import SCALARS, ArrayType, u8

# A write of more scalars than this goes in a file.
_LISTED_VALUES = 16


def describe_program(capture: Capture, compiler: Compiler) -> Contents:
    manifest, start = Manifest(compiler), capture.frame_start
    _name_arrays(manifest, capture)
    describe = cache(manifest.add_kernel)
    launches = {step: _launch(manifest, describe(kernel), kernel, step) for step, kernel in capture.kernels.items()}
    needed = _needed(capture)
    contents = {storage: np.zeros(storage.size, np.uint8) for storage in needed}
    setup, frame = capture.steps[:start], capture.steps[start:] if start is not None else []
    setup, frame = ([s for s in steps if isinstance(s, Launch) or s.target in needed] for steps in (setup, frame))
    setup = _fold_into(contents, setup, capture)
    if start is None:
        setup, frame = [], setup
    for storage, data in contents.items():
        if storage not in manifest.array_names:  # no kernel sees it, so its type is unknown
            manifest.add_array(storage, "copied", ArrayType(u8, (storage.size,)), (storage.size,))
        name = manifest.array_names[storage]
        manifest.arrays[name]["contents"] = manifest.add_file(name, ".npy", _npy(_typed(data, manifest.arrays[name])))

    def listed(steps: Sequence[Step]) -> list[Json]:
        return [launches[step] if isinstance(step, Launch) else _change(manifest, step) for step in steps]

    return manifest.finish(setup=listed(setup), frame=listed(frame))


def _bound(kernel: Exported, launch: Launch) -> dict[ir.Array, Memory]:
    """What each of the kernel's arrays is in this launch, apart from scratch."""
    return {array: launch.arrays[array.slot] for array in kernel.arrays.values() if array.slot is not None}


def _name_arrays(manifest: Manifest, capture: Capture) -> None:
    """Name each array as most of the launches that use it do; those that write it count double."""
    wishes: defaultdict[Memory, Counter[str]] = defaultdict(Counter)
    for launch, kernel in capture.kernels.items():
        for array, storage in _bound(kernel, launch).items():
            wishes[storage][array.name] += 2 if array.identity in kernel.written else 1
    for storage, votes in wishes.items():
        manifest.array_names.give(storage, max(votes, key=votes.__getitem__))


def _needed(capture: Capture) -> dict[Memory, None]:
    """The arrays that kernels use, and those that are copied into them."""
    needed = {each: None for launch, kernel in capture.kernels.items() for each in _bound(kernel, launch).values()}
    copies = [step for step in capture.steps if isinstance(step, Copy)]
    while more := [copy.source for copy in copies if copy.target in needed and copy.source not in needed]:
        needed |= dict.fromkeys(more)
    return needed


def _fold_into(contents: dict[Memory, NDArray[np.uint8]], steps: Sequence[Step], capture: Capture) -> list[Step]:
    """Apply the changes that come before an array's first use to its starting contents. Return the other steps."""
    kept: list[Step] = []
    in_use: set[Memory] = set()
    for step in steps:
        if isinstance(step, Launch):
            involved = frozenset(_bound(capture.kernels[step], step).values())
        else:
            involved = step.reads | step.writes
        if isinstance(step, Launch) or involved & in_use:
            kept.append(step)
            in_use |= involved
            continue
        target = contents[step.target][step.offset :][: step.size]
        if isinstance(step, Fill):
            target.view(np.uint32)[:] = step.word
        elif isinstance(step, Copy):
            target[:] = contents[step.source][step.source_offset :][: step.size]
        else:
            target[:] = step.data
    return kept


def _launch(manifest: Manifest, names: Described, kernel: Exported, launch: Launch) -> Json:
    values = dict(zip(kernel.params, launch.scalars, strict=True)) | dict(zip(ir.SEEDS, launch.seeds, strict=False))
    arguments = {}
    for array, storage in _bound(kernel, launch).items():
        if kernel.is_argument(array):
            shape = tuple(int(values[extent]) for extent in array.extents if isinstance(extent, ir.Param))
            arguments[names.arrays[array.identity]] = manifest.add_array(storage, array.name, array.type, shape)
    for task in kernel.compiled.tasks:
        for pool in (binding for binding in task.bindings if binding.offsets):
            owners = [array if array.slot is None else launch.arrays[array.slot] for array in pool.arrays]
            manifest.share_buffer([manifest.array_names[owner] for owner in owners])
    scalars = {
        names.scalars[param]: value if math.isfinite(value) else str(value)
        for param, value in values.items()
        if param in names.scalars
    }
    return {"launch": names.name, "arrays": arguments, "scalars": scalars}


def _change(manifest: Manifest, change: Write | Fill | Copy) -> Json:
    name, place = manifest.array_names[change.target], {"offset": change.offset, "size": change.size}
    if isinstance(change, Fill):
        return {"fill": name} | place | {"word": change.word}
    if isinstance(change, Copy):
        return (
            {"copy": name} | place | {"from": manifest.array_names[change.source], "from_offset": change.source_offset}
        )
    data = change.data.view(SCALARS[manifest.arrays[name]["dtype"]].numpy)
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
