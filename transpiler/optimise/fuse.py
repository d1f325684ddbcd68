"""Join neighbouring parallel loops, to save a launch and a trip through memory."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir.rewrite import Rewriter


def _is_simple(loop: ir.Parallel) -> bool:
    """Loops with inner loops or groups of their own are better scheduled apart."""
    inside = access.effects(loop.body)
    return not (inside.has_loop or inside.jumps or inside.has_print or access.manages_threads(loop))


def independent(fused: ir.Task, first: ir.Task, second: ir.Task) -> bool:
    """Whether all that one loop writes and the other touches stays within one iteration."""
    before, after = access.effects(first.body), access.effects(second.body)
    shared = (before.writes & after.roots) | (after.writes & before.roots)
    loop = access.parallel_loop(fused)
    assert loop is not None
    prepared = access.effects(access.around(fused, loop)[0]).reads
    return shared <= access.private_roots(fused) and shared.isdisjoint(prepared)


def _fuse(first: ir.Task, second: ir.Task, compilation: Compilation) -> ir.Task | None:
    early, late = access.parallel_loop(first), access.parallel_loop(second)
    if early is None or late is None or early.operands != late.operands:
        return None
    arrays = [root for root in access.effects(first.body + second.body).roots if isinstance(root, ir.Array)]
    if not (_is_simple(early) and _is_simple(late)) or len(arrays) > compilation.capabilities.max_buffers:
        return None
    b = Rewriter(compilation.fast_math)
    prelude = access.around(first, early)[0]
    b.splice(prelude)
    b.replay(node for node in access.around(second, late)[0] if node not in prelude)
    b.values.update(zip(late.indices, early.indices, strict=True))
    b.emit(early.with_body(early.body + b.block(late.body)))
    fused = first.with_body(b.close())
    return fused if independent(fused, first, second) else None


def fuse_tasks(tasks: list[ir.Task], compilation: Compilation) -> list[ir.Task]:
    """Run a loop's body straight after that of the loop before, when both have the same bounds."""
    fused: list[ir.Task] = []
    # Each attempt looks at the whole of both, so a long chain is cut up to keep the time linear.
    length = 0
    for task in tasks:
        if fused and length < 16 and (joined := _fuse(fused[-1], task, compilation)):
            fused[-1], length = joined, length + 1
        else:
            fused, length = [*fused, task], 1
    return fused
