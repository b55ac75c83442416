"""PyTorch's CPU tensors on the emulator."""

import numpy as np
import pytest
import torch
from numba import cuda
from torch._subclasses.fake_tensor import FakeTensorMode

import warplab as wl
from support.faults import cpp, fault
from warplab.numba_bridge.tensors import for_real_gpu
from warplab.runtime.recording import ArraySpec, Replay, record

ADD = cpp(
    "int i = blockIdx.x * blockDim.x + threadIdx.x; y[i] = x[i] + 1;", "const float* x, float* y"
)
BYTES = cpp("y[threadIdx.x] = x[threadIdx.x];", "const char* x, char* y")


@cuda.jit
def add_kernel(x, y):
    i = cuda.grid(1)
    y[i] = x[i] + 1


@cuda.jit
def copy_2d(x, y):
    y[cuda.blockIdx.x, cuda.threadIdx.x] = x[cuda.blockIdx.x, cuda.threadIdx.x]


def with_numba(x, y):
    add_kernel[max(1, len(x) // 256), min(256, len(x))](x, y)


def with_cpp(x, y):
    ADD((max(1, len(x) // 256),), (min(256, len(x)),), (x, y))


both_languages = pytest.mark.parametrize("add_one", [with_numba, with_cpp])


def test_the_emulator_keeps_tensors_on_the_cpu():
    assert wl.torch_device() == torch.device("cpu")


@both_languages
def test_writes_land_in_a_parameter_and_later_changes_are_seen(add_one):
    x, y = torch.arange(8.0), torch.nn.Parameter(torch.zeros(8))
    add_one(x, y)
    assert y.tolist() == list(range(1, 9))
    add_one(x.zero_(), y)
    assert y.tolist() == [1] * 8


@both_languages
def test_two_views_of_one_storage(add_one):
    whole = torch.arange(12.0).view(3, 4)
    add_one(whole[2], whole[1])
    assert whole.tolist() == [[0, 1, 2, 3], [9, 10, 11, 12], [8, 9, 10, 11]]


def test_overlapping_views_race():
    x = torch.zeros(65)
    fault(wl.RaceError, lambda: with_cpp(x[:64], x[1:]))


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "int64", "bool"]
)
def test_formats_in_cpp(dtype):
    x = torch.arange(8).to(getattr(torch, dtype))
    y = torch.zeros_like(x)
    BYTES((1,), (x.nbytes,), (x, y))
    assert torch.equal(x.float(), y.float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32])
def test_numba_follows_strides(dtype):
    wl.setup(gpu="A100", backend="emulator")
    x = torch.arange(24).to(dtype).view(4, 6).T[1::2]
    y = torch.zeros(3, 4, dtype=dtype)
    copy_2d[3, 4](x, y)
    assert torch.equal(x, y)


def test_a_tuple_of_tensors():
    @cuda.jit
    def swap(pair):
        pair[0][0], pair[1][0] = pair[1][0], pair[0][0]

    swap[1, 1](pair := (torch.zeros(1), torch.ones(1)))
    assert [tensor.item() for tensor in pair] == [1, 0]


@pytest.mark.parametrize(
    "x, expected",
    [
        (torch.zeros(4, dtype=torch.bfloat16), "dtype=torch.float32"),
        (torch.zeros(4, 4).T, "x.contiguous()"),
        (torch.zeros(1).expand(4), "strides (0,)"),
        (torch.zeros(4, device="meta"), "no memory"),
        (torch.zeros(4).to_sparse(), "sparse"),
    ],
)
def test_what_a_pointer_refuses(x, expected):
    fault(wl.LaunchError, lambda: with_cpp(x, torch.zeros(4)), expected)


def test_what_numba_refuses():
    y = torch.zeros(4)
    fault(wl.LaunchError, lambda: with_numba(y.to(torch.float8_e5m2), y), "x.view(torch.uint8)")
    fake = FakeTensorMode().from_tensor(y)
    fault(wl.LaunchError, lambda: with_numba(fake, y), "register_fake")


@both_languages
def test_a_fault_is_found_on_copies(add_one):
    x, y = torch.ones(8), torch.zeros(8)
    assert wl.find_fault(add_one, x, y).error is None and not y.any()
    assert isinstance(wl.find_fault(add_one, x, torch.zeros(7)).error, wl.OutOfBoundsError)


@both_languages
def test_a_sample_leaves_tensors_untouched(add_one):
    x, y, outside = torch.ones(512), torch.zeros(512), torch.zeros(512)

    def work(x, y):
        add_one(x.mul_(2), y)
        add_one(y, outside)

    wl.bench(work, x, y)
    assert (x == 1).all() and not y.any() and not outside.any()
    wl.profile(work, x, y)
    assert (outside == 4).all()


def test_tensors_are_timed_like_device_arrays_with_temporaries_in_l2():
    def twice(x, y, new):
        with_cpp(x, middle := new(x))
        with_cpp(middle, y)

    x = torch.ones(1 << 18)
    tensors = wl.profile(twice, x, x.clone(), torch.empty_like, sample=True)
    arrays = [cuda.to_device(x.numpy()) for _ in "xy"]
    assert tensors.predicted == wl.bench(twice, *arrays, cuda.device_array_like)
    first, second = (launch.predicted.seconds for launch in tensors.launches)
    assert second < first


def test_a_temporary_tensor_in_a_checked_function():
    def twice(x, y):
        with_cpp(x, middle := torch.empty(8))
        with_cpp(middle, y)

    specs = [ArraySpec(name, (8,), "float32") for name in "xy"]
    replay = Replay(record(twice, specs), {"x": np.ones(8, np.float32)}, counts=False)
    assert (replay.result(specs[1])[0] == 3).all()


def test_a_real_gpu_is_given_a_cpu_tensor_as_a_numpy_view():
    whole = torch.zeros(3, 4, dtype=torch.bfloat16, requires_grad=True)
    for_real_gpu(whole[1], "x")[:] = 2
    assert whole.sum(1).tolist() == [0, 8, 0]
    with pytest.raises(wl.LaunchError, match="not contiguous"):
        for_real_gpu(whole[:, :2], "x")
