"""Ordering by a fence and a flag. Each kernel passes with its fence and fails without it."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import fault, run_cpp
from warplab.emulator.launch import MAX_BATCH_BLOCKS


def with_fence(body, fence="__threadfence()", too_weak=("",), **launch):
    for weak in too_weak:
        source = body.replace("FENCE", weak)
        fault(wl.RaceError, lambda source=source: run_cpp(source, **launch), "__threadfence()")
    return run_cpp(body.replace("FENCE", fence), **launch)


@pytest.mark.parametrize("blocks", [5, MAX_BATCH_BLOCKS + 9])
def test_the_last_block_sums_the_others_results(blocks):
    body = """__shared__ bool is_last;
        if (t == 3) y[blockIdx.x] = x[blockIdx.x];
        __syncthreads();
        if (!t) { FENCE; is_last = atomicAdd(&done, 1) == gridDim.x - 1; }
        __syncthreads();
        if (is_last) {
            for (int b = t; b < gridDim.x; b += blockDim.x) atomicAdd(&y[gridDim.x], y[b]);
            if (t == 1) done = 0;
        }"""
    weak, before = ("", "__threadfence_block()"), "__device__ unsigned done;"
    x, y = with_fence(body, too_weak=weak, blocks=blocks, threads=8, before=before)
    assert y[blocks] == x[:blocks].sum()


def test_a_ticket_alone_orders_the_counter_itself():
    _, y = run_cpp("if (atomicAdd(y, 1) == 127) { y[1] = y[0]; y[0] = 0; }", blocks=2)
    assert y[:2].tolist() == [0, 128]


@pytest.mark.parametrize("unlock", ["atomicExch(y, 0)", "*(volatile int*)y = 0"])
def test_a_spin_lock(unlock):
    body = f"while (atomicCAS(y, 0, 1)); __threadfence();\ny[1] += x[t];\nFENCE; {unlock};"
    x, y = with_fence(body, blocks=2, threads=33)
    assert y[1] == 2 * x[:33].sum()


def test_a_spin_lock_in_numba():
    def make(has_fence):
        @cuda.jit
        def kernel(lock, total):
            while cuda.atomic.cas(lock, 0, 0, 1) != 0:
                pass
            total[0] += 1
            if has_fence:
                cuda.threadfence()
            cuda.atomic.exch(lock, 0, 0)

        return kernel[3, 8]

    lock, total = np.zeros((2, 1), np.int32)
    fault(wl.RaceError, lambda: make(False)(lock, total), "total[0]", "cuda.threadfence()")
    make(True)(lock, total)
    assert total[0] == 24


@pytest.mark.parametrize("blocks", [4, 2 * MAX_BATCH_BLOCKS + 1])
def test_a_chain_of_blocks_hands_on_all_that_came_before(blocks):
    body = """volatile int* ready = y; int b = blockIdx.x;
        if (b) { while (!ready[b - 1]); x[b] += x[b - 1] + (b > 1) * (x[0] - 9); }
        else x[0] = 9;
        FENCE; ready[b] = 1;"""
    x, _ = with_fence(body, blocks=blocks, threads=1)
    assert x[-1] == 9 + sum(range(2, blocks + 1))


def test_a_block_fence_serves_within_a_block():
    body = """__shared__ int data; __shared__ volatile int ready;
        if (!t) ready = 0;
        __syncthreads();
        if (t == 63) { data = x[5]; FENCE; ready = 1; }
        if (t == 0) while (!ready);
        __syncwarp();
        if (t < 32) y[blockIdx.x * 32 + t] = data;"""
    x, y = with_fence(body, "__threadfence_block()", blocks=2)
    assert (y[:64] == x[5]).all()


@pytest.mark.parametrize(
    "producer",
    [
        "if (!t) { __threadfence(); x[0] = 5; SET }",
        "if (t) x[0] = 5; else { __threadfence(); SET }",
    ],
    ids=["a write after the fence", "another thread's write"],
)
def test_a_fence_covers_only_what_comes_before_it(producer):
    producer = producer.replace("SET", "atomicExch(y, 1);")
    body = f"""if (blockIdx.x) {{ {producer} }}
        else if (!t) {{ while (!atomicOr(y, 0)); y[1] = x[0]; }}"""
    fault(wl.RaceError, lambda: run_cpp(body, blocks=2, threads=2), "x[0]")


def test_release_and_acquire():
    body = """if (blockIdx.x) {
            x[0] = 5;
            asm volatile("st.ORDER.gpu.b32 [%0], 1;" :: "l"(y) : "memory");
        } else {
            int ready;
            do asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(ready) : "l"(y) : "memory");
            while (!ready);
            y[1] = x[0];
        }"""
    fault(wl.RaceError, lambda: run_cpp(body.replace("ORDER", "relaxed"), 2, 1), "x[0]")
    assert run_cpp(body.replace("ORDER", "release"), 2, 1)[1][1] == 5


def test_a_compare_and_swap_loop_is_no_race():
    body = """int seen = y[0], expected;
        do { expected = seen; seen = atomicCAS(y, expected, expected + x[t]); }
        while (seen != expected);"""
    x, y = run_cpp(body)
    assert y[0] == x.sum()


@pytest.mark.parametrize("blocks", [2, MAX_BATCH_BLOCKS + 1])
@pytest.mark.parametrize(
    "body",
    [
        "if (blockIdx.x % (gridDim.x - 1) == 0) atomicAdd_block(y + WHERE, 1);",
        "if (!blockIdx.x) atomicAdd_block(y, 1);\n"
        "if (blockIdx.x == gridDim.x - 1) atomicAdd(y + WHERE, 1);",
        "if (!blockIdx.x) atomicAdd(y, 1);\n"
        "if (blockIdx.x == gridDim.x - 1) atomicAdd_block(y + WHERE, 1);",
    ],
)
def test_a_block_scoped_atomic_protects_only_within_its_block(body, blocks):
    faulty = body.replace("WHERE", "0")
    expected = "y[0] from different blocks", "atomicAdd_block", "Use the plain one"
    fault(wl.RaceError, lambda: run_cpp(faulty, blocks, 8), *expected)
    _, y = run_cpp(body.replace("WHERE", "blockIdx.x"), blocks, 8)
    assert y[0] == y[blocks - 1] == 8
    assert run_cpp(faulty.replace("_block", ""), blocks, 8)[1][0] == 16


def test_a_block_scoped_lock_serves_one_block():
    body = """while (atomicCAS_block(y, 0, 1)); y[1] += x[t];
        __threadfence_block(); atomicExch_block(y, 0);"""
    fault(wl.RaceError, lambda: run_cpp(body, 2, 8), "different blocks")
    x, y = run_cpp(body, 1, 40)
    assert y[1] == x.sum()


def test_block_scoped_atomics_may_be_handed_over():
    body = """if (blockIdx.x) while (!atomicOr(y, 0));
        atomicAdd_block(y + 1, 1); FENCE; atomicExch(y, 1);"""
    fault(wl.RaceError, lambda: run_cpp(body.replace("FENCE", "__threadfence_block()"), 2, 1))
    assert run_cpp(body.replace("FENCE", "__threadfence()"), 2, 1)[1][1] == 2
