"""Parallel building blocks for fields and ndarrays, written in the kernel language."""

from glisk.algorithms._cubes import marching_cubes
from glisk.algorithms._grid import HashGrid
from glisk.algorithms._mesh import Mesh
from glisk.algorithms._mesh_files import read_mesh, write_mesh
from glisk.algorithms._primitives import PrefixSumExecutor, parallel_sort, prefix_sum, reduce, sort

__all__ = [
    "HashGrid", "Mesh", "PrefixSumExecutor", "marching_cubes", "parallel_sort", "prefix_sum", "read_mesh", "reduce",
    "sort", "write_mesh",
]  # fmt: skip
