"""A `lambda` that is written in a kernel: its body is interpreted at each call, among the variables round it."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from inspect import Parameter, Signature

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.interpreter.variables import by_reference, pinned, settled
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.limits import MAX_CALL_DEPTH
from glisk.transpiler.frontend.values.expr import Expr

Evaluate = Callable[[Frame, ast.expr], object]


class Lambda:
    # What it computes changes with the variables that it sees, so no compiled function may be filed under it.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, frame: Frame, node: ast.Lambda, evaluate: Evaluate) -> None:
        self._home, self._node, self._evaluate = copy.copy(frame), node, evaluate
        self._home.scopes = list(frame.scopes)
        self._signature = _signature(node.args, lambda default: settled(evaluate(frame, default)))
        self._depth = 0

    def __call__(self, /, *arguments: object, **keywords: object) -> object:
        tracer = current("a kernel's `lambda`")
        if tracer.watcher is not None:
            return tracer.watcher.interrupt(lambda: self(*arguments, **keywords), [*arguments, *keywords.values()])
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise KernelTypeError(f"`{ast.unparse(self._node)}`: {error}") from None
        if self._depth == MAX_CALL_DEPTH:
            raise KernelSyntaxError(f"calls are nested more than {MAX_CALL_DEPTH} deep, which is the limit")
        bound.apply_defaults()
        frame, position = copy.copy(self._home), tracer.builder.position
        frame.tracer, frame.scopes = tracer, [*frame.scopes, {k: _passed(x) for k, x in bound.arguments.items()}]
        self._depth += 1
        try:
            with frame.blamed():
                return settled(self._evaluate(frame, self._node.body))
        finally:
            self._depth -= 1
            tracer.builder.position = position


def _passed(value: object) -> object:
    """As in Python: a number is what it was at the call, and a vector or a struct is the caller's own."""
    return pinned(value) if isinstance(value, Expr) and not value.ndim else by_reference(value)


def _signature(declared: ast.arguments, evaluate: Callable[[ast.expr], object]) -> Signature:
    plain = [*declared.posonlyargs, *declared.args]
    defaults = dict(zip(plain[len(plain) - len(declared.defaults) :], declared.defaults, strict=True))
    defaults |= {name: x for name, x in zip(declared.kwonlyargs, declared.kw_defaults, strict=True) if x}
    kinds = {
        Parameter.POSITIONAL_ONLY: declared.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: declared.args,
        Parameter.VAR_POSITIONAL: [declared.vararg] if declared.vararg else [],
        Parameter.KEYWORD_ONLY: declared.kwonlyargs,
        Parameter.VAR_KEYWORD: [declared.kwarg] if declared.kwarg else [],
    }
    return Signature(
        [
            Parameter(name.arg, kind, default=evaluate(defaults[name]) if name in defaults else Parameter.empty)
            for kind, names in kinds.items()
            for name in names
        ]
    )
