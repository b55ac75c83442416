"""The counts of a launch's longer blocks, apart from those of the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from warplab.emulator.lanes import Lanes

STANDS_OUT = 1.1
"""How many times the average cost the slowest block must have to be timed by itself."""
MUCH_SHORTER = 0.5
"""Blocks with at most this share of the others' cost would hide those in an average."""


class _Addable(Protocol):
    def plus(self, other: Self) -> Self: ...


Summed = TypeVar("Summed", bound=_Addable)


@dataclass(frozen=True)
class Part(Generic[Summed]):
    """Some of a launch's blocks."""

    counts: Summed
    blocks: float
    cost: float
    """Of them all, in rough cycles. It only ranks blocks, and is no prediction."""

    def plus(self, other: Part[Summed]) -> Part[Summed]:
        counts = self.counts.plus(other.counts)
        return Part(counts, self.blocks + other.blocks, self.cost + other.cost)

    @property
    def mean(self) -> float:
        return self.cost / self.blocks


@dataclass
class LongBlocks(Generic[Summed]):
    _by_cost: dict[int, Part[Summed]] = field(default_factory=dict)
    """By the cost's power of two."""
    _slowest: tuple[int, Part[Summed]] | None = None
    _costs: list[tuple[Lanes, Lanes]] = field(default_factory=list)

    def add(
        self,
        numbers: NDArray[np.int64],
        weights: Lanes,
        costs: Lanes,
        counted: Callable[[Lanes], Summed],
    ) -> None:
        """`counted` sums the counts of these blocks, with the weights that it is given."""
        self._costs.append((numbers, weights * costs))
        powers = np.frexp(costs)[1]
        for power in np.unique(powers).tolist():
            own = weights * (powers == power)
            part = Part(counted(own), float(own.sum()), float(own @ costs))
            earlier = self._by_cost.get(power)
            self._by_cost[power] = earlier.plus(part) if earlier else part
        top = int(costs.argmax())
        if not self._slowest or costs[top] > self._slowest[1].cost:
            alone = counted((np.arange(len(costs)) == top).astype(np.float64))
            self._slowest = int(numbers[top]), Part(alone, 1, float(costs[top]))

    def parts(self, wave: int) -> Iterator[tuple[Part[Summed], float]]:
        """Those that an average would hide, each with the share of the work done before it."""
        if not self._slowest:
            return
        ranked = [self._by_cost[power] for power in sorted(self._by_cost, reverse=True)]
        blocks, cost = sum(part.blocks for part in ranked), sum(part.cost for part in ranked)
        number, slowest = self._slowest
        if slowest.cost > STANDS_OUT * cost / blocks:
            # Blocks start in order, each when one of those before it has ended.
            before = math.fsum(
                each[numbers <= number - wave].sum() for numbers, each in self._costs
            )
            yield slowest, before / cost
        longer = ranked[0]
        for part in ranked[1:]:
            if longer.blocks >= 1.5 and ranked[-1].mean <= MUCH_SHORTER * longer.mean:
                yield longer, 0
            longer = longer.plus(part)
