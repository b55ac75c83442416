import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault, run_cpp


@cuda.jit
def fill(x, value):
    i = cuda.grid(1)
    if i < len(x):
        x[i] = value


@pytest.mark.parametrize(
    ("grid", "block", "expected"),
    [
        ((10 / 4,), (4,), "//"),
        ((np.ceil(2.5),), (4,), "whole numbers"),
        ((0,), (4,), "round up"),
        ((1,), (-4,), "at least 1"),
        ((1,), (64, 32), "2,048 threads"),
        ((1,), (1, 1, 128), "block's z side"),
        ((1, 65536), (1,), "grid's y side"),
        ((2**31,), (1,), "grid's x side"),
        ((1, 1, 1, 1), (1,), "one to three"),
    ],
)
def test_grids_and_blocks(grid, block, expected):
    x, raw = np.zeros(4, np.int32), cpp("*x = 1;", "int* x")
    fault(wl.LaunchError, lambda: fill[grid, block](x, 1), expected, "fill[grid, block](x, 1)")
    fault(wl.LaunchError, lambda: raw(grid, block, (x,)), expected, "raw(grid, block, (x,))")


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (lambda x: fill(x, 1), "fill[grid, block]"),
        (lambda x: fill[4](x, 1), "fill[grid, block]"),
        (lambda x: fill[1, 4](x), "takes 2 arguments (x, value)"),
        (lambda x: fill[1, 4](x, value=1), "by position"),
        (lambda x: fill[1, 4]([0, 0], 1), "x is a list"),
        (lambda x: fill[1, 4](x, None), "value is None"),
        (lambda x: fill[1, 4](x.astype(object), 1), "array of object"),
        (lambda x: fill[1, 4](x[::2], 1), "np.ascontiguousarray(x)"),
        (lambda x: fill[1, 4, "fast"](x, 1), "cuda.stream()"),
        (lambda x: fill[1, 4, 0, 1.5](x, 1), "1.5 bytes"),
        (lambda x: fill[1, 4, 0, 49 * 1024](x, 1), "49,152"),
    ],
)
def test_numba_launches(launch, expected):
    fault(wl.LaunchError, lambda: launch(np.zeros(4)), expected, "lambda x: fill")


SCALE = cpp("x[threadIdx.x] *= factor * n;", "float* x, float factor, int n")
X, TWO = np.ones(4, np.float32), np.float32(2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((X, 2.0, 1), "np.float32(2.0)"),
        ((X, 2, 1), "np.float32(2)"),
        ((X, TWO, 1.0), "np.int32(1)"),
        ((X, TWO, 2**31), "does not fit"),
        ((X, TWO, X), "n is declared `int n`"),
        ((np.ones(4), TWO, 1), "dtype=np.float32"),
        (([1.0] * 4, TWO, 1), "Python list"),
        ((np.ones(8, np.float32)[::2], TWO, 1), "gaps"),
        ((X, TWO), "takes 3 arguments (x, factor, n)"),
        (X, "one tuple"),
    ],
)
def test_cpp_arguments(arguments, expected):
    fault(wl.LaunchError, lambda: SCALE((1,), (4,), arguments), expected, "SCALE((1,), (4,)")
    SCALE((1,), (4,), (x := X.copy(), TWO, 3))
    assert (x == 6).all()


def test_a_cpp_kernel_is_not_launched_with_brackets():
    fault(wl.LaunchError, lambda: SCALE[1, 4](X, TWO, 1), "k((blocks,), (threads,), (")
    fault(wl.LaunchError, lambda: SCALE(1, 4, (X, TWO, 1)), "tuples")


def test_a_cpp_kernel_cannot_see_the_gaps_in_a_device_view():
    x = cuda.to_device(np.ones(8, np.float32))
    fault(wl.LaunchError, lambda: SCALE((1,), (4,), (x, TWO, 1.5)), "whole number")
    fault(wl.LaunchError, lambda: SCALE((1,), (4,), (x[::2], TWO, 1)), "gaps")


def test_an_array_passed_twice_is_updated_in_place():
    x = np.arange(4, dtype=np.int32)
    cpp("x[threadIdx.x] = 2 * y[threadIdx.x];")((1,), (4,), (x, x))
    assert (x == 2 * np.arange(4)).all()


def test_a_struct_goes_by_value():
    kernel = cpp("*y = p.a * p.b;", "Pair p, double* y", "struct Pair { int a; double b; };")
    pair = np.array([(3, 0.5)], np.dtype([("a", "i4"), ("b", "f8")], align=True))
    for given in (pair, pair[0]):
        kernel((1,), (1,), (given, y := np.zeros(1)))
        assert y[0] == 1.5
    packed = pair.astype([("a", "i4"), ("b", "f8")])
    fault(wl.LaunchError, lambda: kernel((1,), (1,), (packed, y)), "16 bytes")


def test_more_than_48_kib_of_shared_memory_must_be_asked_for():
    kernel, y = cpp("extern __shared__ int s[]; s[*y] = 5; *y = s[0];", "int* y"), np.zeros(1, "i4")

    def launch(kib):
        kernel((1,), (1,), (y,), shared_mem=kib * 1024)

    fault(wl.LaunchError, lambda: launch(64), "max_dynamic_shared_size_bytes")
    kernel.max_dynamic_shared_size_bytes = 64 * 1024
    fault(wl.LaunchError, lambda: launch(65), "T4 allows 65,536")
    launch(64)
    assert y[0] == 5


def test_launch_bounds():
    kernel = wl.RawKernel('extern "C" __global__ void __launch_bounds__(64) k() {}', "k")
    fault(wl.LaunchError, lambda: kernel((1,), (65,), ()), "launch bounds of 64")
    kernel((1,), (64,), ())


def test_a_block_must_fit_in_the_registers():
    body = """int v[100];
        _Pragma("unroll") for (int i = 0; i < 100; i++) v[i] = ((volatile int*)x)[i];
        __syncthreads();
        _Pragma("unroll") for (int i = 0; i < 100; i++) ((volatile int*)y)[t] = v[i];"""
    fault(wl.LaunchError, lambda: run_cpp(body, threads=1024), "registers", "smaller block")
    assert run_cpp(body, threads=128)[1].all()


@pytest.mark.parametrize("grid", [(2**20,), (2**31 - 1, 65535)])
def test_a_launch_too_large_to_emulate_is_refused_untouched(grid):
    kernel = cpp("for (int i = 0; i < 200; i++) atomicAdd(y, i);", "int* y")
    y = cuda.to_device(np.zeros(1, np.int32))
    fault(wl.LaunchError, lambda: kernel(grid, (1024,), (y,)), "would take about", "sample=True")
    assert y[0] == 0
