"""Arrays of ml_dtypes' types, on the device and as arguments."""

import ml_dtypes
import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import fault
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import Problem
from warplab.runtime.recording import ArraySpec

C_TYPES = {
    "bfloat16": "__nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
}
every_type = pytest.mark.parametrize("name", C_TYPES)


def doubling(name):
    source = f"""#include <cuda_fp8.h>
    extern "C" __global__ void twice(const {C_TYPES[name]}* x, {C_TYPES[name]}* y) {{
        y[threadIdx.x] = {C_TYPES[name]}(2 * float(x[threadIdx.x]));
    }}"""
    return wl.RawKernel(source, "twice")


@every_type
def test_an_array_goes_to_the_device_and_back(name):
    values = np.arange(12).reshape(3, 4).astype(name)
    for host in (values, values.T):
        device, room = cuda.to_device(host), np.zeros_like(host)
        device.copy_to_host(room)
        for copy in (device.copy_to_host(), room):
            assert copy.dtype == host.dtype and (copy == host).all()
    assert cuda.to_device(values)[1, 2] == 6


@every_type
@pytest.mark.parametrize("gpu", ["T4", "L4"])
def test_a_kernel_takes_host_and_device_arrays(name, gpu):
    wl.setup(gpu=gpu, backend="emulator")
    x, kernel = np.linspace(-100, 100, 32).astype(name), doubling(name)
    host, device = np.zeros_like(x), cuda.device_array_like(x)
    kernel((1,), (32,), (x, host))
    kernel((1,), (32,), (cuda.to_device(x), device))
    for y in (host, device.copy_to_host()):
        np.testing.assert_array_equal(y.astype(float), 2 * x.astype(float))
    assert wl.bench(lambda x, y: kernel((1,), (32,), (x, y)), x, host).seconds > 0


def test_one_eight_bit_format_is_not_taken_for_the_other():
    x, kernel = np.zeros(32, ml_dtypes.float8_e5m2), doubling("float8_e4m3fn")
    fault(wl.LaunchError, lambda: kernel((1,), (32,), (x, x)), "dtype=ml_dtypes.float8_e4m3fn")


@every_type
def test_an_exercise_can_be_set_in_one(name):
    x, y = (ArraySpec(each, (32,), name) for each in "xy")
    kernel = doubling(name)
    for factor, is_right in ((2, True), (3, False)):
        exercise = KernelExercise("twice", [Problem([x], y, lambda x, by=factor: by * x)])
        assert exercise.judge(lambda x, y: kernel((1,), (32,), (x, y))).passed == is_right
