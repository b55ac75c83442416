"""Which tensors are on the emulated device, and how much of its memory they take."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from warplab.errors import UnsupportedError
from warplab.runtime.backend import current_gpu

_ON_CUDA, _PINNED = "_warplab_block", "_warplab_pinned"
BLOCK_BYTES = 512
"""PyTorch's CUDA allocator rounds each size up to a multiple of this."""


@dataclass
class Usage:
    allocated: int = 0
    peak: int = 0

    def reset_peak(self) -> None:
        self.peak = self.allocated


@dataclass
class State:
    is_offered: bool = False
    is_used: bool = False
    memory: Usage = field(default_factory=Usage)

    @contextmanager
    def offered(self) -> Iterator[None]:
        self.is_offered = True
        try:
            yield
        finally:
            self.is_offered = False


state = State()


class _Block:
    """The mark on a storage. It is freed with the storage."""

    def __init__(self, size: int) -> None:
        self.size, self._usage = -(-size // BLOCK_BYTES) * BLOCK_BYTES, state.memory
        self._usage.allocated += self.size
        self._usage.peak = max(self._usage.peak, self._usage.allocated)

    def __del__(self) -> None:
        self._usage.allocated -= self.size


def storage_of(tensor: Any) -> Any:
    """None for a tensor with no memory of its own on the host, such as a meta tensor."""
    core = sys.modules["torch"]._C
    with core.DisableTorchFunction():
        # As inside vmap or torch.func.grad.
        while core._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = core._functorch.get_unwrapped(tensor)
        if core._has_storage(tensor):
            return tensor.untyped_storage() if tensor.is_cpu else None
        if tensor.is_mkldnn or tensor.is_nested:
            return None
        with core._DisableTorchDispatch():
            return storage_of(tensor._values() if tensor.is_sparse else tensor.values())


def is_on_cuda(tensor: Any) -> bool:
    """Whether `tensor` is on the emulated device."""
    return state.is_used and holds_cuda(storage_of(tensor))


def holds_cuda(storage: Any) -> bool:
    return hasattr(storage, _ON_CUDA)


def put_on_cuda(tensor: Any) -> Any:
    """Return `tensor`, which is now on the device, with all its views. Nothing is copied."""
    mark(storage_of(tensor))
    return tensor


def mark(storage: Any, on_cuda: bool = True) -> None:
    if storage is None:
        return
    if not on_cuda:
        vars(storage).pop(_ON_CUDA, None)
    elif not holds_cuda(storage) or getattr(storage, _ON_CUDA).size < storage.nbytes():
        use_device()
        vars(storage).pop(_ON_CUDA, None)
        require_room(storage.nbytes())
        setattr(storage, _ON_CUDA, _Block(storage.nbytes()))


def pin(tensor: Any) -> Any:
    setattr(storage_of(tensor), _PINNED, True)
    return tensor


def is_pinned(tensor: Any) -> bool:
    return hasattr(storage_of(tensor), _PINNED)


def current_stream() -> int:
    """The number of PyTorch's current stream, which is 0 if there is no emulated device."""
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_stream().cuda_stream) if torch and state.is_offered else 0


def total_bytes() -> int:
    return int(current_gpu().dram_gb * 2**30)


def require_room(size: int) -> None:
    if size > (free := total_bytes() - state.memory.allocated):
        raise sys.modules["torch"].OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB. The emulated"
            f" {current_gpu().name} has {free / 2**30:.2f} GiB free."
        )


def names_cuda(device: Any) -> bool:
    """Whether a `device=` argument means the emulated device. Any other GPU is refused."""
    torch = sys.modules["torch"]
    if type(device) is int:
        index = device
    elif isinstance(device, str | torch.device) and str(device).startswith("cuda"):
        with torch._C.DisableTorchFunction():
            index = torch.device(device).index
    else:
        return False
    if index:
        raise UnsupportedError(f"cuda:{index} does not exist: one GPU is emulated, and is cuda:0.")
    return True


def use_device() -> None:
    if not state.is_used:
        state.is_used = True
        say_once(
            f"PyTorch's cuda device is the emulated {current_gpu().name}. Your kernels are"
            " emulated. PyTorch's own operations run on the CPU, and are not timed."
        )


@cache
def say_once(text: str) -> None:
    print(f"warplab: {text}", file=sys.stderr)
