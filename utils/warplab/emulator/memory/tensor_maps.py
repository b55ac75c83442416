"""What a tensor map says, and the emulator's own 128 bytes for it. A GPU's are opaque."""

import math
import struct
from dataclasses import dataclass

MAP_BYTES = 128
MAX_AXES = 5
# The address comes first and the rest are small, so that only it can pass for a pointer.
_FORMAT = struct.Struct("<15Q3BH3x")
_SIGNATURE = 0x3A7


@dataclass(frozen=True)
class Tiling:
    """Axes are in the hardware's order: the contiguous one first."""

    sides: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of every axis but the first."""
    box: tuple[int, ...]
    itemsize: int
    swizzle: int
    """In bytes; 0 for none."""

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.itemsize


def encode(tiling: Tiling, address: int) -> bytes:
    padding = (0,) * (MAX_AXES - len(tiling.sides))
    words = (*tiling.sides, *padding, *tiling.strides, *padding, *tiling.box, *padding)
    details = len(tiling.sides), tiling.itemsize, tiling.swizzle
    return _FORMAT.pack(address, *words, *details, _SIGNATURE)


def decode(data: bytes) -> tuple[Tiling, int] | None:
    """The tiling and the array's address, or None if these bytes are no tensor map."""
    if len(data) != MAP_BYTES:
        return None
    address, *words, axes, itemsize, swizzle, signature = _FORMAT.unpack(data)
    if signature != _SIGNATURE or not 1 <= axes <= MAX_AXES:
        return None
    sides, strides, box = words[:axes], words[MAX_AXES:][: axes - 1], words[-MAX_AXES:][:axes]
    return Tiling(tuple(sides), tuple(strides), tuple(box), itemsize, swizzle), address
