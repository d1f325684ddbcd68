"""The IR as text, for people."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from glisk.transpiler import ir


class _Dumper:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.functions: list[ir.Function] = []
        self._names: dict[object, str] = {}
        self._uses: dict[str, int] = {}

    def name(self, thing: ir.Value | ir.Root) -> str:
        if isinstance(thing, ir.Const):
            return str(thing.value)
        if thing not in self._names:
            stem = ("%" if isinstance(thing, ir.Value) else "") + (thing.name or "")
            earlier = self._uses[stem] = self._uses.get(stem, -1) + 1
            self._names[thing] = f"%{earlier}" if stem == "%" else f"{stem}.{earlier}" if earlier else stem
        return self._names[thing]

    def names(self, values: Iterable[ir.Value]) -> str:
        return ", ".join(map(self.name, values))

    def _place(self, place: ir.Place) -> str:
        subscripts = "".join(f"[{self.names(part)}]" for part in (place.indices, place.path) if part)
        return self.name(place.root) + subscripts + (f" if {self.name(place.guard)}" if place.guard else "")

    def _describe(self, node: ir.Node) -> str:
        match node:
            case ir.Op():
                attribute = "" if node.attribute is None else f"<{node.attribute}>"
                return f"{node.op}{attribute}({self.names(node.args)})"
            case ir.Load():
                return f"load {self._place(node.place)}"
            case ir.Store():
                return f"store {self._place(node.place)}, {self.name(node.value)}"
            case ir.Atomic():
                return f"atomic {node.op} {self._place(node.place)}, {self.name(node.value)}"
            case ir.Call():
                if node.function not in self.functions:
                    self.functions.append(node.function)
                return f"call {node.function.name}({self.names(node.args)})"
            case ir.For():
                return f"for {self.name(node.index)} in range({self.names(node.operands)}):"
            case ir.Parallel():
                indices, starts, stops = map(self.names, (node.indices, node.starts, node.stops))
                return f"parallel ({indices}) from ({starts}) to ({stops}):"
            case ir.Report():
                return f"report {node.parts!r} {self.names(node.args)}" + (
                    f" unless {self.name(node.unless)}" if node.unless else ""
                )
        return f"{type(node).__name__.lower()} {self.names(node.operands)}".strip() + ":" * bool(node.blocks)

    def block(self, block: ir.Block, depth: int) -> None:
        indent = "    " * depth
        for node in block:
            result = f"{self.name(node)}: {node.type} = " if isinstance(node, ir.Value) else ""
            self.lines.append(indent + result + self._describe(node))
            for number, inner in enumerate(node.blocks):
                if number and inner:
                    self.lines.append(f"{indent}else:")
                self.block(inner, depth + 1)


def format_size(size: ir.Size, name: Callable[[ir.Param], str]) -> str:
    """A dispatch size as a Python expression."""
    if isinstance(size, int):
        return str(size)
    if isinstance(size, ir.Param):
        return name(size)
    left, right = format_size(size.left, name), format_size(size.right, name)
    return f"{size.op}({left}, {right})" if size.op.isalpha() else f"({left} {size.op} {right})"


def format_block(block: ir.Block) -> str:
    dumper = _Dumper()
    dumper.block(block, 0)
    return "\n".join(dumper.lines)


def format_task(task: ir.Task) -> str:
    dumper = _Dumper()
    groups, origin = format_size(task.groups, dumper.name), f"{Path(task.position.file).name}:{task.position.line}"
    dumper.lines.append(f"task {task.name}, {groups} groups of {task.group_size}:  # {origin}")
    dumper.block(task.body, 1)
    # The list grows as functions turn out to call others.
    for function in dumper.functions:
        dumper.lines += ["", f"function {function.name}({dumper.names(function.params)}):"]
        dumper.block(function.body, 1)
        dumper.lines.append(f"    return {dumper.names(function.results)}")
    return "\n".join(dumper.lines) + "\n"
