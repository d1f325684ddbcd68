"""Tidy a body, and the functions that it calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.optimise.forward import Forwarder
from glisk.transpiler.options import Options


def simplify(body: ir.Block, options: Options, note: Callable[[str], None]) -> ir.Block:
    return remove_dead_code(Forwarder(options, note).block(body))


class _Relinker(Rewriter):
    def __init__(self, options: Options, simplified: dict[ir.Function, ir.Function]) -> None:
        super().__init__(options.fast_math)
        self._options, self._simplified = options, simplified

    def visit(self, node: ir.Node) -> ir.Value | None:
        if not isinstance(node, ir.Call):
            return super().visit(node)
        if node.function not in self._simplified:
            self._simplified[node.function] = self._simplify(node.function)
        return self.emit(replace(node, function=self._simplified[node.function], args=self.each(node.args)))

    def _simplify(self, function: ir.Function) -> ir.Function:
        forwarder, relinker = Forwarder(self._options, lambda _: None), _Relinker(self._options, self._simplified)
        body = relinker.block(forwarder.block(function.body))
        results = relinker.each(forwarder.each(function.results))
        return replace(function, body=remove_dead_code(body, results), results=results)


def simplify_functions(body: ir.Block, options: Options) -> ir.Block:
    """Simplify each function once, however many calls it has."""
    if not any(isinstance(node, ir.Call) for node in ir.walk(body)):
        return body
    return _Relinker(options, {}).block(body)
