"""The primitives for a GPU: a group of threads shares each span, and passes it through shared memory a tile at a time.

One task sums up every span and the next uses those results, so no group ever waits for another.
"""

from typing import Any

from glisk import _core as ti
from glisk.algorithms._arrays import DIGITS, add, digit, index, neutral, split

GROUP = DIGITS  # so that each thread can look after one digit
ROW = 16  # the square root of GROUP
RUN = 11  # elements that a thread scans in a row; odd, so that threads use different banks of shared memory
TILE = GROUP * RUN

TEAM = 32  # threads that rank their keys together, with a bit each in one word
TEAMS = GROUP // TEAM
ROUNDS = TEAMS  # keys a thread takes from a tile, chosen so that a tile is the size of the table of ballots
SORT_TILE = GROUP * ROUNDS


def _fetch(array: Any, positions: list[Any], count: Any) -> list[Any]:
    """The elements at `positions`, with the last one standing in for any past the end.

    With no branch between the loads, the thread waits for memory once, not once for each.
    """
    return [+array[index(array, ti.min(position, ti.max(count - 1, 0)))] for position in positions]


def _stripes(first: Any, number: int, gap: int = GROUP) -> list[Any]:
    return [first + k * gap for k in range(number)]


@ti.func
def _scan_group(value: Any, lane: int, combine: ti.Template, identity: Any, kind: ti.Template) -> Any:
    """`value` folded over the threads before this one, and over the whole group. Every thread must call it."""
    before = ti.simt.block.SharedArray((ROW, ROW + 1), kind)  # the last column holds each row's total
    before[lane // ROW, lane % ROW] = value
    ti.simt.block.sync()
    if lane < ROW:
        running = identity
        for k in range(ROW):
            before[lane, k], running = running, combine(running, before[lane, k])
        before[lane, ROW] = running
    ti.simt.block.sync()
    prefix, total = identity, identity
    for row in range(ROW):
        if row == lane // ROW:
            prefix = combine(total, before[row, lane % ROW])
        total = combine(total, before[row, ROW])
    return prefix, total


@ti.func
def fold_spans(source: ti.Template, count: int, partials: ti.Template, combine: ti.Template, kind: ti.Template) -> None:
    groups, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        identity = neutral(source, partials, combine)
        folded = identity
        for tile in range(span // TILE):
            positions = _stripes(group * span + tile * TILE + lane, RUN)
            for i, value in ti.static(zip(positions, _fetch(source, positions, count), strict=True)):
                folded = combine(folded, ti.select(i < count, value, identity))
        _, total = _scan_group(folded, lane, combine, identity, kind)
        if lane == 0:
            partials[group] = total


@ti.func
def scan(source: ti.Template, target: ti.Template, count: int, partials: ti.Template, exclusive: ti.Template) -> None:
    """Write the prefix sums of `source` to `target`, which may be the same array."""
    kind = ti.static(partials.dtype)
    fold_spans(source, count, partials, add, kind)
    groups, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        staged = ti.simt.block.SharedArray((TILE,), kind)
        zero = ti.cast(0, kind)
        earlier = zero
        for other in range(lane, group, GROUP):
            earlier += partials[other]
        _, carry = _scan_group(earlier, lane, add, zero, kind)
        for tile in range(span // TILE):
            # Neighbouring threads read and write neighbouring elements, but each sums a run of its own.
            first = group * span + tile * TILE
            for k, value in ti.static(enumerate(_fetch(source, _stripes(first + lane, RUN), count))):
                staged[k * GROUP + lane] = value  # those past the end only spoil sums that are not kept
            ti.simt.block.sync()
            own = zero
            for k in range(RUN):
                own += staged[lane * RUN + k]
            running, total = _scan_group(own, lane, add, zero, kind)
            for k in range(RUN):
                following = running + staged[lane * RUN + k]
                staged[lane * RUN + k] = carry + (running if ti.static(exclusive) else following)
                running = following
            carry += total
            ti.simt.block.sync()
            for k in range(RUN):
                i = k * GROUP + lane
                if first + i < count:
                    target[index(target, first + i)] = ti.cast(staged[i], target.dtype)


@ti.kernel
def sort_by_digit(
    keys: ti.Template,
    sorted_keys: ti.Template,
    values: ti.Template,
    sorted_values: ti.Template,
    table: ti.Template,
    partials: ti.Template,
    shift: ti.i32,
) -> None:
    """One pass of the radix sort. A prefix sum of `table`, the spans' counts of each digit, says where keys go."""
    count = keys.shape[0]
    groups, span = split(count, SORT_TILE)

    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        tally = ti.simt.block.SharedArray((DIGITS,), ti.i32)
        tally[lane] = 0
        ti.simt.block.sync()
        for tile in range(span // SORT_TILE):
            positions = _stripes(group * span + tile * SORT_TILE + lane, ROUNDS)
            for i, key in ti.static(zip(positions, _fetch(keys, positions, count), strict=True)):
                ti.atomic_add(tally[digit(key, shift)], ti.i32(i < count))
        ti.simt.block.sync()
        table[lane * groups + group] = tally[lane]

    scan(table, table, DIGITS * groups, partials, True)

    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        order = ti.simt.block.SharedArray((SORT_TILE,), ti.i32)
        jump = ti.simt.block.SharedArray((DIGITS,), ti.i32)  # from a place in the sorted tile to one in the output
        cursor = table[lane * groups + group]
        for tile in range(span // SORT_TILE):
            first = group * span + tile * SORT_TILE
            start, size = _sort_tile(keys, first, shift, lane, order)
            jump[lane] = cursor - start
            cursor += size
            ti.simt.block.sync()
            # Taking the tile in sorted order makes neighbouring threads write neighbouring elements.
            places = _stripes(lane, ROUNDS)
            sources = [first + (order[place] >> 8) for place in places]
            targets = [place + jump[order[place] & (DIGITS - 1)] for place in places]
            for array, output in ti.static([(keys, sorted_keys), (values, sorted_values)][: 1 + (values is not None)]):
                for k, element in ti.static(enumerate(_fetch(array, sources, count))):
                    if first + places[k] < count:
                        output[index(output, targets[k])] = element


@ti.func
def _sort_tile(keys: ti.Template, first: int, shift: int, lane: int, order: ti.Template) -> Any:
    """Fill `order` with `position << 8 | digit` for the tile's keys, sorted by digit.

    Returns where the keys whose digit is `lane` start, and how many they are.
    """
    ballots = ti.static(order)  # bit t of [team, digit]: the team's thread t has that digit in this round
    # Two teams keep their 16-bit counts in one word, so that the sort fits in 16 KiB of shared memory.
    seen = ti.simt.block.SharedArray((TEAMS // 2, DIGITS), ti.i32)
    team, bit = lane // TEAM, 1 << (lane % TEAM)
    pair, half = team // 2, team % 2 * 16
    own = team * TEAM * ROUNDS + lane % TEAM
    for k in range(TEAMS):
        ballots[k * DIGITS + lane] = 0
    for k in range(TEAMS // 2):
        seen[k, lane] = 0
    positions = _stripes(first + own, ROUNDS, TEAM)
    digits = [
        ti.select(i < keys.shape[0], digit(key, shift), DIGITS - 1)  # places past the end sort last
        for i, key in zip(positions, _fetch(keys, positions, keys.shape[0]), strict=True)
    ]
    ti.simt.block.sync()

    # Rank each key among its team's keys of the same digit.
    ranks = ti.Vector.zero(ti.i32, ROUNDS)
    for k in ti.static(range(ROUNDS)):
        ti.atomic_xor(ballots[team * DIGITS + digits[k]], bit)
        ti.simt.block.sync()
        peers = ballots[team * DIGITS + digits[k]]
        ranks[k] = (seen[pair, digits[k]] >> half & 0xFFFF) + ti.math.popcnt(peers & (bit - 1))
        ti.simt.block.sync()
        if peers & (bit - 1) == 0:
            ti.atomic_add(seen[pair, digits[k]], ti.math.popcnt(peers) << half)
            ti.atomic_xor(ballots[team * DIGITS + digits[k]], peers)  # clears only this round's votes

    ti.simt.block.sync()
    size = ti.i32(0)
    for k in range(TEAMS // 2):
        size += (seen[k, lane] & 0xFFFF) + (seen[k, lane] >> 16)
    start, _ = _scan_group(size, lane, add, ti.i32(0), ti.i32)
    place = start
    for k in range(TEAMS // 2):
        second = place + (seen[k, lane] & 0xFFFF)
        seen[k, lane], place = second << 16 | place, second + (seen[k, lane] >> 16)
    ti.simt.block.sync()
    for k in ti.static(range(ROUNDS)):
        order[(seen[pair, digits[k]] >> half & 0xFFFF) + ranks[k]] = (own + k * TEAM) << 8 | digits[k]
    return start, size
