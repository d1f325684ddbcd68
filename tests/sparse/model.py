"""Sparse trees with nothing from Glisk: sets of active cells, and NumPy arrays of the declared size."""

import itertools

import numpy as np


class Node:
    def __init__(self, parent, kind, splits):
        self.parent, self.kind, self.splits = parent, kind, splits
        self.extents = dict(parent.extents) if parent else {}
        for axis, extent in splits.items():
            self.extents[axis] = self.extents.get(axis, 1) * extent
        self.extents = dict(sorted(self.extents.items()))
        self.shape = tuple(self.extents.values())
        self.marked, self.children, self.fields = set(), [], []
        if parent:
            parent.children.append(self)

    def above(self, cell):
        at = dict(zip(self.extents, cell, strict=True))
        return tuple(at[axis] // self.splits.get(axis, 1) for axis in self.parent.extents)

    def cells(self):
        return itertools.product(*map(range, self.shape))

    def under(self, cell):
        """Its cells that one of its parent's holds."""
        at = dict(zip(self.parent.extents, cell, strict=True))
        spans = [(at.get(axis, 0), self.splits.get(axis, 1)) for axis in self.extents]
        return list(itertools.product(*(range(k * n, k * n + n) for k, n in spans)))

    def is_active(self, cell):
        return (self.kind == "dense" or cell in self.marked) and (
            not self.parent or self.parent.is_active(self.above(cell))
        )

    def active(self):
        return [cell for cell in self.cells() if self.is_active(cell)]

    def activate(self, cell):
        if self.parent:
            self.parent.activate(self.above(cell))
        self.marked.add(cell)
        if self.kind == "dynamic":
            self.marked.update((*cell[:-1], k) for k in range(cell[-1]))

    def deactivate(self, cell):
        self.marked.discard(cell)
        for values in self.fields:
            values[cell] = 0
        for child in self.children:
            for inner in child.under(cell):
                child.deactivate(inner)

    def deactivate_all(self):
        for cell in self.cells() if self.kind != "dense" else ():
            self.deactivate(cell)
        for child in self.children:
            child.deactivate_all()

    def length(self, row):
        return sum(cell in self.marked for cell in self.under(row))

    def field(self, element_shape):
        self.fields.append(np.zeros(self.shape + element_shape, np.int64))
        return self.fields[-1]
