"""Threads that go round a barrier or a warp collective at which others wait for them.

A thread that returns holds up nobody. One that skips the barrier and then writes memory in the
code after it has not returned, and a GPU may hang there.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from warplab.emulator.lanes import LANE_BITS, Mask, by_warp, first_of
from warplab.emulator.scheduler.collectives import collective_of
from warplab.emulator.scheduler.thread_groups import ThreadGroup
from warplab.emulator.state.frames import BlockBatch
from warplab.errors import BarrierError
from warplab.ptx.effects import MEMORY_WRITES
from warplab.ptx.flow import Block, basic_blocks, closure
from warplab.ptx.program import Function, Instruction
from warplab.ptx.source import Source


@lru_cache(maxsize=1024)
def _after(function: Function, start: Block) -> frozenset[Block]:
    return closure(start.successors, [([each], each.successors) for each in basic_blocks(function)])


def _awaited(waiting: ThreadGroup) -> Mask:
    if (read_members := collective_of(waiting).members) is None:
        return np.asarray(waiting.mask.any(axis=1, keepdims=True))
    members = by_warp(read_members(waiting.activation.frame) * waiting.mask)
    named = np.bitwise_or.reduce(members, axis=2, keepdims=True)
    return np.asarray(named & LANE_BITS != 0).reshape(len(named), -1)


def _is_write(instruction: Instruction) -> bool:
    return instruction.opcode in MEMORY_WRITES and instruction.space not in ("param", "local")


def _follows_return(write: Instruction, function: Function, source: Source) -> bool:
    """The compiler may merge a write before a return with a later one, so PTX cannot tell."""
    last = write.origin[-1]
    lines = (i.origin[-1] for i in function.body if i.origin)
    first = min((n.number for n in lines if n.file == last.file and n.number), default=1)
    text = source.files.get(last.file, ())[first - 1 : last.number or None]
    return not text or any(re.search(r"\breturn\b", line) for line in text)


def check_skipped_barrier(
    batch: BlockBatch, running: ThreadGroup, everyone_waiting: Iterable[ThreadGroup]
) -> None:
    here, source = running.code.block, batch.run.launch.source
    function = running.activation.frame.function
    writes = (i for i in here.instructions if _is_write(i) and source.line_of(i))
    if (write := next(writes, None)) is None:
        return
    for waiting in everyone_waiting:
        there, barrier = waiting.code.block, waiting.code.last
        if waiting.activation is not running.activation or barrier is None:
            continue
        if here not in _after(function, there) or there in _after(function, here):
            continue
        missed = running.mask & _awaited(waiting)
        if missed.any() and not _follows_return(write, function, source):
            what = "a barrier at which its block waits"
            advice = "Move the barrier out of the if or the loop that only some threads take."
            if collective_of(waiting).members:
                what = "a call whose mask names it"
                advice = "Let the whole warp make the call, or name only the lanes that do."
            raise BarrierError(
                f"{batch.thread_name(first_of(missed))} skips {what}\n"
                f"  the others wait at  {batch.quote(barrier)}\n"
                f"  it goes on to       {batch.quote(write)}\n{advice}"
            )
