"""Other libraries' arrays as CuPy's, by DLPack. The way out is `ndarray.__dlpack__`."""

import sys
from typing import Any

import numpy as np

from warplab.numba_bridge.tensors import is_tensor, layout_of
from warplab.runtime.device.staging import is_on_device
from warplab.runtime.frontends.cupy_shim import arrays
from warplab.runtime.frontends.cupy_shim.arrays import ndarray, refusal
from warplab.runtime.torch_cuda.placement import is_on_cuda, state


def from_dlpack(array: Any, /, *, device: Any = None, copy: bool | None = None) -> ndarray:
    if device is not None:
        refusal("cupy.from_dlpack's device")()
    if type(array).__name__ == "PyCapsule":
        if "torch" not in sys.modules:
            refusal("A DLPack capsule that is not PyTorch's")()
        shared = _sharing_tensor(sys.modules["torch"].from_dlpack(array))
    elif is_tensor(array) and (is_on_cuda(array) or not state.is_offered):
        if array.requires_grad:
            raise BufferError("DLPack cannot export a tensor that requires grad: use .detach().")
        shared = _sharing_tensor(array)
    elif is_on_device(array):
        shared = arrays.asarray(array)
    elif copy is False:
        raise BufferError("this array is in the host's memory, so CuPy has to copy it.")
    else:
        return arrays.from_host(np.from_dlpack(array))
    return shared.copy() if copy else shared


def _sharing_tensor(tensor: Any) -> ndarray:
    layout, storage = layout_of(tensor, "the tensor"), tensor.untyped_storage()
    if not layout.size:
        return ndarray(layout.shape, layout.dtype)
    room = np.empty(storage.nbytes(), np.uint8)
    view = np.ndarray(layout.shape, layout.dtype, room, layout.offset, layout.strides)
    return ndarray._at(view, arrays.device().tensors.expose(storage) + layout.offset, storage)


DLPACK = {"from_dlpack": from_dlpack, "fromDlpack": from_dlpack}
