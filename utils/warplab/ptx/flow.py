"""A function's basic blocks, its loops, and the registers that are live in each block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

from warplab.ptx.effects import JUMPS, LEAVES, may_wait, read_by, written_by
from warplab.ptx.program import Function, Instruction, Name, names_in

Node = TypeVar("Node")


@dataclass(eq=False)
class Block:
    """Straight-line code. With a `guard`, threads that pass it take the first successor."""

    instructions: list[Instruction] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list, repr=False)
    guard: Name | None = None
    guarded: Instruction | None = None
    index: int = -1
    loops: tuple[int, ...] = ()
    """The index of the first block of each loop around this one, outermost first."""
    live_in: frozenset[str] = frozenset()

    @property
    def live_out(self) -> frozenset[str]:
        live = frozenset[str]().union(*(block.live_in for block in self.successors))
        return live | {self.guard.name} if self.guard else live


# Counts are kept by block, so a function keeps the same ones for as long as it lives.
_blocks: WeakKeyDictionary[Function, list[Block]] = WeakKeyDictionary()


def basic_blocks(function: Function) -> list[Block]:
    """Blocks in an order where a loop is contiguous and only its back edges point backwards.

    Running the earliest block first therefore brings divergent threads together again.
    A guarded instruction gets a block of its own, which the guard's failures skip.
    """
    if function in _blocks:
        return _blocks[function]
    blocks: list[Block] = []
    unfinished = [(_parts(_link(function), None), tuple[int, ...]())]
    while unfinished:
        parts, loops = unfinished[-1]
        first, loop = next(parts, (None, None))
        if first is None:
            unfinished.pop()
        elif loop:
            unfinished.append((_parts(first, loop), (*loops, len(blocks))))
        else:
            first.index, first.loops = len(blocks), loops
            blocks.append(first)
    _find_live_registers(function, blocks)
    return _blocks.setdefault(function, blocks)


def closure(
    start: Iterable[Node], links: Sequence[tuple[Iterable[Node], Iterable[Node]]]
) -> frozenset[Node]:
    """`start`, and all that it leads to. A link leads from any of its first to all its second."""
    found, size = set(start), -1
    while size != len(found):
        size = len(found)
        for sources, targets in links:
            if not found.isdisjoint(sources):
                found.update(targets)
    return frozenset(found)


def _link(function: Function) -> Block:
    starts = {position: Block() for position in function.labels.values()}
    entry = current = Block()

    def targets(jump: Instruction) -> list[Block]:
        label = next(names_in(jump.operands[-1]))
        labels = function.branch_tables[label] if jump.opcode == "brx" else (label,)
        return [starts[function.labels[name]] for name in labels]

    for position, instruction in enumerate([*function.body, None]):
        if position in starts:
            current.successors = [starts[position]]
            current = starts[position]
        if instruction is None:
            break
        following = Block()
        if instruction.guard:
            current.guard, current.guarded = instruction.guard, instruction
            if instruction.opcode == "bra":
                current.successors = [*targets(instruction), following]
                current = following
                continue
            current.successors = [Block(), following]
            current = current.successors[0]
        current.instructions.append(instruction)
        if instruction.opcode in JUMPS:
            current.successors = targets(instruction)
        elif instruction.opcode not in LEAVES:
            if not instruction.guard and not may_wait(instruction):
                continue
            current.successors = [following]
        current = following
    return entry


def _parts(head: Block, region: set[Block] | None) -> Iterator[tuple[Block, set[Block] | None]]:
    """The blocks and the outermost loops of `region`, ignoring the edges back to its `head`."""

    def successors(block: Block) -> Iterator[Block]:
        inside = (s for s in block.successors if region is None or s in region)
        return (successor for successor in inside if successor is not head)

    # Kosaraju's algorithm: it yields the loops in topological order.
    finished, seen, stack = [], {head}, [(head, successors(head))]
    predecessors: dict[Block, list[Block]] = {head: []}
    while stack:
        block, remaining = stack[-1]
        if (successor := next(remaining, None)) is None:
            finished.append(stack.pop()[0])
            continue
        predecessors.setdefault(successor, []).append(block)
        if successor not in seen:
            seen.add(successor)
            stack.append((successor, successors(successor)))

    for first in reversed(finished):
        if first not in seen:
            continue
        seen.remove(first)
        component = [first]
        for block in component:
            for predecessor in predecessors[block]:
                if predecessor in seen:
                    seen.remove(predecessor)
                    component.append(predecessor)
        yield first, set(component) if len(component) > 1 or first in successors(first) else None


def _find_live_registers(function: Function, blocks: list[Block]) -> None:
    effects = []
    for block in blocks:
        needed: set[str] = set()
        defined: set[str] = set()
        for instruction in block.instructions:
            needed |= (function.registers.keys() & read_by(instruction)) - defined
            defined.update(written_by(instruction))
        effects.append((block, needed, defined))

    changed = True
    while changed:
        changed = False
        for block, needed, defined in reversed(effects):
            live = (block.live_out - defined) | needed
            changed |= live != block.live_in
            block.live_in = live
