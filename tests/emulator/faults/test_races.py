import numpy as np
import pytest
from numba import cuda, int32

import warplab as wl
from support.faults import fault, run_cpp
from support.kernels.small_kernels import run
from warplab.emulator.happens_before.same_value_writes import MAX_KEPT, SameValueWrites
from warplab.emulator.launch import MAX_BATCH_BLOCKS

SEVERAL_BATCHES = 2 * MAX_BATCH_BLOCKS + 3


def races(body, *expected, **launch):
    return fault(wl.RaceError, lambda: run_cpp(body, **launch), *expected)


@pytest.mark.parametrize("partner", [1, 32], ids=["in one warp", "between warps"])
def test_a_read_needs_a_barrier_after_the_write(partner):
    body = f"__shared__ int s[64];\ns[t] = x[t];\nSYNC;\ny[t] = s[t ^ {partner}];"
    races(body.replace("SYNC", ""), "use s[", "s[t] = x[t];", "y[t] = s[t ^", "__syncthreads()")
    x, y = run_cpp(body.replace("SYNC", "__syncthreads()"))
    assert (y == x[np.arange(64) ^ partner]).all()


@pytest.mark.parametrize("values", [np.arange, np.ones], ids=["distinct", "all equal"])
def test_a_tile_needs_a_barrier_before_it_is_overwritten(values):
    def make(has_barrier):
        @cuda.jit
        def kernel(x, y):
            tile, t, total = cuda.shared.array(32, int32), cuda.threadIdx.x, 0
            for start in range(0, len(x), 32):
                tile[t] = x[start + t]
                cuda.syncthreads()
                total += tile[31 - t]
                if has_barrier:
                    cuda.syncthreads()
            y[t] = total

        return kernel[1, 32]

    x, y = values(96, dtype=np.int32), np.zeros(32, np.int32)
    lines = "total += tile[31 - t]", "tile[t] = x[start + t]"
    fault(wl.RaceError, lambda: make(False)(x, y), "use tile[", *lines, "cuda.syncthreads()")
    make(True)(x, y)
    assert (y == x.reshape(3, 32).sum(0)[::-1]).all()


@pytest.mark.parametrize(
    ("sync", "partner", "is_ordered"),
    [
        ("__syncwarp()", 16, True),
        ("__syncwarp()", 32, False),
        ("__syncwarp(0xffffu << (t & 16))", 1, True),
        ("__syncwarp(0xffffu << (t & 16))", 16, False),
        ("__syncwarp(0xffffu << (t & 16)); __syncwarp(0x10001u << (t & 15))", 17, True),
        ("__threadfence()", 1, False),
        ("x[t] = __shfl_xor_sync(~0u, x[t], 1)", 1, False),
    ],
)
def test_each_synchronisation_orders_only_its_own_threads(sync, partner, is_ordered):
    body = f"__shared__ int s[64]; s[t] = t; {sync}; y[t] = s[t ^ {partner}];"
    if is_ordered:
        assert (run_cpp(body)[1] == np.arange(64) ^ partner).all()
    else:
        races(body, "use s[")


def test_adding_into_one_element_needs_an_atomic():
    @cuda.jit
    def plain(x, total):
        total[0] += x[cuda.grid(1)]

    @cuda.jit
    def atomic(x, total):
        cuda.atomic.add(total, 0, x[cuda.grid(1)])

    x, total = np.ones(64, np.int32), np.zeros(1, np.int32)
    fault(wl.RaceError, lambda: plain[1, 64](x, total), "total[0]", "atomic")
    fault(wl.RaceError, lambda: plain[64, 1](x, total), "different blocks", "atomic")
    atomic[2, 32](x, total)
    assert total[0] == x.sum()


@pytest.mark.parametrize("blocks", [2, SEVERAL_BATCHES])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("y[0] = 1", "y[0] = 2"),
        ("y[0] = 1", "x[1] = y[0]"),
        ("x[0] = y[0]", "y[0] = 2"),
        ("atomicAdd(y, 1); x[0] = y[0]", "x[1] = y[0]"),
        ("x[0] = y[0]; atomicAdd(y, 1)", "atomicAdd(y, 1)"),
    ],
)
def test_no_barrier_spans_blocks(first, last, blocks):
    body = f"""if (blockIdx.x == 0) {{ {first}; }}
        __syncthreads();
        if (blockIdx.x == gridDim.x - 1) {{ {last}; }}"""
    races(body, "y[0]", "of block 0", f"of block {blocks - 1}", blocks=blocks, threads=1)


def test_an_atomic_needs_a_barrier_on_either_side():
    body = """__shared__ int sum;
        if (!t) sum = 0; {};
        atomicAdd(&sum, x[t]); {};
        if (!t) y[0] = sum;"""
    races(body.format("", "__syncthreads()"), "use sum ", "sum = 0")
    races(body.format("__syncthreads()", ""), "use sum ", "y[0] = sum")
    x, y = run_cpp(body.format("__syncthreads()", "__syncthreads()"))
    assert y[0] == x.sum()


def test_a_count_is_not_final_for_the_thread_with_the_highest_number():
    races("y[1 + atomicAdd(y, 1)] = t;\nif (t == 63) x[0] = y[0];", "y[0]", size=65)


def test_neighbouring_bytes_are_separate_but_a_word_covers_them():
    body = "char* bytes = (char*)y; bytes[t] = t;"
    assert (run_cpp(body)[1].view(np.int8)[:64] == np.arange(64)).all()
    races(body + "\nx[t] = y[t / 4];", "y[0]")


@pytest.mark.parametrize("blocks", [1, 3, SEVERAL_BATCHES])
@pytest.mark.parametrize(
    "body",
    [
        "y[0] = 7; if (t < 99) x[i] = *again;",
        "if (t & 1) { y[0] = 7; x[i] = *again; } else { *again = 7; x[i] = *(volatile int*)y; }",
        "if (t == 1) y[0] = 7; __syncthreads(); x[i] = y[0];",
        "__shared__ volatile int s; s = 7; x[i] = s;",
    ],
)
def test_threads_may_write_one_value_and_read_it_back(body, blocks):
    start = "int i = blockIdx.x * blockDim.x + t; volatile int* again = y;\n"
    assert (run_cpp(start + body, blocks, threads=4)[0] == 7).all()


def test_numba_threads_may_all_raise_one_flag():
    @cuda.jit
    def any_negative(x, found, seen):
        i = cuda.grid(1)
        if x[i] < 0:
            found[0] = 1
            seen[i] = 5
            seen[i] = found[0]

    x, found, seen = np.arange(128) % 3 - 1, np.zeros(1, int), np.zeros(128, int)
    any_negative[2, 64](x, found, seen)
    assert found[0] == 1 and (seen == (x < 0)).all()


@pytest.mark.parametrize(
    "body",
    [
        "if (t) s = 7; y[t] = s;",
        "s = 7; if (t == 63) s = 8;",
        "s = 7; __syncthreads(); if (!t) s = 8; y[t] = s;",
        "s = t / 63; y[t] = 1;",
    ],
)
def test_equal_writes_excuse_nothing_else(body):
    races("__shared__ volatile int s;\n" + body, "use s ")


def test_volatile_does_not_keep_a_warp_in_step():
    body = """__shared__ volatile int s[64];
        s[t] = x[t]; __syncthreads();
        if (t < 32) for (int step = 32; step; step /= 2) {
            int sum = s[t] + s[t + step]; SYNC;
            s[t] = sum; SYNC;
        }
        if (!t) y[0] = s[0];"""
    races(body.replace("SYNC", ""), "use s[", "volatile", "__syncwarp()")
    x, y = run_cpp(body.replace("SYNC", "__syncwarp()"))
    assert y[0] == x.sum()


def test_one_array_passed_twice_is_one_array():
    @cuda.jit
    def shift(source, target):
        i = cuda.grid(1)
        target[i] = source[i + 1]

    x = cuda.to_device(np.arange(33))
    fault(wl.RaceError, lambda: shift[1, 32](x, x), "target[i] = source[i + 1]")


def test_threads_that_all_run_one_whole_loop_keep_few_records(monkeypatch):
    most, add = [0], SameValueWrites.add

    def watched(rewrites, *writes):
        add(rewrites, *writes)
        most[0] = max(most[0], len(rewrites.records))

    monkeypatch.setattr(SameValueWrites, "add", watched)
    x, y = np.zeros(100, np.int32), np.zeros(1024, np.int32)
    run("for (int i = 0; i < 100; ++i) x[i] = i + 1; y[t] = x[t % 7];", block=1024, x=x, y=y)
    assert y.tolist() == [t % 7 + 1 for t in range(1024)]
    assert 0 < most[0] <= MAX_KEPT + 2048
