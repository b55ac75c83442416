"""What the emulated device does with each operator that PyTorch's dispatcher runs."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from warplab.runtime.device.torch_observer import NO_WORK
from warplab.runtime.torch_cuda import generators, streams
from warplab.runtime.torch_cuda.placement import holds_cuda, mark, require_room, storage_of
from warplab.runtime.torch_cuda.unfinished import are_any_unfinished, require_finished

LIBRARIES = frozenset(
    ["aten", "prim", "prims", "profiler", "quantized", "c10d", "_c10d_functional", "torchvision"]
)
"""The CPU kernels of these stand in for their CUDA kernels. Any other operator is a custom one."""

_TAKES_HOST_TENSORS = re.compile(
    r"(_foreach_)?copy_|\w+_as_?|is_same_size|is_set_to|_has_compatible_shallow_copy_type"
    r"|tensor_split|_?ctc_loss|_(pack|pad)_\w+_sequence|lstm|gru|rnn_(tanh|relu)"
)
_IGNORES_VALUES = re.compile(r"\w+_like|new_\w+")
_NARROW = (torch.float16, torch.bfloat16)
_SUMS_IN_FLOAT32 = {
    "native_layer_norm": 1,
    "native_layer_norm_backward": 3,
    "convolution_backward": 3,
}
"""On a GPU, where the CPU rounds as it goes. With how many of the results have the input's type."""
_INDEXING = re.compile(r"_?index(_put(_impl)?_?)?")


class _Calls(threading.local):
    innermost: "DeviceCall | None" = None


_calls = _Calls()


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


@contextmanager
def outside_calls() -> Iterator[None]:
    """For work on the CPU that a call on the device leads to, as a hook of autograd can."""
    outer, _calls.innermost = _calls.innermost, None
    try:
        yield
    finally:
        _calls.innermost = outer


@contextmanager
def native_call() -> Iterator[None]:
    """Inside, PyTorch sees plain CPU tensors, and `cpu:0` stands for the device."""
    with torch._C.DisableTorchFunction(), _NativeCall([]).running():
        yield


class DeviceCall(TorchDispatchMode):
    """One call of the program's, such as `x.softmax(0)`, which can be many operators.

    PyTorch's C++ makes its temporary tensors on what it takes for the CPU. So only the CPU tensors
    that the program gave, and those computed from them alone, count as being on the host.
    """

    supports_higher_order_operators = False

    def __init__(self, on_host: list[Any]) -> None:
        super().__init__()
        self._on_host = set(on_host)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """True would import PyTorch's compiler, which takes seconds."""
        return False

    @contextmanager
    def running(self) -> Iterator[None]:
        with outside_calls(), self:
            _calls.innermost = self
            yield

    def _runs_on_cuda(self, storages: list[Any]) -> bool:
        return not (storages and self._on_host.issuperset(storages))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        storages = [storage_of(each) for each in tensors_in((args, kwargs))]
        is_ours = _calls.innermost is self
        if is_ours and func.namespace not in LIBRARIES and any(map(holds_cuda, storages)):
            return _custom_operator(func, args, kwargs)
        with torch._C.DisableTorchFunction():
            if not is_ours:
                return func(*args, **kwargs)
            if self._runs_on_cuda(storages):
                return self._on_cuda(func, args, kwargs, storages)
            result = func(*args, **kwargs)
            self._on_host.update(map(storage_of, tensors_in(result)))
            return result

    def _on_cuda(self, func: Any, args: Any, kwargs: Any, storages: list[Any]) -> Any:
        name = func.overloadpacket.__name__
        if not self._on_host.isdisjoint(storages) and any(map(holds_cuda, storages)):
            self._require_one_device(func, name, args, kwargs)
        if are_any_unfinished() and not (func.is_view or _IGNORES_VALUES.fullmatch(name)):
            read = (
                value for _, value, is_written in _operands(func, args, kwargs) if not is_written
            )
            require_finished(map(storage_of, tensors_in(list(read))))
        if not storages and args and _makes_tensor_of_size(func):
            dtype = kwargs.get("dtype") or torch.get_default_dtype()
            require_room(math.prod(args[0]) * dtype.itemsize)
        if torch.Tag.nondeterministic_seeded in func.tags:
            with generators.drawing_on_cuda():
                result = func(*args, **kwargs)
        elif name in _SUMS_IN_FLOAT32 and args[0].dtype in _NARROW and not kwargs:
            result = _in_float32(func, args, _SUMS_IN_FLOAT32[name])
        else:
            result = func(*args, **kwargs)
        outputs = [storage_of(each) for each in tensors_in(result)]
        if name == "_pack_padded_sequence":
            self._on_host.add(outputs[1])  # the sizes of the batches
        for storage in outputs:
            is_new = storage not in storages or name == "lift_fresh"
            if storage not in self._on_host and (is_new or holds_cuda(storage)):
                mark(storage)
        if not (func.is_view or func.namespace == "profiler" or NO_WORK.fullmatch(name)):
            streams.note_operation(name)
        reaches_host = not self._on_host.isdisjoint(outputs)
        if reaches_host or torch.Tag.data_dependent_output in func.tags:
            streams.current_stream().synchronize()
        return result

    def _require_one_device(self, func: Any, name: str, args: Any, kwargs: Any) -> None:
        if _TAKES_HOST_TENSORS.fullmatch(name):
            return
        is_indexing = _INDEXING.fullmatch(name)
        if is_indexing and storage_of(args[0]) in self._on_host:
            if any(holds_cuda(storage_of(each)) for each in tensors_in(args[1])):
                raise RuntimeError(
                    "indices should be either on cpu or on the same device as the indexed tensor"
                    " (cpu)"
                )
            if not args[2].dim():
                return
        for parameter, value, is_written in _operands(func, args, kwargs):
            for tensor in () if is_indexing and parameter == "indices" else tensors_in(value):
                # A CPU tensor with no dimensions is passed as a number.
                if storage_of(tensor) in self._on_host and (tensor.dim() or is_written):
                    raise mixed_devices(f"{name}'s argument {parameter}")


class FollowingOperands(DeviceCall):
    """For a call with parts on both devices, as a backward pass can have. It refuses nothing."""

    def __init__(self) -> None:
        super().__init__([])
        self._was_on_cuda = False

    def _runs_on_cuda(self, storages: list[Any]) -> bool:
        # An operator with no operand makes zeros for the part of the graph that is running.
        if storages:
            self._was_on_cuda = any(map(holds_cuda, storages))
        self._on_host.clear()
        return self._was_on_cuda


def _in_float32(func: Any, args: Any, narrow_results: int) -> tuple[Any, ...]:
    results = func(*(x.float() if getattr(x, "dtype", None) in _NARROW else x for x in args))
    narrow = (x if x is None else x.to(args[0].dtype) for x in results[:narrow_results])
    return *narrow, *results[narrow_results:]


def _operands(func: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each argument's name and value, and whether the operator writes to it."""
    for at, parameter in enumerate(func._schema.arguments):
        value = args[at] if at < len(args) else kwargs.get(parameter.name)
        yield parameter.name, value, bool(parameter.alias_info and parameter.alias_info.is_write)


class _NativeCall(DeviceCall):
    """An extension's C++, which compiler/extensions/headers.py makes ask for cuda as `cpu:0`."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._names_cuda = getattr((kwargs or {}).get("device"), "index", None) == 0
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _runs_on_cuda(self, storages: list[Any]) -> bool:
        self._on_host.clear()
        return self._names_cuda or any(map(holds_cuda, storages))


def mixed_devices(which: str) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and"
        f" cpu! ({which} is on the cpu)"
    )


@cache
def _makes_tensor_of_size(func: Any) -> bool:
    return bool(func._schema.arguments[0].name == "size")


def _custom_operator(func: Any, args: Any, kwargs: Any) -> Any:
    """Its CUDA kernel runs, and the dispatcher raises its own error if there is none."""
    given = [storage_of(each) for each in tensors_in((args, kwargs))]
    with outside_calls():
        result = func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *args, **kwargs)
    # A kernel in C++ makes its results with no Python call that could have marked them.
    if func.name() not in _python_kernels():
        for storage in map(storage_of, tensors_in(result)):
            if storage not in given:
                mark(storage)
    return result


def _python_kernels() -> set[str]:
    keys = (key.split("/") for key in torch.library._impls)
    return {f"{namespace}::{name}" for namespace, name, key in keys if key == "CUDA"}
