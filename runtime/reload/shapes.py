"""Which constants have gone into an array's shape or type, found by following values back from each allocation."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from glisk.runtime.reload.outline import Outline, is_device_code, last_name, local_names

_ALLOCATORS = frozenset({"field", "ndarray", "dense", "HashGrid", "PrefixSumExecutor"})


def is_allocation(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or last_name(node.func) not in _ALLOCATORS:
        return False
    return last_name(getattr(node.func, "value", node.func)) != "types"


def shape_constants(outlines: Iterable[Outline]) -> set[str]:
    """The global names that reach an allocation: directly, or through locals, attributes of `self` and calls."""
    flow = _Flow()
    for outline in outlines:
        flow.visit(outline.tree, None, set(), None)
    reached, pending = set(), list(flow.sources["allocation"])
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += flow.sources[value]
    return {value[1] for value in reached if isinstance(value, tuple) and value[0] == "global"}


class _Flow:
    """Values are ("global", name), ("self", attribute), (function, local) or ("call", name, keyword or number)."""

    def __init__(self) -> None:
        self.sources: defaultdict[Hashable, list[Hashable]] = defaultdict(list)

    def visit(self, node: ast.AST, function: ast.AST | None, local: set[str], owner: str | None) -> None:
        if is_device_code(node):
            return
        match node:
            case ast.ClassDef(name=owner):
                pass
            case ast.FunctionDef():
                self._parameters(node, owner, [_values(each, function, local) for each in node.args.defaults])
                function, local, owner = node, local_names(node), None
            case (
                ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
                # A constant derived from another is worked out again, and counts only if it comes out different.
                for left, right in pairs if function else ():
                    for assigned in _values(left, function, local):
                        self.sources[assigned] += _values(right, function, local)
            case ast.Call(func=callee):
                for place, argument in (*enumerate(node.args), *((each.arg, each.value) for each in node.keywords)):
                    use = "allocation" if is_allocation(node) else ("call", last_name(callee), place)
                    self.sources[use] += _values(argument, function, local)
        for child in ast.iter_child_nodes(node):
            self.visit(child, function, local, owner)

    def _parameters(self, node: ast.FunctionDef, owner: str | None, defaults: list[list[Hashable]]) -> None:
        callee = owner if node.name == "__init__" else node.name
        names = [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
        for number, name in enumerate(names):
            self.sources[node, name] += [("call", callee, number), ("call", callee, name)]
        for name, values in zip(reversed(names), reversed(defaults), strict=False):
            self.sources[node, name] += values


def _values(expression: ast.AST, function: ast.AST | None, local: set[str]) -> list[Hashable]:
    def found(node: ast.AST) -> Iterator[Hashable]:
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                yield "self", name
            case ast.Name(id=name):
                yield (function, name) if name in local else ("global", name)
            case _:
                if isinstance(node, ast.Attribute):
                    yield "global", node.attr
                for child in ast.iter_child_nodes(node):
                    yield from found(child)

    return list(found(expression))
