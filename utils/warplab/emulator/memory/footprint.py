"""Exactly which bytes of global memory a launch or a copy touches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Extent:
    """The addresses from `low` up to `high`, or those of them that `used` marks."""

    low: int
    high: int
    used: NDArray[np.bool_] | None = None

    def first_shared(self, other: "Extent") -> int | None:
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low >= high:
            return None
        masks = [e.used[low - e.low : high - e.low] for e in (self, other) if e.used is not None]
        if not masks:
            return low
        both = masks[0] & masks[-1]
        return low + int(both.argmax()) if both.any() else None


class Footprint:
    def __init__(self) -> None:
        self._starts: dict[tuple[int, str, int], NDArray[np.bool_]] = {}
        self._bounds: dict[tuple[int, str, int], tuple[int, int]] = {}
        self.known: list[tuple[str, Extent]] = []
        """Extents that were worked out before, and count as noted."""

    @property
    def spanned_bytes(self) -> int:
        """What `extents` has to go through."""
        return sum(high - low for low, high in self._bounds.values())

    def note(self, base: int, size: int, kind: str, offsets: NDArray[np.int64], width: int) -> None:
        """Accesses of `width` bytes to the allocation of `size` at `base`. -1 is no offset."""
        offsets = offsets[offsets >= 0]
        if not offsets.size:
            return
        key = base, kind, width
        if key not in self._starts:
            self._starts[key] = np.zeros(size + width, bool)
        self._starts[key][offsets] = True
        low, high = self._bounds.get(key, (size, 0))
        self._bounds[key] = min(low, int(offsets.min())), max(high, int(offsets.max()) + width)

    def extents(self) -> list[tuple[str, Extent]]:
        """Each with its kind of access, and the stores first."""
        found = list(self.known)
        for (base, kind, width), (low, high) in self._bounds.items():
            used, reach = self._starts[base, kind, width][low:high].copy(), 1
            while reach < width:
                step = min(reach, width - reach)
                used[step:] |= used[:-step]
                reach += step
            found.append((kind, Extent(base + low, base + high, None if used.all() else used)))
        return sorted(found, key=lambda use: use[0] != "store")
