"""A PyTorch tensor as a kernel sees it: a layout, and the storage beneath it.

PyTorch is imported only by what has been handed a tensor, so it is loaded already.
"""

import ctypes
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numba import cuda

from warplab.emulator.memory.regions import Bytes
from warplab.errors import LaunchError


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


@dataclass(frozen=True)
class Layout:
    """With NumPy's names, and so with strides in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    order: str
    """"C" for row-major, "F" for column-major, and otherwise "A"."""
    offset: int
    """The bytes of its storage that come before its first element."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.order == "C", "F_CONTIGUOUS": self.order == "F"}


def layout_of(tensor: Any, name: str) -> Layout:
    """Raises a LaunchError if the tensor is not plain numbers in memory."""
    if problem := _problem(tensor, name):
        raise LaunchError(f"{name} {problem}")
    dtype = _numpy_dtype(tensor)
    assert dtype is not None
    shape, steps = tuple(tensor.shape), tuple(tensor.stride())
    if tensor.is_contiguous():
        # PyTorch allows any stride on a side of 1.
        order, steps = "C", _packed(shape)
    else:
        order = "F" if steps[::-1] == _packed(shape[::-1]) else "A"
    strides = tuple(step * dtype.itemsize for step in steps)
    return Layout(shape, strides, dtype, order, tensor.storage_offset() * dtype.itemsize)


def _packed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _numpy_dtype(tensor: Any) -> np.dtype | None:
    name = str(tensor.dtype).removeprefix("torch.")
    kind = getattr(np, name, None) or getattr(ml_dtypes, name, None)
    # ml_dtypes' complex32 is not a type that Numba or the checks of a C++ parameter know.
    return np.dtype(kind) if kind and name != "complex32" else None


def _problem(tensor: Any, name: str) -> str | None:
    if str(tensor.layout) != "torch.strided" or tensor.is_nested:
        return "is a sparse or nested tensor. Pass the plain tensors that it is made of"
    if _numpy_dtype(tensor) is None:
        return f"is a tensor of {tensor.dtype}, which a kernel cannot take. View it as torch.uint8"
    if tensor.is_conj() or tensor.is_neg():
        return f"has a change of sign still to be made. Pass {name}.resolve_conj().resolve_neg()"
    try:
        place = tensor.untyped_storage().device.type
    except (RuntimeError, NotImplementedError):
        place = "meta"
    if place == "meta":
        return (
            "has a shape but no memory, as a meta tensor has, or one that PyTorch is tracing. To"
            " be traced, a launch must be inside a torch.library operator with a register_fake"
        )
    if place not in ("cpu", "cuda"):
        return f"is on the {place} device. Pass {name}.to(wl.torch_device())"
    return None


def require_packed(tensor: Any, name: str, reason: str) -> None:
    if not tensor.is_contiguous():
        raise LaunchError(
            f"{name} is not contiguous: it has shape {tuple(tensor.shape)} and strides"
            f" {tensor.stride()}, and {reason}. Pass {name}.contiguous(), which is a copy, or the"
            " whole tensor that it is a view of"
        )


def read_storage(storage: Any) -> Bytes:
    """Its own memory if it is on the CPU, and otherwise a copy."""
    storage = storage.cpu()
    memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
    vars(memory)["owner"] = storage
    return np.frombuffer(memory, np.uint8)


def write_storage(storage: Any, data: Bytes) -> None:
    on_host = storage.cpu()
    np.copyto(read_storage(on_host), data)
    if on_host is not storage:
        storage.copy_(on_host)


def for_real_gpu(tensor: Any, name: str) -> Any:
    """The tensor's own memory: a device array for a CUDA tensor, and else a NumPy array."""
    layout = layout_of(tensor, name)
    if not tensor.is_cuda:
        if layout.order == "A":
            require_packed(tensor, name, "it must be copied to the GPU")
        if not layout.size:
            return np.empty(layout.shape, layout.dtype)
        memory = read_storage(tensor.untyped_storage())
        return np.ndarray(layout.shape, layout.dtype, memory, layout.offset, layout.strides)
    # PyTorch's own interface refuses a tensor that requires grad, and cannot name every format.
    interface = {
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": layout.dtype,
        "data": (address_on_gpu(tensor, name), False),
        "version": 3,
    }
    return cuda.from_cuda_array_interface(interface, owner=tensor)


def address_on_gpu(tensor: Any, name: str) -> int:
    if tensor.device.index and tensor.device.index != (in_use := cuda.get_current_device().id):
        raise LaunchError(f"{name} is on {tensor.device}, and kernels run on cuda:{in_use}")
    return int(tensor.data_ptr())


def stream_for(values: Iterable[Any], given: Any) -> Any:
    """On a real GPU, a launch on CUDA tensors goes to PyTorch's current stream by default."""
    if given is None or (isinstance(given, int) and not given):
        tensor = next((value for value in values if is_tensor(value) and value.is_cuda), None)
        if tensor is None:
            return given
        number = sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream
    elif (number := getattr(given, "cuda_stream", None)) is None:
        return given
    return cuda.external_stream(number) if number else 0


def with_copied_tensors(values: tuple[Any, ...], to_gpu: bool = False) -> tuple[Any, ...]:
    """Each copy has its tensor's strides and offset, and views of one storage still share one."""
    storages: dict[Any, Any] = {}
    copies: dict[int, Any] = {}
    for tensor in filter(is_tensor, values):
        # A launch explains what is wrong with the others.
        if id(tensor) in copies or _problem(tensor, ""):
            continue
        if (storage := tensor.untyped_storage()) not in storages:
            storages[storage] = storage.cuda() if to_gpu and not tensor.is_cuda else storage.clone()
            vars(storages[storage]).update(vars(storage))  # the mark of the emulated cuda device
        copy = tensor.detach().new_empty(0, device=storages[storage].device)
        copy.set_(storages[storage], tensor.storage_offset(), tensor.shape, tensor.stride())
        copies[id(tensor)] = copy.requires_grad_(tensor.requires_grad)
    return tuple(copies.get(id(value), value) for value in values)
