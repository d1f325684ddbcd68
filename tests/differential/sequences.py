"""Random sequences of calls, reads and host writes give NumPy's answers once they have been optimised as wholes.

python -m tests.differential.sequences FIRST_SEED COUNT
"""

import random
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np

import glisk as ti
from glisk.runtime import sequences, session
from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl import device as opengl
from glisk.runtime.devices.opengl import pace, sweeper
from glisk.transpiler.policy import SEQUENCE_PASSES
from glisk.transpiler.target import Fault

SHAPES = [(5, 6), (40,), (20, 33), (70, 101), (1500,), (90, 64)]
# By a seed's last digit: how its device differs.
LIMITS = {5: {"max_group_size": 896}, 6: {"max_group_size": 256, "shared_bytes": 16384}, 8: {"max_buffers": 5}}
GRIDS, ROUNDS = "abcd", 3
FLOAT_TERMS = [
    *["{} * 0.13"] * 4,
    "{} / 7.3",
    "{} / (9.1 + ti.abs({}))",
    "0.1 * ti.sin({} * 1.3)",
    "ti.sqrt(ti.abs({}) + 0.3) * 0.2",
    "ti.Vector([{}, 0.3]).dot(ti.Vector([0.07, {} * 0.2]))",
    "(ti.Matrix([[0.1, 0.03], [0.2, 0.01]]) @ ti.Vector([{}, {} * 0.7])).x",
    "ti.min({} * 0.3, 0.9, {})",
]


@contextmanager
def steady(limits=(), **options):
    """Glisk as on a GPU, where no clock decides which calls go together. Gives a function that finishes compiling."""
    device = open_device()
    with ExitStack() as stack:
        for holder, name, value in [
            (device, "target", device.target.as_gpu().having(loop_limit=0, resident_threads=4096, **dict(limits))),
            (device, "_samples", False),  # an earlier test's textures would keep fills apart
            (device._queue, "pace", pace.Pace()),
            (opengl, "perf_counter", lambda: 1.0),
            (pace, "perf_counter", lambda: 1.0),
            (sweeper, "perf_counter", lambda: 1.0),
            (sequences, "FEWEST_SIGHTINGS", 1),
            (sequences, "FEWEST_DISPATCHES", 1),
        ]:
            stack.enter_context(mock.patch.object(holder, name, value))
        ti.init(**options)
        current = session.current()
        current.options = replace(current.options, verify=True)

        def settle():
            ti.sync()
            while current.sequences and current.sequences.is_busy:
                current.sequences.work(1)
            ti.sync()
            return current.sequences.applied if current.sequences else set()

        try:
            yield settle
        finally:
            ti.reset()


@dataclass
class Loop:
    """Statements are `(target, subscript, operator, value)`; or, for `continue`, only a condition."""

    bounds: list
    statements: list

    def source(self, indices):
        head = f"for {indices} in ti.ndrange({', '.join(self.bounds)}):" if self.bounds else "if True:"
        lines = [f"if {x[0]}: continue" if len(x) == 1 else "{}[{}] {} {}".format(*x) for x in self.statements]
        return [head, *("    " + line for line in lines)]

    def run(self, names):
        """No iteration reads what another writes, so each statement can run for all of them at once."""
        axes = np.meshgrid(*(np.arange(*eval(each, names), dtype=np.int32) for each in self.bounds), indexing="ij")
        indices = [axis.ravel() for axis in axes]
        for statement in self.statements:
            scope = names | dict(zip("ij", indices, strict=False))
            if len(statement) == 1:
                stays = ~eval(statement[0], scope)
                indices = [each[stays] for each in indices]
                continue
            target, subscript, operator, value = statement
            data, at, value = names[target].data, eval(f"({subscript},)", scope), eval(value, scope)
            if operator == "=":
                data[at if data.ndim else ()] = value
            elif data.ndim:
                np.add.at(data, at, np.int32(value))
            else:
                data += np.broadcast_to(value, indices[0].shape).sum(dtype=np.int32)


class Padded:
    """An array that reads as zero outside."""

    def __init__(self, data):
        self.data = data

    def __getitem__(self, at):
        if at is None:
            return self.data.copy()
        at = np.broadcast_arrays(*(at if isinstance(at, tuple) else (at,)))
        clipped = tuple(np.clip(each, 0, n - 1) for each, n in zip(at, self.data.shape, strict=True))
        return np.where(np.all(np.equal(at, clipped), axis=0), self.data[clipped], np.int32(0))


class Program:
    """Kernels take three grids, `p`, `q` and `r`, and a number, `k`. They share one more number, `total`."""

    def __init__(self, seed, inexact=False):
        self.random = r = random.Random(seed)
        self.seed, self.inexact = seed, inexact
        self.shape, self.uses_ndarrays = r.choice(SHAPES), r.random() < 0.3
        self.indices = list("ij"[: len(self.shape)])
        self.own = ", ".join(self.indices)
        self.kernels, self.script = [], []
        for _ in range(r.randint(1, 3)):
            self.script += r.choice([self.sweeps, self.mixture, self.mixture, self.transfers])()

    def kernel(self, *kinds):
        self.kernels.append([getattr(self, kind)(*self.random.sample("pqr", 3)) for kind in kinds])
        return len(self.kernels) - 1

    def call(self, kernel, grids=None):
        return "call", kernel, grids or self.random.sample(GRIDS, 3), self.random.randint(1, 4)

    def sweeps(self):
        r, (p, q, other) = self.random, self.random.sample(GRIDS, 3)
        self.kernels.append([self.sweep("p", "q", "r")])
        kernel = len(self.kernels) - 1
        self.kernels.append([self.pointwise("p", "q", "r")])
        between = [self.call(kernel + 1, [p, q, other])] * (r.random() < 0.2)
        return [self.call(kernel, [p, q, other]), *between, self.call(kernel, [q, p, other])] * r.randint(4, 12)

    def mixture(self):
        r = self.random
        kinds = ["clear", "pointwise", "pointwise", "sweep", "scatter", "gather", "serial", "summing", "nested"]
        kernels = [self.kernel(*r.choices(kinds, k=r.randint(1, 2))) for _ in range(r.randint(1, 3))]
        calls = [self.call(r.choice(kernels)) for _ in range(r.randint(2, 5))]
        return [*calls, *self.hosts()] * r.randint(1, 4)

    def transfers(self):
        """As between particles and a grid."""
        self.kernels.append([self.clear("p"), self.scatter("p", "q"), self.pointwise("p", "p"), self.gather("q", "p")])
        for loop in self.kernels[-1]:
            loop.bounds = self.bounds(1)
        return [self.call(len(self.kernels) - 1)] * self.random.randint(3, 7)

    def hosts(self):
        r = self.random
        deed = r.choice(["write", "fill", "fill", "copy", "read"]), *r.sample(GRIDS, 2), r.randint(-9, 9)
        return [deed] * (r.random() < 0.5)

    def bounds(self, whole=0.7):
        r = self.random
        if r.random() < whole:
            return [f"(0, {n})" for n in self.shape]
        return [r.choice([f"(1, {n - 1})", f"(1, {n - 1})", f"(0, {n} - k)"]) for n in self.shape]

    def value(self, *terms):
        r = self.random
        if not self.inexact:
            return " + ".join(f"{term} * {r.choice([3, 5, -7])}" for term in terms)
        terms = (*terms, *["ti.random()"] * (r.random() < 0.2))
        return r.choice([" + ", " - "]).join(r.choice(FLOAT_TERMS).format(term, r.choice(terms)) for term in terms)

    def clear(self, target, *_):
        return Loop(self.bounds(0.8), [(target, self.own, "=", self.value("k", "i"))])

    def pointwise(self, target, source, other="r"):
        r = self.random
        terms = r.sample([f"{target}[{self.own}]", f"{source}[{self.own}]", f"{other}[{self.own}]", "total[None]"], 2)
        skips = [("(i + k) % 3 == 0",)] * (r.random() < 0.15)
        return Loop(self.bounds(), [*skips, (target, self.own, "=", self.value(*terms, "k"))])

    def sweep(self, target, source, other):
        r, clamps = self.random, self.random.random() < 0.5

        def near():
            moved = [f"{index} + {r.choice([-1, -1, 0, 1, 1, 1, -1, -2])}" for index in self.indices]
            clamped = [f"ti.max(0, ti.min({n - 1}, {each}))" for each, n in zip(moved, self.shape, strict=True)]
            return f"{source}[{', '.join(clamped if clamps else moved)}]"

        terms = [near() for _ in range(r.randint(1, 3))] + [f"{r.choice([other, target])}[{self.own}]"] * r.randint(
            0, 1
        )
        return Loop(self.bounds(0.5), [(target, self.own, "=", self.value(*terms))])

    def anywhere(self):
        return ", ".join(f"({index} * 7 + k) % {n // 2}" for index, n in zip(self.indices, self.shape, strict=True))

    def scatter(self, target, source, *_):
        if self.inexact:  # the order of the sum would matter
            return self.gather(target, source)
        return Loop(self.bounds(0.9), [(target, self.anywhere(), "+=", f"{source}[{self.own}]")])

    def gather(self, target, source, *_):
        value = self.value(f"{source}[{self.anywhere()}]", f"{target}[{self.own}]")
        return Loop(self.bounds(0.9), [(target, self.own, "=", value)])

    def serial(self, _, source, *__):
        corner = ", ".join("2" for _ in self.shape)
        return Loop(
            [], [("total", "None", "=", self.value(f"{source}[{corner}]", self.random.choice(["k", "total[None]"])))]
        )

    def summing(self, target, source, other):
        if self.inexact:
            return self.serial(target, source)
        return Loop(self.bounds(), [("total", "None", "+=", f"{source}[{self.own}]")])

    def nested(self, target, source, other):
        """Two statements, of which the second needs the first."""
        first, second = self.pointwise(target, source, other), self.pointwise(other, target, source)
        return Loop(first.bounds, first.statements + second.statements)

    @property
    def source(self):
        kind = "ti.types.ndarray()" if self.uses_ndarrays else "ti.template()"
        lines = []
        for number, loops in enumerate(self.kernels):
            lines += ["@ti.kernel", f"def kernel{number}(p: {kind}, q: {kind}, r: {kind}, k: ti.i32):"]
            for loop in loops:
                own = loop.source(self.own)
                lines += ["    " + line for line in own] if loop.bounds else own[1:]
        return "\n".join(lines) + "\n"

    def data(self):
        numbers = np.random.default_rng(self.seed)
        draw = (lambda: numbers.random(self.shape, np.float32)) if self.inexact else None
        return {name: draw() if draw else numbers.integers(-99, 99, self.shape, np.int32) for name in GRIDS}

    def expected(self):
        """All that the host reads, in order."""
        grids, total, seen = self.data(), np.zeros((), np.int32), []
        corner = (1,) * len(self.shape)
        functions = SimpleNamespace(min=np.minimum, max=np.maximum)
        for _ in range(ROUNDS):
            for deed, first, second, number in self.script:
                if deed == "call":
                    names = {name: Padded(grids[each]) for name, each in zip("pqr", second, strict=True)}
                    for loop in self.kernels[first]:
                        loop.run(names | {"ti": functions, "k": np.int32(number), "total": Padded(total)})
                elif deed == "read":
                    seen.append(grids[first][corner])
                else:
                    grids[first][corner if deed == "write" else ...] = grids[second] if deed == "copy" else number
            seen += [total.copy(), *(grid.copy() for grid in grids.values())]
        return seen

    def apart(self, **options):
        return self.actual(disabled_passes=SEQUENCE_PASSES, **options)[0]

    def actual(self, **options):
        """The same from Glisk, and the passes that took part."""
        with steady(**options) as settle, tempfile.NamedTemporaryFile("w") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", ti.OutOfBoundsWarning)
            file.write(self.source)
            file.flush()
            dtype = ti.f32 if self.inexact else ti.i32
            names = {"ti": ti, "__name__": "program", "total": ti.field(dtype, ())}
            exec(compile(self.source, file.name, "exec"), names)
            grids = {name: (ti.ndarray if self.uses_ndarrays else ti.field)(dtype, self.shape) for name in GRIDS}
            for name, data in self.data().items():
                grids[name].from_numpy(data)
            seen, corner = [], (1,) * len(self.shape)
            for _ in range(ROUNDS):
                for deed, first, second, number in self.script:
                    if deed == "call":
                        names[f"kernel{first}"](*(grids[each] for each in second), number)
                    elif deed == "read":
                        seen.append(grids[first][corner])
                    elif deed == "write":
                        grids[first][corner] = number
                    elif deed == "fill":
                        grids[first].fill(number)
                    else:
                        grids[first].copy_from(grids[second])
                seen += [names["total"][None], *(grid.to_numpy() for grid in grids.values())]
                applied = settle()
            return seen, applied


def check(seed):
    """Whether the program agrees, and the passes that took part.

    One in four has floats and random numbers, which no pass may change by so much as a bit.
    """
    program = Program(seed, inexact=seed % 4 == 3)
    # Only some drivers round so steadily that floats are woven under `fast_math`.
    options = {"fast_math": Fault.UNSTEADY_ROUNDING not in open_device().target.faults and seed % 8 == 3}
    options["limits"] = LIMITS.get(seed % 10, {})
    with np.errstate(all="ignore"):
        wanted = program.apart(**options) if program.inexact else program.expected()
    got, applied = program.actual(**options)
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(wanted, got, strict=True)), applied


if __name__ == "__main__":
    start, count = map(int, sys.argv[1:])
    tally = Counter()
    for number in range(start, start + count):
        agrees, passes = check(number)
        tally.update([*passes, "agreed" if agrees else f"FAILED {number}"])
    print(*(f"{times:7} {name}" for name, times in tally.most_common()), sep="\n")
    sys.exit(tally["agreed"] < count)
