"""Threads that are at the same place in a program."""

from __future__ import annotations

from dataclasses import dataclass, field

from warplab.emulator.lanes import Mask, compact
from warplab.emulator.scheduler.decode import DecodedBlock
from warplab.emulator.state.frames import Frame
from warplab.ptx.effects import read_by

Position = tuple[int, ...]
"""The calls that lead to a block, then its index. Earlier code sorts first."""


@dataclass(eq=False)
class Activation:
    """A frame, and how it was called."""

    frame: Frame
    codes: list[DecodedBlock]
    path: Position = ()
    caller: Activation | None = None
    call: DecodedBlock | None = None
    callees: dict[Position, Activation] = field(default_factory=dict)


@dataclass
class ThreadGroup:
    activation: Activation
    code: DecodedBlock
    mask: Mask

    @property
    def position(self) -> Position:
        return (*self.activation.path, self.code.block.index)

    def needs(self, activation: Activation, is_waiting: bool) -> frozenset[str]:
        """The registers of `activation` that these threads will read again."""
        if self.activation is activation:
            block, last = self.code.block, self.code.last
            if not is_waiting or last is None:
                return block.live_in
            return block.live_out.union(read_by(last))
        inner = self.activation
        while inner.caller and inner.call:
            if inner.caller is activation:
                return inner.call.block.live_out
            inner = inner.caller
        return frozenset()


def join(groups: dict[Position, ThreadGroup], arriving: ThreadGroup) -> None:
    if present := groups.get(position := arriving.position):
        present.mask = compact(present.mask | arriving.mask)
    else:
        groups[position] = arriving
