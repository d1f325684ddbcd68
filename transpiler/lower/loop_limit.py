"""Old Mesa gives a shader one budget of loop iterations, and once it is spent runs every loop only once.

So a thread ends with a loop of two iterations: if that one is cut short, an earlier one was too.
"""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.trips import helper_loops, most_iterations
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.inline import inlined
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32
from glisk.transpiler.shader import Shader

# The host supplies the probe's length, so that the driver cannot unroll it.
PROBE = ir.Param(i32, name="probe_trips")
PROBE_TRIPS = 2

# A task with more loops than the first of these is cut into stretches of the second.
_MOST_UNDIVIDED_LOOPS, _LOOPS_A_STRETCH = 12, 4


def needs_a_probe(body: Block, shader: Shader, compilation: Compilation) -> bool:
    """Whether a finished shader has no probe, although its loops are not sure to fit the budget.

    The text is what counts, so no loop can escape, whichever pass or template added it.
    """
    limit = compilation.capabilities.loop_limit
    if not limit or PROBE in access.used_values(body):
        return False
    has_helper_loops = shader.loops != _count_loops(body, set())
    return has_helper_loops or most_iterations(body, each_helper=0) >= limit


def _count_loops(block: Block, seen: set[ir.Function]) -> int:
    count = 0
    for node in ir.walk(block):
        count += isinstance(node, ir.Repeat)
        if isinstance(node, ir.Call) and node.function not in seen:
            seen.add(node.function)
            count += _count_loops(node.function.body, seen)
    return count


def probe_loop_limit(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Make the task raise if the driver cut a loop short, if its own loops or `needs_a_probe` call for that."""
    limit = compilation.capabilities.loop_limit
    if not limit:
        return task
    divides = sum(map(_loops_for, ir.walk(task.body))) > _MOST_UNDIVIDED_LOOPS
    if not (divides or task.name in compilation.probed or most_iterations(task.body, each_helper=0) >= limit):
        return task
    message = (
        f"the driver cut this kernel's loops short, so its results are wrong: old Mesa (llvmpipe) stops a thread after "
        f"{limit:,} iterations in all\n"
        "Put `ti.loop_config(serialize=True)` before the outermost loop, install a current Mesa (conda-forge's "
        "`mesalib` is one), or use a GPU."
    )
    prober = _Prober(ir.Report((message,), (), DeviceError, position=task.position), divides, compilation.fast_math)
    prober.replay(inlined(task.body, compilation.fast_math) if divides else task.body)
    prober.probe()
    return task.with_body(prober.close())


def _loops_for(node: Node) -> int:
    """How many loops the driver finds for a node, those in its blocks apart. It inlines every call."""
    if isinstance(node, ir.Call):
        return sum(map(_loops_for, ir.walk(node.function.body)))
    return isinstance(node, ir.Repeat) + helper_loops(node)


def _turns_away_surplus(node: Node) -> bool:
    """Whether this ends the threads beyond a count that no loop has a part in."""
    match node:
        case ir.If(ir.Op(ops.GE, (ir.Op(ops.THREAD), count)), (ir.Exit(),), ()):
            return sizes.host_size(count) is not None
    return False


class _Prober(Rewriter):
    def __init__(self, failure: ir.Report, divides: bool, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._failure, self._divides = failure, divides
        self._wanted: Place = self.variable("wanted_trips", PROBE)
        self._has_written = False
        self._loops = 0

    def visit(self, node: Node) -> Value | None:
        if not self._has_written and _turns_away_surplus(node):
            self.emit(node)
            return None
        self._has_written |= isinstance(node, ir.Store | ir.Atomic | ir.Report)
        if isinstance(node, ir.Exit):
            self.probe()
        if self._divides and (loops := _loops_for(node)):
            if self._loops >= _LOOPS_A_STRETCH:
                self._divide()
            self._loops += loops
        return super().visit(node)

    def _divide(self) -> None:
        """Emit a loop in a loop, each of one iteration, which changes nothing but which the driver cannot remove.

        The budget is a counter that passes from loop to loop, and LLVM takes cubic time to follow it down a row of
        them; at a nest it gives up.
        """
        self._loops = 0
        with self.counting("outer", 1, PROBE), self.counting("inner", 1, PROBE) as inner:
            self.store(self._wanted, self.op(ops.MAX, self.load(self._wanted), inner))

    def probe(self) -> None:
        trips = self.variable("trips", ir.integer(0))
        with self.counting("probe", 0, PROBE):
            self.store(trips, self.op(ops.ADD, self.load(trips), 1))
        self.branch(self.op(ops.LT, self.load(trips), self.load(self._wanted)), (self._failure,))
