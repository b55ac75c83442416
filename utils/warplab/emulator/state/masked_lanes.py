"""The lanes that a masked load leaves undefined, as Triton's does when it has no `other`.

Most kernels compute with such lanes and never store them, even through branches and tensor cores.
So they are not followed as unset values are. Blocks that had some are run again with other values
in them, and it is a fault only if a result changes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from warplab.emulator.lanes import Mask
from warplab.emulator.launch import Launch
from warplab.emulator.memory.final_contents import Results, first_difference, stored_by
from warplab.emulator.memory.regions import DeviceMemory
from warplab.emulator.sampling import Numbers
from warplab.errors import KernelError, UninitializedError

FILLS = (0xFF, 0x7B, 0xFB)
"""Repeated in each byte, these make floats that are NaN, very large and very negative."""
MAX_BLOCKS_AGAIN = 32


@dataclass
class MaskedLanes:
    lines: frozenset[int]
    """The PTX lines of the loads."""
    fill: int = 0
    blocks: set[int] = field(default_factory=set)
    """Those in which one of the loads has left out a lane."""

    def note(self, block_numbers: Numbers, left_out: Mask) -> None:
        rows = np.broadcast_to(left_out.any(axis=1), len(block_numbers))
        self.blocks.update(block_numbers[rows].tolist())


def require_unused(
    launch: Launch, memory: DeviceMemory, masked: MaskedLanes, run: Callable[..., None]
) -> None:
    """After a launch whose loads have been noted in `masked`. `run` runs it again."""
    blocks = np.array(sorted(masked.blocks))
    chosen = np.unique(blocks[np.linspace(0, len(blocks) - 1, MAX_BLOCKS_AGAIN).astype(np.int64)])

    def results(lines: frozenset[int], fill: int) -> Results:
        again = partial(run, only=chosen, masked=MaskedLanes(lines, fill))
        try:
            with memory.scratch():
                return stored_by(partial(again, find_faults=False, prints=False), memory)
        except KernelError:
            return {}

    with_zeros = results(masked.lines, 0)
    fill = next((fill for fill in FILLS if results(masked.lines, fill) != with_zeros), None)
    if fill is None:
        return
    loads = dict(_by_source_line(launch, masked.lines))
    to_blame = [quote for quote, lines in loads.items() if results(lines, fill) != with_zeros]
    element = first_difference(launch, with_zeros, results(masked.lines, fill))
    raise UninitializedError(
        f"{element or 'where the kernel reads or writes'} depends on lanes that a load's mask"
        " leaves out, whose values are undefined\n"
        + "".join(f"  {quote}\n" for quote in (to_blame or list(loads))[:3])
        + "Give the load an other= that does not change the result: 0.0 for a sum or a tl.dot,"
        ' -float("inf") for a maximum. A block pointer takes padding_option= instead. If those'
        " lanes should not be stored, mask the store too."
    )


def _by_source_line(launch: Launch, lines: frozenset[int]) -> Iterator[tuple[str, frozenset[int]]]:
    instructions = (i for function in launch.module.functions.values() for i in function.body)
    quotes = {i.ptx_line: launch.source.quote(i) for i in instructions if i.ptx_line in lines}
    for quote in dict.fromkeys(quotes.values()):
        yield quote, frozenset(line for line in quotes if quotes[line] == quote)
