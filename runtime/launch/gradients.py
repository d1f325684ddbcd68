"""From the trace of a kernel to that of its `grad`."""

from __future__ import annotations

from dataclasses import replace

from glisk.runtime import session
from glisk.runtime.arrays.twins import twins
from glisk.runtime.launch.arguments import Declaration
from glisk.transpiler.frontend.trace import Trace


def gradient_of(traced: Trace, declaration: Declaration) -> Trace:
    """The gradients of the arrays that the kernel reaches by itself get slots too."""
    from glisk.transpiler.autodiff.gradient import gradient
    from glisk.transpiler.compilation import Compilation
    from glisk.transpiler.target import GLSL, portable

    captures, known, grads = declaration.captures, twins("grad"), dict(declaration.grads)
    for storage, array in list(captures.arrays.items()):
        if storage in known and array not in grads:
            grads[array] = captures.declare(known[storage], f"{array.name}_grad")
    # Nothing that is done before the usual passes depends on the target.
    compilation = Compilation(session.current().options, portable(GLSL))
    return replace(traced, kernel=gradient(traced.kernel, grads, compilation), result=None)
