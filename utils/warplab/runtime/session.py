"""Which backend is in use, and where a launch goes."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol
from unittest.mock import patch

from warplab.compiler.kernel import CompiledKernel
from warplab.errors import KernelError, LaunchError
from warplab.hardware import GPU
from warplab.hardware.gpus import Capability
from warplab.numba_bridge import driver
from warplab.numba_bridge.compatibility import as_driver_error
from warplab.numba_bridge.device import one_call_at_a_time
from warplab.numba_bridge.launches import Stage
from warplab.runtime.compile_targets import compile_for
from warplab.runtime.device.call_site import add_calling_line
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.kernel_call import KernelCall, check_resources, geometry, stream_number
from warplab.runtime.device.launch_profiler import LaunchProfiler
from warplab.runtime.device.staging import Staging
from warplab.runtime.device.wall_clock_warning import WallClockWarning


class CannotMeasure(Exception):
    """The emulator has to run a launch that was to be timed. The message says why."""


class LaunchRequest(Protocol):
    """A launch as it was written, in Numba, CUDA C++ or Triton."""

    @property
    def name(self) -> str: ...
    @property
    def grid(self) -> Any: ...
    @property
    def block(self) -> Any: ...
    @property
    def stream(self) -> Any: ...
    @property
    def shared_bytes(self) -> Any: ...
    @property
    def max_dynamic_shared(self) -> int | None: ...
    def compile(self, capability: Capability) -> CompiledKernel: ...
    def pack(self, kernel: CompiledKernel, stage: Stage, after: list[Any]) -> list[bytes]: ...
    def run_on_gpu(self, grid: Sequence[int], block: Sequence[int]) -> None: ...


@dataclass
class Session:
    gpu: GPU
    device: EmulatedDevice | None = None
    """None while the real GPU is in use."""
    profiler: LaunchProfiler | None = None
    patches: ExitStack | None = None
    """Of other libraries, if wl.setup() chose the emulator."""
    is_measuring: bool = False
    wall_clock_warning: WallClockWarning = field(default_factory=WallClockWarning)

    @property
    def backend(self) -> str:
        return "emulator" if self.device else "gpu"

    @contextmanager
    def using(self, device: EmulatedDevice) -> Iterator[None]:
        """Put another device behind numba.cuda for a while."""
        previous, self.device, self.profiler = (self.device, self.profiler), device, None
        try:
            with driver.stand_in(device):
                yield
        finally:
            device.stream_races.abandon()
            self.device, self.profiler = previous

    @contextmanager
    def profiling(self, profiler: LaunchProfiler) -> Iterator[None]:
        with ExitStack() as stack:
            for owner in filter(None, (self, self.device)):
                stack.enter_context(patch.object(owner, "profiler", profiler))
            yield

    def launch(self, request: LaunchRequest) -> None:
        try:
            with one_call_at_a_time:
                self._launch(request)
        except LaunchError as error:
            add_calling_line(error)
            raise

    def _launch(self, request: LaunchRequest) -> None:
        grid, block = geometry(request.name, request.grid, request.block)
        if not isinstance(request.shared_bytes, numbers.Integral) or request.shared_bytes < 0:
            raise LaunchError(f"dynamic shared memory cannot be {request.shared_bytes!r} bytes")
        profiler, is_emulated = self.profiler, self.device is not None
        if is_emulated or profiler:
            # On a real GPU, a profile comes from a sample of blocks on a copy of the arguments.
            device = self.device or EmulatedDevice(self.gpu)
            device.profiler = profiler
            gpu = profiler.gpu if profiler else device.gpu
            stream = stream_number(request.stream) if is_emulated else 0
            kernel, after = compile_for(gpu, request.compile), list[Any]()
            staging = Staging(device, stream, mirrors=not is_emulated)
            arguments = tuple(request.pack(kernel, staging, after))
            shared = int(request.shared_bytes)
            call = KernelCall(kernel, grid, block, shared, arguments, staging.arrays, stream)
            try:
                check_resources(call, gpu, request.max_dynamic_shared)
            except LaunchError as error:
                raise as_driver_error(error) from None
            if not profiler:
                self.wall_clock_warning.before_launch(gpu.name)
            device.launch(call)
            if is_emulated:
                staging.update_tensors()
            if is_emulated and (profiler is None or profiler.keeps_results):
                staging.copy_back()
                for finish in after:
                    finish()
        if not is_emulated and (profiler is None or profiler.also_on_gpu):
            _run_on_gpu(request, grid, block, self.gpu)


def _run_on_gpu(
    request: LaunchRequest, grid: Sequence[int], block: Sequence[int], gpu: GPU
) -> None:
    try:
        request.run_on_gpu(grid, block)
    except (KernelError, CannotMeasure):
        raise
    except Exception as error:
        # If the source is at fault, our own build says so more briefly.
        compile_for(gpu, request.compile)
        if "CUDA_ERROR" in str(error) or "cudaError" in str(error):
            raise LaunchError(f"the GPU refused {request.name}: {error}") from None
        raise
