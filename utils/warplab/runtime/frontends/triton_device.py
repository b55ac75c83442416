"""Triton on PyTorch's emulated cuda device: its driver, compiled kernels and do_bench."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import wrapt

from warplab.runtime.frontends.triton_launches import Handler, target_gpu
from warplab.triton_bridge.driver import stand_in


class _Emulation(Handler):
    gpu = staticmethod(target_gpu)

    def milliseconds(self, function: Callable[[], object]) -> float:
        from warplab.runtime.torch_cuda.benchmarks import predicted_milliseconds

        return predicted_milliseconds(function)


def offer_driver(stack: ExitStack) -> None:
    """From now, or from when Triton is imported, until `stack` closes."""
    waiting = [stack.enter_context(ExitStack())]

    def install(triton: Any) -> None:
        if waiting:
            stand_in(triton, _Emulation(), waiting.pop())

    stack.callback(waiting.clear)
    wrapt.register_post_import_hook(install, "triton")
