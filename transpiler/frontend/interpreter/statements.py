"""Running statements: blocks, branches and jumps."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelAssertionError, KernelSyntaxError
from glisk.transpiler.frontend.interpreter import assignments, intrinsics, loops
from glisk.transpiler.frontend.interpreter.conditionals import condition_of
from glisk.transpiler.frontend.interpreter.expressions import calls, evaluate
from glisk.transpiler.frontend.interpreter.frame import Flow, Frame
from glisk.transpiler.frontend.state import exits
from glisk.transpiler.frontend.values import printing
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.ir import ops


def run_block(frame: Frame, statements: Sequence[ast.stmt]) -> Flow:
    """Run statements in a scope of their own."""
    with frame.scope():
        return run_statements(frame, statements)


def run_statements(frame: Frame, statements: Sequence[ast.stmt]) -> Flow:
    tracer, outer, flow = frame.tracer, frame.node, Flow.ONWARD
    with contextlib.ExitStack() as guards:
        for number, node in enumerate(statements):
            frame.move_to(node)
            tracer.count_statements(1)
            if tracer.pending:
                guards.enter_context(exits.unless_left(tracer))
            if isinstance(node, ast.If):
                flow, ran_the_rest = _run_if(frame, node, statements[number + 1 :])
                if ran_the_rest:
                    break
            else:
                flow = _RUNNERS.get(type(node), _refuse)(frame, node) or Flow.ONWARD
            if flow is not Flow.ONWARD:
                break
    frame.move_to(outer)
    return flow


def _run_if(frame: Frame, node: ast.If, rest: Sequence[ast.stmt]) -> tuple[Flow, bool]:
    """If the first branch returns, the `rest` of the block becomes part of the second."""
    tracer, test = frame.tracer, evaluate(frame, node.test)
    if calls(frame, node.test, intrinsics.static):
        return run_block(frame, node.body if test else node.orelse), False
    frame.move_to(node.test)
    condition = condition_of(test, "`if`")
    if isinstance(condition, bool):
        with tracer.serial():  # As under any other `if`; programs use this to keep a loop serial.
            return run_block(frame, node.body if condition else node.orelse), False
    with tracer.nested() as then:
        then_flow = _run_branch(frame, node.body)
    takes_rest = then_flow is Flow.LEFT and bool(tracer.pending)
    with exits.set_aside(tracer), tracer.nested() as otherwise:
        flow = _run_branch(frame, node.orelse)
        if takes_rest and flow is Flow.ONWARD:
            with tracer.transparent():
                flow = run_statements(frame, rest)
    tracer.builder.branch(condition, then.block, otherwise.block)
    return flow if then_flow is Flow.LEFT else Flow.ONWARD, takes_rest


def _run_branch(frame: Frame, statements: Sequence[ast.stmt]) -> Flow:
    frame.branch_depth += 1
    flow = run_block(frame, statements)
    frame.branch_depth -= 1
    return flow


def _run_jump(frame: Frame, node: ast.Break | ast.Continue) -> Flow:
    loop, is_break = frame.loops[-1], isinstance(node, ast.Break)
    if jump := loop.on_break if is_break else loop.on_continue:
        jump()
        return Flow.LEFT
    if frame.branch_depth > loop.branch_depth:
        raise KernelSyntaxError(
            f"`{'break' if is_break else 'continue'}` in an unrolled loop cannot depend on a run-time condition\n"
            "Drop `ti.static` from the loop, or add it to the `if`."
        )
    return Flow.STATIC_BREAK if is_break else Flow.STATIC_CONTINUE


def _run_return(frame: Frame, node: ast.Return) -> Flow:
    frame.on_return(None if node.value is None else evaluate(frame, node.value))
    return Flow.LEFT


def _run_assert(frame: Frame, node: ast.Assert) -> None:
    tracer = frame.tracer
    # The library's assertions are hints: without them a singular matrix gives infinities, as a division does.
    if not tracer.options.debug and (sys.flags.optimize or frame.is_hidden):
        return
    test = evaluate(frame, node.test)
    holds = condition_of(test != 0 if isinstance(test, Expr) and test.dtype.is_float else test, "`assert`")
    with tracer.nested() as failure:
        message = f"assertion failed: {ast.unparse(node.test)}" if node.msg is None else evaluate(frame, node.msg)
        printing.report(printing.formatted(message), KernelAssertionError)
    if isinstance(holds, ir.Value):
        tracer.builder.branch(tracer.builder.op(ops.NOT, holds), failure.block)
    elif not holds:
        tracer.builder.splice(failure.block)


def _run_expression(frame: Frame, node: ast.Expr) -> None:
    evaluate(frame, node.value)


def _refuse(frame: Frame, node: ast.stmt) -> None:
    advice = {
        ast.FunctionDef: "\nDefine it outside, with @ti.func.",
        ast.Raise: "\nUse `assert`, or `ti.static_assert`.",
        ast.Global: "\nReading a variable needs no `global`. Keep what the kernel changes in a field.",
        ast.Import: "\nImport it at the top of the file.",
    }.get(type(node), "")
    keyword = next(line for line in ast.unparse(node).splitlines() if line[0] != "@").split()[0].rstrip(":")
    raise KernelSyntaxError(f"a kernel cannot contain `{keyword}`{advice}")


_RUNNERS: dict[type, Callable[[Frame, Any], Flow | None]] = {
    ast.Assign: assignments.run_assignment,
    ast.AugAssign: assignments.run_augmented_assignment,
    ast.AnnAssign: assignments.run_annotated_assignment,
    ast.For: lambda frame, node: loops.run_for(frame, node, lambda: run_statements(frame, node.body)),
    ast.While: lambda frame, node: loops.run_while(frame, node, lambda: run_statements(frame, node.body)),
    ast.Break: _run_jump,
    ast.Continue: _run_jump,
    ast.Return: _run_return,
    ast.Assert: _run_assert,
    ast.Expr: _run_expression,
    ast.Pass: lambda frame, node: None,
}
