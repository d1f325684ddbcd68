"""`kernel.grad`: one kernel that takes the adjoints back through another, from the arrays as that one left them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff import overwrites
from glisk.transpiler.autodiff.activity import Activity
from glisk.transpiler.autodiff.flatten import flatten
from glisk.transpiler.autodiff.notes import Notes
from glisk.transpiler.autodiff.primal import Replayer
from glisk.transpiler.autodiff.reverse import reverse
from glisk.transpiler.autodiff.rules import NotDifferentiable
from glisk.transpiler.autodiff.tasks import arrays_in, cut
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Place, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import i32
from glisk.transpiler.optimise.dead_code import remove_dead_code

_USE_A_TAPE = "Call the kernel inside `ti.ad.Tape`, which keeps what is lost."


def gradient(kernel: ir.Kernel, grads: Mapping[ir.Array, ir.Array], compilation: Compilation) -> ir.Kernel:
    fast_math = compilation.fast_math
    tasks = [flatten(task, compilation) for task in cut(kernel, compilation)]
    bodies = [Notes(task, (), 0).reversible(fast_math) for task in tasks]
    activities, adjoints = _adjoints(bodies, grads)
    backward, needed = list[ir.Node](), set[ir.Load | ir.Atomic]()
    for body, activity in reversed(list(zip(bodies, activities, strict=True))):
        if not activity.outputs.isdisjoint(adjoints):
            adjoint, reads = reverse(body, activity, adjoints, fast_math)
            backward += adjoint
            needed |= reads
    forward = _scratch_again(tasks, needed, fast_math)
    for node in needed:
        if isinstance(node, ir.Atomic):
            raise NotDifferentiable(f"the gradient needs what this atomic returned\n{_USE_A_TAPE}", node.position)
    zeroing = [node for array, own in adjoints.items() if array not in grads for node in _zeroing(own)]
    body = (*forward, *_audits(tasks, needed, fast_math), *zeroing, *backward)
    return replace(kernel, name=f"{kernel.name}_grad", body=body, is_derived=True)


def _adjoints(
    tasks: Sequence[Block], grads: Mapping[ir.Array, ir.Array]
) -> tuple[list[Activity], dict[ir.Array, ir.Array]]:
    """An array that has no gradient gets one of the kernel's own, if it carries values from one place to another."""
    varied, activities = set(grads), []
    for task in tasks:
        activities.append(Activity(task, varied))
        varied |= activities[-1].outputs
    adjoints = dict(grads)
    for task, activity in reversed(list(zip(tasks, activities, strict=True))):
        for node in ir.walk(task):
            if isinstance(node, ir.Load) and node in activity and (array := node.place.root) not in adjoints:
                if isinstance(array, ir.Array):
                    if array.type.count is None:
                        problem = f"the gradient passes through `{array.name}`, which has none"
                        raise NotDifferentiable(f"{problem}\nMake it with `needs_grad=True`.", node.position)
                    adjoints[array] = replace(array, name=f"{array.name}_grad", slot=None)
    return activities, adjoints


def _scratch_again(tasks: Sequence[Block], needed: set[ir.Load | ir.Atomic], fast_math: bool) -> Block:
    """The code that works out what tasks hand to each other, as far as that is needed. Adds its own reads."""
    forward: Block = ()
    for task in reversed(tasks):
        wanted = {root for node in needed if isinstance(root := node.place.root, ir.Array) and root.slot is None}
        if not wanted.isdisjoint(access.effects(task).writes):
            replayer = Replayer(fast_math, wanted.__contains__)
            body = remove_dead_code(replayer.block(task))
            needed.update(replayer.origins[node] for node in ir.walk(body) if node in replayer.origins)
            forward = body + forward
    return forward


def _audits(tasks: Sequence[Block], needed: set[ir.Load | ir.Atomic], fast_math: bool) -> Block:
    """Code that raises if the kernel has overwritten something needed. Usually that can be ruled out here."""
    watched = {node for k, task in enumerate(tasks) for node in overwrites.overwritten(task, tasks[k + 1 :])} & needed
    doubted = {node.place.root for node in watched}
    arrays = (array for task in tasks for array in arrays_in(task) if array in doubted and array.slot is not None)
    marks = {array: overwrites.marks_for(array) for array in arrays}
    audits = (overwrites.audit(task, watched, marks, _USE_A_TAPE, fast_math) for task in tasks if marks)
    return tuple(node for block in (*map(_zeroing, marks.values()), *audits) for node in block)


def _zeroing(array: ir.Array) -> Block:
    b, indices = Builder(), tuple(ir.Index(i32, name="i") for _ in array.extents)
    starts = tuple(map(ir.integer, array.starts))
    stops = tuple(b.op(ops.ADD, *axis) for axis in zip(starts, array.extents, strict=True))
    b.store(Place(array, indices), ir.const(array.element, 0))
    return (ir.Parallel(b.close(), indices, starts, stops),) if indices else b.close()
