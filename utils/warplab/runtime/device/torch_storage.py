"""PyTorch's storages in an emulated GPU's memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from warplab.emulator.memory.regions import NEVER_WRITTEN, Bytes, DeviceMemory, Region
from warplab.numba_bridge.tensors import read_storage, write_storage
from warplab.runtime.device.uninitialized_tensors import unset_bytes

# Not a device's own, because an autotuner tries its launches on another device.
_exposed: WeakKeyDictionary[Any, Region] = WeakKeyDictionary()
_lent: WeakKeyDictionary[Region, int] = WeakKeyDictionary()
"""The regions that DLPack has exported, each with the host's address of its first byte."""


def lend(region: Region, host: Bytes) -> None:
    _lent[region] = host.ctypes.data


def lent_memory(data: Bytes) -> Bytes | None:
    """If `data` was exported: the same part of its region, as a region's own padded row."""
    for region, first in _lent.items():
        if 0 <= (start := data.ctypes.data - first) <= region.size - data.size:
            return region.data[:, start : start + data.size // 16 * 16 + 16]
    return None


class TensorMemory:
    """A storage keeps one address for life, so that its views overlap and L2 can remember it.

    Its own bytes are the truth, since PyTorch may write to them between any two launches.
    """

    def __init__(self, memory: DeviceMemory, allocate: Callable[[int], Region]) -> None:
        self._memory, self._allocate = memory, allocate
        self._regions: WeakKeyDictionary[Any, Region] = WeakKeyDictionary()
        self._originals: list[WeakKeyDictionary[Any, Bytes]] = []
        self._watchers: list[WeakSet[Any]] = []

    def expose(self, storage: Any) -> int:
        """Its address. Any launch or copy may use the storage from now on, unasked."""
        if storage not in self._exposed_here():
            _exposed[storage] = self.stage_in(storage)
        return _exposed[storage].base

    def _exposed_here(self) -> dict[Any, Region]:
        """A storage that has been resized has moved, and its old address is no longer valid."""
        return {
            storage: region
            for storage, region in _exposed.items()
            if self._memory.find(region.base) is region and region.size == storage.nbytes()
        }

    def exposed(self) -> dict[Region, Bytes]:
        return {region: read_storage(storage) for storage, region in self._exposed_here().items()}

    @contextmanager
    def watching(self) -> Iterator[Callable[[Any], bool]]:
        """Gives a test of whether launches have had a storage, and have since left it as it was."""
        self._watchers.append(changed := WeakSet[Any]())
        try:
            yield lambda it: it in self._regions and it not in changed and it not in _exposed
        finally:
            self._watchers.pop()

    def stage_in(self, storage: Any) -> Region:
        if storage in _exposed:
            self._regions.update(self._exposed_here())
        data, region = read_storage(storage), self._regions.get(storage)
        if region is None or region.size != data.size:
            region = self._regions[storage] = self._allocate(data.size)
            if (same := lent_memory(data)) is not None:
                # With two copies, the stale one would be written back over the other.
                region.data = same
        # Not a write, which a scratch would save the old bytes of.
        region.data[0, : data.size] = data
        region.blank, region.marks = False, None
        return region

    def mark_unset(self, region: Region, tensor: Any) -> None:
        """After `stage_in`, so that a kernel that reads what torch.empty made is reported."""
        is_nan = tensor.is_floating_point() and tensor.element_size() in (2, 4)
        if (unset := unset_bytes(region.data[0, : region.size], is_nan)) is not None:
            region.marks = marks = np.zeros_like(region.data)
            marks[0, : region.size] = unset.view(np.uint8) * np.uint8(NEVER_WRITTEN)

    def storages(self) -> dict[int, Any]:
        """By the address of each one's allocation."""
        regions = {**self._regions, **self._exposed_here()}
        return {region.base: storage for storage, region in regions.items()}

    def stage_out(self, regions: Mapping[Any, Region]) -> None:
        """Only those that changed: a storage may be read-only, or share memory with another."""
        results = {storage: self._contents(region) for storage, region in regions.items()}
        changed = [s for s, data in results.items() if not np.array_equal(data, read_storage(s))]
        for watcher in self._watchers:
            watcher.update(changed)
        for storage in changed:
            for originals in self._originals:
                if storage not in originals:
                    originals[storage] = read_storage(storage).copy()
            write_storage(storage, results[storage])

    def _contents(self, region: Region) -> Bytes:
        held = region.data[0, : region.size]
        if region.marks is None:
            return held
        contents = self._memory.read(region.base, region.size)
        # By the pattern, the next launch will know what is still unset.
        if (unset := unset_bytes(held, is_nan=True)) is not None:
            np.copyto(contents, held, where=unset)
        return contents

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Undo, on leaving, what launches have written to tensors."""
        self._originals.append(WeakKeyDictionary())
        try:
            yield
        finally:
            for storage, data in list(self._originals.pop().items()):
                if storage.nbytes() == data.size:
                    write_storage(storage, data)
