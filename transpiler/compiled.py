"""What the transpiler hands to the runtime and to exports."""

from dataclasses import dataclass

from glisk.transpiler import ir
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
class CompiledTask:
    shader: Shader
    bindings: tuple[Binding, ...]
    # What each of `shader.uniforms` is set to. Narrow ones travel as their 32-bit kin, and u1 as u32.
    params: tuple[ir.Param, ...]
    groups: ir.Size
    # The task before scheduling, if another schedule of it is sure to give the same results.
    source: ir.Task | None = None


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
        return {x.identity: x.whole for task in self.tasks for binding in task.bindings for x in binding.arrays}
