"""From a trace's byte offsets to the cells of an array, and those to words."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from warplab.emulator.counters.trace import Sweep, TracedArray
from warplab.ptx.source import ArrayLabel
from warplab.wording import counted

Cells = NDArray[np.int64]
"""Positions in an array's row-major order, whatever its layout in memory; sorted, each once."""


def cells_used(array: TracedArray, sweeps: Sequence[Sweep], block: int, threads: slice) -> Cells:
    found = [np.empty(0, np.int64)]
    for sweep in sweeps:
        # A wide access covers several elements.
        within = np.arange(0, sweep.size, math.gcd(sweep.size, array.label.itemsize))
        offsets = np.add.outer(sweep.used_by(block, threads) - array.start, within).ravel()
        found.append(_cells_at(array.label, offsets))
    cells = np.sort(np.concatenate(found))
    return cells[np.diff(cells, prepend=-1) > 0]


def _cells_at(label: ArrayLabel, offsets: Cells) -> Cells:
    """Offsets that miss a view, and belong to another of the same allocation, are dropped."""
    if not label.strides:
        cells = offsets // label.itemsize
        return cells[(cells >= 0) & (cells < math.prod(label.shape))]
    axes = list(zip(label.shape, label.strides, strict=True))
    rest = offsets - sum(min(0, stride * (side - 1)) for side, stride in axes)
    cells, is_inside = np.zeros_like(rest), rest >= 0
    for axis in sorted(range(len(axes)), key=lambda axis: -abs(label.strides[axis])):
        side, stride = axes[axis]
        if stride and side > 1:
            index, rest = np.divmod(rest, abs(stride))
            is_inside &= index < side
            index = index if stride > 0 else side - 1 - index
            cells += index * math.prod(label.shape[axis + 1 :])
    return cells[is_inside & (rest < label.itemsize)]


def describe(label: ArrayLabel, cells: Cells) -> str:
    """As a NumPy slice if they are one, and otherwise by the slice around them."""
    if not len(cells):
        return ""
    shape, slices, size = label.shape or (1,), [], 1
    for side, indices in zip(shape, np.unravel_index(cells, shape), strict=True):
        used = np.flatnonzero(np.bincount(indices - indices.min())) + indices.min()
        first, last = int(used[0]), int(used[-1])
        step = int(np.gcd.reduce(used - first)) or 1
        size *= (last - first) // step + 1
        span = ":" if (first, last, step) == (0, side - 1, 1) else f"{first}:{last + 1}"
        slices.append(str(first) if first == last else span + f":{step}" * (step > 1))
    whole = f"{label.name}[{', '.join(slices)}]"
    return whole if size == len(cells) else f"{counted(len(cells), 'cell')} of {whole}"
