"""How a language declares things. This is C's way, with GLSL's results; a dialect may have another."""

from __future__ import annotations

from glisk.transpiler.emit.syntax import Expr


class Statements:
    def variable(self, type: str, name: str, value: Expr | None = None) -> str:
        return f"{type} {name}" if value is None else f"{type} {name} = {value}"

    def constant(self, type: str, name: str, value: Expr) -> str:
        """A variable that is not assigned again, unless its declaration is made `reassignable`."""
        return self.variable(type, name, value)

    def literal(self, type: str, name: str, value: Expr) -> str:
        """A name for a value that is known while the shader compiles."""
        return f"const {self.variable(type, name, value)}"

    def reassignable(self, declaration: str) -> str:
        return declaration

    def local_array(self, type: str, name: str, size: int) -> str:
        return f"{type} {name}[{size}]"

    def function_head(self, name: str, parameters: list[str], result: str | None) -> str:
        return f"{result or 'void'} {name}({', '.join(parameters)})"

    def parameter(self, type: str, name: str) -> str:
        return f"{type} {name}"

    def result_parameter(self, type: str, name: str) -> str:
        """The parameter through which a function hands back one of several results."""
        return f"out {type} {name}"

    def result_target(self, parameter: str) -> str:
        return parameter

    def result_argument(self, variable: Expr) -> Expr:
        return variable

    def short_if(self, head: str, statement: str) -> str:
        return f"{head} {statement}"

    def discarded(self, value: Expr) -> str:
        """A statement that computes `value` for its effect."""
        return f"{value};"
