"""Random numbers on the emulated device. They come from the CPU's algorithm, with its own state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from warplab.runtime.torch_cuda.placement import names_cuda

_OTHER_NUMBERS = 0x9E3779B9
"""Changes a seed, since a GPU does not give the numbers that the CPU gives for it."""


class _CudaGenerator(torch._C.Generator):
    def __new__(cls, *_: object) -> "_CudaGenerator":
        return super().__new__(cls, "cpu")

    def __init__(self, *_: object) -> None:
        pass

    def manual_seed(self, seed: int) -> "_CudaGenerator":
        super().manual_seed(seed ^ _OTHER_NUMBERS)
        return self

    def seed(self) -> int:
        return int(super().seed()) ^ _OTHER_NUMBERS

    def initial_seed(self) -> int:
        return int(super().initial_seed()) ^ _OTHER_NUMBERS

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", 0)


class _MakesGenerators(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return _CudaGenerator() if names_cuda(device) else torch._C.Generator(device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(metaclass=_MakesGenerators):
    """In place of torch.Generator."""


default = _CudaGenerator()
default.seed()


def require_generator_for(on_cuda: bool, generator: Any) -> None:
    if generator is not None and isinstance(generator, _CudaGenerator) != on_cuda:
        wanted, found = ("cuda", "cpu") if on_cuda else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")


@contextmanager
def drawing_on_cuda() -> Iterator[None]:
    """Many operators take no generator, so the CPU's default one is given the device's state."""
    host = torch.default_generator
    with torch._C._DisableTorchDispatch():
        saved = host.get_state()
        host.set_state(default.get_state())
    try:
        yield
    finally:
        with torch._C._DisableTorchDispatch():
            default.set_state(host.get_state())
            host.set_state(saved)
