"""tex, on texture objects."""

import numpy as np

from warplab.emulator.access import Marks
from warplab.emulator.analysis.dependence import names_read
from warplab.emulator.instructions.images import texels
from warplab.emulator.instructions.images.filtering import on_cube, promoted, taps
from warplab.emulator.lanes import Lanes, Mask, as_bits, uniform
from warplab.emulator.memory.images import Texture
from warplab.emulator.operands import InstructionSite, NotEmulated, items_of
from warplab.emulator.registry import Step, decoder
from warplab.emulator.state.frames import Frame
from warplab.emulator.state.uninitialized import require_set
from warplab.errors import UnsupportedError
from warplab.ptx.program import Instruction, names_in

_GEOMETRIES = ("1d", "2d", "3d", "a1d", "a2d", "cube", "acube")


@decoder("tex", "f32 s32 u32", f"base v4 {' '.join(_GEOMETRIES)}")
def fetch(site: InstructionSite) -> Step:
    instruction, geometry = site.instruction, site.choice(*_GEOMETRIES)
    coordinate_type = instruction.types[1]
    if coordinate_type == "s32":
        geometry = "linear" if geometry == "1d" else ""
    if len(site.operands) != 2 or not geometry:
        raise site.unknown_form()
    handle, *operands = texels.handle_and_coordinates(site, site.operands[1])
    types = ["u32"] * (geometry in texels.LAYERED) + [coordinate_type] * texels.AXES[geometry]
    readers = [site.reader(*typed) for typed in zip(operands, types, strict=False)]
    names = [name for operand in operands[: len(types)] for name in names_in(operand)]
    handles, targets = site.number(handle, "s64"), items_of(site.operands[0])
    used = [n for n, t in enumerate(targets) if names_read(site.function) & {*names_in(t)}]
    writers = {channel: site.writer(targets[channel]) for channel in used}

    def step(frame: Frame) -> None:
        require_set(frame, frame.mark_of(names), instruction, "an index at")
        point = [read(frame) for read in readers]
        results: dict[int, tuple[Lanes, Lanes | None]] = {}
        for texture, mask in texels.objects(frame, instruction, handles(frame), Texture):
            texels.require_geometry(frame, instruction, mask, texture.image, geometry)
            _require_format(frame, instruction, mask, texture, max(used, default=0))
            values, marks = _sample(frame, instruction, mask, texture, point)
            for channel in used:
                value, mark = as_bits(values[channel]), marks[channel]
                if earlier := results.get(channel):
                    value = np.where(mask, value, earlier[0])
                    (mark,) = texels.merged([mark], [earlier[1]])
                results[channel] = value, mark
        for channel, (value, mark) in results.items():
            writers[channel](frame, value, mark)

    return step


def _require_format(
    frame: Frame, instruction: Instruction, mask: Mask, texture: Texture, channel: int
) -> None:
    if (instruction.types[0] == "f32") != texture.gives_floats:
        asked, given = ("integers", "floats")[:: 1 if texture.gives_floats else -1]
        problem = f"fetches {asked} from a texture that gives {given}"
        advice = (
            "The type in the fetch must match the channel format. With cudaReadModeNormalizedFloat,"
            " integers of 8 or 16 bits are fetched as floats."
        )
        raise texels.fault(frame, instruction, mask, problem, advice)
    if channel >= (channels := texture.image.channels):
        problem = f"uses channel {'xyzw'[channel]} of a texture that has only {'xyzw'[:channels]}"
        advice = "CUDA does not say what that gives. Does the fetch's type match the format?"
        raise texels.fault(frame, instruction, mask, problem, advice, UnsupportedError)


def _sample(
    frame: Frame, instruction: Instruction, mask: Mask, texture: Texture, point: list[Lanes]
) -> tuple[list[Lanes], Marks]:
    image, layer = texture.image, uniform(0, np.int64)
    faces = 6 if "cube" in image.geometry else 1
    if image.geometry in texels.LAYERED:
        layer, *point = point
        layer = np.minimum(layer, image.sides[2] // faces - 1).astype(np.int64) * faces
    if faces > 1:
        face, point = on_cube(*point)
        layer = layer + face

    totals: list[Lanes] = []
    marks: Marks = [None] * image.channels
    for (x, *others), is_inside, weight in taps(texture, point):
        if len(others) < 2:
            others = [*(others or [uniform(0, np.int64)]), layer]
        address = texels.address_of(image, x * image.texel_bytes, others)
        # A texel with no weight has no effect, even if nothing has written it.
        reading, sizes = (
            mask & is_inside & (weight > 0),
            (image.texel_bytes, image.channel.itemsize),
        )
        stored, new_marks = texels.read(frame, instruction, reading, address, *sizes)
        marks, values = texels.merged(marks, new_marks), [promoted(texture, v) for v in stored]
        if not is_inside.all():
            border = np.array(texture.border, np.uint32).view(values[0].dtype)
            values = [np.where(is_inside, *pair) for pair in zip(values, border, strict=False)]
        if not texture.is_linear:
            return values, marks
        terms = [np.where(weight > 0, weight * value, 0) for value in values]
        totals = [a + b for a, b in zip(totals, terms, strict=True)] if totals else terms
    return [total.astype(np.float32) for total in totals], marks


@decoder("tex.level tex.grad", optional="*")
def fetch_from_mipmap(_: InstructionSite) -> Step:
    raise NotEmulated("mipmaps, or fetches with a level of detail or a gradient")


@decoder("tld4", optional="*")
def gather(_: InstructionSite) -> Step:
    raise NotEmulated("texture gather")
