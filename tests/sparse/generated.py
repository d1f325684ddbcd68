"""Random sparse trees and random kernels on them, compared after every step with `model.py`.

python -m tests.sparse.generated FIRST COUNT     runs the programs with those seeds
"""

import itertools
import linecache
import random
import sys
from unittest import mock

import numpy as np

import glisk as ti
from glisk.runtime.sparse import layout, strips
from tests.sparse.model import Node

# Small enough for pools to run out, and for tables to be cut up, with a few dozen cells.
TINY = {
    "_FIRST_BYTES": 0,
    "_POINTER_TABLES": (4, 3),
    "_LIST_TABLES": (2, 2),
    "_LONE_LIST_TABLES": (2, 2),
    "_LONE_CHUNK": 3,
    "_FEWEST_LISTED": 0,
}


class Placed:
    def __init__(self, draw, model, node):
        size = draw.choice([1, 1, 2, 3])
        self.element = () if size == 1 else (size,)
        dtype = draw.choice([ti.i32, ti.i32, ti.f32, ti.i16])
        self.field = ti.Vector.field(size, dtype) if self.element else ti.field(dtype)
        self.offset = tuple(draw.choice([0, 0, -3, 2]) for _ in model.shape)
        node.place(self.field, offset=self.offset)
        self.model, self.node, self.values = model, node, model.field(self.element)

    def index(self, cell):
        return tuple(k + first for k, first in zip(cell, self.offset, strict=True))


class Program:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.log, self.nodes = [], []
        rank, above = draw.randint(0, 3), (None, ti.root)
        for depth in range(draw.randint(1, 3) if rank else 0):
            axes = range(rank) if depth == 0 else sorted(draw.sample(range(rank), draw.randint(1, rank)))
            kind = draw.choice(["pointer", "pointer", "bitmasked", "dense"])
            extents = [1, 2, 3, 4, 35] if rank == 1 and depth == 1 else [1, 2, 3, 4][: 5 - rank]
            above = self.add(above, kind, {axis: draw.choice(extents) for axis in axes})
        if not rank or all(model.kind == "dense" for model, _ in self.nodes) or draw.random() < 0.3:
            parent = draw.choice(self.nodes) if rank else (Node(None, "dense", {}), ti.root)
            self.add(parent, "dynamic", {rank: draw.choice([1, 5, 11, 16])}, chunk_size=draw.choice([1, 2, 4, None]))
        self.sparse = [each for each in self.nodes if each[0].kind != "dense"]
        under_sparse = [each for each in self.nodes if not each[0].is_active((0,) * len(each[0].shape))]
        self.fields = [Placed(draw, *each) for each in [under_sparse[-1], *draw.choices(under_sparse, k=2)]]

    def add(self, above, kind, splits, **options):
        self.log.append(f"{above[0] and above[0].kind}.{kind}({splits}, {options})")
        node = getattr(above[1], kind)(ti.axes(*splits), list(splits.values()), **options)
        self.nodes.append((Node(above[0], kind, splits), node))
        return self.nodes[-1]

    def run(self, lines, rows=(), out=None, **names):
        """`rows` has a row of indices for each k, which the code calls `I`."""
        rank = len(rows[0]) if len(rows) else 0
        text = "def step(rows: ti.types.ndarray(), out: ti.types.ndarray()):\n" + "".join(f" {x}\n" for x in lines)
        text = text.replace("ROW", f"[{', '.join(f'rows[k, {axis}]' for axis in range(rank))}]")
        self.log.append(f"{text}# {list(rows)}")
        path, scope = f"<sparse {id(self)} {len(self.log)}>", {"ti": ti, "__name__": "generated", **names}
        linecache.cache[path] = len(text), None, text.splitlines(True), path
        exec(compile(text, path, "exec"), scope)
        table = np.array([(*row, 0) for row in rows] or [[0]], np.int32)
        ti.kernel(scope["step"])(table, np.zeros(1, np.int32) if out is None else out)

    def some(self, cells, most=12):
        cells = list(cells)
        return self.draw.choices(cells, k=self.draw.randint(1, most)) if cells else []

    def scatter(self):
        x = self.draw.choice(self.fields)
        box = list(itertools.product(*(range(min(self.draw.randint(1, 3), n)) for n in x.model.shape)))
        steps = box if self.draw.random() < 0.6 and len(box) <= 9 else self.draw.sample(box, min(len(box), 3))
        cells = self.some(itertools.product(*(range(n - far) for n, far in zip(x.model.shape, box[-1], strict=True))))
        part = self.draw.choice(["", f"[k % {x.element[0]}]"]) if x.element else ""
        lines = [f" x[I + ti.Vector({step})]{part} += k + {j}" for j, step in enumerate(steps)]
        self.run(
            [f"for k in range({len(cells)}):", " I = ti.Vector(ROW)", *lines], list(map(x.index, cells)), x=x.field
        )
        for (k, cell), (j, step) in itertools.product(enumerate(cells), enumerate(steps)):
            x.model.activate(target := tuple(np.add(cell, step).tolist()))
            x.values[target + ((k % x.element[0],) if part else ())] += k + j

    def gather(self):
        """Each active cell of one field takes from another, wherever its own index leads."""
        x, y = self.draw.sample(self.fields, 2)
        at = [f"(I[{axis % len(x.offset)}] + 1) % {n} + {y.offset[axis]}" for axis, n in enumerate(y.model.shape)]
        self.run(
            ["for I in ti.grouped(x):", f" x[I] += y[{', '.join(at)}]{'[1]' * len(y.element)} % 7 + 1"],
            x=x.field,
            y=y.field,
        )
        for cell in x.model.active():
            index = x.index(cell)
            source = tuple((index[axis % len(index)] + 1) % n for axis, n in enumerate(y.model.shape))
            x.values[cell] += y.values[source + (1,) * len(y.element)] % 7 + 1

    def stencil(self):
        """Each active cell takes from some cells near it, in a field that lies beside its own if there is one."""
        x, y = max(itertools.permutations(self.fields, 2), key=lambda pair: pair[0].model is pair[1].model)
        if x.model.shape != y.model.shape:
            return
        steps = [[self.draw.randint(-2, 2) for _ in x.offset] for _ in range(3)]
        lines = ["for I in ti.grouped(x):"]
        for step in steps:
            at = f"I + ti.Vector({np.add(step, y.offset).tolist()}) - ti.Vector({x.offset})"
            inside = f"(0 <= {at} - ti.Vector({y.offset})).all() and ({at} < ti.Vector({y.index(y.model.shape)})).all()"
            lines += [f" if {inside}:", f"  x[I] += y[{at}]{'[1]' * len(y.element)} % 7"]
        self.run(lines, x=x.field, y=y.field)
        for cell, step in itertools.product(x.model.active(), steps):
            if ((source := np.add(cell, step)) >= 0).all() and (source < y.model.shape).all():
                x.values[cell] += y.values[(*source, *[1] * len(y.element))] % 7

    def switch(self):
        """Cells are activated and deactivated: in two parallel loops, or by turns in a serial one, with writes."""
        (model, node), x = self.draw.choice(self.sparse), self.draw.choice(self.fields)
        cells, in_order = self.some(model.cells()), self.draw.random() < 0.4
        written = self.draw.choice(list(x.model.cells()))
        is_list = model.kind == "dynamic"
        loop, off = f"for k in range({len(cells)}):", " if k % 3 == 0: ti.deactivate(node, ROW)"
        if in_order:
            lines = [
                "ti.loop_config(serialize=True)",
                loop,
                " ti.activate(node, ROW)",
                off,
                f" x[{x.index(written)}] += 1",
            ]
        else:
            lines = [loop, " ti.activate(node, ROW)", loop, off, "for I in ti.grouped(x):", " x[I] += 1"]
        self.run(lines, cells, node=node, x=x.field)
        for cell in cells if not in_order else ():
            model.activate(cell)
        for k, cell in enumerate(cells):
            if in_order:
                model.activate(cell)
            for gone in (model.under(cell[:-1]) if is_list else [cell]) if k % 3 == 0 else ():
                model.deactivate(gone)
            if in_order:
                x.model.activate(written)
                x.values[written] += 1
        for cell in x.model.active() if not in_order else ():
            x.values[cell] += 1

    def prune(self):
        model, node = self.draw.choice(self.sparse)
        if model.kind != "dynamic":
            self.run(["for I in ti.grouped(node):", " if I.sum() % 2 == 0: ti.deactivate(node, I)"], node=node)
            for cell in model.active():
                if sum(cell) % 2 == 0:
                    model.deactivate(cell)

    def append(self):
        for x in [each for each in self.fields if each.model.kind == "dynamic"][:1]:
            rows = []
            for row in self.some(x.model.parent.cells(), 20):
                if (length := x.model.length(row)) < x.model.shape[-1]:
                    rows.append(x.index((*row, 0))[:-1])
                    x.model.activate((*row, length))
                    x.values[(*row, length)] = 9
            if rows:
                self.run([f"for k in range({len(rows)}):", " x[ROW].append(9)"], rows, x=x.field)

    def from_python(self):
        x = self.draw.choice(self.fields)
        (cell,), choice = self.some(x.model.cells(), 1), self.draw.randrange(4)
        self.log.append(f"from Python: {choice}, {cell}, {self.fields.index(x)}")
        if choice == 0:
            x.field[x.index(cell)] = x.values[cell] = 5
            x.model.activate(cell)
        elif choice == 1:
            x.field.fill(3)
            for each in x.model.active():
                x.values[each] = 3
        elif choice == 2:
            x.values[...] = 0
            x.values[cell] = 4
            x.field.from_numpy(x.values)
            x.model.activate(cell)
        else:
            model, node = self.draw.choice(self.nodes)
            node.deactivate_all()
            model.deactivate_all()

    def compare(self):
        for x in self.fields:
            np.testing.assert_array_equal(x.field.to_numpy(), x.values)
        for model, node in self.nodes:
            seen, expected = np.zeros(model.shape, np.int32), np.zeros(model.shape, np.int32)
            survey(node, seen)
            for cell in model.active():
                expected[cell] = 11 + (100 * model.length(cell[:-1]) if model.kind == "dynamic" else 0)
            np.testing.assert_array_equal(seen, expected)


@ti.kernel
def survey(node: ti.template(), seen: ti.types.ndarray()):
    for cell in ti.grouped(node):
        seen[cell] += 1
        if ti.static(len(node.shape) and "dynamic" in repr(node)):
            seen[cell] += 100 * ti.length(node, cell)
    for cell in ti.grouped(seen):
        seen[cell] += 10 * ti.is_active(node, cell)


def check(seed, steps=6):
    with (
        mock.patch.multiple(layout, **TINY if seed % 4 else {"_CHUNK": 256}),
        mock.patch.object(strips, "_FEWEST_ABREAST", 1),
    ):
        program = Program(seed)
        kinds = [program.gather, program.switch, program.switch, program.prune, program.append, program.from_python]
        try:
            for step in [
                program.scatter,
                *program.draw.choices([program.scatter, program.stencil, *kinds], k=steps - 1),
            ]:
                step()
                program.compare()
        except Exception as error:
            error.add_note(f"seed {seed}:\n" + "\n".join(program.log))
            raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        ti.init(advanced_optimization=seed % 7 != 0)
        check(seed)
        print(seed, "agrees", flush=True)
