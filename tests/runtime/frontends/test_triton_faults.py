"""Triton's own ways to go wrong unseen: views, an autotuner's trials and the interpreter."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import fault
from support.kernels.triton_kernels import centre, double, scale_kernel, tl, triton, tuned
from warplab.runtime.recording import ArraySpec, record

torch = pytest.importorskip("torch")


@triton.jit
def strided_kernel(X, Y, n, down, across):
    row, i = tl.program_id(0), tl.arange(0, 8)
    tl.store(Y + row * n + i, tl.load(X + row * down + i * across, i < n), i < n)


@pytest.mark.parametrize("shape", [(3, 5), (4, 4)])
@pytest.mark.parametrize("convert", [torch.tensor, np.asarray])
def test_a_transposed_view_needs_both_its_strides(shape, convert, capsys):
    values = np.random.default_rng(0).random(shape, np.float32)
    X, Y, (n, rows) = convert(values).T, np.zeros(shape[::-1], np.float32), shape
    kernel = triton.jit(strided_kernel.fn)
    kernel[(rows,)](X, Y, n, 1, rows)
    assert (values.T == Y).all() and not capsys.readouterr().err
    triton.jit(row_kernel.fn)[(rows,)](X, Y, n, 1)
    assert "X is transposed or column-major" in capsys.readouterr().err


@triton.jit
def row_kernel(X, Y, n, row_stride):
    row, i = tl.program_id(0), tl.arange(0, 8)
    tl.store(Y + row * n + i, tl.load(X + row * row_stride + i, i < n), i < n)


def test_a_view_with_gaps(capsys):
    x, y = torch.ones(64), torch.zeros(32)
    fault(wl.OutOfBoundsError, lambda: double(x[::2], y), "gap between the elements of x")
    centre(torch.rand(4, 8)[:, :6], torch.empty(4, 6))
    assert not capsys.readouterr().err
    double(view := x[::2], view, triton.jit(scale_kernel.fn))
    assert "x is not contiguous" in capsys.readouterr().err


def test_elementwise_work_on_arrays_of_one_layout(capsys):
    X = torch.rand(3, 5).T
    scale_kernel[(1,)](X, Y := torch.empty_like(X), 15, 2.0)
    assert torch.equal(Y, 2 * X) and not capsys.readouterr().err


@triton.jit
def total_kernel(x, total, n, LARGEST: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < n, other=0.0)
    if LARGEST:
        tl.atomic_max(total, tl.max(values))
    else:
        tl.atomic_add(total, tl.sum(values))


def summing(largest=False, **options):
    configs = [triton.Config({"BLOCK": block}) for block in (32, 128)]
    kernel = triton.autotune(configs, key=["n"], **options)(total_kernel)
    return lambda x, total: kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](
        x, total, len(x), largest
    )


@pytest.mark.parametrize("convert", [torch.tensor, cuda.to_device])
@pytest.mark.parametrize("size", [200, 5000])
def test_trials_that_would_pile_up(convert, size):
    x, total = convert(np.ones(size, np.float32)), convert(np.zeros(1, np.float32))
    fault(wl.LaunchError, lambda: summing()(x, total), 'reset_to_zero=["total"]', "total[0]")
    assert total[0] == 0
    summing(reset_to_zero=["total"])(x, total)
    summing(restore_value=["total"])(x, total)
    assert total[0] == 2 * size


def test_an_update_in_place_needs_restore_value():
    x = torch.ones(64)
    fault(wl.LaunchError, lambda: double(x, x, tuned(32, 64)), "restore_value")
    double(x, x, tuned(32, 64, restore_value=["y"]))
    assert (x == 2).all()


def test_what_may_be_repeated_or_has_its_own_hook_is_tuned():
    x, total = torch.ones(200), torch.zeros(1)
    summing(largest=True)(x, total)
    assert total == 1
    summing(pre_hook=lambda given, reset_only=False: given["total"].zero_())(x, total)
    assert total == 200


def test_a_check_finds_them_and_does_not_count_on_the_tuners_zeroing():
    specs = [ArraySpec("x", (200,), "float32"), ArraySpec("total", (1,), "float32")]
    with pytest.raises(wl.LaunchError, match="reset_to_zero"):
        record(summing(), specs)
    recording = record(summing(reset_to_zero=["total"]), specs)
    assert recording.steps == recording.calls


PROGRAM = """
import numpy as np
import triton

@triton.jit
def total(x, y):
    values = triton.language.load(x + triton.language.arange(0, 32))
    triton.language.store(y, values.sum() + triton.language.max(values))

import warplab as wl
total[(1,)](np.ones(32, np.float32), y := np.zeros(1, np.float32))
try:
    total[(1,)](np.ones(30, np.float32), y)
except wl.OutOfBoundsError:
    print("found", y[0])
"""


def test_the_interpreter_set_before_the_imports_does_not_turn_the_checks_off(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"WARPLAB_BACKEND": "emulator", "TRITON_INTERPRET": "1"}
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert "found 33.0" in run.stdout, run.stderr
    assert run.stderr.count("TRITON_INTERPRET is set") == 1


def test_nor_does_it_when_set_later(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel, x = triton.jit(scale_kernel.fn), np.ones(8, np.float32)
    with pytest.raises(wl.OutOfBoundsError):
        kernel[(1,)](x, x, 9, 2.0)
