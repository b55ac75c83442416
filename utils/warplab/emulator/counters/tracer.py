"""Fill a Trace as a batch runs. Tracing never affects the run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from warplab.emulator.counters.trace import Stretch, Sweep, Trace, TracedArray, WarpPath
from warplab.emulator.jit import cached_njit
from warplab.emulator.lanes import Lanes, Mask, any_lane, first_of
from warplab.emulator.launch import Launch
from warplab.emulator.memory.regions import Region, window_of
from warplab.hardware import WARP_SIZE
from warplab.ptx.flow import Block
from warplab.ptx.program import Instruction
from warplab.ptx.source import ArrayLabel

MAX_BLOCKS, MAX_THREADS = 64, 32_768
MAX_BYTES = 4 << 20
"""Past this only the first block is followed, and past twice this none."""
BYTES_PER_SWEEP, BYTES_PER_SHIFT = 512, 96
MAX_PATHS, MAX_STRETCHES = 32, 500
_NO_SHIFT = -(2**62)


def choose_blocks(launch: Launch, numbers: NDArray[np.int64]) -> list[int]:
    """All that run if they are few. Otherwise the middle, the last, and a corner of the grid."""
    room = min(MAX_BLOCKS, MAX_THREADS // launch.threads)
    if len(numbers) <= room:
        return numbers.tolist()
    # Few will do once some are missing anyway.
    distance = np.max(np.unravel_index(numbers, launch.grid[::-1]), axis=0)
    corner = numbers[np.argsort(distance, kind="stable")]
    x, y, z = (side // 2 for side in launch.grid)
    middle = numbers[numbers >= (z * launch.grid[1] + y) * launch.grid[0] + x][:1]
    return sorted({*corner[: room // 4].tolist(), *middle.tolist(), int(numbers[-1])})


@cached_njit()
def _shift(offsets: Lanes, rows: Lanes, earlier: Lanes) -> int:
    """What was added to `earlier` to give these rows of `offsets`, if it is the same for all."""
    if len(earlier) != (1 if len(offsets) == 1 else len(rows)):
        return _NO_SHIFT
    if earlier.shape[1] != offsets.shape[1]:
        return _NO_SHIFT
    shift, differs = _NO_SHIFT, 0
    for number in range(len(earlier)):
        new, old = offsets[rows[number] % len(offsets)], earlier[number]
        thread = 0
        while shift == _NO_SHIFT and thread < len(old):
            if old[thread] >= 0:
                shift = new[thread] - old[thread]
            thread += 1
        for thread in range(len(old)):
            now, before = new[thread], old[thread]
            differs |= (now - before - shift) & ~(before >> 63) | (now ^ before) >> 63
    if differs:
        return _NO_SHIFT
    return 0 if shift == _NO_SHIFT else shift


class _OpenSweep(NamedTuple):
    sweep: Sweep
    offsets: Lanes
    """The sweep's, with -1 for the threads that have dropped out."""


class AccessTracer:
    def __init__(
        self, trace: Trace, numbers: NDArray[np.int64], labels: Mapping[int, ArrayLabel]
    ) -> None:
        self.trace, self.labels = trace, labels
        self.rows = np.flatnonzero(np.isin(numbers, trace.blocks))
        self.blocks: list[int] = numbers[self.rows].tolist()
        self.latest: dict[tuple[object, int], _OpenSweep] = {}
        """For each instruction, and for each kind of access, in each allocation."""
        self._keep_within_bounds()

    def access(
        self, instruction: Instruction, kind: str, region: Region, offsets: Lanes, size: int
    ) -> None:
        if not self.blocks:
            return
        own, alike = (instruction, region.base), ((kind, size), region.base)
        if (mine := self.latest.get(own)) and self._extend(mine, offsets):
            return
        # The copies of an access in an unrolled loop share a sweep.
        latest = self.latest.get(alike)
        if not (latest and self._extend(latest, offsets)):
            self._name_arrays(region, size)
            rows = offsets.copy() if len(offsets) == 1 else offsets[self.rows]
            if not (latest := self._narrowed(mine or latest, rows)):
                sweep = Sweep(region.base, kind, size, self.blocks, rows)
                sweep.is_bulk = "bulk" in instruction.modifiers
                latest = _OpenSweep(sweep, rows)
                self.trace.bytes_kept += rows.nbytes
            self.trace.sweeps.append(latest.sweep)
            self.trace.bytes_kept += BYTES_PER_SWEEP
        self.latest[own] = self.latest[alike] = latest
        self._keep_within_bounds()

    def _narrowed(self, earlier: _OpenSweep | None, rows: Lanes) -> _OpenSweep | None:
        """A sweep of some of an earlier one's threads, as when they leave a loop one by one."""
        if not earlier or earlier.sweep.blocks is not self.blocks:
            return None
        sweep, active = earlier.sweep, rows >= 0
        if rows.shape != sweep.offsets.shape:
            return None
        remaining = np.where(active, sweep.offsets, -1)
        if (shift := _shift(rows, np.arange(len(rows)), remaining)) == _NO_SHIFT:
            return None
        bits = np.packbits(active, axis=1)
        self.trace.bytes_kept += bits.nbytes
        return _OpenSweep(replace(sweep, shifts={shift}, active=bits), remaining)

    def _extend(self, earlier: _OpenSweep, offsets: Lanes) -> bool:
        sweep = earlier.sweep
        if sweep.blocks is not self.blocks:
            return False
        if (shift := _shift(offsets, self.rows, earlier.offsets)) == _NO_SHIFT:
            return False
        if shift not in sweep.shifts:
            sweep.shifts.add(shift)
            self.trace.bytes_kept += BYTES_PER_SHIFT
            self._keep_within_bounds()
        return True

    def _keep_within_bounds(self) -> None:
        trace = self.trace
        if trace.bytes_kept > MAX_BYTES:
            keep = int(trace.bytes_kept <= 2 * MAX_BYTES and trace.blocks[0] in self.blocks)
            if keep < len(self.blocks):
                trace.cut.update(self.blocks[keep:])
                self.rows, self.blocks = self.rows[:keep], self.blocks[:keep]

    def _name_arrays(self, region: Region, size: int) -> None:
        trace, base = self.trace, region.base
        if any(array.base == base for array in trace.arrays):
            return
        arguments = trace.launch.arrays.items()
        labels = {at - base: label for at, label in arguments if window_of(at) == base}
        labels = labels or {0: self.labels.get(base) or ArrayLabel(f"{region.space} memory")}
        for start, label in labels.items():
            if not label.itemsize:
                label = ArrayLabel(label.name, (region.size // size,), size)
            trace.arrays.append(TracedArray(label, region.space, base, start))


class _Follower:
    def __init__(self, path: WarpPath, row: int) -> None:
        self.path, self.row = path, row
        self._mask: Mask | None = None
        self._lanes = 0

    def step(self, block: Block, mask: Mask) -> None:
        path = self.path
        if mask is not self._mask:
            first = path.warp * WARP_SIZE
            active = mask[self.row % len(mask), first : first + WARP_SIZE]
            self._mask = mask
            self._lanes = int.from_bytes(np.packbits(active, bitorder="little").tobytes(), "little")
        if not self._lanes:
            return
        if path.stretches and (stretch := path.stretches[-1]).lanes == self._lanes:
            stretch.runs[block] += 1
            stretch.last = block
        elif len(path.stretches) < MAX_STRETCHES:
            path.stretches.append(Stretch(self._lanes, block, Counter([block])))
        else:
            path.is_cut = True


class BranchTracer:
    def __init__(self, trace: Trace, numbers: NDArray[np.int64]) -> None:
        self.trace, self.numbers = trace, numbers
        self.followers: list[_Follower] = []

    def step(self, block: Block, mask: Mask) -> None:
        for follower in self.followers:
            follower.step(block, mask)
            if follower.path.is_cut:
                self.followers = [other for other in self.followers if other is not follower]

    def branch(self, block: Block, jump: Instruction, mask: Mask, taken: Mask) -> None:
        """Of the threads in `mask`, which have just run `block`, `taken` go one way."""
        paths, line = self.trace.paths, self.trace.launch.source.line_of(jump)
        if line in paths or len(paths) == MAX_PATHS:
            return
        if (split := any_lane(taken) & any_lane(mask & ~taken)).any():
            row, warp = first_of(split)
            paths[line] = WarpPath(int(self.numbers[row]), warp, [])
            self.followers.append(_Follower(paths[line], row))
            self.followers[-1].step(block, mask)
