"""Provide the emulated device to a program, without importing PyTorch for it."""

import os
from contextlib import ExitStack

import wrapt

from warplab.runtime.torch_cuda.placement import state


def offer_cuda(stack: ExitStack) -> None:
    """From now, or from when PyTorch is imported, until `stack` closes."""
    if state.is_offered or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    patches = stack.enter_context(ExitStack())
    waiting = [patches]

    def install(_: object) -> None:
        if waiting:
            from warplab.runtime.torch_cuda import patching

            patching.install(waiting.pop())

    stack.enter_context(state.offered())
    stack.callback(waiting.clear)
    wrapt.register_post_import_hook(install, "torch")
