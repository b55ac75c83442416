"""Where the pieces of a tensor map's box lie, in its array and in shared memory."""

import math
from functools import lru_cache

import numpy as np

from warplab.emulator.counters.coalescing import SECTOR_BYTES
from warplab.emulator.lanes import Lanes
from warplab.emulator.memory.tensor_maps import Tiling
from warplab.hardware import WARP_SIZE

CHUNK_BYTES = 16


def piece_bytes(tiling: Tiling) -> int:
    """A whole chunk, unless the array's edge can cut through one."""
    return math.gcd(CHUNK_BYTES, tiling.sides[0] * tiling.itemsize)


@lru_cache(maxsize=64)
def _pieces(tiling: Tiling) -> tuple[Lanes, Lanes]:
    """Each piece's position in the box, as (axes, pieces), and its offset from the corner."""
    elements = piece_bytes(tiling) // tiling.itemsize
    shape = (*tiling.box[:0:-1], tiling.box[0] // elements)
    positions = np.indices(shape).reshape(len(shape), -1)[::-1].copy()
    positions[0] *= elements
    return positions, np.array((tiling.itemsize, *tiling.strides)) @ positions


def in_array(tiling: Tiling, corners: Lanes, start: int) -> Lanes:
    """For corners of (boxes, axes), each piece's offset in the allocation, or -1 past an edge."""
    positions, distances = _pieces(tiling)
    offsets = (start + corners @ (tiling.itemsize, *tiling.strides))[:, None] + distances
    for axis, (side, length) in enumerate(zip(tiling.sides, tiling.box, strict=True)):
        corner = corners[:, [axis]]
        if corner.min() < 0 or corner.max() + length > side:
            position = corner + positions[axis]
            offsets[(position < 0) | (position >= side)] = -1
    return np.asarray(offsets)


def in_shared(tiling: Tiling, addresses: Lanes) -> Lanes:
    """For tiles at `addresses`, each piece's address. A swizzle goes by address, not by row."""
    plain = addresses[:, None] + np.arange(0, tiling.box_bytes, piece_bytes(tiling))
    return plain ^ (plain >> 3 & max(0, tiling.swizzle - CHUNK_BYTES))


def sectors_of(offsets: Lanes) -> Lanes:
    """The start of each sector that ascending pieces touch, padded with -1 to whole warps."""
    starts = offsets & -SECTOR_BYTES
    is_new = offsets >= 0
    is_new[:, 1:] &= starts[:, 1:] != starts[:, :-1]
    used = np.flatnonzero(is_new.any(axis=0))
    sectors = np.full((len(offsets), len(used) + -len(used) % WARP_SIZE), -1)
    sectors[:, : len(used)] = np.where(is_new[:, used], starts[:, used], -1)
    return sectors
