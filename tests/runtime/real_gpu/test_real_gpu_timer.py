"""What only a real GPU can show of the timer, NVML, cuBLAS and repeated launches."""

import time

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp
from warplab.answers import tiled
from warplab.runtime.real_gpu import nvml
from warplab.runtime.timing import timer, timer_kernels
from warplab.runtime.timing.cublas import cublas_product

pytestmark = pytest.mark.usefixtures("real_gpu")

ADD = cpp("x[threadIdx.x] += amount;", "float* x, float amount")


def add(x, amount=1):
    ADD((1,), (32,), (x, np.float32(amount)))


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.mark.parametrize("seconds", [timer.SHORTEST_DELAY, timer.LONGEST_DELAY])
def test_the_delay_lasts_as_long_as_asked(seconds):
    assert wl.bench(timer_kernels.delay, seconds).seconds == pytest.approx(seconds, rel=0.2)


def test_a_slow_host_does_not_show_in_the_time():
    def slowly(x):
        for _ in range(4):
            time.sleep(0.005)
            add(x)

    timing = wl.bench(slowly, np.zeros(32, np.float32))
    assert timing.seconds < 0.001 and timing.includes_host is None


def test_a_function_that_synchronises_is_timed():
    def waiting():
        timer_kernels.delay(0.01)
        cuda.synchronize()

    timing = wl.bench(waiting)
    assert timing.seconds == pytest.approx(0.01, rel=0.2) and timing.includes_host == timer.WAITS


def test_work_on_a_stream_of_pytorchs_is_timed(torch):
    x, stream = torch.ones(4096, 4096, device="cuda"), torch.cuda.Stream()

    def aside():
        with torch.cuda.stream(stream):
            x @ x

    assert wl.bench(aside).seconds > 0.5 * wl.bench(lambda: x @ x).seconds


def test_nvml_gives_a_plausible_clock():
    if nvml.read(nvml.gpu_uuid()) is None:
        pytest.skip("NVML does not know this GPU")
    assert 100 < wl.bench(add, np.zeros(32, np.float32)).clock_mhz < 4000


def test_repeated_launches_get_their_own_arrays_and_floats(torch):
    import cupy

    kinds = cuda.to_device, cupy.asarray, lambda x: torch.from_numpy(x).cuda()
    for make in kinds:
        arrays = [make(np.zeros(32, np.float32)) for _ in range(3)]
        for amount, x in enumerate(arrays):
            add(x, amount)
        assert [float(x[31]) for x in arrays] == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cublas_multiplies_our_arrays_into_float32(torch, dtype):
    a, b, _ = wl.matrices(256, dtype)
    result = cublas_product(a, b)().cpu().numpy()
    expected = a.copy_to_host().astype(float) @ b.copy_to_host().astype(float)
    assert result.dtype == np.float32 and np.abs(result - expected).max() < 1e-4


def test_a_second_ladder_measures_only_the_top_rung(torch, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path))
    for is_kept in (False, True):
        ladder = wl.ladder("tiled", 512, tiled.matmul, start="cpp")
        assert [bool(each.timing.age) for each in ladder.results] == [is_kept, False, False]
        assert ladder.references["float32"].kind == "measured"
