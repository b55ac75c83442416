"""What PyTorch itself does in a function that is being profiled. Importing this imports PyTorch."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NO_WORK = re.compile(
    r"_unsafe_view|(new_)?empty.*|lift_fresh.*|_local_scalar_dense|is_\w+|sym_\w+|set_|resize_"
    r"|record_stream"
)
_OVERWRITES = ("zero_", "fill_", "copy_")
_GIVES_THE_HOST_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CUDA_DEVICE = "warplab.runtime.torch_cuda."
_LAUNCHING = ("triton.", "warplab.runtime.", "warplab.numba_bridge.", "warplab.triton_bridge.")


class TorchObserver(TorchDispatchMode):
    """Names the operations that no prediction covers, and follows a sample's unfinished results."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        """`on_read` is called when Python gets a value that comes from an unfinished result."""
        super().__init__()
        self._on_read = on_read
        self.operations: list[str] = []
        self.launches = 0
        self.unfinished: WeakSet[Any] = WeakSet()
        """Storages."""

    @property
    def _seen(self) -> int:
        return len(self.operations) + self.launches

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """True would import PyTorch's compiler, which takes seconds."""
        return False

    @contextmanager
    def observing(self) -> Iterator[None]:
        with ExitStack() as stack:
            # These two read a tensor's memory without asking the dispatcher.
            for name in ("numpy", "tolist"):
                reading = self._reading(getattr(torch.Tensor, name))
                stack.enter_context(patch.object(torch.Tensor, name, reading))
            stack.enter_context(_without_compiling())
            with self:
                yield

    def _reading(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def read(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if any(each in self.unfinished for each in _storages(tensor)) and _is_asked_by_user():
                self._on_read()
            return method(tensor, *args, **kwargs)

        return read

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if func.namespace in ("aten", "prims", "profiler") or not _are_plain(inputs):
            result = func(*args, **kwargs)
        else:
            # A custom operator is as much work as what it calls, if that can be seen.
            is_cuda, before = any(each.is_cuda for each in inputs), self._seen
            key = torch.DispatchKey.CUDA if is_cuda else torch.DispatchKey.CPU
            with self:
                result = func.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
            if self._seen > before:
                return result
        if func.is_view or func.namespace == "profiler" or not _is_asked_by_user():
            return result
        name, outputs = func.overloadpacket.__name__, _storages(result)
        if not NO_WORK.fullmatch(name):
            self.operations.append(name)
        is_whole = name in _OVERWRITES and inputs[0].nbytes == inputs[0].untyped_storage().nbytes()
        uses_only_shape = name.endswith("_like") or name.startswith("new_")
        read = [] if uses_only_shape else _storages(inputs[is_whole:])
        if any(each in self.unfinished for each in read):
            self.unfinished.update(outputs)
            gives_data = not _GIVES_THE_HOST_DATA.isdisjoint(func.tags)
            if gives_data and not _has_known_shape(name, inputs):
                self._on_read()
        elif is_whole:
            self.unfinished.difference_update(outputs)
        return result


@contextmanager
def _without_compiling() -> Iterator[None]:
    """The compiler would note that it cannot compile under a listener, and never try again."""
    with ExitStack() as stack:
        compile_ = torch.compile

        def turn_off() -> None:
            stack.enter_context(torch.compiler.set_stance("force_eager"))

        def compile_for_later(*args: Any, **kwargs: Any) -> Any:
            turn_off()
            return compile_(*args, **kwargs)

        # Turning it off imports it, which takes seconds, so that waits until it is used.
        if "torch._dynamo" in sys.modules:
            turn_off()
        else:
            stack.enter_context(patch.object(torch, "compile", compile_for_later))
        yield


def _are_plain(tensors: list[torch.Tensor]) -> bool:
    return bool(tensors) and all(
        type(each) in (torch.Tensor, torch.nn.Parameter)
        and (each.is_cpu or each.is_cuda)
        and each.layout == torch.strided
        and not (each.is_quantized or each.is_nested)
        for each in tensors
    )


def _has_known_shape(name: str, inputs: list[torch.Tensor]) -> bool:
    """Only indexing by a mask gives a shape that depends on the data."""
    return name == "index" and all(each.dtype != torch.bool for each in inputs[1:])


def _storages(value: Any) -> list[Any]:
    tensors = (each for each in tree_leaves(value) if isinstance(each, torch.Tensor))
    return [each.untyped_storage() for each in tensors if each.layout == torch.strided]


def _is_asked_by_user() -> bool:
    """And not by the machinery of a launch, which copies tensors too."""
    for frame, _ in walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        is_part_of_torch = module.partition(".")[0] == "torch" or module.startswith(_CUDA_DEVICE)
        if module != __name__ and not is_part_of_torch:
            # The function that is profiled can be one of PyTorch's, such as a model.
            is_profiled = module == "warplab.runtime.device.launch_profiler"
            return is_profiled or not module.startswith(_LAUNCHING)
    return True
