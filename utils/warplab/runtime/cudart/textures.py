"""Create and destroy texture objects and surface objects."""

import ctypes
from dataclasses import dataclass

from cuda.bindings.runtime import cudaError_t

from warplab.emulator.memory.images import AddressMode, Destroyed, Image, Surface, Texture
from warplab.runtime.cudart.context import Context, CudaError, api, invalid_value, store
from warplab.runtime.cudart.cuda_arrays import SURFACE, Array, channels_of
from warplab.runtime.cudart.properties import attributes, require_device

_ARRAY, _MIPMAP, _LINEAR, _PITCHED = range(4)
_RESOURCE_WORDS = 10


@dataclass(frozen=True)
class _Descriptions:
    """The structs that an object was created with."""

    resource: bytes
    texture: bytes = b""


def _image(context: Context, kind: int, pointer: int, *words: int) -> Image:
    """From the fields of a cudaResourceDesc."""
    if kind == _ARRAY:
        return context.held(pointer, Array).image
    if kind == _MIPMAP:
        raise context.refusal("mipmaps")
    if kind not in (_LINEAR, _PITCHED):
        raise invalid_value(f"{kind} is not a cudaResourceType")
    (width, height, pitch), (channel, count) = words[:3], channels_of(context, *words[3:])
    limits, size = attributes(context.device.gpu), channel.itemsize * count
    if not context.device.memory.find(pointer):
        history = allocation.history if (allocation := context.allocations.near(pointer)) else ""
        raise context.mistake("is given a devPtr that is not in device memory", history)
    if pointer % (alignment := limits["TextureAlignment"]):
        raise invalid_value(f"devPtr must be a multiple of {alignment} bytes")
    if kind == _LINEAR:
        if not 1 <= width // size <= (most := limits["MaxTexture1DLinearWidth"]):
            raise invalid_value(f"sizeInBytes is {width:,}, and must hold 1 to {most:,} texels")
        return Image(pointer, channel, count, (width // size, 1, 1), width, "linear")
    for side, length in {"Width": width, "Height": height, "Pitch": pitch}.items():
        if not 1 <= length <= (most := limits[f"MaxTexture2DLinear{side}"]):
            raise invalid_value(f"the {side.lower()} is {length:,}, and can be 1 to {most:,}")
    if pitch % (alignment := limits["TexturePitchAlignment"]) or pitch < width * size:
        raise invalid_value(
            f"pitchInBytes is {pitch:,}. It must be a multiple of {alignment}, and at least a row's"
            f" {width * size:,} bytes. cudaMallocPitch gives such a pitch"
        )
    return Image(pointer, channel, count, (width, height, 1), pitch, "2d")


def _texture(context: Context, image: Image, *words: int) -> Texture:
    """From the fields of a cudaTextureDesc, by the rules of cudaCreateTextureObject's entry."""
    *modes, filter_mode, read_mode, is_normalised, is_srgb, is_seamless, border = words
    if not {*modes} <= {*AddressMode} or not {filter_mode, read_mode} <= {0, 1}:
        raise invalid_value("a mode in the cudaTextureDesc is not valid. Was the struct zeroed?")
    if is_srgb or (is_seamless and filter_mode):
        raise context.refusal("sRGB textures" if is_srgb else "seamless filtering of cubemaps")
    scales_values = bool(read_mode) and image.channel.kind != "f"
    if scales_values and image.channel.itemsize == 4:
        cause = "only integers of 8 or 16 bits can be read as normalised floats"
        raise CudaError(cudaError_t.cudaErrorInvalidNormSetting, cause)
    if image.geometry == "linear":
        return Texture(image, (AddressMode.BORDER,), scales_values=scales_values)
    if is_seamless:
        modes = [AddressMode.CLAMP] * 3
    elif not is_normalised:
        modes = [mode if mode == AddressMode.BORDER else AddressMode.CLAMP for mode in modes]
    texture = Texture(
        image,
        tuple(map(AddressMode, modes)),
        is_linear=bool(filter_mode),
        scales_coordinates=bool(is_normalised) or "cube" in image.geometry,
        scales_values=scales_values,
        border=tuple((ctypes.c_uint32 * 4).from_address(border)),
    )
    if texture.is_linear and not texture.gives_floats:
        cause = "linear filtering needs floats, or integers with cudaReadModeNormalizedFloat"
        raise CudaError(cudaError_t.cudaErrorInvalidFilterSetting, cause)
    return texture


def _create(context: Context, result: int, made: Texture | Surface, *structs: int) -> None:
    """`structs` are the address and the size of each description."""
    store(result, handle := context.new_handle(made))
    context.device.memory.images[handle] = made
    copies = map(ctypes.string_at, structs[::2], structs[1::2])
    context.settings[_Descriptions, handle] = _Descriptions(*copies)


@api("cudaCreateTextureObject")
def create_texture(context: Context, result: int, view: int, *words: int) -> None:
    if view:
        raise context.refusal("resource views of textures")
    structs, words = words[:4], words[4:]
    image = _image(context, *words[:_RESOURCE_WORDS])
    _create(context, result, _texture(context, image, *words[_RESOURCE_WORDS:]), *structs)


@api("cudaCreateSurfaceObject")
def create_surface(context: Context, result: int, kind: int, handle: int, *struct: int) -> None:
    if kind != _ARRAY or not (array := context.held(handle, Array)).flags & SURFACE:
        raise invalid_value("a surface needs a CUDA array with the flag cudaArraySurfaceLoadStore")
    _create(context, result, Surface(array.image), *struct)


def _kind(context: Context) -> type:
    return Surface if "Surface" in context.thread.call else Texture


@api("cudaDestroyTextureObject", "cudaDestroySurfaceObject")
def destroy(context: Context, handle: int) -> None:
    if handle:
        context.destroy(handle, _kind(context))
        del context.settings[_Descriptions, handle]
        where = f"  destroyed at {line}\n" if (line := str(context.thread.line)) else ""
        context.device.memory.images[handle] = Destroyed("that has been destroyed", where)


@api("cudaGetTextureObjectResourceDesc", "cudaGetSurfaceObjectResourceDesc")
@api("cudaGetTextureObjectTextureDesc")
def get_description(context: Context, result: int, handle: int) -> None:
    context.held(handle, _kind(context))
    both = context.settings[_Descriptions, handle]
    struct = both.texture if context.thread.call.endswith("TextureDesc") else both.resource
    store(result, 0)
    ctypes.memmove(result, struct, len(struct))


@api("cudaDeviceGetTexture1DLinearMaxWidth")
def get_max_width(context: Context, result: int, device: int) -> None:
    require_device(device)
    store(result, attributes(context.device.gpu)["MaxTexture1DLinearWidth"])
