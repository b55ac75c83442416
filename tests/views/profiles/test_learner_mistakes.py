"""The mistakes that are no fault, and that only a profile can show."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl


def row_sums(start):
    @cuda.jit
    def kernel(X, sums):
        row = cuda.grid(1)
        total = start
        for i in range(X.shape[0]):
            total += X[i, row] * X[i, row]
        sums[row] = total

    arrays = np.ones((256, 10240), np.float32), np.zeros(10240, np.float32)
    return wl.profile(lambda *given: kernel[40, 256](*given), *arrays, sample=True)


def test_a_stray_float64_is_shown_on_its_line_with_its_cost():
    stray, twin = row_sums(0.0), row_sums(np.float32(0))
    (line,) = stray.lines.query("fp64_flops > 0").itertuples()
    assert "total +=" in line.source
    for shown in (repr(stray), stray._repr_html_()):
        assert f"Line {line.line} computes in float64, whose units are busy for" in shown
    assert "float64" not in repr(twin)


def test_registers_and_the_occupancy_that_they_allow_are_shown():
    source = """extern "C" __global__ void hold(float* x, int turns) {
        float kept[COUNT];
        for (int i = 0; i < COUNT; ++i) kept[i] = x[i * 256 + threadIdx.x];
        for (int turn = 0; turn < turns; ++turn)
            for (int i = 0; i < COUNT; ++i) kept[i] *= kept[(i + 1) % COUNT];
        for (int i = 0; i < COUNT; ++i) x[i * 256 + threadIdx.x] = kept[i];
    }"""

    def profile(count):
        kernel = wl.RawKernel(source, "hold", (f"-DCOUNT={count}",))
        return wl.profile(lambda x: kernel((1,), (256,), (x, 1)), np.ones(256 * 96, np.float32))

    lean, greedy = profile(4), profile(96)
    assert (lean.launches[0].occupancy, greedy.launches[0].occupancy) == (1, 0.5)
    assert f"{greedy.launches[0].registers} registers a thread, occupancy 50%" in repr(greedy)


def float4_read(element):
    source = f"""extern "C" __global__ void read(float4* out) {{
        __shared__ float4 staged[64];
        int t = threadIdx.x;
        staged[t] = staged[t + 32] = make_float4(t, t, t, t);
        __syncthreads();
        out[t] = staged[{element}];
    }}"""
    kernel = wl.RawKernel(source, "read")
    return wl.profile(lambda out: kernel((1,), (32,), (out,)), np.zeros(128, np.float32))


def test_the_bank_picture_shows_the_phases_of_a_wide_access():
    profile = float4_read("2 * t")
    title, *rows, _key = repr(wl.bank_picture(profile)).splitlines()
    assert title.endswith("reads staged: 16 bytes a lane in 8 wavefronts, where 4 would do.")
    assert profile.counters["shared_load_wavefronts"] == len(rows) == 8
    assert rows[:2] == [f"{name:>12}  {'####....' * 4}" for name in ("lanes 0–7", "conflict")]
    assert "with no conflict" in wl.bank_picture(float4_read("t"), "staged").alt


def test_a_kernel_without_shared_memory_has_no_bank_picture():
    with pytest.raises(ValueError, match="No kernel here uses shared memory"):
        wl.bank_picture(row_sums(np.float32(0)))
