"""Cut a kernel into tasks: each parallel loop, and the serial code between."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.dead_code import remove_dead_code

# Every thread may repeat this many ops to get a value, rather than have a serial task prepare it.
_RECOMPUTED_OPS = 150


class _Splitter(Rewriter):
    def __init__(self, kernel: ir.Task, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        runs = groupby(kernel.body, lambda node: node if isinstance(node, ir.Parallel) else None)
        self.segments = [tuple(nodes) for _, nodes in runs]
        self._order = {node: number for number, node in enumerate(kernel.body)}
        # Where the values and cells that cross between tasks are kept.
        self._homes: dict[Value | ir.Root, ir.Array] = {}
        seen: set[ir.Root] = set()
        for segment in self.segments:
            cells = {root for root in access.effects(segment).roots if isinstance(root, ir.Cell)}
            self._homes.update({cell: ir.scratch(cell.element, cell.name) for cell in cells & seen})
            seen |= cells
        self._writers: dict[ir.Root, list[int]] = {}
        for number, node in enumerate(kernel.body):
            for root in access.effects((node,)).writes:
                self._writers.setdefault(root, []).append(number)
        self._imports = [self._plan_imports(segment) for segment in self.segments]

    def _plan_imports(self, segment: Block) -> dict[Value, bool]:
        """The values that `segment` needs from earlier ones, and whether each is computed again."""
        first, last = self._order[segment[0]], self._order[segment[-1]]
        needed = [value for value in access.used_values(segment) if self._order.get(value, first) < first]
        imports: dict[Value, bool] = {}
        for value in sorted(needed, key=self._order.__getitem__):
            recipe = self._recipe(value, last)
            if recipe is not None:
                imports.update(dict.fromkeys(recipe, True))
            elif value not in imports:
                imports[value] = False
                self._homes.setdefault(value, ir.scratch(value.type, value.name or "carried"))
        return imports

    def _recipe(self, value: Value, until: int) -> set[Value] | None:
        """The nodes that give `value` again at any time up to top-level node `until`, if there are few."""
        recipe: set[Value] = set()
        pending = [value]
        while pending:
            node = pending.pop()
            if node in recipe or node not in self._order:
                continue
            if isinstance(node, ir.Load):
                root = node.place.root
                overwritten = any(self._order[node] < at <= until for at in self._writers.get(root, ()))
                if overwritten or (isinstance(root, ir.Cell) and root not in self._homes):
                    return None
            elif not isinstance(node, ir.Op) or node.op.pinned or node.op is ops.MEMBER:
                return None
            recipe.add(node)
            pending += node.operands
            if len(recipe) > _RECOMPUTED_OPS:
                return None
        return recipe

    def place(self, old: Place) -> Place:
        place = super().place(old)
        home = self._homes.get(old.root)
        return place if home is None else place._replace(root=home)

    def task_body(self, number: int) -> Block:
        self.values = {}
        self.open()
        imports = self._imports[number]
        for value in sorted(imports, key=self._order.__getitem__):
            if imports[value]:
                self.replay((value,))
            else:
                self.values[value] = self.load(Place(self._homes[value])).label(value.name)
        for node in self.segments[number]:
            self.replay((node,))
            if isinstance(node, Value) and node in self._homes:
                self.store(Place(self._homes[node]), self.value(node))
        return remove_dead_code(self.close())


def _position(body: Block, kernel: ir.Task) -> ir.Position:
    telling: list[Node] = [node for node in body if not isinstance(node, ir.Op | ir.Load)]
    return next((node.position for node in telling if node.position), kernel.position)


def split_into_tasks(kernel: ir.Task, compilation: Compilation) -> list[ir.Task]:
    """A value that a later task needs is computed there again if that is cheap, or else passed through memory."""
    splitter = _Splitter(kernel, compilation)
    bodies = (splitter.task_body(number) for number in range(len(splitter.segments)))
    tasks = [ir.Task(kernel.name, body, _position(body, kernel)) for body in bodies if body]
    compilation.simplified.update(tasks)
    return tasks


def number_tasks(tasks: list[ir.Task], compilation: Compilation) -> list[ir.Task]:
    return tasks if len(tasks) == 1 else [replace(task, name=f"{task.name}_{k}") for k, task in enumerate(tasks)]
