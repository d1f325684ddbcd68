"""Sparse fields: `pointer`, `bitmasked` and `dynamic` blocks."""

from glisk.runtime.sparse import grids as sparse
from glisk.runtime.sparse.nodes import SparseNode
from glisk.runtime.sparse.operations import activate, append, deactivate, is_active, length

__all__ = ["SparseNode", "activate", "append", "deactivate", "is_active", "length", "sparse"]
