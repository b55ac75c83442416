"""Which texels a fetch blends, and with what weights.

The rules are those of the programming guide's "Texture Fetching" and "Texture Memory".
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from warplab.emulator.lanes import Lanes, Mask, uniform
from warplab.emulator.memory.images import AddressMode, Texture

FRACTION_BITS = 8
_FAR = 2.0**40


def _addressed(index: Lanes, side: int, mode: AddressMode) -> tuple[Lanes, Mask]:
    """An index within the side, and whether it is a texel's and not the border's."""
    if mode == AddressMode.WRAP:
        index = index % side
    elif mode == AddressMode.MIRROR:
        index = np.minimum(index % (2 * side), ~index % (2 * side))
    within = index.clip(0, side - 1)
    return within, within == index if mode == AddressMode.BORDER else uniform(True, bool)


def _along(texture: Texture, axis: int, x: Lanes) -> list[tuple[Lanes, Mask, Lanes]]:
    side, mode, one = texture.image.sides[axis], texture.modes[axis], 1 << FRACTION_BITS
    x = x.astype(np.float64) * (side if texture.scales_coordinates else 1)
    x = np.nan_to_num(x.clip(-_FAR, _FAR))
    if not texture.is_linear:
        return [(*_addressed(np.floor(x).astype(np.int64), side, mode), uniform(1, float))]
    # The guide says that a weight can be exactly 1, so it is rounded and not cut off.
    index, fraction = np.divmod(np.floor((x - 0.5) * one + 0.5).astype(np.int64), one)
    return [
        (*_addressed(index, side, mode), 1 - fraction / one),
        (*_addressed(index + 1, side, mode), fraction / one),
    ]


def taps(texture: Texture, point: Sequence[Lanes]) -> Iterator[tuple[list[Lanes], Mask, Lanes]]:
    """For each texel: its indices, whether it is inside the border, and its weight."""
    for corner in itertools.product(*(_along(texture, *each) for each in enumerate(point))):
        indices, insides, weights = zip(*corner, strict=True)
        yield list(indices), reduce(np.logical_and, insides), reduce(np.multiply, weights)


def on_cube(x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, list[Lanes]]:
    """The face that a direction points at, and the normalised coordinates on it.

    The guide leaves ties open. They go to z and then y, as in Direct3D.
    """
    x, y, z = np.broadcast_arrays(*(each.astype(np.float64) for each in (x, y, z)))
    axis = 2 - np.abs([z, y, x]).argmax(axis=0)
    major = np.choose(axis, [x, y, z])
    face = 2 * axis + (major < 0)
    s, t = np.choose(face, [-z, z, x, x, x, -x]), np.choose(face, [-y, -y, z, -z, -y, -y])
    return face, [(each / np.abs(major) + 1) / 2 for each in (s, t)]


def promoted(texture: Texture, stored: Lanes) -> Lanes:
    """A channel as a fetch gives it, in 32 bits."""
    channel = texture.image.channel
    value = stored.view(channel)
    if texture.scales_values:
        return np.maximum(value / np.iinfo(channel).max, -1).astype(np.float32)
    return value.astype(f"{channel.kind}4")
