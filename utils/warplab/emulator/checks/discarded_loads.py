"""Which threads are about to throw away what they load. Such a read cannot race.

This looks ahead from the load, and works out the branches and selections from the registers. A
value counts as used wherever that fails: a test may depend on memory, or the value outlive a loop.
"""

from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from warplab.emulator.analysis.dead_loads import has_effects, sole_writers
from warplab.emulator.lanes import Mask
from warplab.emulator.operands import InstructionSite, NotEmulated
from warplab.emulator.registry import Step, decode
from warplab.emulator.state.frames import Frame
from warplab.ptx.effects import HAVE_HIDDEN_INPUTS, WAITS, read_by, written_by
from warplab.ptx.flow import Block, basic_blocks
from warplab.ptx.program import Function, Instruction, Name, names_in

LOOKAHEAD = 256
"""In instructions."""
_NOBODY = np.zeros((1, 1), bool)
_NOT_PRIVATE = frozenset({*WAITS, *HAVE_HIDDEN_INPUTS})


def _either(first: Mask, second: Mask) -> Mask:
    return second if first is _NOBODY else first if second is _NOBODY else first | second


def _both(first: Mask, second: Mask) -> Mask:
    return first if first is _NOBODY or first is second else first & second


def _is_use(instruction: Instruction) -> bool:
    return instruction.opcode in _NOT_PRIVATE or has_effects(instruction)


def _ends_lookahead(block: Block, following: Block) -> bool:
    return following.index <= block.index or following.loops != block.loops


@lru_cache(maxsize=256)
def doubtful_loads(function: Function) -> dict[Instruction, Block]:
    """Those whose value is not sure to be used. Most kernels have none."""
    found, sure_at = {}, dict[Block, set[str]]()
    for block in reversed(basic_blocks(function)):
        ends = [each for each in block.successors if _ends_lookahead(block, each)]
        ahead = [sure_at[each] for each in block.successors if each not in ends]
        sure = set.intersection(*ahead) if ahead else set()
        sure.update(*(each.live_in for each in ends), [block.guard.name] if block.guard else [])
        for instruction in reversed(block.instructions):
            results = written_by(instruction)
            is_needed = not sure.isdisjoint(results)
            is_plain = instruction.opcode == "ld" and instruction.space in (
                None,
                "global",
                "shared",
            )
            if is_plain and not is_needed:
                found[instruction] = block
            sure.difference_update(results)
            if instruction.opcode == "selp":
                sure.update(instruction.names[3] if is_needed else ())
            elif is_needed or _is_use(instruction):
                sure.update(read_by(instruction))
        sure_at[block] = sure
    return found


@lru_cache(maxsize=1024)
def _pure_step(function: Function, instruction: Instruction) -> Step | None:
    """None unless its result follows from the thread's registers and the kernel's arguments."""
    names = read_by(instruction)
    is_argument = (
        function.is_kernel
        and instruction.opcode == "ld"
        and names[0] in (parameter.name for parameter in function.parameters)
    )
    is_time = any(name.startswith(("%clock", "%globaltimer")) for name in names)
    if is_time or (_is_use(instruction) and not is_argument):
        return None
    try:
        step = decode(InstructionSite(instruction, function))
    except NotEmulated:
        return None
    return step if callable(step) else None


class _Lookahead:
    def __init__(self, frame: Frame, load: Instruction) -> None:
        self.function, self.sole = frame.function, sole_writers(frame.function)
        self.frame = replace(
            frame, registers=dict(frame.registers), marks={}, unset_bits={}, protected=frozenset()
        )
        self.holders = dict.fromkeys(written_by(load), frame.mask)
        """For each register, the threads in which it may depend on the load."""
        self.used = _NOBODY
        self.written = set(self.holders)
        """The registers whose value in `frame` is out of date."""
        self.computable: dict[str, Step] = {}

    def holding(self, names: list[str] | frozenset[str]) -> Mask:
        return reduce(_either, (self.holders[n] for n in self.holders.keys() & names), _NOBODY)

    def _is_known(self, name: str) -> bool:
        if name in self.written:
            return name in self.computable
        return name in self.frame.registers or name not in self.function.registers

    def _compute(self, name: str) -> None:
        if step := self.computable.pop(name, None):
            self.written.discard(name)
            for source in read_by(self.sole[name]):
                self._compute(source)
            step(self.frame)

    def sides(self, test: object) -> tuple[Mask, Mask]:
        """The threads in which a predicate may be true, and those in which it may be false."""
        if not isinstance(test, Name) or not self._is_known(test.name):
            return ~_NOBODY, ~_NOBODY
        self._compute(test.name)
        is_true = self.frame.registers[test.name] != test.negated
        return is_true, ~is_true

    def follow(self, instruction: Instruction, threads: Mask) -> None:
        sources, results = read_by(instruction), written_by(instruction)
        if not self.holders.keys().isdisjoint(sources):
            holds = self.holding(sources)
            if instruction.opcode == "selp":
                first, second, test = (
                    self.holding([*names_in(o)]) for o in instruction.operands[1:]
                )
                if_true, if_false = self.sides(instruction.operands[3])
                holds = first & if_true | second & if_false | test
            if _is_use(instruction):
                self.used = _either(self.used, _both(holds, threads))
            else:
                self.holders |= {
                    name: _either(self.holding([name]), _both(holds, threads)) for name in results
                }
        is_simple = len(results) == 1 and results[0] in self.sole
        is_simple = is_simple and all(map(self._is_known, sources))
        if is_simple and (step := _pure_step(self.function, instruction)):
            self.computable[results[0]] = step
        self.written.update(results)


def users_of(frame: Frame, load: Instruction) -> Mask | None:
    """Just before the load: the threads that may use its value. None for all of them."""
    if (home := doubtful_loads(frame.function).get(load)) is None:
        return None
    ahead, reaching, left = _Lookahead(frame, load), {home: frame.mask}, LOOKAHEAD
    while reaching:
        threads = reaching.pop(block := min(reaching, key=lambda each: each.index))
        start = block.instructions.index(load) + 1 if block is home else 0
        if (left := left - len(block.instructions) + start - 1) < 0:
            return None
        for instruction in block.instructions[start:]:
            ahead.follow(instruction, threads)
        ways = [threads] * len(block.successors)
        if block.guard:
            ahead.used = _either(ahead.used, _both(ahead.holding([block.guard.name]), threads))
            ways = [threads & side for side in ahead.sides(block.guard)]
        for following, goes in zip(block.successors, ways, strict=True):
            holders = _both(ahead.holding(following.live_in), goes)
            if _ends_lookahead(block, following):
                ahead.used = _either(ahead.used, holders)
            elif holders is not _NOBODY:
                reaching[following] = _either(reaching.get(following, _NOBODY), goes)
    return ahead.used
