"""What the handle of a texture object or a surface object stands for."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np


class AddressMode(IntEnum):
    """As cudaTextureAddressMode numbers them."""

    WRAP = 0
    CLAMP = 1
    MIRROR = 2
    BORDER = 3


@dataclass(frozen=True)
class Image:
    """Texels in global memory, row after row. A CUDA array's real layout is not published."""

    address: int
    channel: np.dtype
    channels: int
    sides: tuple[int, int, int]
    """The width, height and depth in texels, each at least 1. Layers and faces are the depth."""
    pitch: int
    geometry: str
    """As PTX spells it: 1d, 2d, 3d, a1d, a2d, cube or acube. Or linear, for tex1Dfetch."""
    is_array: bool = False

    @property
    def texel_bytes(self) -> int:
        return self.channel.itemsize * self.channels


@dataclass(frozen=True)
class Surface:
    image: Image


@dataclass(frozen=True)
class Texture:
    image: Image
    modes: tuple[AddressMode, ...] = (AddressMode.CLAMP,) * 3
    is_linear: bool = False
    """Whether it filters linearly."""
    scales_coordinates: bool = False
    """Whether coordinates are normalised, so that a side runs from 0 to 1."""
    scales_values: bool = False
    """Whether integers are read as normalised floats."""
    border: tuple[int, ...] = (0,) * 4
    """The 32 bits of each channel."""

    @property
    def gives_floats(self) -> bool:
        return self.scales_values or self.image.channel.kind == "f"


@dataclass(frozen=True)
class Destroyed:
    """What is left of a texture or surface."""

    problem: str
    """Completes "a texture object"."""
    where: str = ""
