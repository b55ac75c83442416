"""Let a thread whose compare-and-swap fails take the next turn of its loop at once.

In lockstep one thread wins each turn, so N threads on one address take N turns, each N wide. Here
the threads of an address go one after another, and each tries again before the next one starts. A
GPU may schedule them so. The turns that lockstep would have taken are still counted, since a GPU
does pay for the failed attempts.

This needs a loop that does nothing else with memory than read the same places again. Each thread
has then made every one of the loop's accesses before, under all the checks.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from warplab.emulator.access import gather, load_marks
from warplab.emulator.analysis.dependence import feeding
from warplab.emulator.checks.bounds import Access, locate
from warplab.emulator.lanes import DTYPES, Lanes, Mask, by_warp, expand
from warplab.emulator.memory.regions import Region
from warplab.emulator.operands import InstructionSite, NotEmulated, Reader, items_of
from warplab.emulator.registry import Step, decode
from warplab.emulator.state.frames import BlockBatch, Frame
from warplab.emulator.time_limit import current_limit
from warplab.hardware import WARP_SIZE
from warplab.ptx.effects import HAVE_HIDDEN_INPUTS, WAITS, read_by, written_by
from warplab.ptx.flow import Block, basic_blocks
from warplab.ptx.program import Function, Instruction, names_in

LOCKSTEP_TURNS = 16
"""A loop first takes this many turns in the ordinary way."""
MIN_CONTENDERS = 32
"""The fewest threads on one address for which this is worth it."""
COUNTED_TURNS = 64
"""If lockstep would have taken more, this many stand for them all."""
MAX_MISSES = 4
"""Second attempts that fail show a wait for another thread, which no retry will end."""
_CELL = "%cell"
_COUNTED = ("global", "shared")


@dataclass(frozen=True)
class _Load:
    access: Access
    base: Reader
    displacement: int
    register: str
    """A made-up one, which holds what the load would find."""


@dataclass(frozen=True)
class _Attempt:
    """Some threads at the swap. Their registers have one row, with a column for each."""

    threads: Lanes
    frame: Frame

    def part(self, chosen: Mask) -> "_Attempt":
        registers = {n: v if v.size == 1 else v[:, chosen] for n, v in self.frame.registers.items()}
        return _Attempt(self.threads[chosen], replace(self.frame, registers=registers))


class RetryLoop:
    """Raises NotEmulated for a loop that does more."""

    def __init__(self, site: InstructionSite, home: Block) -> None:
        self.swap, self.home, self.function = site.instruction, home, site.function
        self.blocks = [b for b in basic_blocks(site.function) if home.loops[-1] in b.loops]
        body = [instruction for block in self.blocks for instruction in block.instructions]
        self.written = {name for instruction in body for name in written_by(instruction)}
        self.varying = _varying(body, self.blocks[0].live_in)
        self.loads: list[_Load] = []
        self.steps = {b: [self._step(each, b) for each in b.instructions] for b in self.blocks}
        self.after_swap = home.instructions.index(self.swap) + 1

        live = set(home.live_out)
        for instruction in reversed(home.instructions[self.after_swap - 1 :]):
            live = live.difference(written_by(instruction)).union(read_by(instruction))
        read = {name for instruction in body for name in read_by(instruction)}
        self.live = live & (read | self.written) & site.function.registers.keys()
        self.carried = sorted(self.live & self.written)
        result, _, expected, new = site.operands
        self.write_result = site.writer(result)
        bits = f"b{8 * self.swap.access_bytes}"
        self.expected, self.new = site.reader(expected, bits), site.reader(new, bits)
        seen = (name for each in body if each.addresses for name in written_by(each))
        learns = feeding(site.function, names_in(expected)).intersection(seen)
        if not learns or any(block.loops != home.loops for block in self.blocks):
            raise site.unknown_form()

    def _step(self, instruction: Instruction, block: Block) -> Step | None:
        """None for the swap itself."""
        site, registers = InstructionSite(instruction, self.function), self.function.registers
        reads = read_by(instruction)
        if instruction.opcode in ("bra", "nanosleep"):
            return lambda _: None
        if instruction.addresses or instruction.opcode == "checkindex":
            place = {name for each in instruction.addresses for name in names_in(each)} or {*reads}
            if instruction.addresses == self.swap.addresses:
                is_repeated = self.varying.isdisjoint(place)
            else:
                unfit = self.written if instruction.addresses else self.varying
                is_repeated = unfit.isdisjoint(place) and self._precedes_swap(instruction, block)
            if not is_repeated:
                raise site.unknown_form()
            if instruction is self.swap:
                return None
            return self._load(site) if instruction.addresses else lambda _: None
        is_hidden = instruction.opcode in (*WAITS, *HAVE_HIDDEN_INPUTS) or site.has("cc")
        is_special = any(name[0] == "%" and name not in registers for name in reads)
        if is_hidden or is_special or not written_by(instruction):
            raise site.unknown_form()
        if not callable(step := decode(site)):
            raise site.unknown_form()
        return step

    def _precedes_swap(self, instruction: Instruction, block: Block) -> bool:
        """Whether every thread runs it on its way from the top of the loop to the swap."""
        if block is self.home:
            return block.instructions.index(instruction) < block.instructions.index(self.swap)
        jumps = (s for each in self.blocks if each.index < block.index for s in each.successors)
        is_skipped = any(s in self.blocks and s.index > block.index for s in jumps)
        return block.index < self.home.index and not is_skipped

    def _load(self, site: InstructionSite) -> Step:
        instruction = site.instruction
        is_plain = instruction.opcode == "ld" and not site.has("acquire")
        if not is_plain or len(items_of(site.operands[0])) > 1 or instruction.space == "param":
            raise site.unknown_form()
        access = Access(instruction, "load", instruction.space, instruction.access_bytes)
        load = _Load(access, *site.address(site.operands[1]), f"%load {len(self.loads)}")
        self.loads.append(load)
        write, dtype = site.writer(site.operands[0]), DTYPES[instruction.types[0]]

        def step(frame: Frame) -> None:
            found = frame.registers.get(load.register, frame.registers[_CELL])
            write(frame, found.view(dtype), None)

        return step

    def next_turn(
        self, attempt: _Attempt, block: Block, start: int, has_turned: bool = False
    ) -> Iterator[tuple[_Attempt, list[Block]]]:
        """Those threads that get from here to the swap, each part with the blocks on its way."""
        path = []
        while block in self.steps:
            if block is self.blocks[0] and not start:
                if has_turned:
                    return
                has_turned = True
            path.append(block)
            for step in self.steps[block][start:]:
                if step is None:
                    yield attempt, path
                    return
                step(attempt.frame)
            way, start = 0, 0
            if guard := block.guard:
                fails = attempt.frame.registers[guard.name][0] == guard.negated
                if 0 < (way := int(np.count_nonzero(fails))) < fails.size:
                    for chosen, following in zip((~fails, fails), block.successors, strict=True):
                        rests = self.next_turn(attempt.part(chosen), following, 0, has_turned)
                        yield from ((part, path + rest) for part, rest in rests)
                    return
            block = block.successors[way > 0]


def _varying(body: list[Instruction], live_in: frozenset[str]) -> set[str]:
    """The registers that may differ from one turn of a loop to the next."""
    writes = Counter(name for instruction in body for name in written_by(instruction))
    varying = {name for name, count in writes.items() if count > 1 or name in live_in}
    for instruction in body:
        if instruction.addresses or not varying.isdisjoint(read_by(instruction)):
            varying.update(written_by(instruction))
    return varying


@lru_cache(maxsize=256)
def retry_loop(function: Function, swap: Instruction) -> RetryLoop | None:
    home = next(block for block in basic_blocks(function) if swap in block.instructions)
    try:
        return RetryLoop(InstructionSite(swap, function), home) if home.loops else None
    except NotEmulated:
        return None


def swap_with_retries(
    frame: Frame, access: Access, region: Region, offsets: Lanes, cells: Lanes, index: Lanes
) -> Lanes | None:
    """Make the swap for the threads that have an offset, and give what each last found.

    `index` has each one's place in `cells`. None, with nothing done, if lockstep should go on.
    """
    batch, swap = frame.batch, access.instruction
    batch.swaps[swap] += 1
    if batch.swaps[swap] % LOCKSTEP_TURNS or (loop := retry_loop(frame.function, swap)) is None:
        return None
    order = np.argsort(index, kind="stable")
    starts = np.flatnonzero(np.diff(index[order], prepend=-1))
    lengths = np.diff(starts, append=len(index))
    if lengths.max() < MIN_CONTENDERS:
        return None
    if (contenders := _Contenders.at(frame, loop, region, offsets)) is None:
        return None
    wins = np.zeros(len(starts), np.int64)
    for turn in range(lengths.max()):
        if len(starts) > 1 and lengths.min() == turn:
            starts, wins, lengths = (each[lengths > turn] for each in (starts, wins, lengths))
        threads = order[starts + turn]
        before = cells[places := index[threads]]
        contenders.swap(threads, wins, cells, index)
        wins += cells[places] != before
    contenders.finish(access, region, offsets)
    return contenders.found


class _Contenders:
    """The threads at one swap. Arrays have an entry for each, in order of their number."""

    def __init__(self, frame: Frame, loop: RetryLoop, active: Mask) -> None:
        self.frame, self.loop, self.active = frame, loop, active
        self.private = replace(frame, marks={}, unset_bits={}, protected=frozenset())
        self.registers: dict[str, Lanes] = {}
        for name in loop.live:
            value = frame.registers[name].view(DTYPES[frame.function.registers[name]])
            is_shared = value.size == 1 and name not in loop.written
            self.registers[name] = value if is_shared else self.flat(value)
        count = np.count_nonzero(active)
        self.found = np.empty(count, f"u{loop.swap.access_bytes}")
        self.lost_turns = np.zeros(count, np.int64)
        """How many more times each would have gone round in lockstep."""
        self.visits = {block: np.zeros(count, bool) for block in loop.blocks}
        self.reads: list[tuple[Access, Region, Lanes]] = []
        self.misses = 0

    def flat(self, value: Lanes) -> Lanes:
        return expand(value, self.active.shape)[self.active][None]

    @classmethod
    def at(cls, frame: Frame, loop: RetryLoop, region: Region, offsets: Lanes) -> Self | None:
        """None if the loop has an unset value, or reads a place that another swap may change."""
        batch, marks = frame.batch, frame.mark_of([*loop.live])
        active = expand(offsets >= 0, batch.shape)
        if marks is not None and ((marks != 0) & active).any():
            return None
        contenders = cls(frame, loop, active)
        for load in loop.loads:
            access = load.access
            if access.instruction.addresses == loop.swap.addresses:
                parts = [(region, offsets, active)]
            else:
                parts = locate(batch, access, load.base(frame), load.displacement, active)
            (source, at, _), *others = parts
            if others or load_marks(batch, access, source, at, active, access.size) is not None:
                return None
            if source is not region:
                values = gather(batch, source, source.data, at, access.size)
                contenders.registers[load.register] = contenders.flat(values)
            elif access.size != loop.swap.access_bytes or (at != offsets).any():
                return None
            contenders.reads.append((access, source, at))
        return contenders

    def swap(self, threads: Lanes, wins: Lanes, cells: Lanes, index: Lanes) -> None:
        """For threads on different addresses, at which `wins` others have come first."""
        loop, frame = self.loop, self.private
        frame.registers = {
            name: value if value.size == 1 else value.take(threads, axis=1)
            for name, value in self.registers.items()
        }
        self.found[threads] = cells[index[threads]]
        attempt = _Attempt(threads, frame)
        failed = self._try(attempt, cells, index)
        if self.misses >= MAX_MISSES or not (failures := np.count_nonzero(failed)):
            return
        current_limit().check()
        if failures < len(threads):
            attempt, wins = attempt.part(failed), wins[failed]
        self.lost_turns[attempt.threads] = wins
        attempt.frame.registers[_CELL] = found = self.found[attempt.threads][None]
        loop.write_result(attempt.frame, found, None)
        # A thread that would leave the loop keeps its registers, and leaves in the ordinary way.
        for part, path in loop.next_turn(attempt, loop.home, loop.after_swap):
            self.misses += bool(np.count_nonzero(self._try(part, cells, index)))
            for name in loop.carried:
                kept = self.registers[name]
                kept[0][part.threads] = part.frame.registers[name][0].view(kept.dtype)
            for block in path:
                self.visits[block][part.threads] = True

    def _try(self, attempt: _Attempt, cells: Lanes, index: Lanes) -> Mask:
        """Which of them fail."""
        places = index[attempt.threads]
        old = cells[places]
        failed = old != self.loop.expected(attempt.frame)[0]
        if np.count_nonzero(failed) < len(failed):
            cells[places] = np.where(failed, old, self.loop.new(attempt.frame)[0])
        return np.asarray(failed)

    def finish(self, access: Access, region: Region, offsets: Lanes) -> None:
        frame, active = self.frame, self.active
        for name in self.loop.carried:
            kept = self.registers[name]
            merged = expand(frame.registers[name].view(kept.dtype), active.shape).copy()
            merged[active] = kept[0]
            frame.registers[name] = merged
        if frame.batch.counter:
            self._count(frame.batch, [(access, region, offsets), *self.reads])

    def _count(self, batch: BlockBatch, accesses: list[tuple[Access, Region, Lanes]]) -> None:
        counter, loop = batch.counter, self.loop
        assert counter is not None
        lost = {block: np.zeros(batch.shape, np.int64) for block in loop.blocks}
        for block, visited in self.visits.items():
            lost[block][self.active] = self.lost_turns * visited
        turns = int(lost[loop.home].max())
        accesses = accesses if counter.counts.includes_traffic else []
        counted = min(turns, COUNTED_TURNS)
        for turn in range(counted):
            with counter.repeated(turns / counted):
                masks = {b: each > (turn + 0.5) * turns / counted for b, each in lost.items()}
                for block, mask in masks.items():
                    if not mask.any():
                        continue
                    counter.block(block, mask)
                    for access, region, offsets in accesses:
                        if access.instruction in block.instructions and region.space in _COUNTED:
                            at = np.where(mask, offsets, -1)
                            counter.access(access.instruction, access.kind, region, at, access.size)
        # A warp splits in each turn in which some of its lanes win, and others go round again.
        exits = (b for b in loop.blocks[loop.blocks.index(loop.home) :] if b.guard)
        if counted and (test := next(exits, None)):
            ranks = np.sort(by_warp(np.where(self.active, lost[loop.home], turns + 1)), axis=2)
            splits = (ranks[..., :-1] < ranks[..., 1:]) & (ranks[..., 1:] <= turns)
            for lane in range(WARP_SIZE - 1):
                counter.branch(test, splits[..., lane].repeat(WARP_SIZE, 1), self.active)
