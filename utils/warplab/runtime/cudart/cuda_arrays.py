"""CUDA arrays, which hold the texels of textures and surfaces, and the copies to and from them."""

import ctypes
from dataclasses import dataclass

import numpy as np
from cuda.bindings.runtime import cudaError_t

from warplab.emulator.memory.images import Image
from warplab.runtime.cudart.allocations import DEVICE, Allocation
from warplab.runtime.cudart.context import Context, CudaError, api, invalid_value, store
from warplab.runtime.cudart.copies import Box, copy_3d, copy_box
from warplab.runtime.cudart.memory import allocate, release
from warplab.runtime.cudart.properties import attributes
from warplab.runtime.cudart.streams import synchronize_device

LAYERED, SURFACE, CUBEMAP, _GATHER = 1, 2, 4, 8
_KINDS = "iuf"
"""In the order of cudaChannelFormatKind."""
_NO_KIND = 3
_LIMITS = {
    "1d": ("1D", "Width", "", ""),
    "2d": ("2D", "Width", "Height", ""),
    "3d": ("3D", "Width", "Height", "Depth"),
    "a1d": ("1DLayered", "Width", "", "Layers"),
    "a2d": ("2DLayered", "Width", "Height", "Layers"),
    "cube": ("Cubemap", "Width", "Width", ""),
    "acube": ("CubemapLayered", "Width", "Width", "Layers"),
}
"""The parts of the names of the device's attributes."""


@dataclass(frozen=True)
class Array:
    image: Image
    allocation: Allocation
    flags: int
    extent: tuple[int, int, int]
    """As it was given, with 0 for a side that the array lacks."""
    channel_format: tuple[int, ...]


def channels_of(context: Context, *channel_format: int) -> tuple[np.dtype, int]:
    """The type of a channel and their number, from the fields of a cudaChannelFormatDesc."""
    *bits, kind = channel_format
    if kind > _NO_KIND:
        raise context.refusal("packed, planar and block-compressed channel formats")
    count, sizes = 4 - bits.count(0), (16, 32) if kind == _KINDS.index("f") else (8, 16, 32)
    is_even = bits == [bits[0]] * count + [0] * (4 - count)
    if not (0 <= kind < _NO_KIND and bits[0] in sizes and is_even and count != 3):
        raise CudaError(
            cudaError_t.cudaErrorInvalidChannelDescriptor,
            f"the channels have {tuple(bits)} bits. A texel has 1, 2 or 4 equal channels: integers"
            " of 8, 16 or 32 bits, or floats of 16 or 32",
        )
    return np.dtype(f"{_KINDS[kind]}{bits[0] // 8}"), count


def _geometry(flags: int, width: int, height: int, depth: int) -> str:
    if flags & CUBEMAP:
        if width != height or not depth or (depth % 6 if flags & LAYERED else depth != 6):
            raise invalid_value("a cubemap is square, and has a depth of 6 for each layer")
        return "acube" if flags & LAYERED else "cube"
    if flags & LAYERED:
        if not depth:
            raise invalid_value("the depth of a layered array is its number of layers, and is 0")
        return "a2d" if height else "a1d"
    if depth and not height:
        raise invalid_value("an array with a depth needs a height, or the flag cudaArrayLayered")
    return "3d" if depth else "2d" if height else "1d"


def _require_within_limits(
    context: Context, geometry: str, flags: int, extent: tuple[int, int, int]
) -> None:
    table, (name, *sides) = attributes(context.device.gpu), _LIMITS[geometry]
    prefix = f"Max{'Surface' if flags & SURFACE else 'Texture'}{name}"
    choices = [
        tuple(
            table.get(prefix + side + suffix, 0) if side else n
            for side, n in zip(sides, extent, strict=True)
        )
        for suffix in ("", "Alt")
    ]
    if extent[0] < 1 or not any(
        np.less_equal(0, extent).all() and np.less_equal(extent, most).all() for most in choices
    ):
        raise invalid_value(f"the array's sides are {extent}, and can be from 1 to {choices[0]}")


@api("cudaMallocArray", "cudaMalloc3DArray")
def malloc_array(context: Context, result: int, flags: int, *words: int) -> None:
    if flags & ~(LAYERED | SURFACE | CUBEMAP | _GATHER):
        raise context.refusal("sparse CUDA arrays, and those for graphics or a deferred mapping")
    (width, height, depth), (channel, count) = words[:3], channels_of(context, *words[3:])
    geometry = _geometry(flags, width, height, depth)
    _require_within_limits(context, geometry, flags, extent := (width, height, depth))
    sides, pitch = (width, height or 1, depth or 1), width * channel.itemsize * count
    allocation = allocate(context, DEVICE, result, pitch * sides[1] * sides[2])
    assert allocation
    image = Image(allocation.address, channel, count, sides, pitch, geometry, is_array=True)
    store(result, context.new_handle(Array(image, allocation, flags, extent, words[3:])))


@api("cudaFreeArray")
def free_array(context: Context, handle: int) -> None:
    if handle:
        array = context.held(handle, Array)
        synchronize_device(context)
        release(context, array.allocation)
        context.destroy(handle, Array)


@api("cudaArrayGetInfo", "cudaGetChannelDesc")
def get_info(context: Context, handle: int, fields: int, extent: int = 0, flags: int = 0) -> None:
    array = context.held(handle, Array)
    for result, kind, values in (
        (fields, ctypes.c_int, array.channel_format),
        (extent, ctypes.c_int64, array.extent),
        (flags, ctypes.c_uint, [array.flags]),
    ):
        for position, value in enumerate(values if result else ()):
            store(result + position * ctypes.sizeof(kind), value, kind)


def _side(context: Context, image: Image, box: Box, *corner: int) -> tuple[int, ...]:
    """The array as a pitched pointer and a position. The x of `corner` is in bytes."""
    sides = image.pitch, *image.sides[1:]
    if min(corner) < 0 or np.greater(np.add(corner, box), sides).any():
        raise context.mistake(
            f"copies {tuple(box)} at {corner} in an array of {sides}, with each width in bytes",
            "\ncudaMemcpy3D counts an array's width in elements, and the other copies in bytes.",
        )
    return image.address, image.pitch, image.sides[1], *corner


@api("cudaMemcpy3D", "cudaMemcpy3DAsync")
def memcpy_3d(context: Context, stream: int, kind: int, to: int, from_: int, *words: int) -> None:
    images = [context.held(handle, Array).image if handle else None for handle in (to, from_)]
    if len(units := {image.texel_bytes for image in images if image} or {1}) > 1:
        raise invalid_value("the elements of the two arrays differ in size")
    (unit,), sides = units, [words[3:9], words[9:]]
    box = Box(words[0] * unit, *words[1:3])
    for position, image in enumerate(images):
        if image:
            pointer, _, _, x, y, z = sides[position]
            if pointer:
                raise invalid_value("one side of the copy has both an array and a pointer")
            sides[position] = _side(context, image, box, x * unit, y, z)
    copy_3d(context, stream, kind, *box, *sides[0], *sides[1])


@api(*(f"cudaMemcpy2D{way}Array{form}" for way in ("To", "From") for form in ("", "Async")))
@api("cudaMemcpy2DArrayToArray")
def memcpy_2d(context: Context, stream: int, kind: int, *words: int) -> None:
    """After the width and height, each side is an array, x and y, or 0, a pointer and a pitch."""
    box = Box(*words[:2])
    to, from_ = (
        _side(context, context.held(handle, Array).image, box, a, b, 0)
        if handle
        else (a, b, box.height, 0, 0, 0)
        for handle, a, b in (words[2:5], words[5:])
    )
    copy_3d(context, stream, kind, *box, *to, *from_)


@api(*(f"cudaMemcpy{way}Array{form}" for way in ("To", "From") for form in ("", "Async")))
@api("cudaMemcpyArrayToArray")
def memcpy_rows(context: Context, stream: int, kind: int, size: int, *words: int) -> None:
    """The bytes run on from row to row. The sides are as in `memcpy_2d`."""

    def start(handle: int, a: int, b: int) -> tuple[int, int, int]:
        image = context.held(handle, Array).image if handle else None
        return image.address + b * image.pitch + a if image else a, 0, 0

    copy_box(context, Box(size), start(*words[:3]), start(*words[3:]), kind, stream)
