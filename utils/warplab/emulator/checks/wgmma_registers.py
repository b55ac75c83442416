"""Registers that a wgmma uses: nothing else may touch them from the fence until the wait.

A product is worked out when it is issued, so only this check keeps an early read from passing.
The compiler copies these registers freely and the assembler merges the copies, so a mov is no
use of a register: it passes its state on.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NoReturn

import numpy as np

from warplab.emulator.lanes import Lanes, Mask, any_lane, first_of, lane_value
from warplab.emulator.operands import InstructionSite
from warplab.emulator.registry import Step
from warplab.emulator.state.frames import Frame
from warplab.errors import RaceError
from warplab.hardware import WARP_SIZE
from warplab.ptx.effects import is_warpgroup_product, read_by, written_by
from warplab.ptx.flow import closure
from warplab.ptx.program import Function, Group, Instruction, names_in

# A register's last use, in each warp, is 4 * time + one of these. 0 is no use.
_ORDINARY, _AS_A, _ACCUMULATING = 1, 2, 3
_UNUSED = np.zeros((1, 1), np.int64)
_TIE = 'asm volatile("" : "+f"(x) :: "memory")'


@lru_cache(maxsize=1024)
def _registers(product: Instruction) -> tuple[list[str], list[str]]:
    """Its accumulators, and its fragment of A."""
    a = product.operands[1]
    return written_by(product), list(names_in(a)) if isinstance(a, Group) else []


@lru_cache(maxsize=256)
def _watched(function: Function) -> frozenset[str]:
    products = filter(is_warpgroup_product, function.body)
    found = {name for i in products for names in _registers(i) for name in names}
    moves = [{*read_by(i), *written_by(i)} for i in function.body if found and i.opcode == "mov"]
    return closure(found, [(names, names) for names in moves]).intersection(function.registers)


def _last_uses(frame: Frame, names: Iterable[str]) -> Iterable[Lanes]:
    """Without repeats: registers that were used alike share one array."""
    return {id(use): use for name in names if (use := frame.uses.get(name)) is not None}.values()


def _record(frame: Frame, names: Iterable[str], use: Lanes, warps: Mask) -> None:
    merged: dict[int, tuple[Lanes, Lanes]] = {}
    distinct: dict[bytes, Lanes] = {}
    for name in names:
        old = frame.uses.get(name, _UNUSED)
        if id(old) not in merged:
            new = np.where(warps, use, old)
            merged[id(old)] = old, distinct.setdefault(new.tobytes(), new)
        frame.uses[name] = merged[id(old)][1]


def _require_finished(
    frame: Frame, instruction: Instruction, names: Iterable[str], role: int, warps: Mask
) -> None:
    batch, state = frame.batch, frame.batch.warpgroups
    for use in _last_uses(frame, names):
        if (early := warps & (use & 3 == role) & (use >> 2 > state.finished)).any():
            block, warp = first_of(early)
            time = lane_value(use, (block, warp)) >> 2
            deed = "overwrites a fragment of A" if role == _AS_A else "uses an accumulator"
            raise RaceError(
                f"{batch.thread_name((block, warp * WARP_SIZE))} {deed} while a wgmma may still"
                f" be {'reading' if role == _AS_A else 'writing'} it\n"
                + _two_lines(frame, "issued at", time, "used at", instruction)
                + f"{state.way_to_finish(time, block, warp)} If that is there, the compiler moved"
                f" this line above it: put {_TIE} after the wait, for each register x."
            )


def _two_lines(frame: Frame, first: str, time: int, second: str, instruction: Instruction) -> str:
    batch, earlier = frame.batch, frame.batch.warpgroups.events[time]
    assert earlier is not None
    return f"  {first:<10} {batch.quote(earlier)}\n  {second:<10} {batch.quote(instruction)}\n"


def _unfenced(frame: Frame, product: Instruction, use: Lanes, where: Mask) -> NoReturn:
    block, warp = first_of(where)
    raise RaceError(
        f"{frame.batch.thread_name((block, warp * WARP_SIZE))} hands a register to a wgmma with no"
        " wgmma.fence since it last used it\n"
        + _two_lines(frame, "used at", lane_value(use, (block, warp)) >> 2, "issued at", product)
        + "Put wgmma.fence between them. If it is there, the compiler moved the first line below"
        f" it: put {_TIE} before the fence, for each register x."
    )


def hand_over(frame: Frame, product: Instruction, time: int, warps: Mask) -> None:
    """Check that a wgmma may take its registers, and note that it has."""
    batch, state = frame.batch, frame.batch.warpgroups
    if (unfenced := warps & (state.fenced == 0)).any():
        block, warp = first_of(unfenced)
        raise RaceError(
            f"{batch.thread_name((block, warp * WARP_SIZE))} issues a wgmma with no wgmma.fence"
            f" before it\n  {batch.quote(product)}\nThe fence hands the registers over to the"
            " tensor cores. Start each batch of wgmma instructions with one."
        )
    accumulators, a = _registers(product)
    _require_finished(frame, product, a, _ACCUMULATING, warps)
    _require_finished(frame, product, accumulators, _AS_A, warps)
    for use in _last_uses(frame, accumulators + a):
        is_recent = warps & (use >> 2 > state.fenced)
        if (unfenced := is_recent & (use & 3 == _ORDINARY)).any():
            _unfenced(frame, product, use, unfenced)
        # Only products of one shape may follow each other into an accumulator with no fence.
        for earlier in set((is_recent * (use & 3 == _ACCUMULATING) * use >> 2).ravel().tolist()):
            if (other := state.events[earlier]) and other.matrix_shape != product.matrix_shape:
                _unfenced(frame, product, use, is_recent & (use >> 2 == earlier))
    _record(frame, accumulators, _UNUSED + 4 * time + _ACCUMULATING, warps)
    _record(frame, a, _UNUSED + 4 * time + _AS_A, warps)


def watching_accumulators(site: InstructionSite, step: Step) -> Step:
    """`step`, made to respect the registers that a wgmma has."""
    instruction, watched = site.instruction, _watched(site.function)
    if not watched or is_warpgroup_product(instruction):
        return step
    reads, writes = (watched.intersection(names(instruction)) for names in (read_by, written_by))
    if not reads and not writes:
        return step

    def copy(frame: Frame, warps: Mask) -> None:
        latest = _UNUSED
        for use in _last_uses(frame, reads):
            latest = np.maximum(latest, use * (use & 3 != _AS_A))
        _record(frame, writes, latest, warps)

    def use(frame: Frame, warps: Mask) -> None:
        _require_finished(frame, instruction, reads | writes, _ACCUMULATING, warps)
        _require_finished(frame, instruction, writes, _AS_A, warps)
        now = _UNUSED + 4 * frame.batch.warpgroups.note(instruction) + _ORDINARY
        _record(frame, writes, now, warps)
        for name in reads - writes:
            # Two may read a fragment of A at once.
            _record(frame, [name], now, warps & (frame.uses.get(name, _UNUSED) & 3 != _AS_A))

    follow = copy if instruction.opcode == "mov" else use

    def watched_step(frame: Frame) -> None:
        if frame.batch.run.finds_faults:
            follow(frame, any_lane(frame.mask))
        step(frame)

    return watched_step
