"""What the passes over a sequence know of one dispatch."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.linear import Linear, linear
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.ir import Const, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u32
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.reports import Reports

# An axis, the loop index that decides it, a stride and an offset.
Owner = tuple[int, int, int, int]


class Use(NamedTuple):
    """What a dispatch does with one buffer."""

    reads: bool
    writes: bool
    # The bytes of the array, if it sets every element without looking at any.
    covers: int = 0
    # What holds of every access.
    owners: frozenset[Owner] = frozenset()

    def conflicts(self, other: Use) -> bool:
        return self.writes and (other.reads or other.writes) or self.reads and other.writes

    def beside(self, other: Use) -> Use:
        return Use(self.reads or other.reads, self.writes or other.writes, 0, self.owners & other.owners)


@dataclass(frozen=True, eq=False)
class Piece:
    """A task, for launches in which its loop and its arrays have these sizes."""

    # By binding, as are `arrays`.
    uses: tuple[Use, ...]
    # None if it can only be dispatched as it is.
    task: ir.Task | None = None
    arrays: tuple[ir.Array, ...] = ()
    # The place of each among the dispatch's scalars.
    params: Mapping[ir.Param, int] = field(default_factory=dict)
    reports: Reports | None = None
    shader: str = ""

    @cached_property
    def meaning(self) -> Hashable:
        """Equal for pieces that do the same to their buffers."""
        arrays = tuple((array.type, *(isinstance(x, Const) and x for x in array.extents)) for array in self.arrays)
        return self.shader, self.bounds, self.uses, arrays, *self.params.values()

    @cached_property
    def code(self) -> ir.Block:
        assert self.task is not None
        return self.task.body

    @cached_property
    def loop(self) -> ir.Parallel | None:
        return access.parallel_loop(self.task) if self.task else None

    @property
    def prelude(self) -> ir.Block:
        """What each thread runs before its iteration."""
        return self.code[:-1] if self.loop else ()

    @property
    def body(self) -> ir.Block:
        return self.loop.body if self.loop else self.code

    @cached_property
    def bounds(self) -> tuple[range, ...]:
        """For each of the loop's indices. Serial code has none."""
        ends = zip(self.loop.starts, self.loop.stops, strict=True) if self.loop else ()
        return tuple(range(linear(start).constant, linear(stop).constant) for start, stop in ends)

    @cached_property
    def iterations(self) -> int:
        return math.prod(map(len, self.bounds))

    @cached_property
    def length(self) -> int:
        return sum(1 for _ in ir.walk(self.code))

    @cached_property
    def effects(self) -> access.Effects:
        return access.effects(self.prelude + self.body)


class Part(NamedTuple):
    """A dispatch of a sequence. Buffers are numbered from 0, and `~k` is a spare as large as buffer `k`."""

    number: int
    piece: Piece
    buffers: tuple[int, ...]

    @property
    def uses(self) -> Iterator[tuple[int, Use]]:
        return zip(self.buffers, self.piece.uses, strict=True)


def opaque(task: CompiledTask) -> Piece:
    return Piece(tuple(Use(True, binding.written) for binding in task.bindings))


# The device's own fill, whose scalars are a count of words, the first of them, and the word.
FILL = Piece((Use(reads=False, writes=True),))


@lru_cache(maxsize=256)
def filling(array: ir.Array, size: int) -> Piece:
    """`FILL`, as a task if these first bytes of a buffer are just the array."""
    shape, scalar = shape_of(array), array.element.scalar
    if shape is None or scalar.bits != 32 or size != 4 * array.type.scalars(shape):
        return FILL
    b, word, indices = Builder(), ir.Param(u32, name="word"), tuple(ir.Index(i32) for _ in shape)
    b.store(Place(array, indices), b.op(ops.BIT_CAST, word, attribute=scalar))
    stops = tuple(ir.integer(start + extent) for start, extent in zip(array.starts, shape, strict=True))
    body = (ir.Parallel(b.close(), indices, tuple(map(ir.integer, array.starts)), stops),) if shape else b.close()
    piece = Piece((), ir.Task("fill", body, ir.Position(__name__, 1)), (array,), {word: 2})
    return replace(piece, uses=(_use(access.accesses(body)[array], piece),))


@lru_cache(maxsize=256)
def sizing_scalars(source: ir.Task, params: tuple[ir.Param, ...]) -> tuple[int, ...]:
    """The places of the scalars that a piece takes for constants."""
    loop, roots = access.parallel_loop(source), access.effects(source.body).roots
    found = {extent for root in roots if isinstance(root, ir.Array) for extent in root.extents}
    found.update(param for bound in (loop.operands if loop else ()) for param in _params_in(sizes.host_size(bound)))
    return tuple(place for place, param in enumerate(params) if param in found)


def _params_in(size: ir.Size | None) -> list[ir.Param]:
    if isinstance(size, ir.Formula):
        return _params_in(size.left) + _params_in(size.right)
    return [size] if isinstance(size, ir.Param) else []


def piece_of(task: CompiledTask, reports: Reports | None, fixed: Mapping[int, int], fast_math: bool) -> Piece:
    """Given the value of each of its `sizing_scalars`."""
    if task.source is None or any(each.offsets or each.arrays[0].window for each in task.bindings):
        return opaque(task)
    sizer = _Sizer({task.params[place]: value for place, value in fixed.items()}, fast_math)
    source = task.source.with_body(remove_dead_code(sizer.block(task.source.body)))
    own = {each.identity: each for each in (*sizer.arrays.values(), *([reports.log] if reports else []))}
    bound = [binding.arrays[0].identity for binding in task.bindings]
    needed = {value for value in access.used_values(source.body) if isinstance(value, ir.Param)}
    params = {param: place for place, param in enumerate(task.params) if param in needed}
    has_all = {each.identity for each in sizer.arrays.values()} <= set(bound) <= own.keys()
    if not (has_all and len(params) == len(needed) and _is_plain(source)):
        return opaque(task)
    piece = Piece((), source, tuple(own[identity] for identity in bound), params, reports, task.shader.source)
    found = access.accesses(source.body)
    # Only the first error is kept, so those must stay in order. Warnings need not.
    raises = any(isinstance(x, ir.Report) and x.error and not issubclass(x.error, Warning) for x in ir.walk(piece.code))
    return replace(piece, uses=tuple(_use(found[x], piece) if x in found else Use(False, raises) for x in piece.arrays))


class _Sizer(Rewriter):
    """Makes the loop's bounds and the arrays' extents constants. Anywhere else, that could change how floats round."""

    def __init__(self, known: Mapping[ir.Param, int], fast_math: bool) -> None:
        super().__init__(fast_math)
        self._known = known
        self.arrays: dict[ir.Array, ir.Array] = {}

    def _sized(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        known = ((value, sizes.evaluate(sizes.host_size(value), self._known)) for value in values)
        return tuple(value if n is None or abs(n) > i32.max else ir.integer(n) for value, n in known)

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Parallel):
            node = replace(node, starts=self._sized(node.starts), stops=self._sized(node.stops))
        return super().visit(node)

    def place(self, old: Place) -> Place:
        if not isinstance(root := old.root, ir.Array):
            return super().place(old)
        if root not in self.arrays:
            extents = self._sized(root.extents)
            self.arrays[root] = root if extents == root.extents else replace(root, extents=extents)
        return super().place(old)._replace(root=self.arrays[root])


def _is_plain(task: ir.Task) -> bool:
    """Whether its iterations are known, and may go to any threads."""
    loop, inside = access.parallel_loop(task), access.effects(task.body)
    if inside.has_print or any(isinstance(x, ir.Array) and (x.grows or x.texture) for x in inside.roots):
        return False
    if loop is None:
        return True
    before, after = access.around(task, loop)
    count = sizes.iterations(loop) if all(isinstance(each, Const) for each in loop.operands) else None
    is_prepared = not any(isinstance(root, ir.Array) for root in access.effects(before).writes)
    return isinstance(count, int) and count > 0 and bool(loop.indices) and is_prepared and not after


def _use(found: Sequence[ir.Access], piece: Piece) -> Use:
    indices = piece.loop.indices if piece.loop else ()
    owners = frozenset.intersection(*(_owners(each.place, indices) for each in found))
    reads = not all(isinstance(each, ir.Store) for each in found)
    writes = not all(isinstance(each, ir.Load) for each in found)
    return Use(reads, writes, 0 if reads else _covered_bytes(found[0].place.root, piece), owners)


def _owners(place: Place, indices: Sequence[Value]) -> frozenset[Owner]:
    forms = enumerate(map(linear, place.indices))
    singles = ((axis, *next(iter(form.terms)), form.constant) for axis, form in forms if len(form.terms) == 1)
    return frozenset(
        (axis, indices.index(index), stride, offset)
        for axis, (index, _), stride, offset in singles
        if index in indices and abs(stride) < 2**16
    )


def is_own(place: Place, piece: Piece) -> bool:
    """Whether it is the element that the loop's indices name."""
    indices = piece.loop.indices if piece.loop else ()
    return [linear(each) for each in place.indices] == [Linear.of((index, None)) for index in indices]


def shape_of(array: ir.Root) -> tuple[int, ...] | None:
    known = tuple(int(extent.value) for extent in array.extents if isinstance(extent, Const))  # type: ignore[union-attr]
    return known if len(known) == len(array.extents) else None  # type: ignore[union-attr]


def _covered_bytes(array: ir.Root, piece: Piece) -> int:
    assert isinstance(array, ir.Array)
    shape = shape_of(array)
    if shape is None or piece.effects.jumps:
        return 0
    if piece.bounds != tuple(range(start, start + n) for start, n in zip(array.starts, shape, strict=True)):
        return 0
    stores = (node.place for node in piece.body if isinstance(node, ir.Store) and node.place.root is array)
    paths = [place.path for place in stores if is_own(place, piece) and place.guard is None]
    components = {ir.component(array.element.shape, path) for path in paths if path} - {None}
    return array.type.bytes(shape) if () in paths or len(components) == array.element.size else 0
