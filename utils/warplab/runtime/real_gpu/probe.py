"""Find out whether a real GPU works, by using it."""

from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from warplab.compiler import toolkit
from warplab.hardware import GPU, WARP_SIZE, recognise_gpu
from warplab.numba_bridge import driver
from warplab.numba_bridge.compatibility import small_grids_allowed
from warplab.numba_bridge.launches import NumbaLaunch
from warplab.runtime.real_gpu.why_unusable import CUDA_12, Reason, explain, this_machine

OLDEST_SUPPORTED = (7, 0)


class NoGPU(Exception):
    """Its message completes the sentence "The emulator is used because ..."."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def try_gpu() -> GPU:
    if failure := driver.why_no_gpu():
        raise NoGPU(explain(failure, this_machine()))
    try:
        return _working_gpu()
    except NoGPU:
        raise
    except Exception as error:
        raise NoGPU(explain(f"{type(error).__name__}: {error}", this_machine())) from error


def _add_one(values: Any) -> None:
    values[cuda.threadIdx.x] += 1


@cache
def _working_gpu() -> GPU:
    """Launch through Numba and through CuPy, on one array, as the labs do."""
    import cupy

    gpu = _describe(cuda.get_current_device())
    if gpu.compute_capability < OLDEST_SUPPORTED:
        raise NoGPU(Reason(f"the {gpu.name} has no tensor cores, and the course needs them"))
    if gpu.compute_capability < min(toolkit.architectures()):
        raise NoGPU(Reason(f"CUDA 13 cannot compile for your {gpu.name}", CUDA_12, is_fault=True))
    values = cuda.to_device(np.zeros(1, np.int32))
    with small_grids_allowed():
        NumbaLaunch(cuda.jit(_add_one), 1, 1, 0, 0, (values,)).run_on_gpu((1,), (1,))
    source = 'extern "C" __global__ void add_one(int* values) { values[threadIdx.x] += 1; }'
    cupy.RawKernel(source, "add_one")((1,), (1,), (cupy.asarray(values),))
    if (total := values.copy_to_host()[0]) != 2:
        raise NoGPU(Reason(f"a test launch on the GPU gave {total} for 1 + 1", is_fault=True))
    return gpu


def _describe(device: Any) -> GPU:
    name = device.name.decode() if isinstance(device.name, bytes) else device.name
    major, minor = device.compute_capability
    # What a driver does not report is borrowed.
    clock_khz, memory_khz = (getattr(device, a, 0) for a in ("CLOCK_RATE", "MEMORY_CLOCK_RATE"))
    return recognise_gpu(
        name,
        (major, minor),
        sms=device.MULTIPROCESSOR_COUNT,
        clock_mhz=clock_khz // 1000,
        dram_gb=round(cuda.current_context().get_memory_info().total / 2**30),
        # Two transfers a cycle; the clock is in kHz and the width in bits.
        dram_peak_gbps=2 * memory_khz * device.GLOBAL_MEMORY_BUS_WIDTH / 8e6,
        l2_mib=device.L2_CACHE_SIZE / 2**20,
        shared_per_sm_kib=device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR // 1024,
        shared_per_block_kib=device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN // 1024,
        max_warps=device.MAX_THREADS_PER_MULTIPROCESSOR // WARP_SIZE,
        max_blocks=device.MAX_BLOCKS_PER_MULTIPROCESSOR,
    )
