"""Where tensors are, and what fails as it would on a GPU."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from warplab.errors import UnsupportedError
from warplab.runtime.torch_cuda.operators import native_call
from warplab.runtime.torch_cuda.placement import is_on_cuda


def evaluate(text):
    x, host = torch.arange(6.0, device="cuda").view(2, 3), torch.ones(2, 3)
    return eval(text, {"torch": torch, "np": np, "F": F, "copy": copy, "x": x, "host": host})


ON_CUDA = """
torch.ones(2, device='cuda:0')
torch.randn(2, device=torch.device('cuda'))
torch.empty(0, device=0)
torch.eye(2, device=torch.device(0))
torch.tensor([1, 2], device='cuda')
torch.tensor(1.0, device='cuda', requires_grad=True)
torch.as_tensor(np.ones(2), device='cuda')
torch.as_tensor(host, device='cuda')
torch.as_tensor(x)
torch.randperm(4, device='cuda')
host.cuda()
host.to('cuda', torch.half)
host.to(device=0, non_blocking=True)
host.to(x)
host.type_as(x)
host.type(torch.cuda.HalfTensor)
torch.zeros_like(x)
torch.rand_like(host, device='cuda')
host.new_ones(2, device=x.device)
x.new_zeros(2)
x.new_tensor([1])
x.T[1:]
x.data
x.half()
x.to(torch.int8)
x[[0, 1]]
x[torch.tensor([1])]
x[x > 1]
x @ x.T
2 ** x * torch.tensor(2.0)
x.max(0).indices
torch.cat([x, x])
torch.where(x > 1, x, 0)
x.split(1)[1]
x.view_as(host)
x.copy_(host)
F.one_hot(x.long())
F.dropout(x)
F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
torch.ops.aten.add(x, x)
torch.vmap(torch.sin)(x)
x.to_sparse()
x.to_sparse_csr().to_dense()
copy.deepcopy(x)
copy.copy(x)
torch.nn.Parameter(x)
torch.distributions.Normal(x, 1).sample()
"""
ON_CPU = """
x.cpu()
x.to('cpu')
x.to(host)
x.type(torch.FloatTensor)
host.copy_(x)
host.view_as(x)
torch.zeros_like(x, device='cpu')
x.new_ones(2, device='cpu')
torch.tensor([x[0, 0], x[0, 1]])
torch.as_tensor(x, device='cpu')
torch.zeros(x.shape)
host.pin_memory()
torch.nn.utils.rnn.pack_padded_sequence(x, [2, 1, 1]).batch_sizes
"""


@pytest.mark.parametrize("text", ON_CUDA.strip().splitlines())
def test_on_the_device(text):
    result = evaluate(text)
    assert is_on_cuda(result) and result.is_cuda and not result.is_cpu
    assert (result.device, result.get_device()) == (torch.device("cuda:0"), 0)


@pytest.mark.parametrize("text", ON_CPU.strip().splitlines())
def test_on_the_cpu(text):
    result = evaluate(text)
    assert not result.is_cuda and result.device == torch.device("cpu")


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("x + host", RuntimeError, "same device"),
        ("host.add_(x)", RuntimeError, "same device"),
        ("torch.tensor(0.0).add_(x.sum())", RuntimeError, "same device"),
        ("torch.stack([x, host])", RuntimeError, "same device"),
        ("torch.add(x, x, out=host)", RuntimeError, "same device"),
        ("torch.nn.Linear(3, 2)(x)", RuntimeError, "same device"),
        ("torch.nn.Embedding(3, 2).cuda()(host.long())", RuntimeError, "same device"),
        ("torch.equal(x, host)", RuntimeError, "same device"),
        ("host[x > 1]", RuntimeError, "indices should be"),
        ("x.numpy()", TypeError, r"Use Tensor.cpu\(\)"),
        ("np.asarray(x)", TypeError, r"Use Tensor.cpu\(\)"),
        ("x.pin_memory()", RuntimeError, "cannot pin"),
        ("torch.testing.assert_close(x, x.cpu())", AssertionError, "'device' do not match"),
        ("torch.testing.assert_close(x, x + 1)", AssertionError, "not close"),
        ("torch.empty(2**40, device='cuda')", torch.OutOfMemoryError, "CUDA out of memory"),
        ("x.to('cuda:1')", UnsupportedError, "cuda:1"),
        ("torch.ones(1, device=1)", UnsupportedError, "cuda:1"),
        ("torch.cuda.set_device(1)", UnsupportedError, "cuda:1"),
        ("torch.cuda.CUDAGraph()", UnsupportedError, "CUDA graphs"),
        ("torch.cuda.memory_summary()", UnsupportedError, "memory_summary"),
    ],
)
def test_what_fails(text, error, words):
    with pytest.raises(error, match=words):
        evaluate(text)


def test_a_move_is_a_copy_and_no_move_is_none():
    array = np.ones(3, np.float32)
    host = torch.from_numpy(array)
    moved = [host.cuda(), torch.as_tensor(array, device="cuda"), torch.asarray(host, device="cuda")]
    for x in moved:
        x += 1
        x.cpu().zero_()
        assert x.tolist() == [2, 2, 2] and x.cuda() is x and x.to("cuda") is x
        assert x.to("cuda", copy=True) is not x
    assert array.tolist() == [1, 1, 1] and not host.is_cuda


def test_text():
    x = torch.ones(2, device="cuda")
    assert repr(x) == f"{x}" == "tensor([1., 1.], device='cuda:0')"
    assert (f"{x[0]:.1f}", x.type()) == ("1.0", "torch.cuda.FloatTensor")
    assert repr(x.cpu()) == "tensor([1., 1.])"


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.nn.Linear(2, 2)(torch.tensor([1.0, 2.0])).is_cuda
        assert torch.get_default_device() == torch.device("cuda:0")
        assert not torch.ones(1).cpu().is_cuda
    finally:
        torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


def test_saving_keeps_the_device():
    tensors = [torch.ones(2, device="cuda"), torch.ones(2)]
    torch.save(tensors, file := io.BytesIO())
    for location, expected in [(None, [True, False]), ("cpu", [False] * 2), ("cuda", [True] * 2)]:
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert [x.is_cuda for x in loaded] == expected
    assert [x.is_cuda for x in pickle.loads(pickle.dumps(tensors))] == [True, False]


def test_another_thread_has_the_device():
    x = torch.ones(2, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (x + torch.ones(2, device="cuda")).is_cuda).result()


def test_pinned_memory():
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]
    assert torch.empty(2, pin_memory=True).is_pinned() and not torch.empty(2).is_pinned()


def test_native_code_sees_the_cpu_and_makes_tensors_on_the_device():
    x = torch.ones(2, device="cuda")
    with native_call():
        assert x.is_cpu
        made = [torch.empty_like(x), torch.zeros(2, device="cpu:0"), torch.zeros(2)]
    assert [each.is_cuda for each in made] == [True, True, False]
