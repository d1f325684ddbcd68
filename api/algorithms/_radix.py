"""A pass of the radix sort on a GPU: a group sorts each tile by one digit, and copies each digit's keys to their place.

Those places come from counting beforehand, in tiles, spans of tiles and blocks of spans, so no group waits for another.
"""

from typing import Any

from glisk import _core as ti
from glisk.algorithms._arrays import DIGITS, add, digit, scratch, tile_count
from glisk.algorithms._groups import GROUP, at, below, fetch, scan_group, scan_room, stripes
from glisk.runtime import session
from glisk.runtime.exporter import is_exporting
from glisk.transpiler.library import lanes
from glisk.transpiler.target import Fault

TEAM = lanes.WIDTH  # threads that rank their keys together, with a bit each in one word
TEAMS = GROUP // TEAM
ROUNDS = 14  # keys a thread. More would not fit in 16 KiB of shared memory
TILE = GROUP * ROUNDS
VOTES = TEAMS * DIGITS  # where a tile's shared memory has room for votes, after the teams' counts
SPAN = 4  # tiles that one group counts
BLOCKS = 32  # the most runs of spans whose counts are added up apart
BATCH = 20  # spans whose counts are fetched together


def workspace(keys: Any) -> tuple[Any, ...]:
    """Tables with a row of counts for each tile, span and block; and whether to use the device's warps."""
    spans = -(-keys.shape[0] // (SPAN * TILE))
    rows = {"tiles": spans * SPAN, "spans": spans, "blocks": BLOCKS}
    return *[scratch(keys, name, count * DIGITS, ti.i32) for name, count in rows.items()], _has_warps()


def _has_warps() -> bool:
    """An OpenGL driver that has not been met may report subgroups of 32, and fill only part of each."""
    target = session.current().device.target
    return target.capabilities.subgroup_size == TEAM and Fault.ANY_GPU not in target.faults and not is_exporting()


@ti.kernel
def sort_by_digit(
    keys: ti.Template,
    sorted_keys: ti.Template,
    values: ti.Template,
    sorted_values: ti.Template,
    tiles: ti.Template,
    spans: ti.Template,
    blocks: ti.Template,
    in_warps: ti.Template,
    shift: ti.i32,
) -> None:
    spans_a_block = tile_count(keys.shape[0], BLOCKS * BATCH * SPAN * TILE) * BATCH
    _count(keys, shift, tiles, spans, blocks, spans_a_block)
    _find_places(spans, blocks, spans_a_block)

    ti.loop_config(block_dim=GROUP)
    for thread in range(tile_count(keys.shape[0], TILE) * GROUP):
        # The last tiles come first, while they are still in the cache from being counted.
        tile, lane = tile_count(keys.shape[0], TILE) - 1 - thread // GROUP, thread % GROUP
        first = tile * TILE
        staged = ti.simt.block.SharedArray((TILE,), ti.i32)
        jump = scan_room(ti.i32)  # later, for each digit, from a place in the sorted tile to one in the output
        own = stripes(lane // TEAM * TEAM * ROUNDS + lane % TEAM, ROUNDS, TEAM)
        positions = [first + i for i in own]
        held = fetch(keys, positions)
        cursor = spans[at(spans, tile // SPAN * DIGITS + lane)] + tiles[at(tiles, tile * DIGITS + lane)]
        places, start = _rank(_digits(held, own, keys.shape[0] - first, shift), lane, staged, jump, in_warps)
        jump[lane] = cursor - start

        # Taking the tile in sorted order makes neighbouring threads write neighbouring elements.
        in_order = stripes(lane, ROUNDS)
        moved = _reorder(keys, held, positions, places, lane, staged)
        targets = [place + jump[digit(key, shift)] for place, key in zip(in_order, moved, strict=True)]
        _put(sorted_keys, moved, targets, keys.shape[0] - first - lane)
        if ti.static(values is not None):
            moved_values = _reorder(values, fetch(values, positions), positions, places, lane, staged)
            _put(sorted_values, moved_values, targets, keys.shape[0] - first - lane)
        if tile < BLOCKS:
            blocks[at(blocks, tile * DIGITS + lane)] = 0  # for the next pass


def _digits(keys: list[Any], own: list[Any], left: Any, shift: Any) -> list[Any]:
    """Places past the end sort last."""
    return [ti.select(i < left, digit(key, shift), DIGITS - 1) for i, key in zip(own, keys, strict=True)]


@ti.func
def _count(
    keys: ti.Template, shift: int, tiles: ti.Template, spans: ti.Template, blocks: ti.Template, spans_a_block: int
) -> None:
    """Count each digit in each span and block, and in the part of its span that comes before each tile."""
    ti.loop_config(block_dim=GROUP)
    for thread in range(tile_count(keys.shape[0], SPAN * TILE) * GROUP):
        span, lane = thread // GROUP, thread % GROUP
        tally = ti.simt.block.SharedArray((SPAN, DIGITS), ti.i32)
        for k in range(SPAN):
            tally[k, lane] = 0
        ti.simt.block.sync()
        for k in range(ti.min(SPAN, tile_count(keys.shape[0], TILE) - span * SPAN)):
            first, own = (span * SPAN + k) * TILE, stripes(lane, ROUNDS)
            held = fetch(keys, [first + i for i in own])
            for each in ti.static(_digits(held, own, keys.shape[0] - first, shift)):
                ti.atomic_add(tally[k, each], 1)
        ti.simt.block.sync()
        total = ti.i32(0)
        for k in range(SPAN):
            tiles[at(tiles, (span * SPAN + k) * DIGITS + lane)] = total
            total += tally[k, lane]
        spans[at(spans, thread)] = total
        ti.atomic_add(blocks[at(blocks, span // spans_a_block * DIGITS + lane)], total)


@ti.func
def _find_places(spans: ti.Template, blocks: ti.Template, spans_a_block: int) -> None:
    """Turn each span's count of each digit into the place where the first of those keys goes."""
    ti.loop_config(block_dim=GROUP)
    for thread in range(BLOCKS * GROUP):
        block, lane = thread // GROUP, thread % GROUP
        place, total = ti.i32(0), ti.i32(0)
        for other, size in ti.static(enumerate(fetch(blocks, stripes(lane, BLOCKS)))):
            place += ti.select(other < block, size, 0)
            total += size
        place += scan_group(total, lane, add, ti.i32(0), scan_room(ti.i32))[0]
        for batch in range(spans_a_block // BATCH):
            cells = stripes((block * spans_a_block + batch * BATCH) * DIGITS + lane, BATCH)
            for cell, size in ti.static(zip(cells, fetch(spans, cells), strict=True)):
                if cell < spans.shape[0]:
                    spans[at(spans, cell)] = place
                place += size


@ti.func
def _rank(digits: ti.Template, lane: int, counts: ti.Template, room: ti.Template, in_warps: ti.Template) -> Any:
    """The places of this thread's keys in the sorted tile, and where the keys whose digit is `lane` start there."""
    for k in ti.static(range(TEAMS + (not in_warps))):
        counts[k * GROUP + lane] = 0
    ti.simt.block.sync()
    slots = [lane // TEAM * DIGITS + each for each in digits]
    ranks = [
        _rank_in_warp(counts, slot, lane) if ti.static(in_warps) else _rank_in_team(counts, slot, lane, k % 2)
        for k, slot in enumerate(slots)
    ]
    ti.simt.block.sync()
    sizes = [+counts[k * DIGITS + lane] for k in range(TEAMS)]
    start, _ = scan_group(sum(sizes), lane, add, ti.i32(0), room)
    for k in ti.static(range(TEAMS)):
        counts[k * DIGITS + lane] = sum(sizes[:k], start)
    ti.simt.block.sync()
    return [counts[slot] + rank for slot, rank in zip(slots, ranks, strict=True)], start


@ti.func
def _rank_in_warp(counts: ti.Template, slot: int, lane: int) -> Any:
    """Count one key from each thread. Returns how many of the team's keys with this digit have come before."""
    warp = ti.static(lanes.Warp(is_native=True, is_trusted=True))
    peers = ti.u32(0xFFFFFFFF)
    for bit in ti.static(range(8)):
        is_set = slot & 1 << bit != 0
        votes = warp.ballot(is_set)
        peers &= ti.select(is_set, votes, ~votes)
    before, last = _before(peers, lane), lanes.highest(peers)
    added = ti.select(lane % TEAM == last, before + 1, ti.i32(0))  # adding nothing is quicker than a branch
    earlier = ti.atomic_add(counts[slot], added)
    return warp.shuffle(earlier, last) + before


@ti.func
def _rank_in_team(counts: ti.Template, slot: int, lane: int, turn: ti.Template) -> Any:
    """The same on any device. A team has a word of votes for each value of each half of a digit, twice over."""
    words = VOTES + turn * GROUP + lane // TEAM * TEAM
    low, high = words + slot % 16, words + 16 + slot // 16 % 16
    ti.atomic_or(counts[low], ti.i32(1) << lane % TEAM)
    ti.atomic_or(counts[high], ti.i32(1) << lane % TEAM)
    earlier = counts[slot]
    ti.simt.block.sync()
    peers = ti.u32(counts[low] & counts[high])
    before = _before(peers, lane)
    if before == 0:
        counts[slot] = earlier + ti.i32(ti.math.popcnt(peers))
    counts[VOTES + (1 - turn) * GROUP + lane] = 0
    ti.simt.block.sync()
    return earlier + before


def _before(peers: Any, lane: Any) -> Any:
    return ti.i32(ti.math.popcnt(peers & (ti.u32(1) << lane % TEAM) - 1))


@ti.func
def _reorder(
    array: ti.Template, held: ti.Template, positions: ti.Template, places: ti.Template, lane: int, staged: ti.Template
) -> Any:
    """This thread's stripe of the sorted tile. An element that is not one word is fetched again from its position."""
    is_word = ti.static(not held[0].ndim and array.dtype in (ti.i32, ti.u32, ti.f32))
    ti.simt.block.sync()
    for k in ti.static(range(ROUNDS)):
        staged[below(TILE, places[k])] = ti.bit_cast(held[k], ti.i32) if ti.static(is_word) else positions[k]
    ti.simt.block.sync()
    words = [+staged[place] for place in stripes(lane, ROUNDS)]
    return [ti.bit_cast(word, array.dtype) for word in words] if ti.static(is_word) else fetch(array, words)


@ti.func
def _put(array: ti.Template, elements: ti.Template, targets: ti.Template, left: int) -> None:
    for k in ti.static(range(ROUNDS)):
        if k * GROUP < left:
            array[at(array, targets[k])] = elements[k]
