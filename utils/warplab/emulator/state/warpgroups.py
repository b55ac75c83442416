"""How far each warp's wgmma instructions have got. A time is a position in `events`."""

import numpy as np

from warplab.emulator.lanes import Mask
from warplab.emulator.state.barriers import REMEMBERED_GROUPS
from warplab.ptx.program import Instruction


class Warpgroups:
    """Every array is [block, warp], and so is each `warps` argument."""

    def __init__(self, blocks: int, warps: int) -> None:
        self.events: list[Instruction | None] = [None]
        self.fenced = np.zeros((blocks, warps), np.int64)
        """The time of the last wgmma.fence."""
        self.finished = np.zeros((blocks, warps), np.int64)
        """Every product up to this time has been waited for."""
        self.commits = np.zeros((blocks, warps, REMEMBERED_GROUPS), np.int64)
        """The times of the commits, latest first."""
        self.registers = np.zeros((blocks, warps), np.int64)
        """What setmaxnreg has asked for."""

    def note(self, instruction: Instruction) -> int:
        self.events.append(instruction)
        return len(self.events) - 1

    def fence(self, instruction: Instruction, warps: Mask) -> None:
        self.fenced = np.where(warps, self.note(instruction), self.fenced)

    def commit(self, instruction: Instruction, warps: Mask) -> None:
        pushed = np.roll(self.commits, 1, axis=2)
        pushed[..., 0] = self.note(instruction)
        self.commits = np.where(warps[..., None], pushed, self.commits)

    def wait(self, pending: int, warps: Mask) -> None:
        if pending < REMEMBERED_GROUPS:
            self.finished = np.maximum(self.finished, self.commits[..., pending] * warps)

    def way_to_finish(self, time: int, block: int, warp: int) -> str:
        """What the product issued at `time` still needs, as a sentence."""
        later = int((self.commits[block, warp] > time).sum())
        if not later:
            return (
                "It is in no group yet, so no wait covers it: it needs wgmma.commit_group, and"
                " then wgmma.wait_group 0."
            )
        return (
            "wgmma.wait_group N leaves the latest N groups running, so this one needs"
            f" wgmma.wait_group {later - 1} first."
        )
