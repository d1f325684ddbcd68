"""Parallel building blocks for fields and ndarrays, written in the kernel language."""

from glisk.algorithms._grid import HashGrid
from glisk.algorithms._primitives import PrefixSumExecutor, parallel_sort, prefix_sum, reduce, sort

__all__ = ["HashGrid", "PrefixSumExecutor", "parallel_sort", "prefix_sum", "reduce", "sort"]
