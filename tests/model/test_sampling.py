"""Sampled counters against a full run, and what happens when a sample cannot be trusted."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.kernels.matmuls import tiled, wmma
from warplab.emulator.scheduler import loop_skipping

SIDE = 701
PLANE = "int col = blockIdx.x * 16 + threadIdx.x, row = blockIdx.y * 16 + threadIdx.y;"
LINE = "int t = threadIdx.x, b = blockIdx.x, i = b * 64 + t;"
SUM = "float v = 0; for (int k = {}; k < {}; k += 16) v += x[k * n + col]; y[row * n + col] = v;"
TILES = (44, 44), (16, 16)
KERNELS = {
    "ragged": (f"{PLANE} if (row < n && col < n) y[row * n + col] = x[col * n + row];", *TILES),
    "triangle": (
        f"{PLANE} if (row < n && col <= row) y[row * n + col] = x[row * n + col];",
        *TILES,
    ),
    "growing loop": (f"{PLANE} if (row < n && col < n) {{ {SUM.format(0, 'row')} }}", *TILES),
    "both": (f"{PLANE} if (row < n && col <= row) {{ {SUM.format('col', 'row')} }}", *TILES),
    "band": (
        f"{PLANE} if (row < n && col < n && abs(row - col) < 40) y[row * n + col] = 1;",
        *TILES,
    ),
    "too large a grid": (f"{LINE} if (i < 5000) y[i] = x[i];", (4000,), (64,)),
    "a block a row": (f"{LINE} for (int k = t; k < n; k += 64) y[b * n + k] = 2;", (SIDE,), (64,)),
    "causal rows": (
        f"{LINE} for (int k = t; k <= b; k += 64) y[b * n + k] = x[b * n + k];",
        (SIDE,),
        (64,),
    ),
    "every third block": (f"{LINE} if (b % 3 == 1) y[i] = x[i] * x[i + 1];", (3000,), (64,)),
    "a few long rows": (
        f"{LINE} float v = 0; for (int k = t; k < x[b]; k += 64) v += x[k]; y[i] = v;",
        (2000,),
        (64,),
    ),
    "a volume": (
        "int c = blockIdx.x * 32 + threadIdx.x, at = (blockIdx.z * 40 + blockIdx.y) * 70 + c;"
        "if (c < 70 && blockIdx.y <= blockIdx.z) y[at] = x[at];",
        (3, 40, 40),
        (32,),
    ),
}


def cpp(body, parameters="const float* x, float* y, int n"):
    return wl.RawKernel(f'extern "C" __global__ void kernel({parameters}) {{ {body} }}', "kernel")


@pytest.mark.parametrize("name", KERNELS)
def test_a_sample_is_within_two_percent_of_a_full_run(name):
    body, grid, block = KERNELS[name]
    x = np.random.default_rng(0).pareto(1.5, SIDE**2).clip(0, 50).astype(np.float32) * 100

    def launch(x, y):
        cpp(body)(grid, block, (x, y, SIDE))

    sampled, full = (wl.profile(launch, x, np.zeros_like(x), sample=s) for s in (True, False))
    assert sampled.launches[0].trace.blocks_run < np.prod(grid) / 3
    assert sampled.counters == pytest.approx(full.counters, rel=0.02)
    assert sampled.predicted.seconds == pytest.approx(full.predicted.seconds, rel=0.1)


@pytest.mark.parametrize(
    ("matmul", "depth", "dtype"),
    [(tiled(16, 16, 16), 2001, np.float32), (wmma(16, 16, 32), 4096, np.float16)],
    ids=["tiled", "wmma"],
)
def test_skipping_a_loops_turns_keeps_the_counts(matmul, depth, dtype, monkeypatch):
    monkeypatch.setattr(loop_skipping, "EXACT_INSTRUCTIONS", 500)
    monkeypatch.setattr(loop_skipping, "MEASURED_INSTRUCTIONS", 100)
    arrays = np.ones((32, depth), dtype), np.ones((depth, 32), dtype), np.ones((32, 32), np.float32)
    sampled, full = (wl.profile(matmul, *arrays, sample=s) for s in (True, False))
    assert not sampled.launches[0].work.is_complete
    assert sampled.counters == pytest.approx(full.counters, rel=0.005)


INDICES = "int* at, const float* x, float* y"
scramble = cpp(f"{LINE} at[i] = i * 97 % (gridDim.x * 64);", INDICES)
gather = cpp(f"{LINE} y[i] = x[at[i]];", INDICES)
follow = cpp(f"{LINE} y[i] = at[i] + x[i];", INDICES)


@pytest.mark.parametrize("share", [0.06, 0.33, 0.7])
def test_a_gather_that_is_scattered_in_part_is_within_two_percent(share):
    at, x = np.arange(64_000, dtype=np.int32), np.ones(64_000, np.float32)
    guarded = cpp(f"{LINE} if (i < 63990) y[i] = x[at[i]];", INDICES)
    np.random.default_rng(0).shuffle(at[: int(share * len(at))])
    sampled, full = (
        wl.profile(lambda *a: guarded((1000,), (64,), a), at, x, x.copy(), sample=s)
        for s in (True, False)
    )
    assert sampled.counters == pytest.approx(full.counters, rel=0.02)


def two_steps(second, blocks=200):
    def launch(*arrays):
        scramble((blocks,), (64,), arrays)
        second((blocks,), (64,), arrays)

    return launch, *(np.zeros(64 * blocks, dtype) for dtype in ("i4", "f4", "f4"))


@pytest.mark.parametrize("place", [np.copy, cuda.to_device])
def test_a_launch_that_is_steered_by_an_earlier_one_gets_its_true_results(place):
    launch, *arrays = two_steps(gather)
    arrays = list(map(place, arrays))
    sampled = wl.profile(launch, *arrays, sample=True)
    assert not np.asarray(arrays[0]).any()
    assert sampled.counters == wl.profile(launch, *arrays).counters
    assert sampled.predicted.caveat is None


def test_a_launch_that_only_computes_with_earlier_results_is_still_sampled():
    profile = wl.profile(*two_steps(follow), sample=True)
    assert not any(launch.work.is_complete for launch in profile.launches)
    assert profile.predicted.caveat is None


def test_what_is_too_large_to_run_in_full_is_called_unreliable(monkeypatch):
    monkeypatch.setattr("warplab.runtime.device.launch_profiler.SECONDS_IN_FULL", 1e-9)
    timing = wl.bench(*two_steps(gather))
    assert "Unreliable: where kernel goes depends on an earlier launch's results" in repr(timing)


def test_a_grid_that_the_host_works_out_from_a_result():
    count = cpp("atomicAdd(at, 1);", INDICES)

    def launch(at, x, y):
        count((100,), (64,), (at, x, y))
        follow((int(at.copy_to_host()[0]) // 6400 * 50,), (64,), (at, x, y))

    arrays = map(cuda.to_device, two_steps(follow)[1:])
    assert wl.profile(launch, *arrays, sample=True).launches[1].grid == (50, 1, 1)


def test_a_sample_says_when_it_follows_the_data():
    _, *arrays = two_steps(gather)
    for kernel, follows in ((gather, True), (follow, False)):
        profile = wl.profile(lambda *a, k=kernel: k((200,), (64,), a), *arrays, sample=True)
        assert ("depend on the data" in repr(profile)) == follows


DEPENDENT = {
    "a work queue": (
        "for (int job; (job = atomicAdd(at, 1)) < 5000;) y[job] = x[job];",
        32,
    ),
    "a look-back": (
        f"{LINE} volatile int* flags = at; int v = 0;"
        "if (b) while (!(v = flags[b - 1])); flags[b] = v + 1;",
        1,
    ),
    "the last block sums": (
        f"{LINE} if (atomicAdd(at, 1) == gridDim.x - 1) for (int k = 0; k < 99; ++k) y[k] = x[k];",
        1,
    ),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_blocks_that_steer_one_another_are_all_run(name):
    body, threads = DEPENDENT[name]
    kernel, arrays = cpp(body, INDICES), list(map(cuda.to_device, two_steps(follow)[1:]))
    sampled = wl.profile(lambda: kernel((40,), (threads,), arrays), sample=True)
    assert sampled.predicted.caveat is None and not arrays[0].copy_to_host().any()
    assert sampled.counters == wl.profile(lambda: kernel((40,), (threads,), arrays)).counters


def test_a_work_queue_that_is_too_large_to_run_is_called_unreliable(monkeypatch):
    monkeypatch.setattr("warplab.runtime.device.launch_profiler.SECONDS_IN_FULL", 1e-9)
    kernel = cpp(DEPENDENT["a work queue"][0], INDICES)
    timing = wl.bench(lambda *arrays: kernel((40,), (32,), arrays), *two_steps(follow)[1:])
    assert "Unreliable: the blocks of kernel depend on one another" in repr(timing)
