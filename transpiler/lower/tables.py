"""Keep in constant memory the small arrays that a loop reads at constant indices, such as a scene's objects.

An instruction takes an operand from there for nothing, where a load would take longer than the arithmetic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const
from glisk.transpiler.lower.bindings import BoundTask, Declared


class _Read(NamedTuple):
    load: ir.Load
    # How many loops it is in.
    depth: int


def _reads(block: Block, depth: int) -> Iterator[_Read]:
    for node in block:
        if isinstance(node, ir.Load) and isinstance(node.place.root, ir.Array):
            yield _Read(node, depth)
        for inner in node.blocks:
            yield from _reads(inner, depth + isinstance(node, ir.Repeat))


def _bytes(storage: Declared) -> int | None:
    """None if it cannot be a table."""
    array = storage.root
    if not isinstance(array, ir.Array) or storage.written or storage.offset or storage.sampled:
        return None
    shape = tuple(extent for extent in array.type.shape if extent is not None)
    is_plain = not (array.grows or array.window or array.wide) and array.element.scalar.bits == 32
    return array.type.bytes(shape) if is_plain and len(shape) == len(array.extents) and all(shape) else None


def _scalars_saved(reads: list[_Read]) -> int:
    """In a trip of its innermost loops. At any but a constant index, constant memory is no quicker, or much slower."""
    depth = max(read.depth for read in reads)
    loads = [read.load for read in reads if read.depth == depth]
    is_constant = all(isinstance(each, Const) for load in loads for each in load.operands)
    return sum(load.type.size for load in loads) if depth and is_constant else 0


def choose_tables(bound: BoundTask, compilation: Compilation) -> BoundTask:
    task, policy, most = bound.task, compilation.policy, compilation.capabilities.max_tables
    if not most or sizes.most(task.groups) * task.group_size < policy.fewest_table_threads:
        return bound
    reads: dict[ir.Root, list[_Read]] = defaultdict(list)
    for read in _reads(task.body, 0):
        reads[read.load.place.root].append(read)
    savings = {array: _scalars_saved(found) for array, found in reads.items()}
    chosen: dict[ir.Root, Declared] = {}
    room = policy.table_bytes
    for array in sorted(savings, key=lambda each: -savings[each]):
        size = _bytes(storage := bound.storages[array])
        if savings[array] and size and size <= room and len(chosen) < most:
            chosen[array], room = replace(storage, table_slots=size // (4 * storage.lanes)), room - size
    if sum(savings[array] for array in chosen) < policy.fewest_table_scalars:
        return bound
    return replace(bound, storages=bound.storages | chosen)
