"""The route to a real GPU as far as CuPy's call, which is only noted. No kernel runs."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from numba.cuda.cudadrv import devicearray, driver

from warplab.hardware import find_gpu
from warplab.runtime import backend
from warplab.runtime.cuda_cpp.launch_plans import module_on_gpu
from warplab.runtime.session import Session


@contextmanager
def stubbed_gpu(function, gpu="T4", asked=None):
    """`function` takes the place of every kernel that CuPy loads. `asked` gets their names."""
    asked = [] if asked is None else asked
    module = SimpleNamespace(get_function=lambda name: asked.append(name) or function)
    cupy = SimpleNamespace(RawModule=lambda path: module)
    cupy.cuda = SimpleNamespace(Stream=object, ExternalStream=lambda ptr: SimpleNamespace(ptr=ptr))
    before, sys.modules["cupy"] = sys.modules.get("cupy"), cupy
    try:
        with patch.object(backend, "_session", Session(find_gpu(gpu))):
            yield
    finally:
        module_on_gpu.cache_clear()
        del sys.modules["cupy"]
        if before:
            sys.modules["cupy"] = before


def gpu_array(address, shape, dtype=np.float32, strides=None):
    """Numba's own array, over memory that is not there."""
    like = np.empty(shape, dtype)
    memory = driver.AutoFreePointer(None, driver.binding.CUdeviceptr(address), like.nbytes)
    array = devicearray.DeviceNDArray(
        like.shape, strides or like.strides, like.dtype, gpu_data=memory.own()
    )
    array.allocation = memory  # as a context would keep it
    return array
