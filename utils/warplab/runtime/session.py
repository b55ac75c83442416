"""What one call of wl.setup() chose, and the mode that launches have at the moment."""

import numbers
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from warplab.errors import LaunchError
from warplab.hardware import GPU
from warplab.numba_bridge import driver
from warplab.numba_bridge.device import one_call_at_a_time
from warplab.runtime.device.call_site import quoting_the_call
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.kernel_call import geometry
from warplab.runtime.device.launch_profiler import LaunchProfiler
from warplab.runtime.device.wall_clock_warning import WallClockWarning
from warplab.runtime.launch_modes import (
    LaunchMode,
    LaunchRequest,
    ProfileOnEmulator,
    ProfileOnGPU,
    RunOnEmulator,
    RunOnGPU,
)


class Session:
    def __init__(self, gpu: GPU, device: EmulatedDevice | None = None) -> None:
        """With no `device`, launches go to the real GPU."""
        self.gpu, self._warning = gpu, WallClockWarning()
        self.mode: LaunchMode = RunOnEmulator(device, self._warning) if device else RunOnGPU(gpu)
        self.is_measuring = False
        self.patches: ExitStack | None = None
        """Of other libraries, if wl.setup() chose the emulator."""

    @property
    def device(self) -> EmulatedDevice | None:
        """None while the real GPU is in use."""
        mode = self.mode
        return mode.device if isinstance(mode, RunOnEmulator | ProfileOnEmulator) else None

    @property
    def profiler(self) -> LaunchProfiler | None:
        mode = self.mode
        return mode.profiler if isinstance(mode, ProfileOnEmulator | ProfileOnGPU) else None

    @property
    def is_emulated(self) -> bool:
        return self.device is not None

    @property
    def backend(self) -> str:
        return "emulator" if self.is_emulated else "gpu"

    def launch(self, request: LaunchRequest) -> None:
        with quoting_the_call(), one_call_at_a_time:
            grid, block = geometry(request.name, request.grid, request.block)
            shared = request.shared_bytes
            if not isinstance(shared, numbers.Integral) or shared < 0:
                raise LaunchError(f"dynamic shared memory cannot be {shared!r} bytes")
            self.mode.launch(request, grid, block)

    def in_mode(self, mode: LaunchMode) -> AbstractContextManager[None]:
        return self._setting("mode", mode)

    @contextmanager
    def using(self, device: EmulatedDevice) -> Iterator[None]:
        """Put another device behind numba.cuda for a while."""
        try:
            with self.in_mode(RunOnEmulator(device, self._warning)), driver.stand_in(device):
                yield
        finally:
            device.stream_races.abandon()

    @contextmanager
    def profiling(self, profiler: LaunchProfiler) -> Iterator[None]:
        if device := self.device:
            with self.in_mode(ProfileOnEmulator(device, profiler)), device.profiling(profiler):
                yield
        else:
            with self.in_mode(ProfileOnGPU(self.gpu, profiler)):
                yield

    def measuring(self) -> AbstractContextManager[None]:
        """A launch that the real GPU cannot run raises CannotMeasure, and is not emulated."""
        return self._setting("is_measuring", True)

    def describing(self, gpu: GPU) -> AbstractContextManager[None]:
        """Give other figures for the GPU in use, to `wl.current_gpu` and to new recordings."""
        return self._setting("gpu", gpu)

    @contextmanager
    def _setting(self, name: str, value: object) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)
