"""Decides how a task declares each array that it touches, and which of them share a buffer."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.compiled import Binding
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32, is_native


@dataclass(eq=False)
class Declared:
    """What one task does with an array in device or shared memory."""

    root: ir.Array | ir.Shared
    position: ir.Position | None
    read: bool = False
    stored: bool = False
    atomics: set[ops.OpDef] = field(default_factory=set)
    # Components in each declared slot: 1 for flat scalars, else an element is a slot, and is one access.
    lanes: int = 1
    # Where it starts in the pool, in words, if it is pooled.
    offset: ir.Param | None = None
    # Whether the device filters it.
    sampled: bool = False
    # Its declared length, if it is read from constant memory.
    table_slots: int = 0

    @property
    def written(self) -> bool:
        return self.stored or bool(self.atomics)

    @property
    def slots(self) -> int:
        """The declared length of a shared array."""
        assert isinstance(self.root, ir.Shared)
        return math.prod(self.root.shape) * (self.root.element.size if self.lanes == 1 else 1)

    @property
    def shared_bytes(self) -> int:
        return self.slots * self.lanes * max(self.root.element.scalar.bits // 8, 4)


@dataclass(frozen=True)
class BoundTask:
    """A task with each array's storage, in order of first use, and the buffers to bind."""

    task: ir.Task
    storages: dict[ir.Root, Declared]
    bindings: tuple[Binding, ...]

    @property
    def code(self) -> ir.Block:
        return self.task.body


def assign_buffers(task: ir.Task, compilation: Compilation) -> BoundTask:
    storages, capabilities = _survey(task.body), compilation.capabilities
    piecemeal = {node.place.root for node in ir.walk(task.body) if isinstance(node, ir.Access) and _is_piecemeal(node)}
    for storage in storages.values():
        element = storage.root.element
        if is_native(element) and len(element.shape) == 1 and not (storage.atomics or storage.root in piecemeal):
            if isinstance(storage.root, ir.Shared):
                storage.lanes = 2 if element.size == 2 else 4
            elif element.size != 3 and not storage.root.type.planar and element.scalar.bits == 32:
                storage.lanes = element.size
    _fit_shared([each for each in storages.values() if isinstance(each.root, ir.Shared)], compilation)

    arrays = [root for root in storages if isinstance(root, ir.Array)]
    scalars_need_a_slot = _most_scalar_bytes(task, arrays) > capabilities.max_scalar_bytes
    surplus = len(arrays) + scalars_need_a_slot - capabilities.max_buffers
    poolable = [array for array in arrays if not (array is task.progress or array.window or storages[array].sampled)]
    if 0 < surplus >= len(poolable) and (large := sorted({f"`{array.name}`" for array in arrays if array.window})):
        raise CompilationError(
            f"this loop needs {len(arrays)} bindings, since one holds only {capabilities.max_buffer_bytes:,} bytes of "
            f"{' or '.join(large)}, and the device has {capabilities.max_buffers}; split the loop",
            task.position,
        )
    smallest = set(sorted(poolable, key=lambda array: _reluctance(array, storages[array]))[: surplus + 1])
    pooled = tuple(array for array in arrays if surplus > 0 and array in smallest)
    bindings = [Binding((array,), storages[array].written) for array in arrays if array not in pooled]
    if pooled:
        offsets = tuple(ir.Param(i32, name=f"{array.name}_start") for array in pooled)
        for array, offset in zip(pooled, offsets, strict=True):
            storages[array].offset, storages[array].lanes = offset, 1
        bindings.append(Binding(pooled, any(storages[array].written for array in pooled), offsets))
    return BoundTask(task, storages, tuple(bindings))


def _most_scalar_bytes(task: ir.Task, arrays: list[ir.Array]) -> int:
    """Allowing for padding, and for the extents and pool offsets that addresses will come to use."""
    values = access.used_values(task.body).union(*(array.extents for array in arrays))
    params = (value for value in values if isinstance(value, ir.Param))
    return sum(12 if param.type.scalar.bits == 64 else 4 for param in params) + 4 * len(arrays)


def _survey(body: ir.Block) -> dict[ir.Root, Declared]:
    storages: dict[ir.Root, Declared] = {}
    for node in ir.walk(body):
        if isinstance(node, ir.Op) and node.op is ops.SAMPLE:
            texture = storages.setdefault(node.attribute, Declared(node.attribute, node.position))
            texture.read = texture.sampled = True
        if not isinstance(node, ir.Access) or isinstance(root := node.place.root, ir.Cell):
            continue
        storage = storages.get(root) or storages.setdefault(root, Declared(root, node.position))
        storage.read |= not isinstance(node, ir.Store)
        storage.stored |= isinstance(node, ir.Store)
        if isinstance(node, ir.Atomic):
            storage.atomics.add(node.op)
    return storages


def _is_piecemeal(node: ir.Access) -> bool:
    """Whether it writes one component alone, or chooses one at run time."""
    path, shape = node.place.path, node.place.root.element.shape
    return bool(path) and (not isinstance(node, ir.Load) or ir.component(shape, path) is None)


def _reluctance(array: ir.Array, storage: Declared) -> tuple[bool, bool, float]:
    """A pool is 32-bit integers, so arrays with atomics of another type join it last; and the large, late."""
    scalar = array.element.scalar
    size = math.inf if array.type.count is None else array.type.count * array.element.size * scalar.bits
    return bool(storage.atomics) and scalar.bits == 64, bool(storage.atomics) and scalar.is_float, size


def _fit_shared(shared: list[Declared], compilation: Compilation) -> None:
    capabilities = compilation.capabilities
    if sum(each.shared_bytes for each in shared) > compilation.shared_room:
        for storage in shared:
            storage.lanes = 1
    needed = sum(each.shared_bytes for each in shared)
    if needed > capabilities.shared_bytes:
        raise CompilationError(
            f"the shared arrays take {needed} bytes, and the device has {capabilities.shared_bytes} for a block",
            max(shared, key=lambda each: each.shared_bytes).position,
        )
