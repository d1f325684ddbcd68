"""Turns a trace's accesses to quantised fields into accesses to their words.

A thread that has a word to itself changes it plainly. Otherwise it swaps the word in, lest another lose its bits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from glisk.runtime.arrays.captures import Captures, Lowering
from glisk.runtime.launch.virtual_code import VirtualRewriter
from glisk.runtime.quant.codes import Coder, ones
from glisk.runtime.quant.packs import Bits, Pack, Slot
from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.errors import NotSupported
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.types import u32

Indices = tuple[Value, ...]


class Tile(NamedTuple):
    """An iteration of a loop over a `quant_array`: its indices, and where their cell lies."""

    extents: tuple[int, ...]
    starts: tuple[int, ...]
    indices: Indices
    word: Indices
    lane: Value


class QuantLowering(Lowering):
    order = 0

    def __init__(self, captures: Captures) -> None:
        super().__init__(captures)
        self.stand_ins: dict[Hashable, ir.Array] = {}
        self.slots: dict[ir.Root, list[Slot]] = {}
        self.words: dict[Pack, ir.Array] = {}
        self.tiles: list[Tile] = []

    def lower(self, kernel: ir.Kernel) -> ir.Kernel:
        lowerer = _Lowerer(self, kernel)
        body = lowerer.block(lowerer.forwarded)
        for later in self.captures.lowerings.values():
            later.follow(lowerer.value)
        return replace(kernel, body=body)


class _Words:
    """A cell's words, each read when it is first needed, and the bits that are to replace some of theirs."""

    def __init__(self, b: _Lowerer, pack: Pack, indices: Indices, lane: Value) -> None:
        self._b, self._pack, self._indices, self._lane = b, pack, indices, lane
        self.old: dict[int, Value] = {}

    def place(self, number: int) -> Place:
        return Place(self._b.usage.words[self._pack], self._indices, (ir.integer(number),) * (self._pack.size == 64))

    def word(self, number: int) -> Value:
        if number not in self.old:
            self.old[number] = self._b.cast(self._b.load(self.place(number)), u32)
        return self.old[number]

    def get(self, bits: Bits) -> Value:
        b, pieces = self._b, self.pieces(bits, ir.const(u32, 0))
        found: Value = ir.const(u32, 0)
        for number, (mask, _) in pieces.items():
            found = b.op(ops.OR, found, self._moved(b.op(ops.AND, self.word(number), mask), bits, number, inward=False))
        return found

    def pieces(self, bits: Bits, digits: Value) -> dict[int, tuple[Value, Value]]:
        """For each word that they may lie in: their mask there, and the digits moved into it."""
        numbers = range(bits.first // 32, (bits.first + bits.width - 1) // 32 + 1)
        numbers = range(-(-self._pack.used // 32)) if self._pack.tile else numbers
        full = ir.const(u32, ones(bits.width))
        return {
            k: (self._moved(full, bits, k, inward=True), self._moved(digits, bits, k, inward=True)) for k in numbers
        }

    def _moved(self, value: Value, bits: Bits, number: int, inward: bool) -> Value:
        """Shifted to where the bits lie in that word, or back. What passes either end is dropped."""
        b, (up, down) = self._b, (ops.SHL, ops.SHR)[:: 1 if inward else -1]
        shift = b.op(ops.ADD, b.op(ops.MUL, self._lane, bits.width), bits.first - 32 * number)
        if self._pack.used <= 32:
            return b.op(up, value, b.cast(shift, u32))
        size = b.cast(b.op(ops.ABS, shift), u32)
        either = [b.op(op, value, b.op(ops.MIN, size, 31)) for op in (up, down)]
        return b.zero_unless(b.op(ops.LT, size, 32), b.op(ops.SELECT, b.op(ops.GE, shift, 0), *either))


class _Lowerer(VirtualRewriter):
    def __init__(self, usage: QuantLowering, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self.usage, self._coder, new = usage, Coder(self), self.forwarder.each
        for later in usage.captures.lowerings.values():
            later.follow(self.forwarder.value)
        self._visited = set[Indices]().union(*(each.visited() for each in usage.captures.lowerings.values()))
        tiles = (each for each in usage.tiles if not all(isinstance(index, Const) for index in each.indices))
        self._tiles = {
            (x.extents, x.starts, new(x.indices)): (new(x.word), self.forwarder.value(x.lane)) for x in tiles
        }
        # The packs whose words other threads may be changing.
        self._shared: set[Pack] = set()
        # Stores to one cell wait for each other, to be one write, and to choose a shared exponent together.
        self._waiting: dict[Pack, tuple[ir.Access, dict[Slot, Value]]] = {}

    def _tile(self, pack: Pack, place: Place) -> tuple[Indices, Value] | None:
        assert isinstance(place.root, ir.Array)
        return self._tiles.get((pack.tile, place.root.starts, place.indices))

    def body(self, loop: ir.Repeat) -> Block:
        if not isinstance(loop, ir.Parallel):
            return super().body(loop)
        reached: dict[Pack, set[Indices | None]] = defaultdict(set)
        for node in ir.walk(loop.body):
            if isinstance(node, ir.Store | ir.Atomic):
                for pack in {slot.pack for slot in self.usage.slots.get(node.place.root, ())}:
                    tile = self._tile(pack, node.place)
                    reached[pack].add(tile and tile[0] if pack.tile else node.place.indices)
        inside = access.defined_values((loop,))
        for pack, found in reached.items():
            places = [Place(self.usage.words[pack], indices) for indices in found if indices is not None]
            is_visited = len(found) == 1 and found <= self._visited
            if None in found or not (is_visited or access.one_thread_each(places, loop, inside.__contains__)):
                self._shared.add(pack)
        new, self._shared = super().body(loop), set()
        return new

    def replay(self, old: Iterable[Node]) -> None:
        super().replay(old)
        self._flush(list(self._waiting))

    def _flush(self, packs: Iterable[Pack]) -> None:
        position = self.position
        for pack in packs:
            if pack in self._waiting:
                node, given = self._waiting.pop(pack)
                self.position = node.position
                self._perform(node, list(given), list(given.values()))
        self.position = position

    def _defer(self, node: ir.Store, slots: Sequence[Slot], parts: Sequence[Value]) -> None:
        for slot, part in zip(slots, parts, strict=True):
            if slot.pack in self._waiting and self._waiting[slot.pack][0].place.indices != node.place.indices:
                self._flush([slot.pack])
            self._waiting.setdefault(slot.pack, (node, {}))[1][slot] = part

    def visit(self, node: Node) -> Value | None:
        if not isinstance(node, ir.Access) or node.place.root not in self.usage.slots:
            root = node.place.root if isinstance(node, ir.Access) else None
            if not isinstance(node, Value | ir.Store) or isinstance(root, ir.Array) and root.grows:
                self._flush(list(self._waiting))
            return super().visit(node)
        place, slots, is_write = (
            self.place(node.place),
            self.usage.slots[node.place.root],
            not isinstance(node, ir.Load),
        )
        self.usage.captures.refuse_gradient(f"uses a quantised field, `{place.root.name}`", node.position)
        components, exists = self.components_of(place, is_write)
        shape = place.target.shape
        parts = [] if isinstance(node, ir.Load) else self.components(self.value(node.value))
        chosen = [slots[each.value] for each in components if isinstance(each, Const)]
        is_known = bool(chosen) and isinstance(exists, Const) and exists.value
        if is_known and isinstance(node, ir.Store):
            self._defer(node, chosen, parts)
            return None
        self._flush(dict.fromkeys(slot.pack for slot in slots))
        if is_known:
            return self.make(shape, self._perform(node, chosen, parts))
        if isinstance(node, ir.Load):
            every = self.make((len(slots),), self._perform(node, slots, parts))
            return self.zero_unless(exists, self.extract(every, components))
        before = self.variable("before", ir.const(place.target, 0))
        for number, slot in enumerate(slots):
            with self.when(self.op(ops.AND, exists, self.op(ops.EQ, components[0], number))):
                self.store(before, *self._perform(node, [slot], parts))
        return self.load(before) if isinstance(node, ir.Atomic) else None

    def _perform(self, node: ir.Access, slots: Sequence[Slot], parts: Sequence[Value]) -> list[Value]:
        """Gives what each component held; or for a store, anything."""
        found: dict[Slot, Value] = {}
        for pack in dict.fromkeys(slot.pack for slot in slots):
            words, inside = self._locate(pack, node)
            own = [slot for slot in slots if slot.pack is pack]
            if isinstance(node, ir.Load):
                found |= {slot: self.zero_unless(inside, self._decode(words, slot)) for slot in own}
                continue
            given = {slot: part for slot, part in zip(slots, parts, strict=True) if slot.pack is pack}
            before = {slot: self.variable("before", ir.const(slot.kind.plain, 0)) for slot in own}
            with self.when(inside):
                self._write(words, pack, node.op if isinstance(node, ir.Atomic) else None, given, before)
            found |= {slot: self.load(before[slot]) for slot in own}
        return [found[slot] for slot in slots]

    def _locate(self, pack: Pack, node: ir.Access) -> tuple[_Words, Value]:
        array, indices, lane = node.place.root, self.each(node.place.indices), ir.integer(0)
        assert isinstance(array, ir.Array)
        if not pack.tile:  # the words have the field's own shape, and are checked in its name
            return _Words(self, pack, indices, lane), self.all_of([])
        if tile := self._tile(pack, node.place):
            return _Words(self, pack, self.each(tile[0]), self.value(tile[1])), self.all_of([])
        coordinates, inside = self.coordinates(array, indices, not isinstance(node, ir.Load))
        number: Value = lane
        for coordinate, extent in zip(coordinates, pack.tile, strict=True):
            number = self.op(ops.ADD, self.op(ops.MUL, number, extent), self.op(ops.MOD, coordinate, extent))
        word = tuple(self.op(ops.FLOOR_DIV, *axis) for axis in zip(coordinates, pack.tile, strict=True))
        return _Words(self, pack, word, number), inside

    def _decode(self, words: _Words, slot: Slot) -> Value:
        if slot.exponent is None:
            return self._coder.whole(slot.kind, words.get(slot.digits))
        return self._coder.real(slot.kind, words.get(slot.digits), words.get(slot.exponent), bool(slot.sharing))

    def _encode(self, words: _Words, op: ops.OpDef | None, given: dict[Slot, Value]) -> dict[Bits, Value]:
        """All the bits that change."""
        coder, found = self._coder, {}

        def number(slot: Slot) -> Value:
            if slot not in given:
                return self._decode(words, slot)
            return given[slot] if op is None else self.op(op, self._decode(words, slot), given[slot])

        for slot in given:
            kind, group = slot.kind, slot.sharing
            if slot.exponent is None and op is ops.ADD:
                total = self.op(ops.ADD, words.get(slot.digits), coder.increment(kind, given[slot]))
                found[slot.digits] = self.op(ops.AND, total, ones(kind.digits))
            elif slot.exponent is None:
                found[slot.digits] = coder.digits(kind, number(slot))
            elif not group:
                found[slot.digits], found[slot.exponent] = coder.float_digits(kind, number(slot))
            elif slot.exponent not in found:
                digits, found[slot.exponent] = coder.shared_digits([x.kind for x in group], list(map(number, group)))
                found |= {each.digits: part for each, part in zip(group, digits, strict=True)}
        return found

    def _merged(self, words: _Words, changed: dict[Bits, Value]) -> dict[int, tuple[Value, Value]]:
        """For each word: the mask of all that changes in it, and the new bits."""
        merged: dict[int, tuple[Value, Value]] = {}
        for bits, digits in changed.items():
            for number, pair in words.pieces(bits, digits).items():
                mask, new = map(self.op, (ops.OR, ops.OR), merged.get(number, (0, 0)), pair)
                merged[number] = mask, new
        return merged

    def _write(
        self, words: _Words, pack: Pack, op: ops.OpDef | None, given: dict[Slot, Value], before: dict[Slot, Place]
    ) -> None:
        def renewed(number: int, mask: Value, new: Value) -> Value:
            return self.op(ops.OR, self.op(ops.AND, words.word(number), self.op(ops.INVERT, mask)), new)

        is_whole = all(other in given for slot in given for other in slot.sharing)
        if pack not in self._shared or op is None and is_whole:
            for slot in given if op else ():
                self.store(before[slot], self._decode(words, slot))
            for number, (mask, new) in self._merged(words, self._encode(words, op, given)).items():
                place, used = words.place(number), ones(min(pack.used - 32 * number, 32))
                if isinstance(mask, Const) and mask.value == used:
                    self.store(place, self.cast(new, place.target.scalar))
                elif pack not in self._shared:
                    self.store(place, self.cast(renewed(number, mask, new), place.target.scalar))
                elif all(slot.kind.digits == 1 for slot in given):
                    kept = self.op(ops.OR, self.op(ops.INVERT, mask), new)
                    self.atomic(ops.AND, place, self.cast(kept, place.target.scalar))
                    self.atomic(ops.OR, place, self.cast(new, place.target.scalar))
                else:
                    self._swap(words, number, partial(renewed, number, mask, new))
            return
        for group in dict.fromkeys(tuple(slot.sharing or [slot]) for slot in given):
            own = {slot: given[slot] for slot in group if slot in given}
            every = [bits for slot in group for bits in (slot.digits, slot.exponent) if bits]
            numbers = {number for bits in every for number in words.pieces(bits, ir.const(u32, 0))}
            if len(numbers) == 1:
                (number,) = numbers

                def update(number: int = number, own: dict[Slot, Value] = own) -> Value:
                    for slot in own:
                        self.store(before[slot], self._decode(words, slot))
                    return renewed(number, *self._merged(words, self._encode(words, op, own))[number])

                self._swap(words, number, update)
            elif op is ops.ADD and group[0].exponent is None:
                self._add_across(words, group[0], own[group[0]], before[group[0]])
            else:
                raise NotSupported(
                    "Glisk does not support this update of a quantised number that lies across the halves of 64 bits, "
                    "in a loop whose threads may share it\nPack it in 32 bits, or assign to all of it.",
                    self.position,
                )

    def _swap(self, words: _Words, number: int, make: Callable[[], Value]) -> Value:
        """Replace a word by what `make` makes of it, and give the old one. A retry means that another has succeeded."""
        place = words.place(number)
        seen = self.variable("seen", self.cast(self.load(place), u32))
        self.open()
        words.old = {number: (old := self.load(seen))}
        self.store(seen, found := self.cast(self.swap(place, old, make()), u32))
        self.branch(self.op(ops.EQ, found, old), (ir.Break(),))
        self.emit(ir.While(self.close(), position=self.position))
        words.old = {}
        return self.load(seen)

    def _add_across(self, words: _Words, slot: Slot, number: Value, before: Place) -> None:
        """Add to the low half, and then to the high one with the carry. The sum is right in any order."""
        carry: Value = ir.const(u32, 0)
        olds = {}
        for k, (mask, part) in words.pieces(slot.digits, self._coder.increment(slot.kind, number)).items():
            part = self.op(ops.ADD, part, carry)

            def add(k: int = k, mask: Value = mask, part: Value = part) -> Value:
                old = words.word(k)
                total = self.op(ops.AND, self.op(ops.ADD, old, part), mask)
                return self.op(ops.OR, self.op(ops.AND, old, self.op(ops.INVERT, mask)), total)

            olds[k] = self._swap(words, k, add)
            carry = self.cast(self.op(ops.LT, self.op(ops.ADD, olds[k], part), part), u32)
        words.old = olds
        self.store(before, self._decode(words, slot))
        words.old = {}
