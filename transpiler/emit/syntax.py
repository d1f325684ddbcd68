"""C's expression syntax, which the languages share, with no more parentheses than a reader needs."""

from __future__ import annotations

from typing import NamedTuple

CONDITIONAL, OR, AND, BITWISE, COMPARISON, SHIFT, SUM, PRODUCT, PREFIX, ATOM = range(10)
LANES = "xyzw"

_PRECEDENCE = {
    operator: level
    for level, operators in {
        OR: "||",
        AND: "&&",
        BITWISE: "& | ^",
        COMPARISON: "< <= > >= == !=",
        SHIFT: "<< >>",
        SUM: "+ -",
        PRODUCT: "* / %",
    }.items()
    for operator in operators.split()
}
# Where few people remember the order, and compilers warn, an operand needs more than C asks.
_CLEAR_OPERAND = {OR: COMPARISON, BITWISE: PREFIX, COMPARISON: SUM, SHIFT: PREFIX}
_BREAKS = ("+ ", "- ", "? ", ": ", "&&", "||")


class Expr(NamedTuple):
    text: str
    precedence: int = ATOM
    # How it was built, so that `x = x + y` can become `x += y`, and `vec2(v.x, v.y)` can become `v.xy`.
    operator: str = ""
    operands: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.text

    def tight(self, precedence: int = ATOM) -> str:
        """The text, fit to be an operand that must bind at least this tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def call(function: str, *args: Expr | str) -> Expr:
    texts = tuple(map(str, args))
    return Expr(f"{function}({', '.join(texts)})", ATOM, function, texts)


def prefix(operator: str, operand: Expr) -> Expr:
    return Expr(operator + operand.tight(), PREFIX, operator, (operand.text,))


def infix(left: Expr, operator: str, right: Expr) -> Expr:
    level = _PRECEDENCE[operator]
    if level == SUM and right.precedence == PREFIX and right.text[0] == "-":
        operator, right = "+" if operator == "-" else "-", Expr(right.text[1:])
    clear = _CLEAR_OPERAND.get(level)
    chained = left.operator == operator and left.precedence == level and level in (OR, BITWISE)
    first = left.text if chained else left.tight(clear or level)
    return Expr(f"{first} {operator} {right.tight(clear or level + 1)}", level, operator, (left.text, right.text))


def conditional(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return Expr(f"{condition.tight(OR)} ? {then.tight(OR)} : {otherwise}", CONDITIONAL)


def lane(vector: Expr, number: int, size: int) -> Expr:
    base = vector.tight()
    return Expr(f"{base}.{LANES[number]}", ATOM, ".", (base, LANES[number], LANES[:size]))


def merge_lanes(parts: list[Expr]) -> list[str]:
    """A constructor's arguments, with neighbouring lanes of one vector as a swizzle."""
    runs: list[tuple[Expr, str]] = []
    for part in parts:
        if part.operator != ".":
            runs.append((part, ""))
        elif runs and runs[-1][1] and runs[-1][0].operands[0] == part.operands[0]:
            runs[-1] = part, runs[-1][1] + part.operands[1]
        else:
            runs.append((part, part.operands[1]))
    return [
        part.text if not lanes else part.operands[0] + ("" if lanes == part.operands[2] else f".{lanes}")
        for part, lanes in runs
    ]


def folded(line: str, indent: str, width: int) -> str:
    """A statement, broken before its outermost operators or after its outermost commas, to fit where it can."""
    if len(indent) + len(line) <= width or "\n" in line:
        return line
    best, depth = None, 0
    for at, character in enumerate(line[: width - len(indent)]):
        depth += (character in "([") - (character in ")]")
        if character == " " and at > width // 3 and (line[at - 1] == "," or line[at + 1 : at + 3] in _BREAKS):
            best = min(best or (depth, -at), (depth, -at))
    if best is None:
        return line
    return f"{line[: -best[1]]}\n    {folded(line[1 - best[1] :], indent + '    ', width)}"


def assignment(target: str, value: Expr) -> str:
    if value.precedence in (BITWISE, SHIFT, SUM, PRODUCT) and value.operands:
        if value.operands[0] == target:
            return f"{target} {value.operator}= {value.operands[1]};"
    return f"{target} = {value};"
