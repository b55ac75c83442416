"""Where the memory of Numba's arrays lies, and copies of it, on either backend."""

import ctypes
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import devicearray, driver

from warplab.emulator.memory.regions import Bytes
from warplab.errors import LaunchError
from warplab.numba_bridge.compatibility import also
from warplab.numba_bridge.context import Context

NumbaArray = devicearray.DeviceNDArrayBase


def host_bytes(array: Any, size: int, readonly: bool) -> Bytes:
    address = driver.host_pointer(array, readonly=readonly)
    memory = (ctypes.c_uint8 * size).from_address(address)
    # Keeps the array alive for as long as a copy is under way.
    vars(memory)["owner"] = array
    return np.ctypeslib.as_array(memory)


def record_as_array(record: np.void) -> np.ndarray:
    """A view through which a kernel's writes reach the record. Its own buffer is read-only."""
    view = host_bytes(record, record.nbytes, readonly=True).view(record.dtype).reshape(())
    view.flags.writeable = not isinstance(record.base, np.ndarray) or record.base.flags.writeable
    return view


def is_device_array(value: object) -> bool:
    return isinstance(value, NumbaArray)


def address_of(array: Any) -> int:
    return int(array.device_ctypes_pointer.value or 0)


def memory_kind(array: Any) -> type:
    """It differs between an array in emulated memory and one on a real GPU."""
    return type(getattr(array.gpu_data, "context", None))


def as_device_array(array: Any, sync: bool = True) -> Any:
    """One of Numba's own is not asked for its interface, which would count as exposing it."""
    return array if is_device_array(array) else cuda.as_cuda_array(array, sync=sync)


def emulated_address(array: Any) -> int | None:
    """Where a device array lies in emulated memory; None for one on a real GPU."""
    if is_device_array(array) and isinstance(array, np.ndarray):
        # NumPy makes the slices of mapped and managed arrays, so only it knows where they start.
        buffer: Any = array
        while isinstance(buffer, np.ndarray):
            buffer = buffer.base
        if not isinstance(buffer, ctypes.Array):
            return None
        return int(driver.device_pointer(buffer) + array.ctypes.data - ctypes.addressof(buffer))
    if is_device_array(array) and isinstance(getattr(array.gpu_data, "context", None), Context):
        return int(driver.device_pointer(array) or 0)
    return None


def require_real(array: Any, name: str) -> None:
    """An emulated address would crash a real GPU, and the notebook with it."""
    if emulated_address(array) is not None:
        raise LaunchError(
            f"{name} was made on the emulator, before wl.setup() switched backend: make it again"
        )


def require_contiguous(array: Any, name: str) -> None:
    if not (array.flags["C_CONTIGUOUS"] or array.flags["F_CONTIGUOUS"]):
        problem = (
            f"{name} is a view with gaps in it, which cannot be copied to the device."
            f" Pass np.ascontiguousarray({name})"
        )
        raise also(LaunchError(problem), ValueError(devicearray.errmsg_contiguous_buffer))


def extent(array: Any) -> tuple[int, int, int]:
    """A device array's address, and the offsets from it at which its memory starts and ends."""
    spans = [(side - 1) * stride for side, stride in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(0, span) for span in spans), sum(max(0, span) for span in spans)
    return int(driver.device_pointer(array)), low, high + array.dtype.itemsize


def _bytes_on_gpu(address: int, size: int) -> Any:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
    cuda.synchronize()
    return cuda.from_cuda_array_interface(interface)


def read_from_gpu(address: int, size: int) -> Bytes:
    return np.asarray(_bytes_on_gpu(address, size).copy_to_host())


def write_to_gpu(address: int, data: Bytes) -> None:
    _bytes_on_gpu(address, data.size).copy_to_device(data)


def duplicate(array: Any) -> Any:
    """A copy of a device array with the same strides, on which its speed depends."""
    _, low, high = extent(array)
    room = cuda.device_array(max(1, high - low), np.uint8)
    if array.size:
        driver.device_to_device(room, array.gpu_data.view(low, high), high - low)
    memory = room.gpu_data.view(-low)
    return devicearray.DeviceNDArray(array.shape, array.strides, array.dtype, gpu_data=memory)


def clear(array: Any) -> None:
    driver.device_memset(array, 0, array.nbytes)
