"""Which loads only give a compare-and-swap its first guess. A stale guess just makes it retry."""

from functools import lru_cache

from warplab.emulator.analysis.dead_loads import sole_writers
from warplab.ptx.effects import read_by, written_by
from warplab.ptx.flow import Block, basic_blocks
from warplab.ptx.program import Address, Function, Instruction, Literal, Name, Operand

_DEPTH = 8


def seeds_swap(function: Function, load: Instruction) -> bool:
    if not (swapped := _swapped_addresses(function)):
        return False
    return _terms(function, load.addresses[0]) in swapped and not _is_stored(function, load)


def _is_swap(instruction: Instruction) -> bool:
    return instruction.opcode == "atom" and "cas" in instruction.modifiers


@lru_cache(maxsize=256)
def _swapped_addresses(function: Function) -> list[list[str]]:
    return [_terms(function, swap.addresses[0]) for swap in function.body if _is_swap(swap)]


def _terms(function: Function, operand: Operand | None, depth: int = _DEPTH) -> list[str]:
    """What is added up to give an address, so that two ways to compute it compare equal."""
    if isinstance(operand, Address):
        terms = _terms(function, operand.base, depth)
        return sorted(terms + [repr(Literal(operand.offset))] * bool(operand.offset))
    writer = sole_writers(function).get(operand.name) if isinstance(operand, Name) else None
    if not depth or writer is None or writer.opcode not in ("cvta", "mov", "add", "mul", "shl"):
        return [repr(operand)]
    parts = [_terms(function, source, depth - 1) for source in writer.operands[1:]]
    if writer.opcode in ("mul", "shl"):
        return [f"{writer.spelling}{parts}"]
    return sorted(term for part in parts for term in part)


def _is_stored(function: Function, load: Instruction) -> bool:
    """Whether the guess, unconfirmed by a swap, can become a result."""
    blocks, own = basic_blocks(function), sole_writers(function).keys() & written_by(load)
    arriving: dict[Block, set[str]] = {}
    for block in blocks:
        stale = arriving.pop(block, set())
        for instruction in block.instructions:
            is_result = instruction.opcode == "st" and instruction.space not in ("local", "param")
            if instruction is load:
                stale |= {*written_by(load)}
            elif _is_swap(instruction):
                # What a loop computes from its guess is right by the time that the loop ends.
                stale &= own if block.loops else set()
            elif is_result and stale.intersection(instruction.names[1]):
                return True
            elif not instruction.addresses and stale.intersection(read_by(instruction)):
                stale |= {*written_by(instruction)}
            else:
                stale -= {*written_by(instruction)}
        for following in block.successors:
            arriving.setdefault(following, set()).update(stale)
    return False
