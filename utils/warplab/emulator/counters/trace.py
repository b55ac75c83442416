"""What a few of a launch's threads did, kept to be drawn. It is plain data, of bounded size."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from warplab.emulator.launch import Launch
from warplab.ptx.flow import Block
from warplab.ptx.program import SourceLine
from warplab.ptx.source import ArrayLabel


@dataclass(frozen=True)
class TracedArray:
    label: ArrayLabel
    space: str
    base: int
    """The address of its allocation, which other arguments may be views of too."""
    start: int
    """Where its first element lies in that."""


@dataclass(eq=False)
class Sweep:
    """Accesses that differ only by a shift that every thread shares, as a loop's mostly do."""

    base: int
    kind: str
    size: int
    blocks: list[int]
    offsets: NDArray[np.int64]
    """A row for each of `blocks`, or one for all. A thread that takes no part has -1."""
    shifts: set[int] = field(default_factory=lambda: {0})
    active: NDArray[np.uint8] | None = None
    """If `offsets` is an earlier sweep's: a bit for each of its threads that still takes part."""
    is_bulk: bool = False
    """TMA makes them for the whole block, so `offsets` has a column for each sector instead."""

    def row(self, block: int) -> NDArray[np.int64]:
        """Each thread's offset before any shift, or -1."""
        if block not in self.blocks:
            return np.full_like(self.offsets[0], -1)
        row = self.blocks.index(block) % len(self.offsets)
        if self.active is None:
            return np.asarray(self.offsets[row])
        return np.where(np.unpackbits(self.active[row]), self.offsets[row], -1)

    def used_by(self, block: int, threads: slice) -> NDArray[np.int64]:
        """The offsets at which these threads' accesses start."""
        row = self.row(block)[slice(0) if self.is_bulk and threads.stop else threads]
        return np.add.outer(np.unique(row[row >= 0]), np.array(list(self.shifts))).ravel()


@dataclass(eq=False)
class Stretch:
    """What a warp runs from one change of its active lanes to the next."""

    lanes: int
    """A bit for each."""
    last: Block
    runs: Counter[Block] = field(default_factory=Counter)
    """In the order in which they first ran."""


@dataclass(eq=False)
class WarpPath:
    """A warp, from the branch at which it splits to the end of the kernel."""

    block: int
    warp: int
    stretches: list[Stretch]
    is_cut: bool = False
    """Whether it went on for longer than was kept."""


@dataclass(eq=False)
class Trace:
    launch: Launch
    blocks_run: int = 0
    blocks: list[int] = field(default_factory=list)
    """Those whose accesses were followed."""
    cut: set[int] = field(default_factory=set)
    """Those among them whose later accesses found no room."""
    arrays: list[TracedArray] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    bytes_kept: int = 0
    paths: dict[SourceLine | None, WarpPath] = field(default_factory=dict)
    """For each line with a divergent branch, the first warp to split there, in any block."""
