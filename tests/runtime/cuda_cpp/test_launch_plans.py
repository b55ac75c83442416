"""A launch that is repeated on a real GPU skips the checks only where they would pass again."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault
from support.stubbed_gpu import gpu_array, stubbed_gpu
from warplab.runtime.cuda_cpp import launch_plans, raw_kernel


class Function:
    """Notes the bytes that CuPy would hand to the driver."""

    def __init__(self):
        self.launches, self.error = [], None

    def __call__(self, grid, block, values, shared_mem, stream):
        if self.error:
            raise self.error
        assert all(value.size == 1 for value in values)
        stream = stream and stream.ptr
        self.launches.append((grid, block, b"".join(v.tobytes() for v in values), stream))


class Foreign:
    def __init__(self, address, shape, strides=None):
        self.dtype = np.dtype("f4")
        self.__cuda_array_interface__ = {
            "shape": shape,
            "strides": strides,
            "typestr": "<f4",
            "data": (address, False),
            "version": 3,
        }


@pytest.fixture
def gpu(monkeypatch):
    function, bind = Function(), raw_kernel.bind
    function.emulated = cuda.device_array(8, np.float32)
    function.checked = []
    monkeypatch.setattr(raw_kernel, "bind", lambda *a: function.checked.append(a) or bind(*a))
    with stubbed_gpu(function):
        yield function


@pytest.fixture
def kernel():
    return cpp("", "float* x, int n, float factor")


@pytest.mark.parametrize("array", [gpu_array, Foreign])
def test_a_repeat_has_its_own_addresses_floats_and_stream(gpu, kernel, array):
    cases = [(256, 0.0, None), (512, -0.0, 7), (2**47, np.nan, SimpleNamespace(ptr=9))]
    for address, factor, stream in cases:
        kernel((2,), (4,), (array(address, (8,)), -8, np.float32(factor)), stream=stream)
        parts = np.uint64(address), np.int32(-8), np.float32(factor)
        sent = b"".join(part.tobytes() for part in parts)
        assert gpu.launches.pop() == ((2, 1, 1), (4, 1, 1), sent, getattr(stream, "ptr", stream))
    assert len(gpu.checked) == 1 and not gpu.launches


@pytest.mark.parametrize("array", [gpu_array, Foreign])
def test_another_layout_or_integer_is_checked_anew(gpu, kernel, array):
    def passes_the_checks(x, n):
        gpu.checked.clear()
        try:
            kernel((1,), (4,), (x, n, np.float32(1)))
        except wl.LaunchError:
            assert gpu.checked
        return not gpu.checked

    assert [passes_the_checks(array(256, (4, 4)), 4) for _ in range(2)] == [False, True]
    assert not passes_the_checks(array(256, (4, 4)), 5)
    assert not passes_the_checks(array(256, (2, 8)), 4)
    for strides in (4, 16), (32, 4), (32, 8), (0, 4):
        assert not passes_the_checks(array(256, (4, 4), strides=strides), 4)


def test_what_only_equals_a_good_launch_is_refused(gpu, kernel):
    x, one = gpu_array(256, (8,)), np.float32(1)
    kernel((1,), (4,), (x, 8, one))
    for grid, args, words in [
        ((1.0,), (x, 8, one), "whole numbers"),
        ([1], (x, 8, one), "tuples"),
        (1, (x, 8, one), "tuples"),
        ((1,), (x, 8.0, one), "whole number"),
        ((1,), (x, 2**31, one), "does not fit"),
        ((1,), (x, 8, 1.0), "np.float32"),
        ((1,), (x, 8), "takes 3"),
        ((1,), x, "one tuple"),
        ((1,), ("x", 8, one), "Python str"),
        ((1,), (gpu_array(256, (8,), np.int32), 8, one), "dtype=np.float32"),
        ((1,), (gpu.emulated, 8, one), "make it again"),
    ]:
        fault(wl.LaunchError, lambda grid=grid, args=args: kernel(grid, (4,), args), words)
    assert len(gpu.launches) == 1


def test_structs_and_narrow_floats_are_read_at_each_launch(gpu):
    header = "#include <cuda_bf16.h>\nstruct Pair { int a, b; };"
    kernel = cpp("", "Pair p, __nv_bfloat16 h, double d, float* none", header)
    pair = np.zeros(1, "i4,i4")
    for number in (1, 2):
        pair["f1"], half = number, ml_dtypes.bfloat16(number)
        kernel((1,), (1,), (pair, half, number / 3, None))
        sent = pair.tobytes() + np.array(half).tobytes() + np.float64(number / 3).tobytes()
        assert gpu.launches.pop()[2] == sent + bytes(8)
    assert len(gpu.checked) == 1


def test_a_tensor_map_is_encoded_for_each_address(gpu, monkeypatch):
    def encode(tiling, address):
        return np.full(16, address + tiling.box[0], np.uint64).tobytes()

    monkeypatch.setitem(wl.tensor_map.__globals__, "_encode_with_driver", encode)
    header = "struct alignas(64) CUtensorMap { char opaque[128]; };"
    kernel = cpp("", "const __grid_constant__ CUtensorMap x", header)

    def launch(address, side):
        kernel((1,), (1,), (wl.tensor_map(gpu_array(address, (8, 8)), (4, side)),))

    for address, side in (256, 4), (512, 4), (512, 8):
        launch(address, side)
        assert np.frombuffer(gpu.launches.pop()[2], np.uint64)[0] == address + side
    assert len(gpu.checked) == 2
    fault(wl.LaunchError, lambda: launch(260, 4), "multiple of 16")


def test_the_limit_on_shared_memory_follows_the_kernel(gpu, kernel):
    for limit in (60_000, 50_000, 60_000):
        kernel.max_dynamic_shared_size_bytes = limit
        kernel((1,), (1,), (None, 1, np.float32(1)), shared_mem=limit)
        assert gpu.max_dynamic_shared_size_bytes == limit


def test_the_drivers_refusal_of_a_repeat_is_explained(gpu, kernel):
    def launch():
        kernel((1,), (1,), (None, 1, np.float32(1)))

    launch()
    gpu.error = RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")
    fault(wl.LaunchError, launch, "the GPU refused")


def test_plans_do_not_pile_up(gpu, kernel, monkeypatch):
    monkeypatch.setattr(launch_plans, "MAX_PLANS", 4)
    for n in range(10):
        kernel((1,), (1,), (None, n, np.float32(1)))
    assert 0 < len(kernel._loaded._plans) <= 4
