"""Random numbers without stored state: each iteration derives a stream from the launch's seed and its index."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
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

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is ops.RANDOM:
            state = self.op(ops.ADD, self.op(ops.MUL, self.load(self._state), _STEP_MULTIPLIER), self._increment)
            self.store(self._state, state)
            return self.call(_SCRAMBLE, [state])[0]
        return super().visit(node)


def lower_random(tasks: list[ir.Task], compilation: Compilation) -> list[ir.Task]:
    """Replace `RANDOM`. The draws do not depend on how a task is scheduled."""
    return [_lowered(task, number, compilation) for number, task in enumerate(tasks)]


def _lowered(task: ir.Task, number: int, compilation: Compilation) -> ir.Task:
    if not any(isinstance(node, ir.Op) and node.op is ops.RANDOM for node in ir.walk(task.body)):
        return task
    drawer, loop = _Drawer(compilation.fast_math), access.parallel_loop(task)
    drawer.start((ir.integer(number), *(loop.indices if loop else ())))
    drawer.replay(loop.body if loop else task.body)
    body = drawer.close()
    return task.with_body((*task.body[:-1], loop.with_body(body)) if loop else body)
