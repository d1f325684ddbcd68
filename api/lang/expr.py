"""The class of run-time values."""

from glisk.transpiler.frontend.values.expr import Expr

__all__ = ["Expr"]
