"""Let an extension take the Numba device arrays that `wl.check` and `wl.bench` give a function.

Each becomes a tensor with the same layout and none of the values. A kernel that is given its
pointer gets the array's own address, and PyTorch's operations on it are refused.
"""

from collections.abc import Callable
from functools import wraps
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warplab.errors import LaunchError
from warplab.numba_bridge.arrays import is_device_array
from warplab.runtime.device.torch_observer import NO_WORK
from warplab.runtime.recording import Refused, is_recording
from warplab.runtime.torch_cuda import placement
from warplab.runtime.torch_cuda.operators import tensors_in

_ARRAY = "_warplab_device_array"


def array_behind(storage: Any) -> Any:
    return getattr(storage, _ARRAY, None)


def accept_device_arrays(module: ModuleType) -> None:
    for name, function in list(vars(module).items()):
        if isinstance(function, BuiltinFunctionType):
            setattr(module, name, _accepting(function))


def _accepting(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(is_device_array, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        named = {name: _as_tensor(value) for name, value in kwargs.items()}
        with _OnlyKernels():
            result = function(*map(_as_tensor, args), **named)
        array = array_behind(placement.storage_of(result)) if torch.is_tensor(result) else None
        return result if array is None else array

    return call


def _as_tensor(array: Any) -> Any:
    if not is_device_array(array):
        return array
    if min(array.strides, default=0) < 0:
        raise LaunchError("an extension cannot take a reversed view, which no tensor can be.")
    strides = [stride // array.dtype.itemsize for stride in array.strides]
    tensor = torch.empty_strided(array.shape, strides, dtype=getattr(torch, array.dtype.name))
    setattr(tensor.untyped_storage(), _ARRAY, array)
    return placement.put_on_cuda(tensor) if placement.state.is_offered else tensor


class _OnlyKernels(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """True would import PyTorch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        needs_values = name == "_local_scalar_dense" or not (
            func.is_view or NO_WORK.fullmatch(name) or name.endswith("_like") or "new_" in name
        )
        storages = map(placement.storage_of, tensors_in((args, kwargs)))
        if needs_values and any(array_behind(each) is not None for each in storages):
            problem = f"extension gives a device array to PyTorch's {name}."
            if is_recording():
                raise Refused(f"Its {problem} Your own kernels must do the work.")
            raise LaunchError(f"the {problem} Only its kernels can use one. Pass a tensor.")
        return func(*args, **(kwargs or {}))
