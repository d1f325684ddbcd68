"""Tidy a body, and the functions that it calls."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.optimise.forward import Forwarder


def simplify(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Apply `cse` and `forward`, and remove dead code, unless nothing has touched the task since that was done."""
    if task not in compilation.simplified:
        task = task.with_body(remove_dead_code(Forwarder(compilation).block(task.body)))
        compilation.simplified.add(task)
    return task


class _Relinker(Rewriter):
    def __init__(self, compilation: Compilation, simplified: dict[ir.Function, ir.Function]) -> None:
        super().__init__(compilation.fast_math)
        self._compilation, self._simplified = compilation, simplified

    def visit(self, node: ir.Node) -> ir.Value | None:
        if not isinstance(node, ir.Call):
            return super().visit(node)
        if node.function not in self._simplified:
            self._simplified[node.function] = self._simplify(node.function)
        return self.emit(replace(node, function=self._simplified[node.function], args=self.each(node.args)))

    def _simplify(self, function: ir.Function) -> ir.Function:
        forwarder, relinker = Forwarder(self._compilation), _Relinker(self._compilation, self._simplified)
        body = relinker.block(forwarder.block(function.body))
        results = relinker.each(forwarder.each(function.results))
        return replace(function, body=remove_dead_code(body, results), results=results)


def simplify_functions(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Simplify each function once, however many calls it has."""
    if not any(isinstance(node, ir.Call) for node in ir.walk(task.body)):
        return task
    return task.with_body(_Relinker(compilation, {}).block(task.body))
