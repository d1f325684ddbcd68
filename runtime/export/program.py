"""A captured program's part of the manifest: the arrays' names and starting contents, the set-up, and the frame."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.export import naming
from glisk.runtime.export.capture import Capture
from glisk.runtime.export.folder import Contents
from glisk.runtime.export.listing import StepWriter, bound_arrays, npy
from glisk.runtime.export.manifest import Json, Manifest
from glisk.runtime.export.script.rolling import rolled
from glisk.runtime.export.script.steps import Change, Command, Launch, Script, Step, Store, walk
from glisk.runtime.stream import Copy, Fill, Memory
from glisk.transpiler.ir.types import SCALARS, ArrayType, u8


def describe_program(capture: Capture, manifest: Manifest) -> Contents:
    script = capture.script
    recorded: list[Any] = [*capture.recorded, *script.setup]
    everything = [*recorded, *(step for block in script.blocks for step in walk(block))]
    needed = _needed(everything, script)
    _name_arrays(manifest, everything, {each: capture.names.get(each, []) for each in needed})
    writer = StepWriter(manifest, script)
    for launch in (step for step in everything if isinstance(step, Launch)):
        writer.describe_arrays(launch)
    contents = {storage: np.zeros(storage.size, np.uint8) for storage in needed}
    before = rolled(_fold_into(contents, [step for step in recorded if _matters(step, needed)]))
    for storage, data in contents.items():
        if storage in script.arrays:
            manifest.add_array(storage, "drawn", script.arrays[storage].type, script.arrays[storage].shape)
        manifest.add_array(storage, "copied", ArrayType(u8, (storage.size,)), (storage.size,))  # if no kernel sees it
        name = manifest.array_names[storage]
        manifest.arrays[name]["contents"] = manifest.add_file(name, ".npy", npy(_typed(data, manifest.arrays[name])))
    setup, frame = (before, script.frame) if capture.has_main_loop else ([], before)
    return writer.finish(setup=writer.listed(setup), frame=writer.listed(frame))


def _matters(step: Command, needed: dict[Memory, None]) -> bool:
    return isinstance(step, Launch) or step.target in needed


def _name_arrays(manifest: Manifest, steps: Sequence[Step], paths: dict[Memory, list[str]]) -> None:
    """One that no variable leads to is named as most of its launches name it; those that write it count double."""
    for storage, name in naming.short_names(paths).items():
        manifest.array_names.give(storage, name)
    wishes: defaultdict[Memory, Counter[str]] = defaultdict(Counter)
    for launch in (step for step in steps if isinstance(step, Launch)):
        for array, storage in bound_arrays(launch).items():
            wishes[storage][array.name] += 2 if array.identity in launch.kernel.written else 1
    for storage, votes in wishes.items():
        manifest.array_names.give(storage, max(votes, key=votes.__getitem__))


def _needed(steps: Sequence[Step], script: Script) -> dict[Memory, None]:
    """The arrays that are launched on, read or drawn, and those that are copied into them."""
    needed = {each: None for step in steps if isinstance(step, Launch) for each in bound_arrays(step).values()}
    needed |= dict.fromkeys(script.arrays)
    needed |= {step.target: None for block in script.blocks for step in walk(block) if isinstance(step, Store | Change)}
    copies = [step for step in steps if isinstance(step, Copy)]
    while more := [copy.source for copy in copies if copy.target in needed and copy.source not in needed]:
        needed |= dict.fromkeys(more)
    return needed


def _fold_into(contents: dict[Memory, NDArray[np.uint8]], steps: Sequence[Launch | Change]) -> list[Command]:
    """Apply the changes that come before an array's first use to its starting contents. Return the other steps."""
    kept: list[Command] = []
    in_use: set[Memory] = set()
    for step in steps:
        involved = frozenset(bound_arrays(step).values()) if isinstance(step, Launch) else step.reads | step.writes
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


def _typed(data: NDArray[np.uint8], array: Json) -> NDArray[Any]:
    """An array's bytes, in the order of memory: shaped as `to_numpy` gives it where that is the same, else flat."""
    scalars, shape = data.view(SCALARS[array["dtype"]].numpy), array["shape"] + array["element_shape"]
    if array["layout"] == "planar" or array["strides"] != sorted(array["strides"], reverse=True):
        return scalars
    return scalars[: math.prod(shape)].reshape(shape)
