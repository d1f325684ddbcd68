"""A stable radix sort, eight bits a pass from the lowest.

Each group counts the digits in its span of the keys. A prefix sum of all the counts says where each group's keys of
each digit go, and the group moves them there a tile at a time.
"""

from typing import Any

import glisk as ti
from glisk.algorithms._arrays import index, require_array, scratch, widened
from glisk.algorithms._scan import GROUP, MAX_GROUPS, add, scan, scan_group, split
from glisk.transpiler.errors import KernelRuntimeTypeError

DIGITS = GROUP  # so that each thread can look after one digit
TEAM = 32  # threads that rank their keys together, with a bit each in one word
TEAMS = GROUP // TEAM
ROUNDS = TEAMS  # keys a thread takes from a tile, chosen so that a tile is the size of the table of ballots
TILE = GROUP * ROUNDS


def sort(keys: Any, values: Any = None) -> None:
    """Sort `keys` in place, smallest first, and move `values` with them. Equal keys keep their order."""
    require_array("keys", keys, one_axis=True, scalars=True)
    count = keys.shape[0]
    spare_values = None
    if values is keys:
        values = None
    if values is not None:
        require_array("values", values, one_axis=True)
        if values.shape[0] != count:
            raise KernelRuntimeTypeError(f"there are {count} keys but {values.shape[0]} values")
        spare_values = scratch(values, "spare", count, values.dtype, values.element_shape)
    if count < 2:
        return
    spare_keys = scratch(keys, "spare", count, keys.dtype)
    table = scratch(keys, "table", DIGITS * split(count, TILE)[0], ti.i32)
    partials = scratch(keys, "table partials", MAX_GROUPS, ti.i32)
    for shift in range(0, _bits(keys.dtype), 16):
        _sort_by_digit(keys, spare_keys, values, spare_values, table, partials, shift)
        _sort_by_digit(spare_keys, keys, spare_values, values, table, partials, shift + 8)


parallel_sort = sort


def _bits(dtype: Any) -> int:
    return 64 if dtype in (ti.i64, ti.u64, ti.f64) else 32


@ti.func
def _digit(key: Any, shift: int) -> Any:
    """Eight bits of the unsigned integer that sorts as `key` does."""
    kind = ti.static(widened(key.dtype))
    unsigned = ti.static(ti.u64 if _bits(kind) == 64 else ti.u32)
    sign = ti.cast(1 << (_bits(kind) - 1), unsigned)
    bits = ti.bit_cast(ti.cast(key, kind), unsigned)
    if ti.static(kind in (ti.f32, ti.f64)):
        size = bits & ~sign
        bits = sign + size if bits < sign else sign - size  # the two zeros come out equal
        if size > ti.cast(0x7FF << 52 if _bits(kind) == 64 else 0xFF << 23, unsigned):
            bits = sign | ~sign  # NaN goes last
    elif ti.static(kind != unsigned):
        bits ^= sign
    return ti.cast(bits >> shift, ti.i32) & (DIGITS - 1)


@ti.kernel
def _sort_by_digit(
    keys: ti.Template,
    sorted_keys: ti.Template,
    values: ti.Template,
    sorted_values: ti.Template,
    table: ti.Template,
    partials: ti.Template,
    shift: ti.i32,
) -> None:
    count = keys.shape[0]
    groups, span = split(count, TILE)

    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        tally = ti.simt.block.SharedArray((DIGITS,), ti.i32)
        tally[lane] = 0
        ti.simt.block.sync()
        for tile in range(span // TILE):
            for k in range(ROUNDS):
                i = group * span + tile * TILE + k * GROUP + lane
                if i < count:
                    ti.atomic_add(tally[_digit(keys[index(keys, i)], shift)], 1)
        ti.simt.block.sync()
        table[lane * groups + group] = tally[lane]

    scan(table, table, DIGITS * groups, partials, True)

    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        order = ti.simt.block.SharedArray((TILE,), ti.i32)
        jump = ti.simt.block.SharedArray((DIGITS,), ti.i32)  # from a place in the sorted tile to one in the output
        cursor = table[lane * groups + group]
        for tile in range(span // TILE):
            first = group * span + tile * TILE
            start, size = _sort_tile(keys, first, shift, lane, order)
            jump[lane] = cursor - start
            cursor += size
            ti.simt.block.sync()
            # Taking the tile in sorted order makes neighbouring threads write neighbouring elements.
            for k in range(ROUNDS):
                place = k * GROUP + lane
                if first + place < count:
                    source, target = first + (order[place] >> 8), place + jump[order[place] & (DIGITS - 1)]
                    sorted_keys[index(sorted_keys, target)] = keys[index(keys, source)]
                    if ti.static(values is not None):
                        sorted_values[index(sorted_values, target)] = values[index(values, source)]


@ti.func
def _sort_tile(keys: ti.Template, first: int, shift: int, lane: int, order: ti.Template) -> Any:
    """Fill `order` with `position << 8 | digit` for the tile's keys, sorted by digit.

    Returns where the keys whose digit is `lane` start, and how many they are.
    """
    ballots = ti.static(order)  # bit t of [team, digit]: the team's thread t has that digit in this round
    seen = ti.simt.block.SharedArray((TEAMS, DIGITS), ti.i32)
    team, bit = lane // TEAM, 1 << (lane % TEAM)
    own = team * TEAM * ROUNDS + lane % TEAM
    for k in range(TEAMS):
        ballots[k * DIGITS + lane] = 0
        seen[k, lane] = 0
    digits = ti.Vector([DIGITS - 1] * ROUNDS, ti.i32)  # places past the end sort last
    for k in ti.static(range(ROUNDS)):
        if first + own + k * TEAM < keys.shape[0]:
            digits[k] = _digit(keys[index(keys, first + own + k * TEAM)], shift)
    ti.simt.block.sync()

    # Rank each key among its team's keys of the same digit.
    ranks = ti.Vector.zero(ti.i32, ROUNDS)
    for k in ti.static(range(ROUNDS)):
        ti.atomic_xor(ballots[team * DIGITS + digits[k]], bit)
        ti.simt.block.sync()
        peers = ballots[team * DIGITS + digits[k]]
        ranks[k] = seen[team, digits[k]] + ti.math.popcnt(peers & (bit - 1))
        ti.simt.block.sync()
        if peers & (bit - 1) == 0:
            seen[team, digits[k]] = ranks[k] + ti.math.popcnt(peers)
            ti.atomic_xor(ballots[team * DIGITS + digits[k]], peers)  # clears only this round's votes

    ti.simt.block.sync()
    size = ti.i32(0)
    for k in range(TEAMS):
        size += seen[k, lane]
    start, _ = scan_group(size, lane, add, ti.i32(0), ti.i32)
    place = start
    for k in range(TEAMS):
        seen[k, lane], place = place, place + seen[k, lane]
    ti.simt.block.sync()
    for k in ti.static(range(ROUNDS)):
        order[seen[team, digits[k]] + ranks[k]] = (own + k * TEAM) << 8 | digits[k]
    return start, size
