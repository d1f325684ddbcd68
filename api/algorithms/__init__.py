"""Parallel building blocks for fields and ndarrays, written in the kernel language."""

from glisk.algorithms._grid import HashGrid
from glisk.algorithms._scan import PrefixSumExecutor, prefix_sum, reduce
from glisk.algorithms._sort import parallel_sort, sort

__all__ = ["HashGrid", "PrefixSumExecutor", "parallel_sort", "prefix_sum", "reduce", "sort"]
