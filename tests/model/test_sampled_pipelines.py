"""A sample of a pipelined kernel skips turns, raises no alarm, and counts what a whole run does."""

import numpy as np
import pytest

import warplab as wl
from support.faults import cpp
from support.kernels.asynchronous import MACROS
from warplab.emulator.scheduler import loop_skipping

START = """__shared__ __align__(128) int ring[2][64]; __shared__ Barrier full[2], empty[2];
    int t = threadIdx.x, warp = __shfl_sync(~0u, t / 32, 0), sum = t;
    x += blockIdx.x * turns * 64;
    if (t < 2) { INIT(full[t], 1); INIT(empty[t], 64); }
    __syncthreads();
    for (int k = 0; k < turns; k++) {
        int s = k % 2, parity = k / 2 % 2; const int* row = x + 64 * k;"""
END = "} y[blockIdx.x * 96 + t] = sum;"
TURNS = {
    "groups": """if (t < 64) COPY(&ring[s][t], row + t, 4);
        COMMIT; WAIT(1); __syncthreads();
        if (k) sum += ring[1 - s][t / 2];
        __syncthreads();""",
    "mbarriers": """if (t == 64) {
            AWAIT(empty[s], parity ^ 1); EXPECT(full[s], 256); LOAD(ring[s], row, 256, full[s]);
        } else if (warp < 2) {
            AWAIT(full[s], parity); sum += ring[s][t / 2]; ARRIVE(empty[s]);
        }""",
    "named barriers": """if (warp == 2) {
            SYNC(1, 96); COPY(&ring[0][t % 32 * 2], row + t % 32 * 2, 8); WAIT_ALL; SIGNAL(2, 96);
        } else { SIGNAL(1, 96); SYNC(2, 96); sum += ring[0][t / 2]; }""",
}


@pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)
def test_a_sample_counts_what_a_whole_run_does(turn, monkeypatch):
    wl.setup(gpu="H100", backend="emulator")
    monkeypatch.setattr(loop_skipping, "EXACT_INSTRUCTIONS", 500)
    monkeypatch.setattr(loop_skipping, "MEASURED_INSTRUCTIONS", 0)
    kernel = cpp(START + turn + END, "const int* x, int* y, int turns", MACROS)
    blocks, turns = 24, 96

    def launch(x, y):
        kernel((blocks,), (96,), (x, y, np.int32(turns)))

    arrays = np.ones(blocks * turns * 64, np.int32), np.zeros(blocks * 96, np.int32)
    whole, sample = (wl.profile(launch, *arrays, sample=each) for each in (False, True))
    assert dict(sample.counters) == pytest.approx(dict(whole.counters), rel=0.02)

    # With every block in the sample, only skipped turns can leave it incomplete.
    blocks = 2
    assert not wl.profile(launch, *arrays, sample=True).launches[0].work.is_complete
