"""A program's allocations: where they lie, and what a pointer into one, or near one, means.

Device memory has addresses that the process has not mapped, so the host crashes on it as it would
beside a GPU. Pinned and managed memory is mapped into the process at its emulated address.
"""

import bisect
import ctypes
import mmap
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from warplab.emulator.memory.regions import HOST_WINDOWS, WINDOW, Bytes, Region, window_of
from warplab.errors import LaunchError, UnsupportedError
from warplab.runtime.cudart.host_lines import HostLine, libc
from warplab.runtime.device.emulated import EmulatedDevice

DEVICE, MANAGED, PINNED, REGISTERED = "device", "managed", "pinned", "registered"
REMEMBERED_FREES = 20_000
_MAP_FIXED_NOREPLACE = 0x100000
# There are only 1,024 windows for the host. When few are left, small allocations share one.
_FEW_WINDOWS, _SHARED_BYTES, _ALIGNMENT = 256, 4 << 20, 256

libc.mmap.restype = ctypes.c_int64
libc.mmap.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_int] * 3 + [ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_int64] * 2


def host_bytes(address: int, size: int) -> Bytes:
    """A view of the program's own memory."""
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)


@dataclass(eq=False)
class Allocation:
    kind: str
    address: int
    size: int
    made_by: str
    line: HostLine
    region: Region | None
    """For registered memory, the device's own mapping of it, once the program has asked for one."""
    flags: int = 0
    freed: HostLine | None = None
    advice: dict[str, tuple[range, int]] = field(default_factory=dict)
    """For managed memory: the addresses and the place of the latest hint of each kind."""
    pool: Any = None

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def history(self) -> str:
        """Indented lines, each after a line break."""
        steps = {"allocated": self.line, "freed": self.freed or ""}
        return "".join(f"\n  {step} at {line}" for step, line in steps.items() if str(line))


class Allocations:
    def __init__(self) -> None:
        self.live: dict[int, Allocation] = {}
        self.registered: dict[int, Allocation] = {}
        self._freed: dict[int, Allocation] = {}
        self._sharing: dict[int, list[Allocation]] = {}
        """By window, those that share one. They stay listed when they are freed."""

    @cached_property
    def _host_windows(self) -> deque[int]:
        """Free ones, with the most recently used last, so that a stale pointer stays invalid."""
        maps = Path("/proc/self/maps").read_bytes().splitlines()
        taken = {window_of(int(line.partition(b"-")[0], 16)) // WINDOW for line in maps}
        return deque(n * WINDOW for n in HOST_WINDOWS if taken.isdisjoint((n - 1, n, n + 1)))

    def allocate(
        self, device: EmulatedDevice, kind: str, size: int, made_by: str, line: HostLine
    ) -> Allocation:
        """Raises a LaunchError if it does not fit."""
        if kind == DEVICE:
            region = device.allocate(size)
        elif len(self._host_windows) > _FEW_WINDOWS or size > _SHARED_BYTES // 4:
            region = self._map(device, size)
        else:
            return self._share(device, Allocation(kind, 0, size, made_by, line, None))
        self.live[region.base] = Allocation(kind, region.base, size, made_by, line, region)
        return self.live[region.base]

    def _map(self, device: EmulatedDevice, size: int) -> Region:
        if not self._host_windows:
            raise UnsupportedError(
                "the emulator has no room for more separate allocations of pinned or managed"
                " memory. Use fewer that are larger."
            )
        base, padded = self._host_windows[0], size // 16 * 16 + 16
        access = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED_NOREPLACE
        if size >= WINDOW // 2 or libc.mmap(base, padded, access, flags, -1, 0) != base:
            raise LaunchError(f"this machine cannot give {size / 2**30:,.1f} GiB of memory.")
        self._freed.pop(self._host_windows.popleft(), None)
        region = Region("global", base, size, host_bytes(base, padded).reshape(1, -1))
        device.memory.regions[base] = region
        return region

    def _share(self, device: EmulatedDevice, new: Allocation) -> Allocation:
        last = next(reversed(self._sharing.values()))[-1] if self._sharing else None
        new.address = (last.end // _ALIGNMENT + 1) * _ALIGNMENT if last else 0
        if last and new.end <= window_of(last.address) + _SHARED_BYTES:
            new.region = last.region
        else:
            new.region = self._map(device, _SHARED_BYTES)
            new.address = new.region.base
        self._sharing.setdefault(window_of(new.address), []).append(new)
        self.live[new.address] = new
        return new

    def is_alone(self, allocation: Allocation) -> bool:
        """Whether nothing else lies in its last page."""
        return allocation.kind != REGISTERED and window_of(allocation.address) not in self._sharing

    def release(self, device: EmulatedDevice, allocation: Allocation, line: HostLine) -> None:
        del self.live[allocation.address]
        allocation.freed = line
        if not self.is_alone(allocation):
            return
        region, allocation.region = allocation.region, None
        assert region is not None
        device.memory.regions.pop(region.base, None)
        if allocation.kind != DEVICE:
            libc.munmap(region.base, region.data.size)
            # A profile may still hold the region.
            region.data = np.broadcast_to(np.uint8(0), region.data.shape)
            self._host_windows.append(region.base)
        self._freed[region.base] = allocation
        if len(self._freed) > REMEMBERED_FREES:
            del self._freed[next(iter(self._freed))]

    @contextmanager
    def on_copies(self) -> Iterator[None]:
        """For a launch beside other threads of the host, whose writes it must not undo.

        The emulator saves and restores whole pages. So it gets copies of the pinned and managed
        memory, and only the bytes that it changes are written back.
        """
        regions = {each.region for each in self.live.values() if each.kind != DEVICE}
        held = [(region, region.data, region.data.copy()) for region in filter(None, regions)]
        for region, _, before in held:
            region.data = before.copy()
        try:
            yield
        finally:
            for region, shared, before in held:
                np.copyto(shared, region.data, where=region.data != before)
                region.data = shared

    def near(self, address: int) -> Allocation | None:
        """The one that a pointer came from, even if it is freed or the pointer has left it."""
        window = window_of(address)
        if sharing := self._sharing.get(window):
            position = bisect.bisect(sharing, address, key=lambda each: each.address)
            return sharing[max(position - 1, 0)]
        if found := self.live.get(window) or self._freed.get(window):
            return found
        for each in self.registered.values():
            if each.address <= address < each.end or (each.region and each.region.base == window):
                return each
        return None
