"""What only a real GPU can show."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault
from support.kernels.tma_kernels import copy_boxes, numbered
from warplab.compiler.nvidia import build_cpp
from warplab.runtime.backend import start

SIZE = 1 << 16
SCALE = cpp("x[blockIdx.x * 256 + threadIdx.x] *= factor;", "float* x, float factor")


pytestmark = pytest.mark.usefixtures("real_gpu")


@cuda.jit
def scale(x, factor):
    x[cuda.grid(1)] *= factor


def with_numba(x, stream=0):
    scale[SIZE // 256, 256, stream](x, np.float32(2))


def with_cpp(x, stream=None):
    SCALE((SIZE // 256,), (256,), (x, np.float32(2)), stream=stream)


both_languages = pytest.mark.parametrize("double", [with_numba, with_cpp])


@both_languages
def test_host_arrays_device_arrays_and_streams(double):
    double(host := np.ones(SIZE, np.float32))
    double(device := cuda.to_device(host))
    with cuda.stream().auto_synchronize() as stream:
        double(device, stream)
    assert (host == 2).all() and (device.copy_to_host() == 8).all()


@both_languages
def test_a_cupy_array(double):
    import cupy

    double(x := cupy.ones(SIZE, np.float32))
    assert (x.get() == 2).all()


@both_languages
def test_a_profile_counts_on_a_copy_and_runs_on_the_gpu(double):
    x = cuda.to_device(np.ones(SIZE, np.float32))
    for sample in (True, False):
        assert wl.profile(double, x, sample=sample).counters["global_load_requests"] == SIZE // 32
    assert (x.copy_to_host() == 2).all()


@both_languages
def test_only_the_gpu_present_is_measured(double):
    x, other = np.zeros(SIZE, np.float32), "L4" if wl.current_gpu().name == "T4" else "T4"
    assert wl.bench(double, x).kind == "measured"
    assert wl.bench(double, x, gpu=other).kind == "predicted"


def test_a_struct_goes_by_value():
    kernel = cpp("*y = p.a * p.b;", "Pair p, double* y", "struct Pair { int a; double b; };")
    pair = np.array([(3, 0.5)], np.dtype([("a", "i4"), ("b", "f8")], align=True))
    kernel((1,), (1,), (pair, y := np.zeros(1)))
    assert y[0] == 1.5


def test_bad_launches_get_the_emulators_messages():
    x = np.ones(SIZE, np.float32)
    fault(wl.LaunchError, lambda: SCALE((1,), (256,), (x, 2.0)), "np.float32")
    fault(wl.LaunchError, lambda: scale[1, 2048](x, 2), "2,048 threads")
    fault(wl.CompileError, lambda: scale[1, 1](1, 2), "x[cuda.grid(1)]")


def test_an_emulated_array_is_refused():
    start(backend="emulator")
    x = cuda.to_device(np.ones(SIZE, np.float32))
    start(backend="gpu")
    for double in (with_numba, with_cpp):
        fault(wl.LaunchError, lambda double=double: double(x), "make it again")


def test_a_tensor_map_from_the_driver():
    if wl.current_gpu().compute_capability < (9, 0):
        pytest.skip("needs a GPU with TMA")
    x = numbered((6, 32))
    tensor_map = wl.tensor_map(cuda.to_device(x), (8, 32), swizzle=128)
    (tile,) = copy_boxes(tensor_map, [(0, 0)])
    rows, columns = np.indices(x.shape)
    assert (tile[rows, columns ^ rows * 4] == x).all() and not tile[6:].any()
    assert wl.profile(copy_boxes, tensor_map, [(0, 0)]).counters["bulk_load_bytes"] == x.nbytes


def test_a_build_that_the_driver_has_seen_still_reports_its_registers(monkeypatch, tmp_path):
    for folder in ("first", "second"):
        monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path / folder))
        launch = cuda.jit(scale.py_func)[4, 256]
        assert wl.profile(launch, np.ones(1024, np.float32), 2.0).launches[0].registers > 0
        assert "registers" in build_cpp(SCALE.code, "80", ()).log
