"""PyTorch's CUDA tensors, which only a real GPU has."""

import numpy as np
import pytest
import torch
from numba import cuda

import warplab as wl
from support.faults import cpp
from warplab.runtime.backend import start

SIZE = 1 << 16
SCALE = cpp("x[blockIdx.x * 256 + threadIdx.x] *= factor;", "float* x, float factor")
WHERE = cpp("*address = (long long) x;", "const char* x, long long* address")


@pytest.fixture(autouse=True)
def torch_on_gpu(real_gpu):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, and a PyTorch with CUDA")


@cuda.jit
def scale(x, factor):
    x[cuda.grid(1)] *= factor


@cuda.jit
def copy_2d(x, y):
    y[cuda.blockIdx.x, cuda.threadIdx.x] = x[cuda.blockIdx.x, cuda.threadIdx.x]


def with_numba(x):
    scale[SIZE // 256, 256](x, np.float32(2))


def with_cpp(x):
    SCALE((SIZE // 256,), (256,), (x, np.float32(2)))


both_languages = pytest.mark.parametrize("double", [with_numba, with_cpp])


def test_tensors_belong_on_the_gpu():
    assert wl.torch_device().type == "cuda"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_a_kernel_gets_the_tensors_own_address(dtype):
    x = torch.zeros(8, device="cuda").to(dtype).requires_grad_()[2:]
    address = torch.zeros(1, dtype=torch.int64, device="cuda")
    WHERE((1,), (1,), (x, address))
    assert address.item() == x.data_ptr()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32])
def test_numba_follows_strides(dtype):
    if dtype == torch.bfloat16 and wl.current_gpu().compute_capability < (8, 0):
        pytest.skip("needs a GPU with bfloat16")
    x = torch.arange(24, device="cuda").to(dtype).view(4, 6).T[1::2]
    y = torch.zeros(3, 4, dtype=dtype, device="cuda")
    copy_2d[3, 4](x, y)
    assert torch.equal(x, y)


@both_languages
@pytest.mark.parametrize("backend", ["gpu", "emulator"])
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_writes_land_in_a_view_of_a_parameter(double, backend, device):
    start(backend=backend)
    x = torch.ones(2, SIZE, device=device, requires_grad=True)
    double(x[1])
    assert x.mean(1).tolist() == [1, 2]


@both_languages
def test_a_launch_joins_the_current_stream(double):
    x = torch.zeros(SIZE, device="cuda")
    double(x)
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, the kernel would overtake the fill
        double(x.fill_(1))
    torch.cuda.synchronize()
    assert (x == 2).all()


@both_languages
def test_a_launch_from_autograds_thread(double):
    x = torch.ones(SIZE, device="cuda", requires_grad=True)
    x.register_hook(double)
    x.backward(torch.ones_like(x))
    assert (x.grad == 2).all()


@both_languages
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_measuring_leaves_tensors_untouched(double, device):
    x = torch.ones(SIZE, device=device)
    assert wl.bench(double, x).kind == "measured"
    profile = wl.profile(double, x, sample=True)
    assert profile.measured and profile.counters["global_load_sectors"] == SIZE // 8
    assert wl.find_fault(double, x).error is None
    assert (x == 1).all()


def test_a_worker_can_use_nccl():
    def total():
        torch.distributed.all_reduce(x := torch.ones(4, device="cuda"))
        return x.tolist()

    assert wl.run_workers(total, workers=1, backend="nccl").results == [[1.0] * 4]
