"""What the program calls the numbers that it takes from Python, so that a shader can call them the same."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict

from glisk.transpiler import ir
from glisk.transpiler.ir.types import f32, f64, i32, tensor

Known = int | float | tuple[float, ...]

_WORDS_IN_A_NAME = 3
_LARGEST = 3e38


class Constants:
    """The passes keep only values, so a value has a name only if nothing else in the kernel could have given it."""

    def __init__(self) -> None:
        self.literals: set[object] = {0, 1}
        # Each variable, attribute or formula that had the value.
        self.sources: defaultdict[Known, dict[ast.expr, None]] = defaultdict(dict)

    def names(self) -> dict[ir.Const, ir.ConstantName]:
        variables = {_word(node) for nodes in self.sources.values() for node in nodes}
        uses = Counter(node for nodes in self.sources.values() for node in nodes)
        found: dict[ir.Const, ir.ConstantName] = {}
        for value, nodes in self.sources.items():
            steady = [node for node in nodes if uses[node] == 1]
            if steady and not self._may_be_coincidence(value) and (name := _name(steady, variables)):
                found |= dict.fromkeys(_constants(value, is_formula=bool(name.formula)), name)
        return found

    def _may_be_coincidence(self, value: Known) -> bool:
        if isinstance(value, tuple):
            return len(set(value)) == 1 or len(value) > 4
        return abs(value) in self.literals or not abs(value) < _LARGEST or 1 / abs(value) in self.literals


def _word(node: ast.AST) -> str:
    """What a variable, an attribute or a dictionary's entry is called."""
    match node:
        case ast.Name(word) | ast.Attribute(_, word) | ast.Subscript(_, ast.Constant(str(word))):
            return word
    return ""


def _name(nodes: list[ast.expr], variables: set[str]) -> ir.ConstantName | None:
    if words := set(map(_word, nodes)) - {""}:
        return ir.ConstantName("_or_".join(sorted(words)), "") if len(words) <= 2 else None
    parts = sorted(
        (part for part in ast.walk(nodes[0]) if isinstance(part, ast.expr)), key=lambda part: part.col_offset
    )
    used = [word for word in dict.fromkeys(map(_word, parts)) if word and word in variables]
    formula, *others = set(map(ast.unparse, nodes))
    return ir.ConstantName("_".join(["of", *used[:_WORDS_IN_A_NAME]]), formula) if used and not others else None


def _constants(value: Known, is_formula: bool) -> list[ir.Const]:
    if isinstance(value, tuple):
        return [ir.const(tensor(f32, (len(value),)), value)]
    # Small integers and powers of two are also strides, shifts and the sizes of groups.
    is_distinctive = isinstance(value, int) and 10 <= value < 2**31 and (value > 1024 or value.bit_count() > 1)
    types = [f32, f64, i32] if is_distinctive and not is_formula else [f32, f64]
    return [ir.const(type, float(value) if type.is_float else value) for type in types]
