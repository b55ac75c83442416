"""Triton kernels on a real GPU, through Triton's own launch."""

import math

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.kernels.triton_kernels import centre, double, matmul, odd_block_kernel, triton, tuned
from warplab.runtime.backend import current, start
from warplab.triton_bridge import launches

torch = pytest.importorskip("torch")
SIZE = 1 << 14


@pytest.fixture(autouse=True)
def triton_on_gpu(real_gpu):
    if reason := launches.why_unsupported(current().gpu, is_real=True):
        pytest.skip(f"needs a GPU that Triton can launch on ({reason})")


def in_cupy(values):
    import cupy

    return cupy.asarray(values)


def in_cuda_tensor(values):
    return torch.tensor(values, device="cuda")


def on_host(array):
    if isinstance(array, torch.Tensor):
        return array.cpu().numpy()
    return array if isinstance(array, np.ndarray) else cuda.as_cuda_array(array).copy_to_host()


every_kind = pytest.mark.parametrize(
    "convert", [np.array, cuda.to_device, in_cupy, torch.tensor, in_cuda_tensor]
)


@every_kind
def test_each_kind_of_array_and_in_place(convert):
    values = np.arange(SIZE, dtype=np.float32)
    x, y = convert(values), convert(np.zeros_like(values))
    assert double(x, y).function is not None  # the driver has loaded it
    double(y, y)
    np.testing.assert_array_equal(on_host(y), 4 * values)


@pytest.mark.parametrize("convert", [cuda.to_device, in_cuda_tensor])
def test_a_profile_is_of_the_code_that_the_gpu_runs(convert):
    x, y = (convert(np.ones(SIZE, np.float32)) for _ in range(2))
    profile = wl.profile(double, x, y)
    assert (on_host(y) == 2).all()
    assert profile.counters["global_load_bytes"] == 4 * SIZE and profile.measured.seconds > 0
    loaded, (launch,) = double(x, y), profile.launches
    assert launch.registers == loaded.n_regs
    assert launch.kernel.build.ptx.count(";") == loaded.asm["ptx"].partition(".file")[0].count(";")


def test_a_reduction_agrees_with_the_emulator():
    X = np.random.default_rng(0).standard_normal((4, 300), np.float32)
    results = []
    for backend in ("gpu", "emulator"):
        start(current().gpu, backend)
        centre(cuda.to_device(X), Y := np.zeros_like(X))
        results.append(Y)
    np.testing.assert_allclose(*results, atol=1e-6)


def test_a_check_is_confirmed_on_the_gpu():
    verdict = wl.check("matmul.wmma", matmul)
    assert verdict.passed and "confirmed on your" in str(verdict)


def test_autotuning_is_tritons_own_even_within_a_profile():
    kernel, x, y = tuned(32, 1024), *(in_cuda_tensor(np.ones(SIZE, "f4")) for _ in range(2))
    profile = wl.profile(lambda x, y: double(x, y, kernel), x, y)
    assert len(profile.launches) == 1 and (on_host(y) == 2).all()
    assert all(0 < times[0] < math.inf for times in kernel.configs_timings.values())
    assert wl.bench(lambda: double(x, y, kernel), gpu="T4").kind == "predicted"


def test_errors_are_ours():
    x = cuda.to_device(np.zeros(8, np.int32))
    with pytest.raises(wl.CompileError, match=r"(?s)power of 2.*tl.arange"):
        odd_block_kernel[(1,)](x, 6)
    with pytest.raises(wl.LaunchError, match="bytes of shared memory"):
        matmul(*wl.matrices(256, np.float16), side=128, step=128, num_stages=6)
    configs = [triton.Config({"BLOCK": block}) for block in (2, 8)]
    triton.autotune(configs, key=[])(odd_block_kernel)[(1,)](x)
    assert x.copy_to_host().all()


@every_kind
def test_the_emulator_stands_in_for_a_gpu_that_is_too_old(convert, monkeypatch):
    monkeypatch.setattr(launches, "OLDEST_SUPPORTED", (99, 0))
    x, y = (convert(np.ones(SIZE, np.float32)) for _ in range(2))
    assert double(x, y).function is None
    assert (on_host(y) == 2).all()
    timing = wl.bench(double, x, y)
    assert timing.kind == "predicted" and "does not support" in timing.caveat
    assert wl.profile(double, x, y).measured is None
