"""Provide the emulated device to a program, without importing PyTorch for it."""

import os
from contextlib import ExitStack

import wrapt

from warplab.runtime.torch_cuda.placement import state


def offer_cuda(stack: ExitStack) -> bool:
    """From now, or from PyTorch's import, until `stack` closes. False if there is no need."""
    if state.is_offered or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    patches = stack.enter_context(ExitStack())
    waiting = [patches]

    def install(_: object) -> None:
        if waiting:
            from warplab.runtime.torch_cuda import patching

            patching.install(waiting.pop())

    stack.enter_context(state.offered())
    stack.callback(waiting.clear)
    wrapt.register_post_import_hook(install, "torch")
    return True
