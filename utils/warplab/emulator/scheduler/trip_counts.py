"""See far ahead in a loop whose exits depend only on its own registers.

One thread's future turns stand side by side as lanes. Each register is guessed to keep changing as
it last did, and the loop's own instructions confirm each guess from the one before. A float that
grows by a constant fits too, as its bits do so from one power of two to the next.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from warplab.emulator.lanes import DTYPES, Lanes, as_bits, first_of, lane_value, uniform
from warplab.emulator.registry import Step
from warplab.emulator.scheduler.decode import DecodedBlock, decode_function
from warplab.emulator.state.frames import Frame
from warplab.ptx.effects import HAVE_HIDDEN_INPUTS, read_by, written_by
from warplab.ptx.flow import Block, closure
from warplab.ptx.program import Function, Instruction

_LONGEST_GUESS = 1 << 16
_MAX_GUESSES = 1000
_MAX_MISSES = 16


@dataclass(frozen=True)
class Loop:
    steps: list[Step]
    """Those that lead to its exit tests."""
    exits: list[tuple[int, str, bool]]
    """After so many steps, it may end if this predicate has this value."""
    inputs: frozenset[str]
    cost: int
    """The fewest instructions that a turn takes."""


@lru_cache(maxsize=1024)
def predictable_loop(function: Function, head: int) -> Loop | None:
    codes = [code for code in decode_function(function) if head in code.block.loops]
    blocks, cost = [code.block for code in codes], 0
    leaving = [block for block in blocks if any(s not in blocks for s in block.successors)]
    if any(b.guard is None for b in leaving) or any(_calls(code) for code in codes):
        return None
    links = [(written_by(i), read_by(i)) for block in blocks for i in block.instructions]
    needed = closure((block.guard.name for block in leaving if block.guard), links[::-1])
    if not needed <= function.registers.keys():
        return None

    steps, exits = list[Step](), list[tuple[int, str, bool]]()
    for code in codes:
        block, runs_once = code.block, _runs_once(code.block, blocks)
        cost += runs_once * (len(code.steps) + 1)
        for position, instruction in enumerate(block.instructions):
            if needed.intersection(written_by(instruction)):
                if not runs_once or instruction is code.last or not _is_pure(instruction):
                    return None
                steps.append(code.steps[position][0])
        if block in leaving and block.guard:
            on_passing = block.successors[0] not in blocks
            exits.append((len(steps), block.guard.name, on_passing != block.guard.negated))
    return Loop(steps, exits, blocks[0].live_in & needed, max(cost, 1))


def _calls(code: DecodedBlock) -> bool:
    """A callee may end the thread."""
    return code.last is not None and code.last.opcode == "call"


def _runs_once(block: Block, loop: list[Block]) -> bool:
    """Whether it runs exactly once in every whole turn."""
    jumps = (s for earlier in loop if earlier.index < block.index for s in earlier.successors)
    is_skipped = any(s is loop[0] or (s in loop and s.index > block.index) for s in jumps)
    return block.loops == loop[0].loops and not is_skipped


def _is_pure(instruction: Instruction) -> bool:
    is_hidden = instruction.opcode in (*HAVE_HIDDEN_INPUTS, "isspacep")
    return not (instruction.addresses or is_hidden or "cc" in instruction.modifiers)


def outlasts(loop: Loop, frame: Frame, turns: float) -> bool:
    """Whether the frame's first thread, about to start a turn, is sure to take `turns` more."""
    lane = first_of(frame.mask)
    if (mark := frame.mark_of([*loop.inputs])) is not None and lane_value(mark, lane):
        return False
    state = {}
    for name in loop.inputs:
        bits = as_bits(frame.registers[name])
        state[name] = uniform(lane_value(bits, lane), bits.dtype)
    length, misses = 2, 0
    for _ in range(_MAX_GUESSES):
        following, _ = _turn(loop, frame, state)
        guess = {n: _line(state[n], following[n], length + 1) for n in state}
        following, ends = _turn(loop, frame, guess)
        is_wrong = np.zeros((1, length), bool)
        for name, values in guess.items():
            following[name] = np.broadcast_to(following[name], (1, length + 1))
            is_wrong |= following[name][:, :-1] != np.broadcast_to(values, (1, length + 1))[:, 1:]
        known = int(is_wrong.argmax()) + 1 if is_wrong.any() else length
        if ends[:, : int(min(known, turns + 1))].any():
            return False
        if (turns := turns - known) <= 0:
            return True
        if (misses := misses + 1 if known == 1 else 0) == _MAX_MISSES:
            return False
        state = {name: values[:, known - 1 : known].copy() for name, values in following.items()}
        length = min(8 * known, _LONGEST_GUESS)
    return False


def _line(first: Lanes, second: Lanes, length: int) -> Lanes:
    if first == second:
        return first
    return first + (second - first) * np.arange(length).astype(first.dtype)


def _turn(loop: Loop, frame: Frame, state: dict[str, Lanes]) -> tuple[dict[str, Lanes], Lanes]:
    """The state after a turn, and whether the loop may end in that turn."""
    registers = {n: value.view(DTYPES[frame.function.registers[n]]) for n, value in state.items()}
    trial = replace(frame, registers=registers, marks={}, unset_bits={}, protected=frozenset())
    ends, done = np.zeros((1, 1), bool), 0
    for position, name, leaves_on in loop.exits:
        for step in loop.steps[done:position]:
            step(trial)
        ends, done = ends | (registers[name] == leaves_on), position
    for step in loop.steps[done:]:
        step(trial)
    return {name: as_bits(registers[name]) for name in state}, ends
