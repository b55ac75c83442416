"""The table of instructions. A type or modifier that no entry lists is not emulated."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from warplab.emulator.lanes import Lanes, Mask
from warplab.emulator.operands import InstructionSite, NotEmulated, Reader, Writer
from warplab.emulator.state.frames import BlockBatch, Frame
from warplab.ptx.effects import read_by
from warplab.ptx.program import TYPE_BYTES

Step = Callable[[Frame], None]
Marked = tuple[Lanes, Lanes | None]
"""A value and its mark."""
Values = Sequence[Marked]
Exchange = Callable[[BlockBatch, Mask, Lanes, Values], Values]

SIGNED, UNSIGNED_TYPES, BITS = "s16 s32 s64", "u16 u32 u64", "b16 b32 b64"
INTEGERS = f"{SIGNED} {UNSIGNED_TYPES}"
ANY_TYPE = " ".join(TYPE_BYTES)


@dataclass(frozen=True)
class Collective:
    """An instruction at which threads wait for each other, and may exchange values."""

    key: object
    """Threads at different instructions wait for each other if this is equal."""
    members: Reader | None
    """The lanes of its warp that a thread waits for, or None for its whole block."""
    inputs: Sequence[tuple[Reader, list[str]]]
    """Each with the registers that it reads."""
    outputs: Sequence[Writer]
    exchange: Exchange
    """From the batch, the threads that have met, their members and their inputs."""


@dataclass(frozen=True)
class BarrierWait:
    """An instruction at which threads stand until a barrier object lets them pass."""

    passing: Callable[[Frame], Mask]
    """Which of the frame's threads go on now."""
    leave: Callable[[Frame, bool], None]
    """Writes the result, for threads that have passed or else given up."""
    describe: Callable[[Frame, tuple[int, int]], tuple[str, str, bool]]
    """For a thread that is stuck: the barrier's state, advice, and whether it looks guilty."""
    enter: Step | None = None
    may_give_up: bool = False


Decoder = Callable[[InstructionSite], Step | Collective | BarrierWait]
Decorated = TypeVar("Decorated", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Entry:
    required: frozenset[str]
    allowed: frozenset[str]
    decode: Decoder


_TABLE: dict[str, list[_Entry]] = {}


def decoder(
    spellings: str, types: str = "", optional: str = ""
) -> Callable[[Decorated], Decorated]:
    """Register a function that builds the step for an instruction, such as "mul.wide"."""

    def register(decode: Decorated) -> Decorated:
        for spelling in spellings.split():
            opcode, *required = spelling.split(".")
            allowed = frozenset([*required, *types.split(), *optional.split()])
            _TABLE.setdefault(opcode, []).append(_Entry(frozenset(required), allowed, decode))
        return decode

    return register


def instruction(
    spellings: str, types: str, optional: str = "", takes: str = ""
) -> Callable[[Decorated], Decorated]:
    """Register an instruction that is a function of its operands.

    `takes` lists the operands' types where they are not all the instruction's own type, T;
    2T is twice as wide. A function with a `site` keyword is given the instruction too.
    """

    def register(compute: Decorated) -> Decorated:
        wants_site = "site" in inspect.signature(compute).parameters

        @decoder(spellings, types, optional)
        def decode(site: InstructionSite) -> Step:
            own = site.instruction.types[-1]
            named = {"T": own, "2T": f"{own[0]}{16 * TYPE_BYTES[own]}"}
            listed = takes.split() or ["T"] * (len(site.operands) - 1)
            function = partial(compute, site=site) if wants_site else compute
            require_arity(site, function)
            return pure_step(site, function, [named.get(type_, type_) for type_ in listed])

        return compute

    return register


def require_arity(site: InstructionSite, compute: Callable[..., Lanes]) -> None:
    """A newer architecture may give an old instruction another operand."""
    try:
        inspect.signature(compute).bind(*site.operands[1:])
    except TypeError:
        raise site.unknown_form() from None


def pure_step(site: InstructionSite, compute: Callable[..., Lanes], types: Sequence[str]) -> Step:
    write = site.writer(site.operands[0])
    if len(types) != len(site.operands) - 1:
        raise site.unknown_form()
    readers = [site.reader(*typed) for typed in zip(site.operands[1:], types, strict=True)]
    sources = read_by(site.instruction)

    def step(frame: Frame) -> None:
        mark = frame.mark_of(sources) if frame.marks else None
        write(frame, compute(*[read(frame) for read in readers]), mark)

    # Most instructions have two or three operands, and a list of them costs as much as the sum.
    def step_with_two(frame: Frame) -> None:
        mark = frame.mark_of(sources) if frame.marks else None
        write(frame, compute(readers[0](frame), readers[1](frame)), mark)

    def step_with_three(frame: Frame) -> None:
        mark = frame.mark_of(sources) if frame.marks else None
        write(frame, compute(readers[0](frame), readers[1](frame), readers[2](frame)), mark)

    return {2: step_with_two, 3: step_with_three}.get(len(readers), step)


def decode(site: InstructionSite) -> Step | Collective | BarrierWait:
    modifiers = set(site.instruction.modifiers)
    for entry in _TABLE.get(site.instruction.opcode, ()):
        # "*" lets the decoder read modifiers that are data.
        if entry.required <= modifiers and (modifiers <= entry.allowed or "*" in entry.allowed):
            return entry.decode(site)
    raise NotEmulated(f"the instruction {site.instruction.spelling}")
