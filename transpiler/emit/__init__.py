"""Turns a scheduled task into a shader: legalise, lay out memory, then print."""

from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.emit.module import Module
from glisk.transpiler.lower.addresses import lay_out
from glisk.transpiler.lower.bindings import plan_storage
from glisk.transpiler.lower.legalise import legalise
from glisk.transpiler.options import Options
from glisk.transpiler.target import Target

__all__ = ["emit_task"]


def emit_task(task: ir.Task, options: Options, target: Target) -> CompiledTask:
    """`task` must have explicit threads, and no Parallel, RANDOM or Report."""
    dialect = Dialect(target, options.fast_math)
    module = Module(task, dialect)
    body = legalise(task.body, options.fast_math, dialect.metal)
    storages, bindings = plan_storage(body, target.capabilities)
    body = lay_out(body, storages, options.fast_math, module.thread_ranges(), dialect.metal)
    shader = module.shader(body, storages, bindings)
    return CompiledTask(shader, bindings, tuple(module.uniforms), task.groups)
