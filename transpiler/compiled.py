"""What the transpiler hands to the runtime and to exports."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.options import Options
from glisk.transpiler.reports import Reports
from glisk.transpiler.shader import Shader


@dataclass(frozen=True)
class Binding:
    """One buffer slot of a shader: a single array, or a pool of arrays that must share a buffer.

    A pool binds that whole buffer, and `offsets[k]`, an i32 among the task's `params`, must be set to
    the byte offset of `arrays[k]` in it divided by `word_bytes`.
    """

    arrays: tuple[ir.Array, ...]
    written: bool
    offsets: tuple[ir.Param, ...] = ()
    word_bytes: int = 4


@dataclass(frozen=True)
class Link:
    """What it takes to put a task in a chain."""

    # As it was printed.
    task: ir.Task
    # Components in a declared slot, for each binding.
    lanes: tuple[int, ...]
    # With more, it is faster in a dispatch of its own.
    most_threads: int
    # In nodes.
    size: int
    options: Options


@dataclass(frozen=True)
class CompiledTask:
    shader: Shader
    bindings: tuple[Binding, ...]
    # What each of `shader.uniforms` is set to. Narrow ones travel as their 32-bit kin, and u1 as u32.
    params: tuple[ir.Param, ...]
    groups: ir.Size
    link: Link | None = None


class Member(NamedTuple):
    """A task that is often dispatched with so many threads, and a number for the memory at each of its bindings."""

    task: CompiledTask
    memories: tuple[int, ...]
    threads: int

    @property
    def link(self) -> Link:
        assert self.task.link is not None
        return self.task.link

    @property
    def views(self) -> list[tuple[int, Hashable]]:
        """The memory of each binding, and how it is declared. Members share a binding where both agree."""
        pairs = zip(self.task.bindings, self.link.lanes, strict=True)
        declared = ((binding.arrays[0].type, binding.arrays[0].wide, lanes) for binding, lanes in pairs)
        return list(zip(self.memories, declared, strict=True))


@dataclass(frozen=True)
class CompiledChain:
    """Several tasks in one shader. `lower/chain.py` describes its script."""

    shader: Shader
    # In the order of their numbers, by their places among those that were offered.
    members: dict[int, Member]
    # For each binding but the last two.
    memories: Sequence[int]
    record_words: int
    # Of one step.
    most_threads: int


@dataclass(frozen=True)
class CompiledKernel:
    """Tasks to dispatch in order. It holds no memory: arrays are slots, which the runtime binds."""

    name: str
    tasks: tuple[CompiledTask, ...]
    # Arrays that some task writes; only these need copying back.
    written: frozenset[ir.Array]
    # The optional passes that changed something.
    applied: frozenset[str]
    # The tasks before scheduling, which can still be joined to another kernel's, and after it.
    unscheduled: tuple[ir.Task, ...]
    scheduled: tuple[ir.Task, ...]
    # How to read what the tasks print or raise, if they can.
    reports: Reports | None = None
    # It is safe only for launches for which none of these is negative.
    conditions: tuple[ir.Size, ...] = ()
    # Whether a launch takes seeds from the session. It does even if no draw has survived the passes.
    seeded: bool = False

    @property
    def arrays(self) -> dict[int | ir.Array, ir.Array]:
        """The arrays that the tasks bind, by their identities."""
        return {array.identity: array for task in self.tasks for binding in task.bindings for array in binding.arrays}
