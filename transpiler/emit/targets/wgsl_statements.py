"""WGSL's declarations, and the words that it keeps for itself."""

from __future__ import annotations

import re

from glisk.transpiler.emit.statements import Statements
from glisk.transpiler.emit.syntax import PREFIX, Expr

# Only those that `namer.identifier` lets through.
_KEYWORDS = """
    Self abstract alias as asm_fragment async await become binding_array co_await co_return co_yield column_major
    compile compile_fragment const_assert constinit continuing crate debugger demote demote_to_helper diagnostic enable
    extends fallthrough final finally fn from fxgroup get groupshared impl implements import instanceof let loop macro
    macro_rules match meta mod module move mut nil non_coherent noncoherent null of override package packoffset pass
    pixelfragment premerge priv ptr pub ref regardless require self set snorm std super target trait type typedef unless
    unorm unsafe unsized use var wgsl where with yield
"""
# A declaration may hide a predeclared name, but not one that the shader goes on to use.
_PREDECLARED = """
    bitcast countLeadingZeros countOneBits function immediate inverseSqrt push_constant read storage storageBarrier
    workgroup workgroupBarrier workgroupUniformLoad pack2x16float unpack2x16float
"""
_TYPE = r"([iuf](16|32|64)|(vec[234]|mat[234]x[234])([iufh]|[iuf]64)?)"
# A helper's name ends in its type.
KEYWORDS = re.compile("|".join([*(_KEYWORDS + _PREDECLARED).split(), rf"(\w+_)?{_TYPE}"]))


class WgslStatements(Statements):
    """Leaves types to inference, which finds them all: only i32 and f32 have literals with no suffix."""

    def variable(self, type: str, name: str, value: Expr | None = None) -> str:
        return f"var {name}: {type}" if value is None else f"var {name} = {value}"

    def constant(self, type: str, name: str, value: Expr) -> str:
        return f"let {name} = {value}"

    def literal(self, type: str, name: str, value: Expr) -> str:
        return f"const {name} = {value}"

    def reassignable(self, declaration: str) -> str:
        return re.sub("^let", "var", declaration)

    def local_array(self, type: str, name: str, size: int) -> str:
        return f"var {name}: array<{type}, {size}>"

    def function_head(self, name: str, parameters: list[str], result: str | None) -> str:
        return f"fn {name}({', '.join(parameters)})" + (f" -> {result}" if result else "")

    def parameter(self, type: str, name: str) -> str:
        return f"{name}: {type}"

    def result_parameter(self, type: str, name: str) -> str:
        return f"{name}: ptr<function, {type}>"

    def result_target(self, parameter: str) -> str:
        return f"*{parameter}"

    def result_argument(self, variable: Expr) -> Expr:
        return Expr(f"&{variable}", PREFIX)

    def short_if(self, head: str, statement: str) -> str:
        return f"{head} {{ {statement} }}"

    def discarded(self, value: Expr) -> str:
        # A conversion may not stand alone.
        return f"{value};" if value.operator.startswith("atomic") else f"_ = {value};"
