"""An atomic whose scope is its block is no atomic to the other blocks."""

from functools import lru_cache

import numpy as np

from warplab.emulator.happens_before.barrier_order import Ordering
from warplab.emulator.happens_before.shadow_memory import Use
from warplab.ptx.program import Function, Instruction


def is_block_scoped(instruction: Instruction) -> bool:
    is_narrow = "cta" in instruction.modifiers or "cluster" in instruction.modifiers
    return is_narrow and instruction.opcode in ("atom", "red", "ld", "st")


@lru_cache(maxsize=256)
def has_block_scopes(function: Function) -> bool:
    return any(map(is_block_scoped, function.body))


def use_between_blocks(instruction: Instruction, use: Use) -> Use:
    if not is_block_scoped(instruction):
        return use
    return Use.READ if use == Use.ATOMIC_READ else Use.WRITE


def ordered_within_blocks(blocks: int, threads: int) -> Ordering:
    ordering = Ordering(blocks, threads)
    ordering.block_time[:] = np.iinfo(np.int64).max
    return ordering
