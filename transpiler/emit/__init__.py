"""Prints a laid-out task as a shader."""

from glisk.transpiler.compilation import Compilation
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.emit.memory import Memory
from glisk.transpiler.emit.module import Module
from glisk.transpiler.emit.targets.glsl import GlslDialect, VulkanDialect
from glisk.transpiler.emit.targets.glsl_memory import GlslMemory
from glisk.transpiler.emit.targets.metal import MetalDialect
from glisk.transpiler.emit.targets.metal_memory import MetalMemory
from glisk.transpiler.emit.targets.wgsl import WgslDialect
from glisk.transpiler.emit.targets.wgsl_memory import WgslMemory
from glisk.transpiler.lower.bindings import BoundTask
from glisk.transpiler.target import GLSL, METAL, VULKAN, WGSL, Language

__all__ = ["emit_task"]

_SPELLINGS: dict[Language, tuple[type[Dialect], type[Memory]]] = {
    GLSL: (GlslDialect, GlslMemory),
    VULKAN: (VulkanDialect, GlslMemory),
    METAL: (MetalDialect, MetalMemory),
    WGSL: (WgslDialect, WgslMemory),
}


def emit_task(bound: BoundTask, compilation: Compilation) -> CompiledTask:
    dialect, memory = _SPELLINGS[compilation.target.language]
    module = Module(bound.task, dialect(compilation.target, compilation.fast_math), memory, compilation.constant_names)
    shader = module.shader(bound.storages, bound.bindings)
    return CompiledTask(shader, bound.bindings, tuple(module.uniforms), bound.task.groups)
