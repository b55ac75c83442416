"""What a program written for Numba alone relies on."""

import pickle
import sys
import threading

import numpy as np
import pytest
from numba import cuda, float32
from numba.core.errors import TypingError
from numba.cuda.core import config
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.cudadrv.driver import CudaAPIError
from numba.cuda.memory_management import rtsys

import warplab as wl
from support.faults import fault, run_cpp
from warplab.numba_bridge.compatibility import as_driver_error, unmodified_program


@cuda.jit
def double(x):
    x[cuda.grid(1)] *= 2


def test_errors_have_numbas_type_as_well():
    for kind, launch in [
        (TypingError, lambda: double[1, 1](3)),
        (TypeError, lambda: double[1.5, 1]),
        (ValueError, lambda: double(np.ones(1))),
        (ValueError, lambda: double[1, 1](np.ones(4)[::2])),
    ]:
        with pytest.raises(kind) as caught:
            launch()
        assert isinstance(caught.value, wl.KernelError) and "Numba's words" not in str(caught.value)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_an_unmodified_program_gets_numbas_words_and_warnings():
    with unmodified_program():
        with pytest.raises(ValueError, match="launch configuration was not specified"):
            double(np.ones(1))
        with pytest.warns(NumbaPerformanceWarning) as given:
            double[1, 1](np.ones(1))
    assert [str(warning.message)[:10] for warning in given] == ["Grid size ", "Host array"]


def test_a_debug_kernel_raises_its_own_type():
    @cuda.jit(device=True)
    def one():
        return 1

    @cuda.jit(debug=True, opt=False)
    def invert(x):
        x[cuda.grid(1)] = one() / x[cuda.grid(1)]

    fault(ZeroDivisionError, lambda: invert[1, 2](np.array([1.0, 0.0])), "thread 1")


def test_a_float_is_not_truncated_to_a_declared_integer():
    @cuda.jit("void(int32[:], int32)")
    def put(x, value):
        x[0] = value

    fault(TypeError, lambda: put[1, 1](np.zeros(1, np.int32), 1.5), "value is declared int32")


def test_globals_are_frozen_at_a_signature_until_a_recompile():
    value = 1

    @cuda.jit(["void(float64[:])", "void(float32[:])"])
    def put(x):
        x[0] = value

    value = 2
    put[1, 1](before := np.zeros(1))
    put.recompile()
    put[1, 1](after := np.zeros(1))
    assert (before[0], after[0]) == (1, 2)


def test_a_record_is_written_back():
    @cuda.jit
    def put(record):
        record.a = 7

    records = np.zeros(2, [("a", "i4"), ("b", "f4")])
    put[1, 1](records[1])
    assert records["a"].tolist() == [0, 7]


@pytest.mark.parametrize("make", [cuda.mapped_array, cuda.managed_array])
def test_host_and_kernel_share_an_array(make):
    x = make(4)
    x[:] = 1
    double[1, 4](x)
    x[0] = 5
    double[1, 2](x[2:])
    assert x.tolist() == [5, 2, 4, 4]
    fault(wl.OutOfBoundsError, lambda: double[1, 5](x))


def test_an_existing_array_can_be_mapped():
    with cuda.mapped(x := np.ones(4)) as device:
        x[1] = 3
        double[1, 4](device)
    assert x.tolist() == [2, 6, 2, 2]


def test_a_launched_kernel_shows_numbas_own_build():
    @cuda.jit
    def swap(x):
        tile, t = cuda.shared.array(2, float32), cuda.threadIdx.x
        tile[t] = x[t]
        cuda.syncthreads()
        x[t] = tile[1 - t]

    swap[1, 2](np.ones(2, np.float32))
    (signature,) = swap.signatures
    assert signature == (float32[::1],)
    assert "bar.sync" in (ptx := swap.inspect_asm(signature)) and "checkindex" not in ptx
    assert swap.get_shared_mem_per_block() == {signature: 8}


def test_two_threads_launch_at_once():
    kernels, arrays = [cuda.jit(double.py_func) for _ in range(2)], np.ones((2, 4))
    pairs = zip(kernels, arrays, strict=True)
    threads = [threading.Thread(target=kernel[1, 4], args=(x,)) for kernel, x in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (arrays == 2).all()
    assert ".entry" in kernels[0].inspect_asm(kernels[0].signatures[0])


def test_a_kernel_allocates_and_numba_counts_it(monkeypatch):
    monkeypatch.setattr(config, "CUDA_ENABLE_NRT", True)
    monkeypatch.setattr(config, "CUDA_NRT_STATS", True)

    @cuda.jit
    def copied(x, y):
        y[cuda.grid(1)] = x.copy()[cuda.grid(1)]

    copied[1, 3](np.arange(3.0), y := np.zeros(3))
    counts = rtsys.get_allocation_stats()
    assert y.tolist() == [0, 1, 2] and counts.alloc == counts.free == 3


def test_memory_from_malloc_is_checked():
    def run(body):
        return run_cpp(f"volatile int* p = (int*)malloc(8 * x[0]);\n{body}", threads=2)[1]

    assert run("p[t] = x[t]; y[t] = p[t]; free((void*)p);").tolist() == [1, 2]
    assert run("y[t] = malloc(size_t(x[0]) << 30) == nullptr;").tolist() == [1, 1]
    fault(wl.OutOfBoundsError, lambda: run("p[x[t]] = 1;"))
    fault(wl.UninitializedError, lambda: run("y[t] = p[t];"))
    fault(wl.OutOfBoundsError, lambda: run("free((void*)p); p[t] = 1;"))
    fault(wl.OutOfBoundsError, lambda: run("free((void*)(p + x[0]));"), "malloc did not return")


def test_a_refused_launch_is_numbas_driver_error_beside_an_older_cuda_core(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core._utils.cuda_utils", None)
    error = as_driver_error(wl.LaunchError("too many threads"))
    assert isinstance(error, CudaAPIError) and str(error) == "too many threads"
