"""Threads that compete for one address: right results, faults found, and work in proportion."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault, run_cpp
from warplab.emulator.instructions import cas_loops
from warplab.emulator.scheduler.scheduler import Scheduler

RETRY = """int old = y[BIN], seen;
    do { seen = old; old = atomicCAS(y + BIN, seen, seen + 1); } while (old != seen);
    x[blockIdx.x * blockDim.x + t] = old;"""
LOCK = """while (atomicCAS(y + 1, 0, 1));
    x[blockIdx.x * blockDim.x + t] = y[0]++;
    __threadfence();
    atomicExch(y + 1, 0);"""


@pytest.fixture
def ended(monkeypatch):
    """The scheduler of each batch that has ended."""
    schedulers, run = [], Scheduler.run

    def noting(self):
        if has_ended := run(self):
            schedulers.append(self)
        return has_ended

    monkeypatch.setattr(Scheduler, "run", noting)
    return schedulers


@pytest.fixture
def turns(ended):
    """Of loops, in each batch. To be read once, after the launch."""
    return (scheduler.effort[1] for scheduler in ended)


def test_blocks_that_compete_for_a_lock_run_a_few_at_a_time(ended):
    tickets, y = run_cpp(LOCK, blocks=7, threads=70)
    assert y[0] == 490 and sorted(tickets) == list(range(490))
    assert [scheduler.batch.blocks for scheduler in ended] == [4, 2, 1]


def test_blocks_that_do_not_compete_soon_share_a_batch(ended):
    y = run_cpp(RETRY.replace("BIN", "blockIdx.x"), blocks=60, threads=160)[1]
    assert (y[:60] == 160).all()
    assert [scheduler.batch.blocks for scheduler in ended] == [4, 8, 16, 32]


def test_a_retry_that_forgets_the_new_value_still_loses_updates():
    body = """int old = y[0], seen, wanted = old + 1;
        if (t == 0) do { seen = old; old = atomicCAS(y, seen, wanted); } while (old != seen);"""
    assert run_cpp(body, blocks=2)[1][0] == 1


def test_a_race_between_the_first_block_and_the_last_is_found():
    body = RETRY.replace("BIN", "0") + "if (t == 0 && blockIdx.x % 11 == 0) y[5] = old;"
    fault(wl.RaceError, lambda: run_cpp(body, blocks=12, threads=32), "y[5]", "block 11")


def test_a_lock_with_no_fence_is_a_race():
    fault(wl.RaceError, lambda: run_cpp(LOCK.replace("__threadfence();", ""), 8, 32), "y[0]")


SWAP_LOOPS = {
    "the value that the swap found": """int old = *p, seen;
        do { seen = old; old = atomicCAS(p, seen, seen * 3 + mine); } while (old != seen);""",
    "a new read in each turn": """int old;
        do old = *(volatile int*)p; while (atomicCAS(p, old, old * 3 + mine) != old);""",
    "a read of another array": """int old = *p, seen;
        do { seen = old; old = atomicCAS(p, seen, seen * 3 + x[i]); } while (old != seen);""",
    "branches": """int old = *p, seen;
        do {
            seen = old;
            int next = seen * 3 + mine;
            if (seen % 3) asm volatile("add.s32 %0, %0, 0;" : "+r"(next));
            old = atomicCAS(p, seen, next);
        } while (old != seen);""",
}


@pytest.mark.parametrize("bins", [1, 3])
@pytest.mark.parametrize("loop", SWAP_LOOPS.values(), ids=SWAP_LOOPS)
def test_retries_give_what_some_order_of_the_threads_gives(loop, bins, turns):
    body = f"""int i = blockIdx.x * blockDim.x + threadIdx.x, mine = x[i], *p = y + i % {bins};
        if (i % 7 == 3) return;
        {loop}
        found[i] = old;"""
    x = np.random.default_rng(0).integers(1, 2**30, 600, np.int32)
    y, found = np.zeros(bins, np.int32), np.zeros_like(x)
    cpp(body, "int* x, int* y, int* found")((3,), (200,), (x, y, found))
    assert 0 < sum(turns) < 40
    for cell in range(bins):
        threads = [i for i in range(cell, 600, bins) if i % 7 != 3]
        next_value = dict(zip(found[threads], (found * 3 + x)[threads], strict=True))
        value = 0
        for _ in threads:
            value = next_value.pop(value)
        assert value == y[cell]


def test_a_thread_leaves_a_retry_loop_when_it_should(turns):
    body = """int old = y[0], seen;
        do {
            if ((seen = old) >= 300) return;
            old = atomicCAS(y, seen, seen + 1);
        } while (old != seen);
        x[t] = -old;"""
    x, y = run_cpp(body, threads=1024)
    assert y[0] == 300 and sorted(-x[x <= 0]) == list(range(300)) and 0 < sum(turns) < 40


def test_a_lock_in_one_bit_is_waited_for():
    body = """int old;
        do old = *(volatile int*)(y + 1) & ~1; while (atomicCAS(y + 1, old, old | 1) != old);
        y[0]++;
        __threadfence();
        atomicAdd(y + 1, 1);"""
    assert run_cpp(body, threads=100)[1][:2].tolist() == [100, 200]


def test_retries_in_shared_memory_and_in_numba(turns):
    @cuda.jit
    def kernel(y):
        largest = cuda.shared.array(1, np.float32)
        largest[0] = 0
        cuda.syncthreads()
        cuda.atomic.max(largest, 0, np.float32(cuda.grid(1)))
        cuda.syncthreads()
        y[cuda.blockIdx.x] = largest[0]

    kernel[3, 256](y := np.zeros(3))
    assert y.tolist() == [255, 511, 767] and 0 < sum(turns) < 40


@pytest.mark.parametrize("loop", SWAP_LOOPS.values(), ids=SWAP_LOOPS)
def test_a_profile_counts_the_attempts_of_lockstep(loop, monkeypatch):
    kernel = cpp(f"int i = blockIdx.x * 96 + threadIdx.x, mine = x[i], *p = y;\n{loop}")

    def counts():
        arrays = np.arange(1, 385, dtype=np.int32), np.zeros(1, np.int32)
        launch = wl.profile(lambda: kernel((4,), (96,), arrays)).launches[0]
        atomics = [a for a in launch.work.accesses if a.target.kind == "atomic"]
        return launch.predicted.seconds, *(atomics[0].traffic[n] for n in ("bytes", "requests"))

    quick = counts()
    monkeypatch.setattr(cas_loops, "MIN_CONTENDERS", 10**9)
    assert quick == pytest.approx(counts(), rel=0.03)
    assert quick[1] == pytest.approx(4 * 384 * 385 / 2, rel=0.01)
