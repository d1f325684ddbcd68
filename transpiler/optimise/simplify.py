"""Tidy a body, and the functions that it calls."""

from __future__ import annotations

from collections.abc import Callable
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
    def __init__(self, make: Callable[[], Rewriter], fast_math: bool, done: dict[ir.Function, ir.Function]) -> None:
        super().__init__(fast_math)
        self._make, self._done = make, done

    def visit(self, node: ir.Node) -> ir.Value | None:
        if not isinstance(node, ir.Call):
            return super().visit(node)
        if node.function not in self._done:
            self._done[node.function] = self._rewritten(node.function)
        return self.emit(replace(node, function=self._done[node.function], args=self.each(node.args)))

    def _rewritten(self, function: ir.Function) -> ir.Function:
        rewriter, relinker = self._make(), _Relinker(self._make, self.fast_math, self._done)
        body = relinker.block(rewriter.block(function.body))
        results = relinker.each(rewriter.each(function.results))
        return replace(function, body=remove_dead_code(body, results), results=results)


def _rewrite_functions(body: ir.Block, make: Callable[[], Rewriter], compilation: Compilation) -> ir.Block:
    """Each function once, however many calls it has."""
    has_calls = any(isinstance(node, ir.Call) for node in ir.walk(body))
    return _Relinker(make, compilation.fast_math, {}).block(body) if has_calls else body


def simplify_functions(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(_rewrite_functions(task.body, lambda: Forwarder(compilation), compilation))


def rewrite_everywhere(task: ir.Task, make: Callable[[], Rewriter], compilation: Compilation) -> ir.Task:
    """Put the task and each of its functions through a rewriter of its own, and remove the code that dies."""
    body = make().block(task.body)
    return task.with_body(_rewrite_functions(body if body is task.body else remove_dead_code(body), make, compilation))
