"""Find the object behind a handle, and read its texels with the fault checks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from warplab.emulator.access import Marks, load
from warplab.emulator.checks.bounds import Access
from warplab.emulator.checks.races import check_coherence
from warplab.emulator.lanes import UNSIGNED, Lanes, Mask, by_value, first_of, uniform
from warplab.emulator.memory.images import Destroyed, Image, Surface, Texture
from warplab.emulator.operands import InstructionSite, NotEmulated
from warplab.emulator.state.frames import Frame
from warplab.errors import KernelError, OutOfBoundsError
from warplab.ptx.program import Group, Instruction, Name, Operand
from warplab.ptx.source import ArrayLabel

Kind = TypeVar("Kind", Texture, Surface)

AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3, "linear": 1}
LAYERED = ("a1d", "a2d", "acube")
_NOUNS = {
    **{"1d": "1-D", "2d": "2-D", "3d": "3-D", "a1d": "layered 1-D", "a2d": "layered 2-D"},
    **{"cube": "a cubemap", "acube": "a layered cubemap", "linear": "linear memory (tex1Dfetch)"},
}
_RESOURCE_ADVICE = "Do the sizes and the pitch in its cudaResourceDesc fit the allocation?"


def handle_and_coordinates(site: InstructionSite, operand: Operand) -> tuple[Operand, ...]:
    if not isinstance(operand, Group) or len(operand.items) < 2:
        raise site.unknown_form()
    if not (
        isinstance(handle := operand.items[0], Name) and handle.name in site.function.registers
    ):
        raise NotEmulated("texture and surface references, which CUDA 12 removed")
    return operand.items


def fault(
    frame: Frame,
    instruction: Instruction,
    mask: Mask,
    problem: str,
    advice: str,
    kind: type[KernelError] = KernelError,
) -> KernelError:
    batch = frame.batch
    who = batch.thread_name(first_of(mask))
    return kind(f"{who} {problem}\n  {batch.quote(instruction)}\n{advice}")


def objects(
    frame: Frame, instruction: Instruction, handles: Lanes, kind: type[Kind]
) -> Iterator[tuple[Kind, Mask]]:
    """Each object that the running threads name, with those threads."""
    run, noun = frame.batch.run, kind.__name__.lower()
    for handle, mask in by_value(handles, frame.mask):
        found = run.memory.images.get(handle)
        if isinstance(found, kind) and (region := run.memory.find(found.image.address)):
            if found.image.is_array:
                sides = found.image.sides[::-1]
                shape = sides[next((a for a in (0, 1) if sides[a] > 1), 2) :]
                run.layout.labels[region.base] = ArrayLabel("texel", shape, found.image.texel_bytes)
            yield found, mask
            continue
        if isinstance(found, kind):
            found = Destroyed("whose memory has been freed")
        if isinstance(found, Destroyed):
            problem = f"uses a {noun} object {found.problem}"
            advice = f"{found.where}Keep it until the last launch that uses it has ended."
        else:
            problem = f"uses a handle that is no {noun} object's"
            advice = f"Pass the handle that cudaCreate{kind.__name__}Object gives."
        raise fault(frame, instruction, mask, problem, advice, OutOfBoundsError)


def require_geometry(
    frame: Frame, instruction: Instruction, mask: Mask, image: Image, geometry: str
) -> None:
    """An image of one row serves as 1-D or 2-D, and a surface takes a cube's faces as layers."""
    own, plain = image.geometry, {"1d", "2d", "3d"}
    if instruction.opcode != "tex" and "cube" in own:
        own = "a2d"
    if own == geometry or ({own, geometry} <= plain and {1} >= {*image.sides[AXES[geometry] :]}):
        return
    noun = "texture" if instruction.opcode == "tex" else "surface"
    problem = f"uses a {noun} as {_NOUNS[geometry]}, but it is {_NOUNS[image.geometry]}"
    advice = "The function must match the resource that the object was created with."
    raise fault(frame, instruction, mask, problem, advice)


def address_of(image: Image, x_bytes: Lanes, others: Sequence[Lanes]) -> Lanes:
    """`others` are y and z."""
    y, z = others
    return x_bytes + (z * image.sides[1] + y) * image.pitch + image.address


def read(
    frame: Frame, instruction: Instruction, mask: Mask, address: Lanes, size: int, unit: int
) -> tuple[list[Lanes], Marks]:
    """In pieces of `unit` bytes. Threads outside `mask` get any value, and no mark."""
    if not mask.any():
        return [uniform(0, UNSIGNED[unit])] * (size // unit), [None] * (size // unit)
    check_coherence(frame.batch, instruction, address, mask, size)
    access = Access(instruction, "load", "global", size, advice=_RESOURCE_ADVICE)
    return load(replace(frame, mask=mask), access, address, 0, unit)


def merged(marks: Marks, others: Marks) -> Marks:
    pairs = zip(marks, others, strict=True)
    return [b if a is None else a if b is None else np.maximum(a, b) for a, b in pairs]
