"""The cost of one warp's memory request, by the rules in docs/reference/counters.md."""

import numpy as np

from warplab.emulator.jit import cached_njit
from warplab.emulator.lanes import Lanes

SECTOR_BYTES = 32
BANKS = 32
WAYS = 4
_WRITTEN = 1 << 56
"""Tells a written sector from one that was read, since each makes its own trip to DRAM."""
_ABSENT = -(1 << 62)
FIELDS = (
    "requests",
    "bytes",
    "wavefronts",
    "ideal_wavefronts",
    "sectors",
    "ideal_sectors",
    "misses",
    "waiting_requests",  # those made while some warp of the block misses, whose sector they share
    "partial_sectors",  # written, but not in whole
    "repeats",  # lanes of an atomic that have to wait for another at the same address
    "probed_misses",
    "probed_l2_misses",
)
LOAD, STORE, ATOMIC, MATRIX_LOAD = range(4)
"""ldmatrix is served one matrix at a time, even where lanes ask in identical pairs."""
_REQUESTS, _BYTES, _WAVEFRONTS, _IDEAL_WAVEFRONTS, _SECTORS, _IDEAL_SECTORS = range(6)
_MISSES, _WAITING, _PARTIAL, _REPEATS, _PROBED_MISSES, _PROBED_L2_MISSES = range(6, 12)


@cached_njit()
def _distinct(addresses: Lanes, start: int, stop: int, shift: int, found: Lanes) -> int:
    """Put the different values of address >> shift into `found`, and count them."""
    count, highest, previous = 0, -1, -1
    for lane in range(start, stop):
        value = addresses[lane] >> shift
        if value < 0 or value == previous:
            continue
        previous, is_new = value, True
        if value <= highest:
            for earlier in range(count):
                if found[earlier] == value:
                    is_new = False
                    break
        if is_new:
            found[count], count, highest = value, count + 1, max(highest, value)
    return count


@cached_njit()
def lanes_per_phase(addresses: Lanes, size: int, is_load: bool) -> int:
    """A wide request is served a half or a quarter of the warp at a time."""
    lanes = 32 // max(1, size // 4)
    if is_load and lanes < 32:
        # Lanes that ask in identical pairs are served twice as many at a time.
        for partner in (1, 2):
            paired = True
            for lane in range(32):
                mine, theirs = addresses[lane], addresses[lane ^ partner]
                paired &= mine == theirs or mine < 0 or theirs < 0
            if paired:
                return 2 * lanes
    return lanes


@cached_njit()
def _wavefronts(
    addresses: Lanes, size: int, is_load: bool, found: Lanes, banks: Lanes
) -> tuple[int, int]:
    """The passes through the banks that a request takes, and the fewest that its width allows."""
    group = lanes_per_phase(addresses, size, is_load)
    total, ideal = 0, 0
    for start in range(0, 32, group):
        count, worst = _distinct(addresses, start, start + group, 2, found), 0
        banks[:] = 0
        for word in range(count):
            # A wide access is aligned, so its first bank decides its conflicts.
            banks[found[word] & 31] += 1
            worst = max(worst, banks[found[word] & 31])
        total, ideal = total + worst, ideal + (count > 0)
    return total, ideal


@cached_njit(inline="always")
def _misses(sectors: Lanes, count: int, tag: int, caches: Lanes, which: int) -> int:
    """Pass sectors through a cache that keeps the most recently used. Those that miss remain."""
    misses = 0
    for position in range(count):
        sector = sectors[position] | tag
        line = (sector * 0x9E3779B97F4A7C1 >> 36 & 0xFFFFFF) * caches.shape[1] >> 24
        moving = sector
        for way in range(WAYS):
            caches[which, line, way], moving = moving, caches[which, line, way]
            if moving == sector:
                break
        if moving != sector:
            sectors[misses], misses = sectors[position], misses + 1
    return misses


@cached_njit()
def _partly_written(places: Lanes, count: int, width: int) -> int:
    """How many sectors the different addresses in `places` cover only in part."""
    partial = 0.0
    for mine in range(count):
        neighbours = 0
        for other in range(count):
            neighbours += places[mine] >> 5 == places[other] >> 5
        partial += (neighbours * width < SECTOR_BYTES) / neighbours
    return round(partial)


@cached_njit()
def _busiest_bank(addresses: Lanes, banks: Lanes) -> int:
    """The most lanes that use one bank, whether or not they want the same word."""
    banks[:] = 0
    for address in addresses:
        banks[address >> 2 & 31] += address >= 0
    return int(banks.max())


@cached_njit()
def _cost(
    addresses: Lanes, size: int, width: int, kind: int, is_global: bool, cost: Lanes, sectors: Lanes
) -> None:
    """All of one request's FIELDS that no cache decides, and the sectors that it touches."""
    active, banks = np.count_nonzero(addresses >= 0), sectors[32:]
    wavefronts, ideal = _wavefronts(addresses, width, kind == LOAD, sectors, banks)
    cost[:] = 0
    if is_global:
        # The tags of four 128-byte lines are looked up in a cycle.
        wavefronts = max(wavefronts, (_distinct(addresses, 0, 32, 7, sectors) + 3) // 4)
        places = _distinct(addresses, 0, 32, 0, sectors)
        if kind == STORE and places * width != 32 * _distinct(addresses, 0, 32, 5, banks):
            cost[_PARTIAL] = _partly_written(sectors, places, width)
        elif kind == ATOMIC:
            cost[_REPEATS] = active - places
        cost[_SECTORS] = _distinct(addresses, 0, 32, 5, sectors)
        cost[_IDEAL_SECTORS] = (places * width + 31) // 32
    elif kind == ATOMIC:
        cost[_REPEATS] = max(0, _busiest_bank(addresses, banks) - wavefronts)
    cost[_REQUESTS], cost[_BYTES] = 1, active * size
    cost[_WAVEFRONTS], cost[_IDEAL_WAVEFRONTS] = wavefronts, ideal


@cached_njit()
def count_requests(
    offsets: Lanes,
    base: int,
    size: int,
    width: int,
    kind: int,
    weights: Lanes,
    times: float,
    caches: Lanes,
    probes: Lanes,
    l2_shares: Lanes,
    totals: Lanes,
    by_block: Lanes,
) -> None:
    """Add one instruction's requests to `totals`, which has an entry for each of FIELDS.

    Each counts `times` over: with `weights` there, and without in its block's row of `by_block`.

    A thread asks for `size` bytes and the machine instruction moves `width`. With no `caches`
    the memory is shared. A block whose entry in `probes` is not negative passes its misses on to
    that one of `l2_shares`.
    """
    addresses, found = np.empty(32, np.int64), np.empty(32, np.int64)
    own, is_global = np.empty(len(totals), np.int64), len(caches) > 0
    # Requests a whole number of lines apart cost the same. So the latest is kept for each bank that
    # a request can start in: its addresses and its sectors, both from the start of that line.
    patterns, sectors = np.empty((BANKS, 32), np.int64), np.empty((BANKS, 64), np.int64)
    costs, known = np.empty((BANKS, len(totals)), np.int64), np.int64(0)
    for block in range(len(weights)):
        row = offsets[min(block, len(offsets) - 1)]
        own[:] = 0
        for first in range(0, len(row), 32):
            warp, leader = np.uint64(first), 0
            while leader < 32 and row[warp + np.uint64(leader)] < 0:
                leader += 1
            if leader == 32:
                continue
            start = base + row[warp + np.uint64(leader)]
            line, bank = start & -128, np.uint64(start >> 2 & 31)
            differs = ~known >> np.int64(bank) & 1
            for lane in range(32):
                offset = row[warp + np.uint64(lane)]
                place = base + offset - line if offset >= 0 else _ABSENT
                differs |= patterns[bank, lane] ^ place
                patterns[bank, lane] = place
            if differs:
                for lane in range(32):
                    offset = row[first + lane]
                    addresses[lane] = base + offset & -width if offset >= 0 else -1
                _cost(addresses, size, width, kind, is_global, costs[bank], sectors[bank])
                for sector in range(costs[bank, _SECTORS]):
                    sectors[bank, sector] -= line >> 5
                known |= 1 << np.int64(bank)
            for field in range(len(own)):
                own[field] += costs[bank, field]
            if not is_global:
                continue
            misses = costs[bank, _SECTORS]
            for sector in range(misses):
                found[sector] = sectors[bank, sector] + (line >> 5)
            if kind == LOAD:
                misses = _misses(found, misses, 0, caches, block)
            own[_MISSES] += misses
            if probes[block] >= 0:
                tag = _WRITTEN * (kind != LOAD)
                own[_PROBED_MISSES] += misses
                own[_PROBED_L2_MISSES] += _misses(found, misses, tag, l2_shares, probes[block])
        own[_WAITING] = own[_REQUESTS] * (own[_MISSES] > 0)
        for field in range(len(own)):
            totals[field] += weights[block] * times * own[field]
            by_block[block, field] += times * own[field]


@cached_njit()
def count_local(offsets: Lanes, weights: Lanes, totals: Lanes) -> None:
    """Add requests to local memory, and their sectors and passes for each word, to `totals`.

    The same word of a warp's 32 threads fills one 128-byte line.
    """
    addresses, found = np.empty(32, np.int64), np.empty(32, np.int64)
    for block in range(len(weights)):
        for first in range(0, offsets.shape[1], 32):
            for lane in range(32):
                offset = offsets[block, first + lane]
                addresses[lane] = (offset >> 2) * 128 + 4 * lane if offset >= 0 else -1
            lines = _distinct(addresses, 0, 32, 7, found)
            if lines > 0:
                totals[0] += weights[block]
                totals[1] += weights[block] * _distinct(addresses, 0, 32, 5, found)
                totals[2] += weights[block] * ((lines + 3) // 4)
