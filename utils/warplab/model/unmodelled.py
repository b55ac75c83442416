"""What a kernel may do that the model cannot time."""

from functools import lru_cache

from warplab.emulator.analysis.dependence import reads_time_to_branch
from warplab.ptx.program import IMAGE_OPCODES, Module


@lru_cache(maxsize=256)
def unmodelled(module: Module, entry: str) -> str | None:
    """A caveat for the predicted time of the kernel `entry` of `module`."""
    for function in module.reachable_from(entry):
        for instruction in function.body:
            if instruction.opcode in IMAGE_OPCODES:
                return (
                    "the model has no measurements of texture units, and counts each texel as a"
                    " global access to a row-major array"
                )
            if reads_time_to_branch(function, instruction):
                return "the kernel may wait on the clock, and such a wait is not in this time"
    return None
