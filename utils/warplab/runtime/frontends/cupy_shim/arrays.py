"""cupy.ndarray, in emulated memory."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from warplab.errors import LaunchError, UnsupportedError
from warplab.numba_bridge.arrays import as_device_array, emulated_address, extent
from warplab.numba_bridge.device import one_call_at_a_time
from warplab.runtime.backend import current
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.staging import is_on_device
from warplab.runtime.torch_cuda.placement import state

_DLPACK_CPU, _DLPACK_CUDA = (1, 0), (2, 0)
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "neg pos abs invert lt le eq ne gt ge"


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(
            f"{what} needs a real GPU. Of CuPy, the emulator has RawKernel, array creation and"
            " copies to and from the host. Use .get() and NumPy for the rest."
        )

    return refuse


def device() -> EmulatedDevice:
    if (emulated := current().device) is None:
        raise LaunchError("this was made on the emulator, before wl.setup() switched backend.")
    return emulated


@dataclass(frozen=True)
class MemoryPointer:
    ptr: int
    mem: Any
    """What keeps the memory alive."""

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> "MemoryPointer":
        return MemoryPointer(self.ptr + offset, self.mem)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusal(f"cupy.cuda.MemoryPointer.{name}")


class ndarray:
    """`_layout` is a host array that is never used for its values. NumPy works out views on it."""

    _LAYOUT = ("shape", "dtype", "size", "ndim", "nbytes", "itemsize", "strides", "flags")

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: MemoryPointer | None = None,
        strides: Any = None,
        order: Any = "C",
    ) -> None:
        self._layout = np.empty(shape, dtype, order)
        if strides is not None and tuple(strides) != self._layout.strides:
            refusal("cupy.ndarray with strides of its own")()
        if self._layout.dtype.kind not in "biufcV":
            raise ValueError(f"Unsupported dtype {self._layout.dtype}")
        if memptr is not None:
            self._owner: Any = memptr.mem
            self._address = memptr.ptr
            return
        self._owner = device().allocate(self._layout.nbytes) if self._layout.size else None
        self._address = self._owner.base if self._owner else 0

    @classmethod
    def _at(cls, layout: np.ndarray, address: int, owner: Any) -> "ndarray":
        array = cls.__new__(cls)
        array._layout, array._address, array._owner = layout, address, owner
        return array

    @classmethod
    def sharing(cls, other: Any) -> "ndarray":
        """A view of another library's device array."""
        other = as_device_array(other)
        _, low, high = extent(other)
        room = np.empty(max(0, high - low), np.uint8)
        layout = np.ndarray(other.shape, other.dtype, room, -low, other.strides)
        return cls._at(layout, emulated_address(other) or 0, other)

    def _view(self, layout: np.ndarray) -> "ndarray":
        shift = layout.ctypes.data - self._layout.ctypes.data
        return self._at(layout, self._address + shift, self._owner)

    def __getattr__(self, name: str) -> Any:
        if name in self._LAYOUT:
            return getattr(self._layout, name)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refusal(f"cupy.ndarray.{name}")()
        raise AttributeError(f"'ndarray' object has no attribute {name!r}")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._layout.__array_interface__ | {"data": (self._address, False), "version": 3}

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._address, self._owner)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Without the emulated cuda device, PyTorch's CPU tensors stand for those on the GPU."""
        return _DLPACK_CUDA if state.is_offered else _DLPACK_CPU

    def __dlpack__(self, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        """The consumer shares this memory, unless it asks for a copy, or for the host's."""
        to_host = dl_device is not None and tuple(dl_device) == _DLPACK_CPU
        array = self.copy() if options.pop("copy", None) and not to_host else self
        if to_host or not self.size:
            values = self.get()
        else:
            low, high = np.lib.array_utils.byte_bounds(array._layout)
            offset = array._layout.ctypes.data - low
            with one_call_at_a_time:
                lent: Any = device().lend(array._address - offset, high - low)
            memory: Any = (ctypes.c_uint8 * lent.size).from_buffer(lent)
            vars(memory)["owner"] = array
            values = np.ndarray(self.shape, self.dtype, memory, offset, array.strides)
        if self.dtype.name == "bfloat16" and (torch := sys.modules.get("torch")):
            # NumPy cannot export this type.
            values = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
        return values.__dlpack__(**options)

    def toDlpack(self) -> Any:
        return self.__dlpack__()

    def _fetch(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The address and bytes of all that it spans, and the array within those bytes."""
        low, high = np.lib.array_utils.byte_bounds(self._layout)
        offset = self._layout.ctypes.data - low
        with one_call_at_a_time:
            data = device().download(self._address - offset, high - low, 0)
            device().clock.order.synchronize()
        values = np.ndarray(self.shape, self.dtype, data, offset, self.strides)
        return self._address - offset, data, values

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = True
    ) -> Any:
        values = self._fetch()[2] if self.size else self._layout
        if out is None:
            return values.copy(order)
        self._require_alike(out)
        np.copyto(out, values)
        return out

    def set(self, arr: Any, stream: Any = None) -> None:
        self._require_alike(arr)
        self._assign(arr)

    def _require_alike(self, host: Any) -> None:
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"Expected a NumPy array of {self.dtype}.")
        if host.shape != self.shape:
            raise ValueError(
                f"Shape mismatch: {self.shape} on the device, {host.shape} on the host."
            )

    def _assign(self, values: Any) -> None:
        if not self.size:
            return
        if self.flags.forc:
            address, target = self._address, np.empty_like(self._layout)
            data = target.ravel("K").view(np.uint8)
        else:
            address, data, target = self._fetch()
        target[...] = values.get() if isinstance(values, ndarray) else values
        with one_call_at_a_time:
            device().upload(address, data, 0)

    def fill(self, value: Any) -> None:
        with device().within():
            self._assign(value)

    def copy(self, order: Any = "C") -> "ndarray":
        layout = np.empty_like(self._layout, order=order)
        result = ndarray(self.shape, self.dtype, order="C" if layout.flags.c_contiguous else "F")
        if self.size and result.strides == self.strides:
            device().copy(result._address, self._address, self.nbytes, 0)
        else:
            result.fill(self)
        return result

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True) -> "ndarray":
        if self.dtype == dtype and order == "K" and not copy:
            return self
        with device().within():
            return from_host(self.get(order="A").astype(dtype, order))

    def reshape(self, *shape: Any, order: Any = "C") -> "ndarray":
        layout = self._layout.reshape(*shape, order=order)
        if np.may_share_memory(layout, self._layout) or not self.size:
            return self._view(layout)
        return self.copy(order).reshape(*shape, order=order)

    def ravel(self, order: Any = "C") -> "ndarray":
        flat = self.reshape(-1, order=order)
        return flat if flat.flags.forc else flat.copy()

    def view(self, dtype: Any = None) -> "ndarray":
        return self._view(self._layout.view(dtype or self.dtype))

    @property
    def T(self) -> "ndarray":
        return self._view(self._layout.T)

    def __getitem__(self, key: Any) -> "ndarray":
        parts = key if isinstance(key, tuple) else (key,)
        if not all(p is None or p is ... or isinstance(p, int | np.integer | slice) for p in parts):
            refusal("Indexing a CuPy array with an array")()
        # With an ellipsis NumPy gives a view even of one element.
        return self._view(self._layout[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, key: Any, values: Any) -> None:
        self[key].fill(values)

    def __len__(self) -> int:
        return len(self._layout)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "As in CuPy, a device array does not become a NumPy one by itself: use .get()."
        )

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()


def _on_host(name: str) -> Callable[..., Any]:
    return lambda array, *arguments: getattr(array.get(), name)(*arguments)


for _name in ("repr", "str", "format", "int", "float", "complex", "bool"):
    setattr(ndarray, f"__{_name}__", _on_host(f"__{_name}__"))
for _name in [
    *(prefix + name for name in _OPERATORS.split() for prefix in ("", "r", "i")),
    *_OTHER_OPERATORS.split(),
    "array_ufunc",
    "array_function",
]:
    setattr(ndarray, f"__{_name}__", refusal("Arithmetic on a CuPy array"))


def from_host(values: Any) -> ndarray:
    values = np.asarray(values)
    array = ndarray(values.shape, values.dtype, order="F" if np.isfortran(values) else "C")
    array._assign(values)
    return array


def asarray(a: Any, dtype: Any = None, order: Any = None, *, blocking: bool = False) -> ndarray:
    if not is_on_device(a):
        return from_host(np.asarray(a, dtype, order))
    array = a if isinstance(a, ndarray) else ndarray.sharing(a)
    array = array if dtype is None else array.astype(dtype, copy=False)
    is_laid_out = order in (None, "K", "A") or array.flags[f"{order}_CONTIGUOUS"]
    return array if is_laid_out else array.copy(order)


def array(
    obj: Any, dtype: Any = None, copy: bool = True, order: Any = "K", ndmin: int = 0
) -> ndarray:
    result = asarray(obj, dtype, order)
    result = result.copy(order) if copy and is_on_device(obj) else result
    return result[(None,) * (ndmin - result.ndim)]


def asnumpy(a: Any, stream: Any = None, order: Any = "C", out: Any = None, **_: Any) -> Any:
    return asarray(a).get(stream, order, out) if is_on_device(a) else np.asarray(a, order=order)
