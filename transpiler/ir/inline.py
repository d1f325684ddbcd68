"""Replace calls by the bodies of their functions."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter


class _Inliner(Rewriter):
    def __init__(self, fast_math: bool) -> None:
        super().__init__(fast_math)
        self.copying = True
        self._results: dict[Value, tuple[Value, ...]] = {}

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is ops.MEMBER:
            return self._results[node.args[0]][node.attribute]  # type: ignore[no-any-return]
        if not isinstance(node, ir.Call):
            return super().visit(node)
        self.values.update(zip(node.function.params, self.each(node.args), strict=True))
        self.replay(node.function.body)
        results = self._results[node] = self.each(node.function.results)
        return results[0] if len(results) == 1 else None


def inlined(block: Block, fast_math: bool) -> Block:
    """A copy without calls, in which no value or loop stands in two places."""
    return _Inliner(fast_math).block(block)
