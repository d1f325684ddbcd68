"""Compute a repeated expression once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import cast

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.scoped import Scoped
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir.builder import N
from glisk.transpiler.ir.rewrite import Rewriter


class Deduplicator(Rewriter):
    """Replaces each pure op or call by an equal one that is in scope. It shares its walk with `forward`."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self.applied = compilation.applied
        self._enabled = compilation.enables("cse")
        self._expressions: Scoped[Hashable, ir.Node] = Scoped()

    def emit(self, node: N) -> N:
        if self._enabled and isinstance(node, ir.Op | ir.Call) and access.is_pure(node):
            key = (node.op, node.args, node.attribute) if isinstance(node, ir.Op) else (node.function, node.args)
            if (earlier := self._expressions.get(key)) is not None:
                self.applied.add("cse")
                return cast(N, earlier)
            self._expressions[key] = node
        return super().emit(node)

    def block(self, old: ir.Block) -> ir.Block:
        self._expressions.open()
        new = super().block(old)
        self._expressions.close()
        return new
