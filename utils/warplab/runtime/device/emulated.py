"""An emulated GPU: its memory, its clock, and the launches that it runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import numpy as np

from warplab.compiler.cpp_faults import explain
from warplab.compiler.kernel import CompiledKernel
from warplab.emulator.memory.footprint import Extent, Footprint
from warplab.emulator.memory.regions import Bytes, DeviceMemory, Region, window_of
from warplab.errors import KernelError, LaunchError
from warplab.hardware import GPU
from warplab.model.locality import L2
from warplab.runtime.device.clock import FIRST_LAUNCH_SECONDS, SMS, TO_DEVICE, TO_HOST, Clock
from warplab.runtime.device.emulation import LaunchProfile, profile_call, run_in_full
from warplab.runtime.device.kernel_call import KernelCall
from warplab.runtime.device.launch_profiler import LaunchProfiler
from warplab.runtime.device.stream_races import StreamRaceCheck
from warplab.runtime.device.torch_storage import TensorMemory, lend
from warplab.runtime.sanitizer.watching import watching

# Not a device's own, because arrays stay valid from one emulated GPU to the next.
_mapped: WeakKeyDictionary[Region, Bytes] = WeakKeyDictionary()
_pinned: "WeakSet[Pin]" = WeakSet()


@dataclass(eq=False)
class Pin:
    """Host memory that is page-locked for as long as this is kept."""

    addresses: range


def _use(kind: str, address: int, size: int) -> tuple[str, Extent]:
    return kind, Extent(address, address + size)


class EmulatedDevice:
    foreign_array = (
        "{name} is not in the emulated GPU's memory."
        " If it was made before wl.setup() switched backend, make it again"
    )

    def __init__(
        self,
        gpu: GPU,
        memory: DeviceMemory | None = None,
        clock: Clock | None = None,
        profiler: LaunchProfiler | None = None,
    ) -> None:
        self.gpu = gpu
        self.memory = memory or DeviceMemory()
        self.tensors = TensorMemory(self.memory, self.allocate)
        self.clock = clock or Clock(gpu.name)
        self.stream_races = StreamRaceCheck(self.clock.order)
        self.profiler = profiler
        self._overwritten: list[dict[tuple[int, int], tuple[Bytes, Bytes]]] = []
        """For each scratch: the NumPy arrays that launches have changed, and what they held."""
        self.runner: Callable[[EmulatedDevice, KernelCall], None] | None = None
        """If set, it runs and times the launches that are not part of a `wl.profile`."""
        self.l2, self._is_within = L2(gpu), False
        self._loaded: WeakValueDictionary[int, CompiledKernel] = WeakValueDictionary()

    def free_bytes(self) -> int:
        in_use = sum(region.size for region in self.memory.regions.values())
        return int(self.gpu.dram_gb * 2**30) - in_use

    def allocate(self, size: int) -> Region:
        if size > (free := self.free_bytes()):
            raise LaunchError(
                f"an array of {size / 2**30:.1f} GiB does not fit: the {self.gpu.name} has"
                f" {self.gpu.dram_gb} GiB, and {self.gpu.dram_gb - free / 2**30:.1f} are in use."
            )
        # With room at the end, so that a part that is lent is padded like the whole.
        region = self.memory.allocate(size + 16)
        region.size = size
        return region

    def map(self, host: Bytes) -> Region:
        """Device memory that always holds the same as `host`, whichever is written."""
        region = self.allocate(host.size)
        _mapped[region] = host
        return region

    def unmap(self, region: Region) -> None:
        """At once, since the host may free its memory while something still holds the region."""
        del _mapped[region], self.memory.regions[region.base]

    @contextmanager
    def _coherent(self, *addresses: int) -> Iterator[None]:
        """Keep mapped memory in step around a use of `addresses`, or of any if none is given."""
        shared = {**_mapped, **self.tensors.exposed()}
        regions = map(self.memory.find, addresses or [region.base for region in shared])
        pairs = [(region, shared[region]) for region in regions if region and region in shared]
        copies = [host.copy() for _, host in pairs]
        for (region, _), before in zip(pairs, copies, strict=True):
            self.memory.write(region.base, before)
        try:
            yield
        finally:
            # Only what has changed, since another thread may have written to the rest.
            for (region, host), before in zip(pairs, copies, strict=True):
                after = region.data[0, : region.size]
                np.copyto(host, after, where=after != before)

    def lend(self, address: int, size: int) -> Bytes:
        """Memory that the host may use directly from now on, once all work so far has ended."""
        self.expose()
        self.clock.order.synchronize()
        if self.profiler:
            self.profiler.note_copy(None, window_of(address))
        # Nothing will see the host's writes, so these bytes must count as set.
        with self._coherent(address):
            self.memory.write(address, self.memory.read(address, size))
        region = self.memory.regions[window_of(address)]
        host = {**_mapped, **self.tensors.exposed()}.get(region, region.data[0])
        region.version = None
        lend(region, host)
        return host[address - region.base :][:size]

    def pin(self, address: int, size: int) -> Pin:
        _pinned.add(pin := Pin(range(address, address + size)))
        return pin

    def is_pinned(self, address: int) -> bool:
        return any(address in pin.addresses for pin in _pinned)

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Undo, on leaving, every write to its memory, and a launch's to the host's."""
        saved = [(host, host.copy()) for host in {**_mapped, **self.tensors.exposed()}.values()]
        self._overwritten.append({})
        try:
            with self.memory.scratch(), self.tensors.scratch():
                yield
        finally:
            for host, before in [*reversed(self._overwritten.pop().values()), *saved]:
                host[:] = before

    @contextmanager
    def profiling(self, profiler: LaunchProfiler) -> Iterator[None]:
        before, self.profiler = self.profiler, profiler
        try:
            yield
        finally:
            self.profiler = before

    @contextmanager
    def launching_through(
        self, runner: "Callable[[EmulatedDevice, KernelCall], None]"
    ) -> Iterator[None]:
        before, self.runner = self.runner, runner
        try:
            yield
        finally:
            self.runner = before

    @contextmanager
    def within(self) -> Iterator[None]:
        """Copies to and from the host that stand in for work on the device, and are timed so."""
        before, self._is_within = self._is_within, True
        try:
            yield
        finally:
            self._is_within = before

    def upload(self, address: int, data: Bytes, stream: int) -> None:
        self.stream_races.use_host(stream, data, "load")
        name = "a fill" if self._is_within else "a copy to the device"
        operation = self.stream_races.queue(name, stream, [_use("store", address, data.size)])
        with self._coherent(address):
            self.memory.write(address, data)
        self._transfer(data.size, stream, TO_DEVICE, data.ctypes.data)
        if operation and self._copies_in_background(data):
            self.stream_races.keep_in_flight(operation, data, "load")
        elif stream == 0 and not self._is_within:
            self.clock.order.synchronize()

    def download_into(self, host: Bytes, address: int, stream: int) -> None:
        self.stream_races.use_host(stream, host, "store")
        uses = [_use("load", address, host.size)]
        operation = self.stream_races.queue("a copy to the host", stream, uses)
        profiler = self.profiler
        was_misled = bool(profiler and profiler.host_is_misled)
        host[:] = self.download(address, host.size, stream, host.ctypes.data)
        if operation and self._copies_in_background(host):
            on_arrival = None
            if profiler and profiler.host_is_misled and not was_misled:
                # A sample's unfinished results cannot mislead the host before they arrive.
                profiler.host_is_misled = False
                on_arrival = partial(profiler.note_copy, None, window_of(address))
            self.stream_races.keep_in_flight(operation, host, "store", on_arrival)
        else:
            self.clock.order.synchronize(stream)

    def _copies_in_background(self, host: Bytes) -> bool:
        """Mapped memory is left out, since it is rewritten around every launch."""
        return self.is_pinned(host.ctypes.data) and not any(
            np.may_share_memory(host, mapped) for mapped in _mapped.values()
        )

    def download(self, address: int, size: int, stream: int, host_address: int = 0) -> Bytes:
        if self.profiler:
            self.profiler.note_copy(None, window_of(address))
        self._transfer(size, stream, TO_HOST, host_address)
        with self._coherent(address):
            return self.memory.read(address, size)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        uses = [_use("load", source, size), _use("store", destination, size)]
        self.stream_races.queue("a copy within the device", stream, uses)
        if self.profiler:
            self.profiler.note_copy(window_of(destination), window_of(source))
        with self._coherent(destination, source):
            self.memory.copy(destination, source, size)
        self._transfer(2 * size, stream, SMS, 0)

    def _transfer(self, size: int, stream: int, engine: str, host_address: int) -> None:
        self.time_copy(size, stream, engine, self.is_pinned(host_address), waits=stream == 0)

    def time_copy(self, size: int, stream: int, engine: str, is_pinned: bool, waits: bool) -> None:
        gpu, l2 = (self.profiler.gpu, self.profiler.l2) if self.profiler else (self.gpu, self.l2)
        l2.make_room(size)
        if engine == SMS or self._is_within:
            self.clock.queue(stream, size / (gpu.dram_gbps * 1e9))
        else:
            self.clock.transfer(stream, size, engine, is_pinned, gpu, waits)

    def expose(self) -> None:
        """Another library has asked for the address of one of this device's arrays."""

    def retire(self) -> None:
        """wl.setup() is about to put another device in its place."""
        self.stream_races.abandon()

    def stage_in(self, data: Bytes, stream: int) -> Region:
        """A device copy of a host array that was passed straight to a launch."""
        region = self.allocate(data.size)
        if self.profiler:
            self.stream_races.use_host(stream, data, "load")
            # A profile leaves these copies out, as wl.bench does.
            self.memory.write(region.base, data)
            self.profiler.note_staged(region.base, data)
        else:
            self.upload(region.base, data, stream)
        return region

    def stage_out(self, region: Region, data: Bytes, stream: int) -> None:
        self.clock.order.synchronize(stream)
        results = self.memory.read(region.base, data.size)
        for saved in self._overwritten:
            if (key := (data.ctypes.data, data.size)) not in saved and (results != data).any():
                saved[key] = data, data.copy()
        np.copyto(data, results)
        if not self.profiler:
            self._transfer(data.size, stream, TO_HOST, data.ctypes.data)

    def _load(self, kernel: CompiledKernel) -> None:
        """By identity, since a kernel that is defined again is compiled again."""
        if id(kernel) not in self._loaded and self.clock.is_read_by_host and not self.profiler:
            self.clock.occupy_host(FIRST_LAUNCH_SECONDS)
        self._loaded[id(kernel)] = kernel

    def launch(self, call: KernelCall) -> None:
        with watching(call.kernel, is_profiled=self.profiler is not None):
            try:
                self._run(call)
            except KernelError as fault:
                explain(fault, call.kernel)
                raise

    def _run(self, call: KernelCall) -> None:
        self._load(call.kernel)
        with self._coherent(), self._checking_streams(call):
            if self.profiler:
                mapped = {region.base: host for region, host in _mapped.items()}
                profile = self.profiler.profile(call, self.memory, mapped, self.tensors.storages())
                self.queue_launch(call, profile)
                return
            if self.runner:
                self.runner(self, call)
                return
            if self.clock.times_launches:
                # The full run reports any fault.
                with self.memory.scratch(), suppress(KernelError):
                    profile = profile_call(
                        call, self.memory, self.gpu, self.l2, sample=True, prints=False
                    )
                    self.queue_launch(call, profile)
            run_in_full(call.on(self.gpu), self.memory)

    @contextmanager
    def _checking_streams(self, call: KernelCall) -> Iterator[None]:
        is_checked = call.stream or self.stream_races.checks_default_stream
        footprint = self.memory.footprint = Footprint() if is_checked else None
        try:
            yield
        finally:
            self.memory.footprint = None
        uses = footprint.extents() if footprint else []
        self.stream_races.queue(f"the kernel {call.kernel.name}", call.stream, uses, call.arrays)

    def queue_launch(self, call: KernelCall, profile: LaunchProfile) -> None:
        """A launch of few blocks leaves SMs, and perhaps some bandwidth, to other streams."""
        seconds = profile.predicted.seconds
        share = max(profile.demand.blocks / profile.gpu.sms, max(profile.busy.values()) / seconds)
        self.clock.queue(call.stream, seconds, SMS, min(1, share), profile.name)

    def run_one_thread(self, kernel: CompiledKernel, arguments: Sequence[bytes]) -> None:
        """For the housekeeping of Numba's runtime, which is neither recorded nor timed."""
        call = KernelCall(kernel, (1, 1, 1), (1, 1, 1), 0, tuple(arguments), {})
        with self._coherent():
            run_in_full(call, self.memory)
