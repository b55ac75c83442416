"""Put the emulated device into PyTorch, and take it out again."""

import sys
import threading
from contextlib import ExitStack
from functools import wraps
from inspect import isfunction
from typing import Any
from unittest.mock import patch

import torch
import wrapt
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode

from warplab.numba_bridge.tensors import read_storage
from warplab.runtime.device.torch_storage import lent_memory
from warplab.runtime.torch_cuda import generators, queries
from warplab.runtime.torch_cuda.functions import CudaMode, run_backward, seeing_the_device
from warplab.runtime.torch_cuda.operators import native_call, tensors_in
from warplab.runtime.torch_cuda.placement import (
    holds_cuda,
    is_on_cuda,
    mark,
    names_cuda,
    say_once,
    state,
    storage_of,
)


def install(stack: ExitStack) -> None:
    """Until `stack` closes."""
    _replace(stack, torch.cuda, queries.CUDA)
    for module in (torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
        _replace(stack, module, {k: v for k, v in queries.CUDA.items() if k in vars(module)})
    _replace(stack, torch.accelerator, queries.ACCELERATOR)
    _replace(stack, torch.cuda.nvtx, queries.NVTX)
    _replace(stack, torch.cuda.profiler, queries.PROFILER)
    graphs = queries.refusal("CUDA graphs (torch.cuda.CUDAGraph)")
    _replace(stack, torch.cuda.CUDAGraph, {"__new__": graphs})
    _replace(stack, torch.backends.cudnn, {"is_acceptable": lambda _: False})
    _replace(stack, torch, {"Generator": generators.Generator})
    _wrap(stack, torch.autograd, "_engine_run_backward", run_backward)
    _wrap(stack, torch._C._autograd, "_push_saved_tensors_default_hooks", _saving_hooks)
    _wrap(stack, torch._C, "_from_dlpack", _from_dlpack)
    for scripted in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        _replace(stack, scripted, {"__call__": _scripted(scripted.__call__)})
    _wrap(stack, torch.autograd.profiler.profile, "__init__", _profiling_the_cpu)
    _wrap(stack, threading.Thread, "_bootstrap_inner", _in_thread)

    # First in the list that torch.save and torch.load go through.
    saving = (0, lambda storage: "cuda:0" if holds_cuda(storage) else None, _load)
    torch.serialization._package_registry.insert(0, saving)
    stack.callback(torch.serialization._package_registry.remove, saving)

    def watch_compiler(module: Any) -> None:
        if state.is_offered:
            _wrap(stack, module.OutputGraph, "call_user_compiler", _compile)

    wrapt.register_post_import_hook(watch_compiler, "torch._dynamo.output_graph")
    _push_mode(CudaMode())
    stack.callback(_remove_mode)


def _replace(stack: ExitStack, owner: Any, values: dict[str, Any]) -> None:
    values = {name: _distinct(x) if isfunction(x) else x for name, x in values.items()}
    stack.enter_context(patch.multiple(owner, create=True, **values))


def _distinct(function: Any) -> Any:
    """torch._dynamo cannot be imported if two of PyTorch's names are for one function."""
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def _wrap(stack: ExitStack, owner: Any, name: str, wrapper: Any) -> None:
    stack.enter_context(
        patch.object(owner, name, wrapt.FunctionWrapper(vars(owner)[name], wrapper))
    )


def _from_dlpack(wrapped: Any, _: object, args: Any, kwargs: Any) -> Any:
    """A tensor that shares a device array's memory is on the device."""
    tensor = wrapped(*args, **kwargs)
    if (storage := storage_of(tensor)) is not None and lent_memory(
        read_storage(storage)
    ) is not None:
        mark(storage)
    return tensor


def _remove_mode(is_too_late: Any = sys.is_finalizing) -> None:
    """torch.set_default_device may have put another mode below it."""
    if is_too_late():
        return
    modes = [_pop_mode() for _ in _get_current_function_mode_stack()]
    for mode in reversed(modes):
        if not isinstance(mode, CudaMode):
            _push_mode(mode)


def _in_thread(run: Any, _: object, args: Any, kwargs: Any) -> Any:
    """Each thread has its own stack of modes."""
    _push_mode(CudaMode())
    try:
        return run(*args, **kwargs)
    finally:
        _remove_mode()


def _saving_hooks(push: Any, _: object, hooks: Any, kwargs: Any) -> None:
    push(*(map(seeing_the_device, hooks) if state.is_used else hooks), **kwargs)


def _scripted(run: Any) -> Any:
    """TorchScript's interpreter goes straight to the dispatcher, unless it fuses operators."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(is_on_cuda, tensors_in((args, kwargs)))):
            return run(*args, **kwargs)
        with native_call(), torch.jit.optimized_execution(False):
            return run(*args, **kwargs)

    return call


def _profiling_the_cpu(init: Any, _: object, args: Any, kwargs: Any) -> None:
    if kwargs.pop("use_cuda", False) or kwargs.get("use_device") == "cuda":
        say_once("torch.profiler records only the CPU. For kernels, use warplab run --profile.")
        kwargs |= {"use_device": None, "use_cpu": True}
    init(*args, **kwargs)


def _load(storage: Any, location: str) -> Any:
    if not names_cuda(location):
        return None
    mark(storage)
    return storage


def _compile(compile_: Any, _: object, args: Any, kwargs: Any) -> Any:
    """Every tensor that a graph uses is an input, and the graph is reused for any CPU tensor."""
    graph, examples = args
    refuse = queries.refusal("torch.compile. Leave it out, or set TORCHDYNAMO_DISABLE=1")
    makes_some = any(names_cuda(node.kwargs.get("device")) for node in graph.graph.nodes)
    if makes_some or any(map(is_on_cuda, tensors_in(examples))):
        return refuse
    compiled = compile_(*args, **kwargs)

    def checked(*inputs: Any) -> Any:
        return refuse() if any(map(is_on_cuda, tensors_in(inputs))) else compiled(*inputs)

    return checked
