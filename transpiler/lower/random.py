"""Random numbers without stored state: each iteration derives a stream from the launch's seed and its index."""

from __future__ import annotations

from itertools import count

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u32

# The constants of O'Neill's 32-bit PCG (RXS M XS).
_STEP_MULTIPLIER, _OUTPUT_MULTIPLIER = 747796405, 277803737


def _scramble() -> ir.Function:
    b, state = Builder(), ir.Param(u32, name="state")
    shift = b.op(ops.ADD, b.op(ops.SHR, state, 28), 4)
    word = b.op(ops.MUL, b.op(ops.XOR, b.op(ops.SHR, state, shift), state), _OUTPUT_MULTIPLIER).label("word")
    result = b.op(ops.XOR, b.op(ops.SHR, word, 22), word)
    return ir.Function("scramble", (state,), b.close(), (result,))


_SCRAMBLE = _scramble()


class _Drawer(Rewriter):
    # The number of the parallel loop being rewritten, if it draws.
    loop_stream: Value | None = None

    def start(self, coordinates: tuple[Value, ...]) -> None:
        """Each stream has its own increment too, so that two which meet in one state part again."""
        words = []
        for word in ir.SEEDS:
            mixed: Value = word
            for coordinate in coordinates:
                mixed = self._mix(self.op(ops.ADD, self._mix(mixed), self.cast(coordinate, u32)))
            words.append(mixed)
        self._state: Place = self.variable("random_state", words[0])
        self._increment = self.op(ops.OR, words[1], 1).label("random_stream")

    def _mix(self, word: Value) -> Value:
        return self.call(_SCRAMBLE, [self.op(ops.MUL, word, _STEP_MULTIPLIER)])[0]

    def body(self, loop: ir.Repeat) -> ir.Block:
        if not isinstance(loop, ir.Parallel) or self.loop_stream is None:
            return super().body(loop)
        self.open()
        self.start((self.loop_stream, *loop.indices))
        self.replay(loop.body)
        return self.close()

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is ops.RANDOM:
            state = self.op(ops.ADD, self.op(ops.MUL, self.load(self._state), _STEP_MULTIPLIER), self._increment)
            self.store(self._state, state)
            return self.call(_SCRAMBLE, [state])[0]
        return super().visit(node)


def _draws(node: ir.Node) -> bool:
    return any(isinstance(each, ir.Op) and each.op is ops.RANDOM for each in ir.walk((node,)))


def lower_random(kernel: ir.Task, compilation: Compilation) -> ir.Task:
    """Replace `RANDOM`. Each parallel loop that draws has a stream, and so has each stretch of serial code.

    This comes before every other pass, so that none can shift a draw by removing, joining or moving code.
    """
    compilation.seeded = any(map(_draws, kernel.body))
    if not compilation.seeded:
        return kernel
    drawer, streams, started = _Drawer(compilation.fast_math), map(ir.integer, count()), False
    for node in kernel.body:
        if isinstance(node, ir.Parallel):
            drawer.loop_stream, started = next(streams) if _draws(node) else None, False
        elif not started and _draws(node):
            drawer.position, started = node.position, True
            drawer.start((next(streams),))
        drawer.replay((node,))
    return kernel.with_body(drawer.close())
