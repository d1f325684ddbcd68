"""A sparse matrix's builder, as kernels see it: `builder[i, j] += x` appends a triplet to an ndarray.

Each element is one row of words. The first holds how many triplets were claimed, and the matrix's shape. Each of the
others is a triplet: a row, a column, and the one or two words of a value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelAssertionError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import expr, printing
from glisk.transpiler.frontend.values.arrays import ArrayView, View
from glisk.transpiler.frontend.values.datatypes import convert
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Scalar, f32, f64, i32, u32, u64

# The words of an element, for each type of value.
WORDS = {f32: 3, f64: 4}


class Triplets(View):
    def __init__(self, name: str, words: View) -> None:
        kinds: dict[object, Scalar] = {(u32, (1, count)): scalar for scalar, count in WORDS.items()}
        if not isinstance(words, ArrayView) or (words.dtype, words.element_shape()) not in kinds:
            raise KernelTypeError(f"argument `{name}` must be a `ti.linalg.SparseMatrixBuilder`")
        self.dtype, self._words = kinds[words.dtype, words.element_shape()], words

    def _header(self, word: int) -> ir.Place:
        return self._words.element([ir.integer(0)])._places[0]._replace(path=(ir.integer(0), ir.integer(word)))

    def bounds(self) -> list[tuple[ir.Value, ir.Value]]:
        b = current().builder
        return [(ir.integer(0), b.cast(b.load(self._header(word)), i32)) for word in (1, 2)]

    def element(self, indices: Sequence[ir.Value]) -> Any:
        return Entry(self, *indices)

    def append(self, row: ir.Value, column: ir.Value, value: ir.Value) -> None:
        b = current().builder
        (_, rows), (_, columns) = self.bounds()
        (_, length), *_ = self._words.bounds()
        b.open()
        slot = b.op(ops.ADD, b.atomic(ops.ADD, self._header(0), ir.const(u32, 1)), 1)
        words = [b.cast(row, u32), b.cast(column, u32), *_words_of(value)]
        b.open()
        self._words.element([b.cast(slot, i32)])._assign(Expr(b.make((1, len(words)), words)))
        fits = b.close()
        full = _failure("the builder is full: raise its `max_num_triplets`, which is {}", b.op(ops.SUB, length, 1))
        b.branch(b.op(ops.LT, slot, b.cast(length, u32)), fits, full)
        inside = b.close()
        outside = _failure("index ({}, {}) is out of bounds for a {} by {} matrix", row, column, rows, columns)
        b.branch(b.all_of([b.within(row, 0, rows), b.within(column, 0, columns)]), inside, outside)


@dataclass(frozen=True, slots=True)
class Entry:
    builder: Triplets
    row: ir.Value
    column: ir.Value

    def __iadd__(self, value: object) -> Entry:
        self.builder.append(self.row, self.column, expr.load(convert(value, self.builder.dtype)))
        return self

    def __isub__(self, value: object) -> Entry:
        return self.__iadd__(-convert(value, self.builder.dtype))

    def _handed_out(self) -> Entry:
        return self

    def _assign(self, value: object) -> None:
        """Plain Python ends `+=` by assigning the entry to itself."""
        if not isinstance(value, Entry):
            raise KernelSyntaxError("an entry of a sparse matrix's builder only takes `+=` and `-=`")


def _words_of(value: ir.Value) -> list[ir.Value]:
    b = current().builder
    if value.type is f32:
        return [b.op(ops.BIT_CAST, value, attribute=u32)]
    bits = b.op(ops.BIT_CAST, value, attribute=u64)
    return [b.cast(bits, u32), b.cast(b.op(ops.SHR, bits, 32), u32)]


def _failure(message: str, *values: ir.Value) -> ir.Block:
    current().builder.open()
    printing.report(printing.format_braces(message, list(map(Expr, values)), {}), KernelAssertionError)
    return current().builder.close()
