"""What the emulated device does with each call of PyTorch's Python interface."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from warplab.errors import UnsupportedError
from warplab.numba_bridge.tensors import layout_of
from warplab.runtime.backend import current
from warplab.runtime.torch_cuda import autocast, generators, streams
from warplab.runtime.torch_cuda.operators import (
    LIBRARIES,
    DeviceCall,
    FollowingOperands,
    mixed_devices,
    outside_calls,
    tensors_in,
)
from warplab.runtime.torch_cuda.placement import (
    holds_cuda,
    is_on_cuda,
    is_pinned,
    mark,
    names_cuda,
    pin,
    put_on_cuda,
    state,
    storage_of,
)
from warplab.runtime.torch_cuda.unfinished import require_finished

CUDA = torch.device("cuda", 0)

_Handler = Callable[..., Any]
_HANDLERS: dict[str, _Handler] = {}
_ANSWERS_ON_CUDA = {"device": CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}


class CudaMode(TorchFunctionMode):
    """PyTorch takes a mode off its stack while the mode handles a call."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "fget", func.__self__).__name__
            if name not in _HANDLERS and name not in _ANSWERS_ON_CUDA:
                return func(*args)
        if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _operator(func, args, kwargs)
        if func is torch.device:
            return func("cuda", *args) if args and type(args[0]) is int else func(*args, **kwargs)
        if name in _ANSWERS_ON_CUDA and is_on_cuda(args[0]):
            return _ANSWERS_ON_CUDA[name]
        if name in _HANDLERS:
            return _HANDLERS[name](func, *args, **kwargs)
        return _call(func, *args, **kwargs)


def _handles(names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def _device_for(func: Any, kwargs: dict[str, Any]) -> Any:
    """The mode of torch.set_default_device is below this one, so it has not been asked yet."""
    if kwargs.get("device") is None and func in _device_constructors():
        modes = _get_current_function_mode_stack()
        return next((m.device for m in reversed(modes) if isinstance(m, DeviceContext)), None)
    return kwargs.get("device")


def _call(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    device = _device_for(func, kwargs)
    if kwargs.get("pin_memory"):
        return _pin_memory(None, _call(func, *args, **kwargs | {"pin_memory": False}))
    on_host: list[Any] = []
    if on_cuda := names_cuda(device):
        kwargs["device"] = "cpu"
    elif device is None and state.is_used:
        storages = [storage_of(each) for each in tensors_in((args, kwargs))]
        on_host = [each for each in storages if not holds_cuda(each)]
        on_cuda = len(on_host) < len(storages)
    generators.require_generator_for(on_cuda, kwargs.get("generator"))
    if not on_cuda:
        with outside_calls():
            return func(*args, **kwargs)
    with DeviceCall(on_host).running(), ExitStack() as stack:
        if autocast.is_in_use():
            stack.enter_context(autocast.with_cudas_settings())
            if args and "out" not in kwargs and autocast.needs_float32(func.__name__, args[0]):
                args = tuple(x.float() if autocast.needs_float32("exp", x) else x for x in args)
        return func(*args, **kwargs)


def _operator(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A custom operator's kernels are the program's own code, so they must see the device."""
    packet = getattr(func, "overloadpacket", func)
    name = packet._qualified_op_name
    if name.partition("::")[0] in LIBRARIES or not state.is_used:
        return _call(func, *args, **kwargs)
    if func is packet:
        func = getattr(packet, torch._C._jit_resolve_packet(name, *args, **kwargs))
    with FollowingOperands().running(), CudaMode():
        # Unlike a call of `func`, this does not come back to the mode.
        return torch._C._dispatch_call_boxed(func._handle, *args, **kwargs)


def run_backward(run: Any, _: object, args: Any, kwargs: Any) -> Any:
    """Around autograd's engine, which calls the program's hooks and custom Functions."""
    for output, gradient in zip(*args[:2], strict=False) if len(args) > 1 else ():
        are_tensors = isinstance(output, torch.Tensor) and gradient is not None
        if are_tensors and is_on_cuda(output) != is_on_cuda(gradient) and gradient.dim():
            raise mixed_devices("an output or its gradient")
    return seeing_the_device(run)(*args, **kwargs)


def seeing_the_device(function: _Handler) -> _Handler:
    """For the program's own code, where PyTorch calls it in the middle of a call."""

    def call(*args: Any, **kwargs: Any) -> Any:
        is_active = any(isinstance(mode, CudaMode) for mode in _get_current_function_mode_stack())
        with CudaMode() if state.is_used and not is_active else nullcontext():
            return function(*args, **kwargs)

    return call


@_handles("backward grad")
def _gradient(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if func.__name__ != "__get__" and state.is_used:
        with FollowingOperands().running():
            return func(*args, **kwargs)
    result = func(*args, **kwargs)
    if result is not None and state.is_used:
        # Autograd copies a gradient back to a CPU scalar that a CUDA operation has used.
        mark(storage_of(result), is_on_cuda(args[0]))
    return result


@_handles("__set__")
def _set(func: Any, tensor: Any, value: Any) -> None:
    is_gradient = func.__self__.__name__ in ("grad", "_grad") and isinstance(value, torch.Tensor)
    if is_gradient and is_on_cuda(tensor) != is_on_cuda(value):
        raise RuntimeError("attempting to assign a gradient that is on another device")
    func(tensor, value)


class ToCopy(torch.autograd.Function):
    """A copy between the host and the device. Its gradient goes the other way."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Any, to_cuda: bool, options: dict[str, Any]) -> Any:
        require_finished([storage_of(tensor)])
        copy = torch.Tensor.to(tensor, copy=True, **options)
        mark(storage_of(copy), to_cuda)
        streams.note_operation("copy_")
        if not to_cuda:
            streams.current_stream().synchronize()
        return copy

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.was_on_cuda = not inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient.to(CUDA if ctx.was_on_cuda else "cpu"), None, None


def _moved(tensor: Any, to_cuda: bool, copy: bool = False, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if value is not None}
    if to_cuda == is_on_cuda(tensor) or tensor.is_meta:
        options |= {"device": "cpu"} if tensor.is_meta else {}
        return _call(torch.Tensor.to, tensor, copy=copy, **options)
    with outside_calls():
        return ToCopy.apply(tensor, to_cuda, options)


@_handles("_parse_to")
def _parse_to(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs and names_cuda(kwargs["device"]):
        kwargs["device"] = CUDA
    if args and isinstance(args[0], torch.Tensor) and is_on_cuda(args[0]):
        args = (CUDA, args[0].dtype, *args[1:])
    elif args and names_cuda(args[0]):
        args = (CUDA, *args[1:])
    return func(*args, **kwargs)


@_handles("to")
def _to(func: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    # The parser that Module.to uses takes no `copy`, which is the second of the two flags.
    flags = [each for each in args if isinstance(each, bool)]
    rest = [each for each in args if not isinstance(each, bool)]
    named = {("tensor" if k == "other" else k): v for k, v in kwargs.items() if k != "copy"}
    device, dtype, _, layout = _parse_to(torch._C._nn._parse_to, *rest, **named)
    if device is None:
        return _call(func, tensor, *args, **kwargs)
    if device.type not in ("cpu", "cuda"):
        return func(tensor, *args, **kwargs)
    copy = kwargs.get("copy", flags[1:] == [True])
    return _moved(tensor, device.type == "cuda", copy, dtype=dtype, memory_format=layout)


@_handles("cuda")
def _cuda(
    _: Any, tensor: Any, device: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> Any:
    if device is not None and not names_cuda(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return _moved(tensor, True, memory_format=memory_format)


@_handles("cpu")
def _cpu(_: Any, tensor: Any, memory_format: Any = None) -> Any:
    return _moved(tensor, False, memory_format=memory_format)


@_handles("type_as")
def _type_as(_: Any, tensor: Any, other: Any) -> Any:
    return _to(torch.Tensor.to, tensor, other)


@_handles("type")
def _type(func: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None:
        return func(tensor).replace("torch.", "torch.cuda." if is_on_cuda(tensor) else "torch.")
    if isinstance(dtype, torch.dtype):
        return _call(func, tensor, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return _moved(_call(func, tensor, name.replace(".cuda", "")), ".cuda" in name)


@_handles("tensor new_tensor as_tensor asarray")
def _from_data(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These copy a tensor to another device, and can share the memory of a NumPy array."""
    device, source = _device_for(func, kwargs), args[0] if args else kwargs.get("data")
    if not isinstance(source, torch.Tensor) and hasattr(type(source), "__cuda_array_interface__"):
        raise UnsupportedError(
            f"on the emulator, torch.{func.__name__} cannot take another library's device array."
            " Copy the array to the host first."
        )
    if device is None and not isinstance(source, torch.Tensor):
        kwargs["device"] = device = "cpu"  # even for a list of tensors that are on the device
    was_on_cuda = isinstance(source, torch.Tensor) and is_on_cuda(source)
    to_cuda = was_on_cuda if device is None else names_cuda(device)
    if not (to_cuda or was_on_cuda):
        return _call(func, *args, **kwargs)
    if func.__name__ in ("as_tensor", "asarray") and isinstance(source, torch.Tensor):
        args = (_moved(source, to_cuda), *args[1:])
        return _call(func, *args, **kwargs | {"device": CUDA if to_cuda else device})
    with outside_calls():
        result = func(*args, **kwargs | {"device": "cpu" if to_cuda else device})
        if not to_cuda:
            return result
        if not result.untyped_storage().resizable():
            result = result.detach().clone().requires_grad_(result.requires_grad)
    streams.note_operation("copy_")
    return put_on_cuda(result)


@_handles("scaled_dot_product_attention")
def _attention(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The program may have allowed only kernels that the CPU lacks."""
    is_allowed = torch.backends.cuda.math_sdp_enabled()
    on_cuda = any(map(is_on_cuda, tensors_in((args, kwargs))))
    torch.backends.cuda.enable_math_sdp(is_allowed or on_cuda)
    try:
        return _call(func, *args, **kwargs)
    finally:
        torch.backends.cuda.enable_math_sdp(is_allowed)


@_handles("__deepcopy__")
def _deepcopy(func: Any, tensor: Any, memo: Any) -> Any:
    with outside_calls():
        copy = func(tensor, memo)
    return put_on_cuda(copy) if is_on_cuda(tensor) else copy


@_handles("numpy __array__")
def _numpy(func: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_on_cuda(tensor):
        if not kwargs.get("force"):
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the"
                " tensor to host memory first."
            )
        tensor = _moved(tensor, False)
    with outside_calls():
        return func(tensor, *args, **kwargs)


@_handles("tolist")
def _tolist(func: Any, tensor: Any) -> Any:
    if is_on_cuda(tensor):
        require_finished([storage_of(tensor)])
        streams.current_stream().synchronize()
    with outside_calls():
        return func(tensor)


@_handles("__repr__")
def _repr(func: Any, tensor: Any, /, **kwargs: Any) -> Any:
    if not is_on_cuda(tensor):
        with outside_calls():
            return func(tensor, **kwargs)
    with CudaMode():
        return torch._tensor_str._str(tensor, **kwargs)


@_handles("__format__")
def _format(func: Any, tensor: Any, spec: str) -> Any:
    if is_on_cuda(tensor) and tensor.dim() and not spec:
        return _repr(None, tensor)
    return _call(func, tensor, spec)


@_handles("data_ptr")
def _data_ptr(func: Any, tensor: Any) -> int:
    """An address in the emulated memory, which a kernel can use and the host cannot."""
    device = current().device if is_on_cuda(tensor) and tensor.numel() else None
    if not device:
        return int(func(tensor))
    start = device.tensors.expose(storage_of(tensor))
    return int(start + tensor.storage_offset() * tensor.element_size())


@_handles("__cuda_array_interface__")
def _array_interface(func: Any, tensor: Any) -> Any:
    if not is_on_cuda(tensor):
        return func(tensor)
    if tensor.requires_grad:
        raise RuntimeError(
            "Can't get __cuda_array_interface__ on Variable that requires grad. Use var.detach()"
        )
    layout = layout_of(tensor, "the tensor")
    return {
        "shape": layout.shape,
        "strides": None if layout.order == "C" else layout.strides,
        "typestr": layout.dtype.str,
        "data": (_data_ptr(lambda _: 0, tensor), False),
        "version": 2,
    }


@_handles("pin_memory")
def _pin_memory(_: Any, tensor: Any, device: Any = None) -> Any:
    if is_on_cuda(tensor):
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
    if is_pinned(tensor):
        return tensor
    with outside_calls():
        return pin(tensor.clone())


@_handles("is_pinned")
def _is_pinned(_: Any, tensor: Any, device: Any = None) -> bool:
    return is_pinned(tensor)


@_handles("record_stream")
def _record_stream(_: Any, tensor: Any, stream: Any) -> None:
    """No memory is reused while a stream still needs it, since launches finish at once."""
