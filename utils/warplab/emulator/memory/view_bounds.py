"""The bounds of arguments that are only part of their allocation."""

import math
from functools import lru_cache

import numpy as np

from warplab.emulator.analysis.dependence import feeding
from warplab.emulator.lanes import Lanes, Mask
from warplab.emulator.launch import Launch
from warplab.emulator.memory.regions import DeviceMemory, window_of
from warplab.ptx.program import Function, Instruction, names_in
from warplab.ptx.source import ArrayLabel


def _extent(address: int, label: ArrayLabel) -> range:
    last = [stride * (side - 1) for stride, side in zip(label.strides, label.shape, strict=False)]
    if not last:
        return range(address, address + math.prod(label.shape) * label.itemsize)
    low, high = sum(min(step, 0) for step in last), sum(max(step, 0) for step in last)
    return range(address + low, address + high + label.itemsize)


def _gapped_axes(label: ArrayLabel) -> list[tuple[int, int]]:
    """Strides and sides, the largest stride first. Empty with no gaps, or if elements overlap."""
    pairs = zip(label.strides, label.shape, strict=False)
    axes = sorted((abs(stride), side) for stride, side in pairs if stride and side > 1)
    span, has_gaps = label.itemsize, False
    for stride, side in axes:
        if stride < span:
            return []
        span, has_gaps = span + stride * (side - 1), has_gaps or stride > span
    return axes[::-1] if has_gaps else []


def in_gap(label: ArrayLabel, offsets: Lanes) -> Mask:
    """For offsets from the lowest address of a view that has gaps."""
    outside = np.zeros(offsets.shape, bool)
    for stride, side in _gapped_axes(label):
        index, offsets = np.divmod(offsets, stride)
        outside |= index >= side
    return outside | (offsets >= label.itemsize)


@lru_cache(maxsize=4096)
def _origins(kernel: Function, access: Instruction) -> frozenset[str]:
    return feeding(kernel, (name for address in access.addresses for name in names_in(address)))


class ArraySlices:
    def __init__(self, launch: Launch, memory: DeviceMemory) -> None:
        self._kernel = launch.kernel
        self._known: dict[tuple[Instruction, int], tuple[int, range] | None] = {}
        self._pointers: dict[str, int] = {}
        self._extents: dict[int, range] = {}
        self.gapped: dict[range, ArrayLabel] = {}
        """By their extents, the views with gaps that no other argument reaches into."""
        self.windows: set[int] = set()
        """The allocations of which some argument is a slice."""
        for parameter, argument in zip(self._kernel.parameters, launch.arguments, strict=True):
            address = int.from_bytes(argument, "little") if len(argument) == 8 else 0
            if not (region := memory.find(address)):
                continue
            self._pointers[parameter.name] = address
            self._extents[address] = whole = range(region.base, region.base + region.size)
            # Of two views that start at one address, only the first has a label.
            label = launch.arrays.get(address)
            if label and label.itemsize and launch.arguments.count(argument) == 1:
                self._extents[address] = _extent(address, label)
            if self._extents[address] != whole:
                self.windows.add(region.base)
        for address, extent in self._extents.items():
            label = launch.arrays.get(address)
            if label and _gapped_axes(label) and self._is_alone(address):
                self.gapped[extent] = label
                self.windows.add(window_of(address))

    def _is_alone(self, address: int) -> bool:
        own = self._extents[address]
        extents = (self._extents[pointer] for pointer in self._pointers.values())
        return sum(own.start < other.stop and other.start < own.stop for other in extents) == 1

    def bounds(self, access: Instruction, window: int) -> tuple[int, range] | None:
        """The first argument that the access's address may come from, and what those span."""
        if (access, window) not in self._known:
            is_own = access in self._kernel.body
            sources = [
                address
                for name, address in self._pointers.items()
                if window_of(address) == window
                and (not is_own or name in _origins(self._kernel, access))
            ]
            self._known[access, window] = (sources[0], self._hull(sources)) if sources else None
        return self._known[access, window]

    def _hull(self, addresses: list[int]) -> range:
        extents = [self._extents[address] for address in addresses]
        return range(min(each.start for each in extents), max(each.stop for each in extents))
