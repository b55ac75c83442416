import numpy as np
import pytest
from numba import cuda, float32

import warplab as wl
from support.faults import cpp, fault, run_cpp

HALF_SET = "__shared__ int s[64];\nif (t < SET) s[t] = t;\n__syncthreads();\nint v = s[63 - t];\n"


@pytest.mark.parametrize(
    "use",
    ["y[t] = 2 * v + 1;", "y[t] = x[v & 63];", "if (v > 3) y[t] = 1;", "atomicAdd(y, v);"],
)
def test_unset_shared_memory_is_reported_where_it_was_loaded(use):
    faulty = HALF_SET.replace("SET", "32") + use
    fault(wl.UninitializedError, lambda: run_cpp(faulty), "thread 0 reads s[63]", "v = s[", use)
    assert run_cpp(HALF_SET.replace("SET", "64") + use)[1].any()


def test_an_unset_value_that_is_discarded_is_no_fault():
    body = HALF_SET.replace("SET", "32").replace("int s[", "volatile int s[")
    assert (run_cpp(body + "y[t] = t >= 32 ? v : -1;")[1][32:] == np.arange(32)[::-1]).all()


def test_the_mark_follows_a_value_through_memory_and_shuffles():
    body = HALF_SET.replace("SET", "63") + (
        "__shared__ int relay[64]; relay[t] = v; __syncthreads();\n"
        "v = __shfl_xor_sync(~0u, relay[t ^ 32], 1);\nif (t TEST 33) y[t] = v;"
    )
    fault(wl.UninitializedError, lambda: run_cpp(body.replace("TEST", "==")), "s[63]", "v = s[")
    assert run_cpp(body.replace("TEST", "!="))[1].any()


def test_the_element_named_is_the_one_whose_value_was_used():
    body = """__shared__ volatile int s[64]; int kept = 0;
        #pragma unroll 1
        for (int i = 0; i < 64; i++) { int v = s[i]; kept = i == x[4] ? v : kept; }
        y[0] = kept;"""
    fault(wl.UninitializedError, lambda: run_cpp(body, threads=1, size=8), "s[5]")


def test_each_block_starts_with_unset_shared_memory():
    body = "__shared__ volatile int s; if (blockIdx.x != 2) s = 1;\ny[blockIdx.x] = s;"
    fault(wl.UninitializedError, lambda: run_cpp(body, 3, 1), "of block 2 reads s,")


def test_a_new_device_array_is_unset():
    @cuda.jit
    def accumulate(x, total):
        i = cuda.grid(1)
        total[i] += x[i]

    x, total = np.arange(8.0), cuda.device_array(8)
    fault(wl.UninitializedError, lambda: accumulate[1, 8](x, total), "total[0]", "total[i] +=")
    total[:4].copy_to_device(np.zeros(4))
    fault(wl.UninitializedError, lambda: accumulate[1, 8](x, total), "thread 4 reads total[4]")
    total.copy_to_device(np.zeros(8))
    accumulate[1, 8](x, total)
    assert (total.copy_to_host() == x).all()


def test_an_atomic_adds_to_what_is_there():
    kernel, total = cpp("atomicAdd(total, 1);", "int* total"), cuda.device_array(1, np.int32)
    fault(wl.UninitializedError, lambda: kernel((1,), (8,), (total,)), "total[0]", "np.zeros")


def test_a_numba_shared_array_starts_unset():
    @cuda.jit
    def kernel(y, count):
        values = cuda.shared.array(8, float32)
        for i in range(count):
            values[i] = i
        for i in range(len(y)):
            y[i] = values[i]

    y = np.zeros(8)
    fault(wl.UninitializedError, lambda: kernel[1, 1](y, 7), "values[7]", "y[i] = values[i]")
    kernel[1, 1](y, 8)
    assert (y == np.arange(8)).all()


def test_a_cpp_local_array_starts_unset():
    body = "int mine[8]; for (int i = 0; i < x[SET]; i++) mine[i] = i;\ny[t] = mine[x[t] % 8];"
    fault(wl.UninitializedError, lambda: run_cpp(body.replace("SET", "6")), "mine[7]", "local")
    x, y = run_cpp(body.replace("SET", "7"))
    assert (y == x % 8).all()


def test_a_cpp_variable_starts_unset():
    body = "int sum START;\nfor (int i = 0; i < x[t]; i++) sum += x[i];\ny[t] = sum;"
    fault(wl.UninitializedError, lambda: run_cpp(body.replace("START", "")), "never given a value")
    x, y = run_cpp(body.replace("START", "= 0"))
    assert (y == x.cumsum()).all()
