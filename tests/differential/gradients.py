"""Checks derivatives against finite differences of plain Python: python -m tests.differential.gradients --count 500"""

import argparse
import ast
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import glisk as ti
from tests.differential.smooth import FIELDS, SIZE, TIMES, smooth_program


class Tensor(np.ndarray):
    cross = lambda self, other: tensor(np.cross(self, other))  # noqa: E731
    outer_product = lambda self, other: tensor(np.outer(self, other))  # noqa: E731
    norm = lambda self: np.linalg.norm(self)  # noqa: E731
    determinant = lambda self: np.linalg.det(self)  # noqa: E731
    inverse = lambda self: tensor(np.linalg.inv(self))  # noqa: E731
    zxx = property(lambda self: self[[2, 0, 0]])

    def copy_from(self, other):
        self[...] = other


def tensor(values):
    return np.array(values, float).view(Tensor)


def _same(function):
    return function


NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in "sin cos tan tanh exp log sqrt floor".split()},
    **dict(asin=np.arcsin, acos=np.arccos, atan2=np.arctan2, min=np.minimum, max=np.maximum, rsqrt=lambda x: x**-0.5),
    **dict(Vector=tensor, Matrix=tensor, kernel=_same, func=_same, i32=int, select=lambda c, x, y: x if c else y),
)


class _WithoutAtomics(ast.NodeTransformer):
    def visit_Expr(self, node):
        text = ast.unparse(node)
        if not text.startswith("ti.atomic_"):
            return node
        return ast.parse(f"{ast.unparse(node.value.args[0])} = {text.replace('atomic_', '', 1)}").body[0]


def _shape(name):
    return (TIMES if name == "past" else SIZE, *FIELDS[name])


def _in_python(code, start):
    names = {"ti": NUMPY, "loss": {None: 0.0}} | {name: tensor(values) for name, values in start.items()}
    exec(code, names)
    names["run"]()
    return float(names["loss"][None]), names


def _fields(without_gradient):
    def make(name):
        element = () if name == "past" else FIELDS[name]
        dtype = (
            ti.types.matrix(*element, float) if len(element) == 2 else ti.types.vector(3, float) if element else float
        )
        shape = _shape(name)[: 2 if name == "past" else 1]
        return ti.field(dtype, shape, needs_grad=name != without_gradient)

    return {name: make(name) for name in FIELDS} | {"loss": ti.field(float, (), needs_grad=True)}


def check(seed, source=None):
    """ "agreed", "set aside", or what went wrong. A program is set aside if it has a kink or is chaotic just there."""
    source, random = source or smooth_program(seed), np.random.default_rng(seed)
    code = compile(ast.fix_missing_locations(_WithoutAtomics().visit(ast.parse(source))), "smooth", "exec")
    start = {name: random.uniform(-1, 1, _shape(name)) for name in FIELDS}
    directions = {name: random.standard_normal(_shape(name)) for name in FIELDS}

    def slope(name, step):
        above, below = (start | {name: start[name] + sign * step * directions[name]} for sign in (1, -1))
        return (_in_python(code, above)[0] - _in_python(code, below)[0]) / (2 * step)

    value, ends = _in_python(code, start)
    slopes = {name: slope(name, 1e-6) for name in FIELDS}
    if not all(np.isclose(slopes[name], slope(name, 1e-5), 1e-6, 1e-6) for name in FIELDS):
        return "set aside"

    ti.init(default_fp=ti.f64, advanced_optimization=seed % 5 > 0)
    constant, moved = random.choice([*FIELDS, "", "", ""]), str(random.choice(list(FIELDS)))
    names = {"ti": ti, "__name__": "program"} | _fields(constant)
    # Without free memory, every tape goes back by checkpoints.
    with (
        tempfile.NamedTemporaryFile("w") as file,
        mock.patch("glisk.runtime.autodiff.timeline.FREE_BYTES", (1 << 20, 0)[seed % 2]),
    ):
        file.write(source)
        file.flush()
        exec(compile(source, file.name, "exec"), names)
        found = {}
        for mode in ("reverse", "forward"):
            for name, values in start.items():
                names[name].from_numpy(values)
            loss = names["loss"]
            loss[None] = 0
            try:
                with ti.ad.Tape(loss) if mode == "reverse" else ti.ad.FwdMode(loss, names[moved], directions[moved]):
                    names["run"]()
            except ti.CompilationError as error:
                if "forward mode cannot follow" not in str(error):
                    raise
                continue
            found[f"the loss in {mode} mode"] = loss[None], value
            found |= {f"{name} after {mode} mode": (names[name].to_numpy(), ends[name]) for name in FIELDS}
            if mode == "forward":
                found[f"the tangent for {moved}"] = loss.dual[None], slopes[moved]
            for name in FIELDS.keys() - {constant} if mode == "reverse" else ():
                found[f"{name}.grad"] = np.sum(names[name].grad.to_numpy() * directions[name]), slopes[name]
    wrong = [
        f"{what} is {got}, not {want}" for what, (got, want) in found.items() if not np.allclose(got, want, 2e-5, 2e-5)
    ]
    return "\n".join(wrong) or "agreed"


def _outcome(seed):
    try:
        return check(seed)
    except Exception:
        return traceback.format_exc(limit=-6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.differential.gradients", description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after about this long")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("build/differential"), help="where failures are saved")
    options, outcomes = parser.parse_args(), Counter()
    options.out.mkdir(parents=True, exist_ok=True)
    seeds, deadline = range(options.first, options.first + options.count), time.monotonic() + options.seconds
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        for seed, outcome in zip(seeds, pool.map(_outcome, seeds), strict=True):
            if "context was lost" in outcome:  # Every later program of that worker would fail too.
                pool.shutdown(cancel_futures=True)
                sys.exit(f"Program {seed}: {outcome}")
            if time.monotonic() > deadline:
                pool.shutdown(wait=False, cancel_futures=True)
                break
            outcomes[outcome if outcome in ("agreed", "set aside") else "FAILED"] += 1
            if outcome not in ("agreed", "set aside"):
                print(f"Program {seed}: {outcome}", flush=True)
                (options.out / f"gradient-{seed}.py").write_text(smooth_program(seed))
    print(*(f"{count:7} {outcome}" for outcome, count in outcomes.most_common()), sep="\n")
    sys.exit("FAILED" in outcomes)
