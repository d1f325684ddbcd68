"""Old Mesa gives a shader one budget of loop iterations, and once it is spent runs every loop only once.

So a thread ends with a loop of two iterations: if that one is cut short, an earlier one was too.
"""

from __future__ import annotations

import math

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.ir import Block, Node, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32

# The host supplies the probe's length, so that the driver cannot unroll it.
PROBE = ir.Param(i32, name="probe_trips")
PROBE_TRIPS = 2

# A generous count for the loops that emitters add: compare-and-swap, integer powers, f64 functions.
_HIDDEN_TRIPS = 64


def probe_loop_limit(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Make the task raise if the driver cut a loop short, unless its loops are sure to fit the budget."""
    limit = compilation.capabilities.loop_limit
    if not limit or _iterations(task.body) < limit:
        return task
    message = (
        f"the driver cut this kernel's loops short, so its results are wrong: old Mesa (llvmpipe) stops a thread after "
        f"{limit:,} iterations in all\n"
        "Install a current Mesa (conda-forge's `mesalib` is one), use a GPU, or spread the work over more launches."
    )
    prober = _Prober(ir.Report((message,), (), DeviceError, position=task.position))
    prober.replay(task.body)
    prober.probe()
    return task.with_body(prober.close())


def _iterations(block: Block) -> float:
    """A bound on the loop iterations of one thread. Both sides of a branch count, as threads run in step."""
    total = 0.0
    for node in block:
        inside = sum(map(_iterations, node.blocks))
        if isinstance(node, ir.Repeat):
            total += (_trips(node) + 1) * (inside + 1)
        elif isinstance(node, ir.Call):
            total += _iterations(node.function.body)
        else:
            total += inside + _HIDDEN_TRIPS * _hidden_loops(node)
    return total


def _trips(loop: ir.Repeat) -> float:
    constants = [bound.value for bound in loop.operands if isinstance(bound, ir.Const)]
    if not isinstance(loop, ir.For) or len(constants) < 3:
        return math.inf
    start, stop, step = constants
    return float(max((stop - start) / step, 0))


def _hidden_loops(node: Node) -> int:
    if isinstance(node, ir.Atomic):
        scalar = node.type.scalar
        return 0 if scalar.is_integer and scalar.bits == 32 and node.op is not ops.MUL else node.type.size
    if isinstance(node, ir.Op) and (node.op is ops.POW or (node.op is not ops.MEMBER and node.type.scalar.bits == 64)):
        return node.type.size
    return 0


class _Prober(Rewriter):
    def __init__(self, failure: ir.Report) -> None:
        super().__init__()
        self._failure = failure
        self._has_looped = False

    def visit(self, node: Node) -> Value | None:
        self._has_looped |= isinstance(node, ir.Repeat | ir.Call)
        if isinstance(node, ir.Exit) and self._has_looped:
            self.probe()
        return super().visit(node)

    def probe(self) -> None:
        trips = self.variable("trips", ir.integer(0))
        with self.counting("probe", 0, PROBE):
            self.store(trips, self.op(ops.ADD, self.load(trips), 1))
        self.branch(self.op(ops.LT, self.load(trips), PROBE), (self._failure,))
