"""`ti.linalg` on Poisson's equation over a square: `python benchmarks/solvers.py [--side N] [--taichi]`."""

import argparse
import importlib
import time

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=1024)
parser.add_argument("--iterations", type=int, default=200)
parser.add_argument("--taichi", action="store_true", help="run on Taichi instead")
options = parser.parse_args()
ti, side = importlib.import_module("taichi" if options.taichi else "glisk"), options.side
ti.init(arch=ti.cuda)


@ti.kernel
def assemble(builder: ti.types.sparse_matrix_builder()):
    for i, j in ti.ndrange(side, side):
        builder[i * side + j, i * side + j] += 4.0
        for di, dj in ti.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            if 0 <= i + di < side and 0 <= j + dj < side:
                builder[i * side + j, (i + di) * side + j + dj] -= 1.0


@ti.kernel
def laplacian(v: ti.template(), product: ti.template()):
    for i, j in v:
        total = 4 * v[i, j]
        for di, dj in ti.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
            if 0 <= i + di < side and 0 <= j + dj < side:
                total -= v[i + di, j + dj]
        product[i, j] = total


def build():
    assemble(builder)
    return builder.build()


def matrix_free(solver):
    x.fill(0)
    solver(ti.linalg.LinearOperator(laplacian), b, x, tol=1e-15, maxiter=options.iterations)


builder = ti.linalg.SparseMatrixBuilder(side**2, side**2, max_num_triplets=5 * side**2)
matrix, load, guess = build(), ti.ndarray(ti.f32, side**2), ti.ndarray(ti.f32, side**2)
b, x = ti.field(ti.f32, (side, side)), ti.field(ti.f32, (side, side))
b.from_numpy(np.random.default_rng(0).random((side, side), np.float32))
load.from_numpy(b.to_numpy().ravel())
for name, run in {
    "assemble and build": build,
    "SparseCG": lambda: ti.linalg.SparseCG(matrix, load, guess, options.iterations, 1e-15).solve(),
    "MatrixFreeCG": lambda: matrix_free(ti.linalg.MatrixFreeCG),
    "MatrixFreeBICGSTAB": lambda: matrix_free(ti.linalg.MatrixFreeBICGSTAB),
}.items():
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        run()
        ti.sync()
        seconds.append(time.perf_counter() - start)
    print(f"{name:20}{min(seconds) * 1e3:9.1f} ms")
