"""The driver's context, through which Numba allocates and asks about the GPU."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda.cudadrv import driver

from warplab.emulator.memory.regions import Region
from warplab.errors import UnsupportedError, without_internals
from warplab.hardware import GPU, MAX_THREADS, WARP_SIZE, occupancy
from warplab.hardware.gpus import DEFAULT_SHARED_LIMIT, MAX_SIDES
from warplab.numba_bridge.device import Device, one_call_at_a_time
from warplab.numba_bridge.streams import Event, Stream


class _Description(SimpleNamespace):
    """`with cuda.gpus[0]:` selects a device, and there is only this one."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def __int__(self) -> int:
        return 0

    def reset(self) -> None:
        pass


def _description(gpu: GPU) -> _Description:
    return _Description(
        id=0,
        uuid="none",
        PCI_BUS_ID=0,
        PCI_DEVICE_ID=0,
        KERNEL_EXEC_TIMEOUT=0,
        TCC_DRIVER=0,
        SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO="unknown",
        COMPUTE_CAPABILITY_MAJOR=gpu.compute_capability[0],
        COMPUTE_CAPABILITY_MINOR=gpu.compute_capability[1],
        MAX_REGISTERS_PER_MULTIPROCESSOR=gpu.registers_per_sm,
        MAX_SHARED_MEMORY_PER_MULTIPROCESSOR=gpu.shared_per_sm_kib * 1024,
        MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=gpu.shared_per_block_kib * 1024,
        name=f"{gpu.name} (emulated)",
        compute_capability=gpu.compute_capability,
        supports_float16=True,
        supports_bfloat16=gpu.compute_capability >= (8, 0),
        supports_fp8=gpu.compute_capability >= (8, 9),
        MULTIPROCESSOR_COUNT=gpu.sms,
        WARP_SIZE=WARP_SIZE,
        CLOCK_RATE=gpu.clock_mhz * 1000,
        L2_CACHE_SIZE=int(gpu.l2_mib * 2**20),
        MAX_THREADS_PER_BLOCK=MAX_THREADS,
        MAX_SHARED_MEMORY_PER_BLOCK=DEFAULT_SHARED_LIMIT,
        MAX_THREADS_PER_MULTIPROCESSOR=gpu.max_warps * WARP_SIZE,
        **{
            f"MAX_{what.upper()}_DIM_{axis}": side
            for what, sides in MAX_SIDES.items()
            for axis, side in zip("XYZ", sides, strict=True)
        },
    )


class Context:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.device = _description(device.gpu)

    def memalloc(self, size: int) -> Any:
        with without_internals():
            return self._pointer(self._device.allocate(size))

    def _pointer(self, region: Region) -> Any:
        address = driver.binding.CUdeviceptr(region.base)
        return driver.MemoryPointer(self, address, region.size, owner=region)

    def memhostalloc(self, size: int, mapped: bool = False, **_: object) -> Any:
        host = np.zeros(size, np.uint8)
        # Not an array, so that NumPy keeps it among the bases of every view.
        buffer = (ctypes.c_uint8 * size).from_buffer(host.data)
        vars(buffer)["pin"] = self._device.pin(host.ctypes.data, size)
        if not mapped:
            return buffer
        pointer = self._pointer(self._device.map(host))
        vars(buffer).update(
            __cuda_memory__=True, device_ctypes_pointer=pointer.device_ctypes_pointer, owner=pointer
        )
        return buffer

    def memallocmanaged(self, size: int, attach_global: bool = True) -> Any:
        return self.memhostalloc(size, mapped=True)

    def mempin(self, owner: Any, pointer: int, size: int, mapped: bool = False) -> Any:
        if not mapped:
            return self._device.pin(pointer, size)
        memory = (ctypes.c_uint8 * size).from_address(pointer)
        # Keeps the array alive for as long as the device can write to it.
        vars(memory)["owner"] = owner
        return self._pointer(self._device.map(np.ctypeslib.as_array(memory)))

    def get_memory_info(self) -> Any:
        return driver.MemoryInfo(self._device.free_bytes(), int(self._device.gpu.dram_gb * 2**30))

    def get_active_blocks_per_multiprocessor(
        self, func: Any, blocksize: int, memsize: int, flags: object = None
    ) -> int:
        shared = func.attrs.shared + memsize
        return occupancy(self._device.gpu, blocksize, func.attrs.regs, shared).blocks

    def synchronize(self) -> None:
        with one_call_at_a_time, without_internals():
            self._device.clock.synchronize()

    def create_stream(self) -> Stream:
        return Stream(self._device)

    def create_external_stream(self, handle: int) -> Stream:
        return Stream(self._device, handle)

    def get_default_stream(self) -> Stream:
        return Stream(self._device, 0)

    get_legacy_default_stream = get_per_thread_default_stream = get_default_stream

    def create_event(self, timing: bool = True) -> Event:
        return Event(self._device)

    def defer_cleanup(self) -> Any:
        return nullcontext()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(
            f"the emulator does not have the driver call {name}. This needs a real GPU."
        )
