"""Triton kernels, launched in the ordinary way on the emulator."""

import importlib.util
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.kernels import triton_kernels as kernels
from support.kernels.triton_kernels import centre, double, matmul, scale_kernel, tl, triton, tuned
from warplab.runtime.recording import ArraySpec, record

torch = pytest.importorskip("torch")


def on_host(array):
    return array.copy_to_host() if hasattr(array, "copy_to_host") else np.asarray(array)


@pytest.mark.parametrize("convert", [np.array, cuda.to_device, torch.tensor])
def test_each_kind_of_array_and_in_place(convert):
    values = np.arange(1000, dtype=np.float32)
    x, y = convert(values), convert(np.zeros_like(values))
    double(x, y)
    double(y, y)
    np.testing.assert_array_equal(on_host(y), 4 * values)


@pytest.mark.parametrize("convert", [cuda.to_device, torch.tensor])
def test_loads_are_wide_only_if_the_address_and_the_length_allow(convert):
    x, y = (convert(np.ones(1040, np.float32)) for _ in range(2))

    def is_wide(start, n):
        return "ld.global.v4" in double(x[start : start + n], y[:n], BLOCK=512).asm["ptx"]

    assert [is_wide(0, 1024), is_wide(1, 1024), is_wide(0, 1000)] == [True, False, False]


@pytest.mark.parametrize("convert", [cuda.to_device, torch.tensor])
def test_a_launcher_may_ask_for_strides(convert):
    values = np.random.default_rng(0).standard_normal((3, 300), np.float32)
    Y = convert(np.zeros((3, 200), np.float32))
    centre(convert(values)[:, :200], Y)
    expected = values[:, :200] - values[:, :200].mean(1, keepdims=True)
    np.testing.assert_allclose(on_host(Y), expected, atol=1e-5)


@triton.jit
def mixed_kernel(y, pair, flag, large, one, absent, half: tl.float16):
    total = tl.load(pair[0]) + pair[1] + (large >> 32) + one + half
    if absent is None:
        tl.store(y, tl.where(flag, total, -1))


def test_tuples_and_every_kind_of_scalar():
    y, x = np.zeros(1, np.float32), torch.full((1,), 1000, dtype=torch.bfloat16)
    mixed_kernel[(1,)](y, (x, -200.0), True, 30 << 32, 1, None, 0.5)
    assert y[0] == 831.5


def test_an_empty_grid_does_nothing():
    assert double(np.ones(0, np.float32), np.ones(0, np.float32)).n_regs > 0


@pytest.mark.parametrize(
    ("gpu", "side", "opcode"),
    [("T4", 16, "fma.rn.f32"), ("A100", 16, "mma.sync"), ("H100", 64, "wgmma")],
)
def test_it_is_compiled_for_the_gpu_in_use(gpu, side, opcode):
    wl.setup(gpu, "emulator")
    rng = np.random.default_rng(0)
    A, B = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((80, 48), (48, 16)))
    profile = wl.profile(
        lambda *arrays: matmul(*arrays, side, 16), A, B, C := np.zeros((80, 16), "f4")
    )
    np.testing.assert_array_equal(C, A.astype("f4") @ B)
    assert opcode in profile.launches[0].kernel.build.ptx


def test_a_profile_has_the_learners_lines_and_not_the_librarys():
    X, _, Y = wl.matrices(256)
    profile = wl.profile(centre, X, Y, sample=True)
    assert profile.counters["global_load_bytes"] == 4 * 256**2
    lines = profile.lines
    assert "tl.load" in lines.source[lines.global_load_bytes.idxmax()]
    assert "tl.sum" in lines.source[lines.shared_store_bytes.idxmax()]
    sums = int(lines.line[lines.shared_store_bytes.idxmax()])
    assert "SHFL" in repr(wl.assembly(profile, line=sums))
    assert "reads X: 8 sectors" in repr(wl.warp_picture(profile, "X"))
    assert wl.bench(centre, X, Y).kind == "predicted"


def test_the_same_kernel_in_two_files_has_the_lines_of_each(tmp_path):
    text = "import triton\n@triton.jit\ndef poke(x):\n    triton.language.store(x + 9, 1)\n"
    for name in ("first", "second"):
        (path := tmp_path / f"{name}.py").write_text(text)
        spec = importlib.util.spec_from_file_location(name, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        with pytest.raises(wl.OutOfBoundsError, match=r"line 4 +triton.language.store"):
            module.poke[(1,)](np.zeros(4, np.int32))


def test_a_fault_quotes_the_line_and_names_the_array():
    x, y = np.ones(100, np.float32), np.ones(1000, np.float32)
    with pytest.raises(wl.OutOfBoundsError, match=r"(?s)x\[100\].*tl.load\(x \+ i"):
        scale_kernel[(4,)](x, y, 1000, 2.0)


@triton.jit
def careless_kernel(x):
    tl.store(x, tl.program_id(0))


def test_programs_that_write_to_one_place_race():
    with pytest.raises(wl.RaceError, match=r"tl.store\(x, tl.program_id"):
        careless_kernel[(2,)](np.zeros(1, np.int32))


@triton.jit
def in_place_kernel(x, y, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    values = tl.load(x + i)
    if HOW == "waits":
        tl.debug_barrier()
    if HOW == "spread" or HOW == "waits":
        tl.store(y + 16 * tl.arange(0, 8)[:, None] + i, values[None, :])
    tl.store(x + i + (HOW == "shifted"), values + tl.sum(values), mask=values > 0)


@pytest.mark.parametrize("how", ["plain", "waits"])
def test_a_small_block_is_updated_in_place(how):
    in_place_kernel[(1,)](x := np.ones(16, np.float32), np.zeros(128, np.float32), how)
    assert (x == 17).all()


@triton.jit
def rows_in_place_kernel(x, calls, COLS: tl.constexpr):
    at = x + COLS * tl.arange(0, 2)[:, None] + tl.arange(0, COLS)
    values = tl.load(at)
    tl.store(at, values - tl.max(values, 1)[:, None])
    tl.store(calls, tl.load(calls) + 1)


@pytest.mark.parametrize("cols", [16, 32])
def test_small_rows_and_a_scalar_are_updated_in_place(cols):
    wl.setup("A100", "emulator")
    x, calls = np.arange(2 * cols, dtype=np.int32).reshape(2, cols), np.zeros(1, np.int32)
    rows_in_place_kernel[(1,)](x, calls, cols)
    assert (x == np.arange(1 - cols, 1)).all() and calls[0] == 1


@pytest.mark.parametrize("how", ["spread", "shifted"])
def test_an_update_in_place_races_with_other_threads_that_use_the_old_value(how):
    with pytest.raises(wl.RaceError, match="debug_barrier"):
        in_place_kernel[(1,)](np.ones(17, np.float32), np.zeros(128, np.float32), how)


@triton.jit
def column_sums_kernel(X, sums, found, n):
    i = tl.arange(0, 1024)
    at = tl.program_id(0) * n + i
    tl.store(found + at, tl.atomic_add(sums + i, tl.load(X + at, i < n), i < n), i < n)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_hopper_adds_vectors_atomically(dtype):
    wl.setup("H100", "emulator")
    row = (torch.arange(592) % 31).to(dtype)
    X, sums, found = row.repeat(3, 1), torch.zeros_like(row), row.new_zeros(3, 592)
    compiled = column_sums_kernel[(3,)](X, sums, found, 592)
    assert re.search(r"atom\.\S+\.v[48]", compiled.asm["ptx"])
    assert torch.equal(sums, 3 * row)
    assert torch.equal(found.sort(0).values, torch.arange(3)[:, None] * row)


@triton.jit
def misspelt(x):
    return x + undefined  # noqa: F821


@triton.jit
def calling_kernel(x):
    tl.store(x, misspelt(1))


def test_compile_errors_quote_the_innermost_line():
    x = np.zeros(8, np.int32)
    with pytest.raises(wl.CompileError, match=r"^undefined is not defined\n  line \d+ +return x"):
        calling_kernel[(1,)](x)
    with pytest.raises(wl.CompileError, match=r"(?s)power of 2.*tl.arange.*next_power_of_2"):
        kernels.odd_block_kernel[(1,)](x, 6)


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        (lambda x: scale_kernel[4](x, x, 8, 2.0), "as a tuple"),
        (lambda x: scale_kernel[(4,), (128,)](x, x, 8, 2.0), "num_warps"),
        (lambda x: scale_kernel[(0.5,)](x, x, 8, 2.0), "whole numbers"),
        (lambda x: scale_kernel[(1,)](x, x, 8), "missing a required argument: 'factor'"),
        (lambda x: scale_kernel[(1,)](x, x, np.int32(8), 2.0), r"n\.item\(\)"),
        (lambda x: scale_kernel[(1,)](x, x, 8, 2.0, warps=2), "warps was specified"),
        (lambda x: scale_kernel[(1,)](x, x, 8, 2.0, num_warps=3), "power of 2"),
        (lambda x: scale_kernel[(1,)](x.astype(complex), x, 8, 2.0), "x is an array of complex"),
    ],
)
def test_a_wrong_launch_is_explained_at_the_call(launch, words):
    with pytest.raises(wl.LaunchError, match=rf"(?s){words}.*line \d+ +\(lambda x"):
        launch(np.ones(8, np.float32))


def test_too_many_stages_are_refused():
    wl.setup("L4", "emulator")
    with pytest.raises(wl.LaunchError, match=r"bytes of shared memory.*num_stages"):
        matmul(*wl.matrices(64, np.float16), step=64, num_stages=8)


def test_autotuning_picks_by_prediction_and_leaves_no_trace():
    kernel, n = tuned(32, 1024, restore_value=["y"]), 1 << 18
    x = cuda.to_device(np.ones(n, np.float32))
    profile = wl.profile(lambda x: double(x, x, kernel), x, sample=True)
    assert kernel.best_config.kwargs == {"BLOCK": 1024}
    assert [launch.grid for launch in profile.launches] == [(n // 1024, 1, 1)]
    assert profile.predicted == wl.bench(lambda x: double(x, x, BLOCK=1024, num_warps=1), x)
    double(small := torch.ones(64), small, kernel)
    assert (small == 2).all()


def test_a_choice_holds_for_one_gpu_only():
    kernel, x = tuned(32, 1024, restore_value=["y"]), cuda.to_device(np.ones(4096, np.float32))
    times = []
    for gpu in ("T4", "A100", "T4"):
        wl.bench(lambda: double(x, x, kernel), gpu=gpu)
        times.append(kernel.configs_timings)
    assert times[0] != times[1] and times[2] is times[1]


def test_autotuning_passes_over_what_cannot_run_and_heuristics_apply():
    configs = [triton.Config({"BLOCK": block}) for block in (2, 8)]
    kernel = triton.autotune(configs, key=[])(kernels.odd_block_kernel)
    kernel[(1,)](x := np.zeros(8, np.int32))
    assert x.all() and kernel.configs_timings[configs[0]][0] == math.inf
    triton.heuristics({"BLOCK": lambda given: len(given["x"])})(kernel.fn)[(1,)](y := x * 0)
    assert y.all()


def test_a_recording_holds_one_launch_of_the_first_configuration():
    kernel, specs = tuned(32, 1024), [ArraySpec(name, (4096,), "float32") for name in "xy"]
    recording = record(lambda x, y: double(x, y, kernel), specs)
    assert [step.grid for step in recording.steps] == [(128, 1, 1)]


def test_a_check_takes_triton_like_any_other_language():
    wl.setup("A100", "emulator")
    assert wl.check("tensor.one_tile", lambda *x: matmul(*x, side=16, step=16)).passed
    assert "the kernel itself" in str(wl.check("matmul.wmma", tuned(32)))


def test_a_lab_that_needs_triton_leaves_the_t4(capsys):
    wl.setup(backend="emulator", needs="triton")
    assert "A100, because Triton does not support the T4" in capsys.readouterr().out
    wl.setup("L4", "emulator", needs="triton")
    assert wl.current_gpu().name == "L4"


@pytest.mark.parametrize("first", ["triton", "warplab"])
def test_either_may_be_imported_first(first):
    script = (
        f"import {first}, triton, warplab; print(hasattr(triton.JITFunction.run, '__wrapped__'))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["True"]
