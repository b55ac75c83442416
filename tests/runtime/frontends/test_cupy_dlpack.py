"""DLPack between CuPy's stand-in, NumPy and PyTorch."""

from contextlib import ExitStack

import numpy as np
import pytest

from support.faults import cpp
from warplab.runtime.torch_cuda.offering import offer_cuda

cp, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")


def add_one(x, other=None):
    cpp("x[threadIdx.x] += 1;", "float* x, float* other")((1,), (len(x),), (x, other))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    with ExitStack() as stack:
        if request.param == "cuda":
            offer_cuda(stack)
        yield request.param


def test_an_array_shares_a_tensors_memory(device):
    tensor = torch.zeros(2, 3, device=device)
    array = cp.from_dlpack(tensor[1])
    tensor += 1
    add_one(array)
    assert tensor.tolist() == [[1, 1, 1], [2, 2, 2]]
    assert cp.from_dlpack(tensor.T).get().tolist() == [[1, 2]] * 3
    add_one(cp.from_dlpack(tensor[0], copy=True))
    assert tensor[0].tolist() == [1, 1, 1]
    with pytest.raises(BufferError, match="detach"):
        cp.from_dlpack(tensor.requires_grad_())


def test_a_tensor_shares_an_arrays_memory(device):
    array = cp.empty(7, cp.float32)
    tensor = torch.from_dlpack(array[3:])
    assert tensor.device.type == device
    tensor.fill_(5)
    add_one(array[3:])
    assert tensor.tolist() == array[3:].get().tolist() == [6] * 4


@pytest.mark.parametrize("starts_as_tensor", [False, True])
def test_a_round_trip_loses_no_write(device, starts_as_tensor):
    first = cp.from_dlpack(torch.zeros(5, device=device)) if starts_as_tensor else cp.zeros(5, "f")
    tensor = torch.from_dlpack(first[1:])
    second = cp.from_dlpack(tensor)
    for pair in [(first[1:], tensor), (tensor, first), (second, first), (first[1:], second)]:
        add_one(*pair)
    assert first.get().tolist() == [0, 4, 4, 4, 4] and tensor.tolist() == [4] * 4


def test_bfloat16_and_capsules():
    tensor = torch.arange(4, dtype=torch.bfloat16)
    array = cp.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))
    assert torch.equal(torch.utils.dlpack.from_dlpack(array.toDlpack()), tensor)


def test_numpy():
    array = cp.from_dlpack(host := np.arange(4, dtype=np.float32))
    add_one(array)
    assert np.from_dlpack(array[::-1], device="cpu").tolist() == [4, 3, 2, 1] and host[0] == 0
