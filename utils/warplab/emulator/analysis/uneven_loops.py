"""Whether a few blocks, anywhere in a grid, could run much longer than those that were followed.

A loop whose length is a sum of multiples of the block's coordinates is longest at a corner of the
grid, and every pilot run has the corners. These are the other cases.
"""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

from warplab.emulator.analysis.dependence import fed_by, feeding, loop_tests
from warplab.ptx.effects import read_by, written_by
from warplab.ptx.flow import Block, basic_blocks, closure
from warplab.ptx.program import Function, Instruction

_COORDINATES = frozenset(f"%ctaid.{axis}" for axis in "xyz")
_UNEVEN = frozenset({"selp", "rem", "abs", "xor", "eq", "ne", "f32", "f64"})
"""Opcodes and modifiers that can single out blocks in the middle of a grid."""


class _Dependence(NamedTuple):
    """The registers whose values depend on each thing."""

    block: frozenset[str]
    data: frozenset[str]
    """On what the block loads for itself."""
    jumps: frozenset[str]
    """On data, or on the block's coordinates in a way that need not be smooth."""


def _fed_by(
    function: Function, names: Collection[str], is_source: Callable[[Instruction], bool]
) -> frozenset[str]:
    results = (name for each in function.body if is_source(each) for name in written_by(each))
    return fed_by(function.body, {*names, *results})


@lru_cache(maxsize=256)
def _dependence(function: Function) -> _Dependence:
    def holds_anything(instruction: Instruction) -> bool:
        """What was stored there, or what a caller passed, is not followed."""
        is_argument = instruction.space == "param" and not function.is_kernel
        return instruction.opcode == "ld" and (
            is_argument or instruction.space in ("shared", "local")
        )

    def loads(instruction: Instruction) -> bool:
        is_own = instruction.opcode == "ld" and not block.isdisjoint(read_by(instruction))
        return is_own or holds_anything(instruction)

    def jumps(instruction: Instruction) -> bool:
        is_uneven = not _UNEVEN.isdisjoint((instruction.opcode, *instruction.modifiers))
        return is_uneven and not block.isdisjoint(read_by(instruction))

    block = _fed_by(function, _COORDINATES, holds_anything)
    data = _fed_by(function, (), loads)
    return _Dependence(block, data, _fed_by(function, data, jumps))


@lru_cache(maxsize=256)
def _loop_inputs(function: Function) -> frozenset[str]:
    """What the loops' tests are computed from. The tests themselves are left out."""
    tests = loop_tests(function)
    return feeding(function, tests) - tests


def loops_follow_data(function: Function) -> bool:
    """As the loop over a row of a sparse matrix does."""
    return not _loop_inputs(function).isdisjoint(_dependence(function).data)


def may_hide_long_blocks(function: Function, seen: Collection[Block]) -> bool:
    """`seen` is the code that the blocks which were followed have run."""
    dependence, inputs = _dependence(function), _loop_inputs(function)
    if not inputs.isdisjoint(dependence.jumps):
        return True
    unseen = [([block], block.successors) for block in basic_blocks(function) if block not in seen]
    for branch in basic_blocks(function):
        if branch in seen and branch.guard and branch.guard.name in dependence.block:
            is_rare = branch.guard.name in dependence.jumps
            for block in closure(branch.successors, unseen).difference(seen):
                sets_length = any(inputs.intersection(written_by(i)) for i in block.instructions)
                if block.index in block.loops or (is_rare and (block.loops or sets_length)):
                    return True
    return False
