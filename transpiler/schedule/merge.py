"""Let neighbouring lanes that scatter to the same cells add their values up first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import Term, linear
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32, i32, is_native, u32
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.transpose import Quads, Row, Word, plan_rows

# A sum along the rows of a grid sends whole subgroups to one cell.
_ROW_ROUNDS = 5

# What a place's indices depend on, constant offsets aside: lanes that agree on it hit the same cells.
Key = frozenset[Term]


@dataclass(frozen=True)
class _Runs:
    # For each round: the lane to read, and whether it is in this lane's run.
    rounds: list[tuple[Value, Value]]
    leads: Value
    # Set if the atomics go out by quads.
    quads: Quads | None


def target_key(place: ir.Place) -> Key:
    return frozenset(term for index in place.indices + place.path for term, _ in linear(index).terms)


def sums_rows(found: Sequence[ir.Access], grid: Grid) -> bool:
    """Whether these are atomics that only the loop's slower indices aim, as in `total[i] += a[i, j]`."""
    slower = frozenset(term for each in grid.coordinates[:-1] for term, _ in linear(each).terms)
    return all(isinstance(each, ir.Atomic) and frozenset() < target_key(each.place) <= slower for each in found)


class _Merger(Rewriter):
    def __init__(self, grid: Grid, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        used = access.used_values(grid.body)
        scalars = (i32, u32, f32) if compilation.capabilities.float_atomics else (i32, u32)
        self._scattered = {
            each
            for root, found in access.accesses(grid.body).items()
            if isinstance(root, ir.Array)
            and root.element.scalar in scalars
            and access.accumulation(found, used) is ops.ADD
            for each in found
        }
        self._order = {value: number for number, value in enumerate(ir.walk(grid.body))}
        self._grid, self._policy = grid, compilation.policy
        self._own = {term for each in grid.coordinates[-1:] for term, _ in linear(each).terms}
        self._rounds: dict[Key, int] = {}
        self._transposes = compilation.enables("transpose")
        self.rows: dict[Word, tuple[Row, int]] = {}
        self._keys: dict[ir.Node, Key] = {}
        self._runs: dict[Key, _Runs] = {}

    def block(self, old: Block) -> Block:
        groups: dict[Key, list[ir.Atomic]] = defaultdict(list)
        # Lanes that leave part-way would take their neighbours' values with them.
        if not access.effects(self._between_scatters(old)).jumps:
            for node in old:
                if isinstance(node, ir.Atomic) and node in self._scattered:
                    groups[target_key(node.place)].append(node)
        for key, atomics in groups.items():
            if sums_rows(atomics, self._grid):
                self._rounds[key] = _ROW_ROUNDS
            elif (
                sum(each.type.size for each in atomics) < self._policy.fewest_merged_scalars
                or not key
                or key & self._own
            ):
                continue
            elif self._transposes:
                self.rows |= plan_rows(atomics, self._policy.most_transposed_words)
            self._keys.update(dict.fromkeys(atomics, key))
        outer, self._runs = self._runs, {}
        new = super().block(old)
        self._runs = outer
        return new

    def _between_scatters(self, block: Block) -> Block:
        found = [number for number, node in enumerate(block) if node in self._scattered]
        return block[found[0] : found[-1]] if found else ()

    def visit(self, node: ir.Node) -> Value | None:
        if not isinstance(node, ir.Atomic) or node not in self._keys:
            return super().visit(node)
        key, value = self._keys[node], self.value(node.value)
        if key not in self._runs:
            self._runs[key] = self._find_runs(key, node)
        runs = self._runs[key]
        whole = is_native(value.type) and len(value.type.shape) < 2
        parts = [value] if whole else self.components(value)
        for lane, joins in runs.rounds:
            theirs = [self.op(ops.SELECT, joins, self.op(ops.SHUFFLE, part, lane), 0) for part in parts]
            parts = [self.op(ops.ADD, *pair) for pair in zip(parts, theirs, strict=True)]
        total = parts[0] if whole else self.make(value.type.shape, parts)
        if runs.quads is None:
            with self.when(runs.leads):
                self.atomic(node.op, self.place(node.place), total)
        else:
            for number, part in enumerate(self.components(total.label("merged"))):
                runs.quads.add(*self.rows[node, number], part)
        return None

    def _find_runs(self, key: Key, first: ir.Atomic) -> _Runs:
        lane = self.op(ops.SUBGROUP_LANE).label("lane")
        bit, previous = self.cast(lane, u32), self.op(ops.MAX, self.op(ops.SUB, lane, 1), 0)
        same: Value = self.op(ops.GT, lane, 0)
        for source, component in sorted(key, key=lambda t: (self._order.get(t[0], -1), t[0].name or "", t[1] or 0)):
            own = self.value(source) if component is None else self.component(self.value(source), component)
            same = self.op(ops.AND, same, self.op(ops.EQ, self.op(ops.SHUFFLE, own, previous).label("before"), own))
        # Bit k: lane k carries on the run of lane k - 1, which is active too.
        active = self.op(ops.BALLOT, self.op(ops.GE, lane, 0)).label("active")
        carried = self.op(ops.AND, self.op(ops.BALLOT, same), self.op(ops.SHL, active, 1)).label("carried")
        depth = self.op(ops.CLZ, self.op(ops.INVERT, self.op(ops.SHL, carried, self.op(ops.SUB, 31, bit))))
        ahead = self.op(ops.SHR, self.op(ops.SHR, carried, bit), 1).label("ahead")
        rounds = []
        for gap in (1 << number for number in range(self._rounds.get(key, self._policy.merge_rounds))):
            joins = self.op(ops.EQ, self.op(ops.AND, ahead, (1 << gap) - 1), (1 << gap) - 1).label("joins")
            rounds.append((self.op(ops.MIN, self.op(ops.ADD, lane, gap), 31).label("partner"), joins))
        leads = self.op(ops.EQ, self.op(ops.MOD, depth, 1 << len(rounds)), 0).label("leads")
        quads = Quads(self, self.place(first.place), lane, active, leads) if (first, 0) in self.rows else None
        return _Runs(rounds, leads, quads)


def merge_scatters(grid: Grid, compilation: Compilation) -> Grid:
    """Safe when the loop only adds into the array and never looks at it, so nothing can tell who added what."""
    if compilation.capabilities.subgroup_size != 32:
        return grid
    merger = _Merger(grid, compilation)
    body = merger.block(grid.body)
    if merger.rows:
        compilation.applied.add("transpose")
    return grid if body is grid.body else replace(grid, body=body)
