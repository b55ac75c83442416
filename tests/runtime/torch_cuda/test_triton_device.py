"""Triton programs as they are written for a GPU, and the times that they are given."""

import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from numba import cuda
from triton.language.extra import libdevice

import warplab as wl
from warplab.errors import LaunchError, UnsupportedError
from warplab.runtime.backend import start
from warplab.runtime.torch_cuda.placement import say_once


@triton.jit
def scale_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, mask=i < n, eviction_policy="evict_last")
    tl.store(y + i, 2 * values, mask=i < n, eviction_policy="evict_first")


def scale(x, y=None):
    y = torch.empty_like(x) if y is None else y
    scale_kernel[(triton.cdiv(len(x), 256),)](x, y, len(x), BLOCK=256)
    return y


@pytest.fixture
def x():
    say_once.cache_clear()
    return torch.arange(1000.0, device="cuda")


def test_the_driver_describes_the_emulated_gpu():
    driver, gpu = triton.runtime.driver.active, wl.current_gpu()
    assert driver.get_active_torch_device() == torch.device("cuda:0")
    assert (driver.get_current_target().backend, driver.get_current_target().arch) == ("cuda", 80)
    properties = driver.utils.get_device_properties(driver.get_current_device())
    assert properties["multiprocessor_count"] == 108
    assert properties["max_shared_mem"] == 163 * 1024
    assert torch.cuda.get_device_properties("cuda").multi_processor_count == 108
    assert torch.cuda.get_device_capability() == (8, 0) and "A100" in torch.cuda.get_device_name()
    assert triton.testing.get_dram_gbps() == pytest.approx(gpu.dram_peak_gbps, rel=1e-5)
    with pytest.raises(UnsupportedError, match="fill_tma_descriptor"):
        driver.utils.fill_tma_descriptor()


def test_a_warmed_up_kernel_can_be_launched(x):
    y = torch.zeros_like(x)
    kernel = scale_kernel.warmup(x, y, 1000, BLOCK=256, grid=(1,))
    kernel._init_handles()
    assert kernel.n_regs > 0 and kernel.metadata.shared == 0 and not y.any()
    kernel[(4, 1, 1)](x, y, 1000, 256)
    assert torch.equal(y, 2 * x)
    with pytest.raises(LaunchError, match="constants too"):
        kernel[(4, 1, 1)](x, y, 1000)
    with pytest.raises(wl.OutOfBoundsError):
        kernel[(4, 1, 1)](x, y, 1008, 256)


def test_a_kernel_from_the_compiler_can_be_launched(x):
    types = {"x": "*fp32", "y": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    kernel = triton.compile(triton.compiler.ASTSource(scale_kernel, types, {"BLOCK": 1024}))
    kernel[(1, 1, 1)](x, y := torch.empty_like(x), 1000, 1024)
    assert torch.equal(y, 2 * x)


def test_do_bench_predicts_what_bench_predicts(x, capsys):
    y = torch.empty_like(x)
    expected = pytest.approx(1000 * wl.bench(scale, x, y).seconds)
    assert triton.testing.do_bench(lambda: scale(x, y)) == expected
    assert torch.equal(y, 2 * x)
    assert triton.testing.do_bench(lambda: scale(x), quantiles=[0.5, 0.2]) == [expected] * 2
    assert triton.testing.do_bench_cudagraph(lambda: scale(x), return_mode="all") == [expected]
    assert capsys.readouterr().err.count("predicted for the A100, not measured") == 1


def test_an_autotuners_own_copies_are_no_part_of_the_time(x):
    configs = [triton.Config({"BLOCK": 1024}, num_warps=warps) for warps in (4, 8)]
    tuned = triton.autotune(configs, key=[], restore_value=["y"])(scale_kernel)
    assert triton.testing.do_bench(lambda: tuned[(1,)](x, x, 1000)) > 0
    assert x[999] == 2 * 999


def test_pytorchs_operations_have_no_time(x, capsys):
    assert math.isnan(triton.testing.do_bench(lambda: x + x))
    assert math.isnan(triton.testing.do_bench(lambda: scale(x.exp())))
    assert "own operations (exp)" in capsys.readouterr().err
    assert "exp" in wl.bench(lambda x: scale(x.exp()), x).left_out


def test_what_a_sample_leaves_unfinished_cannot_be_read(monkeypatch):
    monkeypatch.setattr("warplab.runtime.torch_cuda.benchmarks.SECONDS_IN_FULL", 1e-9)
    x, y = torch.ones(2**17, device="cuda"), torch.zeros(2**17, device="cuda")
    assert triton.testing.do_bench(lambda: scale(x, y)) > 0
    for read in (y.sum, y.cpu, y.tolist):
        with pytest.raises(UnsupportedError, match="unfinished"):
            read()
    assert scale(x, y).min() == 2
    triton.testing.do_bench(lambda: scale(x, y))
    assert y.min() == 2


def test_events_time_kernels_and_nothing_else(x, capsys):
    events = [torch.cuda.Event(enable_timing=True) for _ in range(3)]
    with torch.cuda.stream(stream := torch.cuda.Stream()), torch.cuda.nvtx.range("scale"):
        assert torch.cuda.current_stream() == stream
        events[0].record()
        y = scale(x.view(-1))
        events[1].record()
        y.sum()
        events[2].record()
    with pytest.raises(LaunchError, match="has not reached"):
        events[0].elapsed_time(events[1])
    torch.cuda.synchronize()
    assert events[0].elapsed_time(events[1]) == pytest.approx(1000 * wl.bench(scale, x).seconds)
    assert math.isnan(events[0].elapsed_time(events[2]))
    assert "own operations (sum)" in capsys.readouterr().err


def test_memory_is_counted():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    view = torch.ones(1000, device="cuda")[1:]
    assert torch.cuda.memory_allocated() == before + 4096
    del view
    assert torch.cuda.memory_allocated() == before == torch.cuda.max_memory_allocated() - 4096


@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def through_table(table):
    source = tl.load(table).to(tl.pointer_type(tl.float32))
    target = tl.load(table + 1).to(tl.pointer_type(tl.float32))
    i = tl.arange(0, 64)
    tl.store(target + i, libdevice.asin(tl.load(source + i)))


def test_pointers_held_in_a_tensor():
    x, y = torch.zeros(65, device="cuda"), torch.empty(64, device="cuda")
    table = torch.tensor([x[1:].data_ptr(), y.data_ptr()], device="cuda")
    for _ in range(2):
        x.uniform_()
        through_table[(1,)](table)
        torch.testing.assert_close(y, x[1:].asin())
    assert torch.equal(scale(y), 2 * y)
    del y
    with pytest.raises(wl.OutOfBoundsError):
        through_table[(1,)](table)


def test_numba_shares_a_tensors_memory(x):
    array = cuda.as_cuda_array(x)
    x += 1
    assert array.copy_to_host()[0] == 1
    scale(array, x)
    assert x[0] == 2 and not hasattr(x.cpu(), "__cuda_array_interface__")


def test_a_dependent_launch(x):
    @triton.jit
    def fill(x):
        tl.extra.cuda.gdc_wait()
        tl.store(x, 5.0 if tl.target_info.cuda_capability_geq(9) else 4.0)
        tl.extra.cuda.gdc_launch_dependents()

    start("H100", "emulator")
    fill[(1,)](x, launch_pdl=True)
    assert x[0] == 5


PROGRAM = """
import subprocess, sys
assert "torch" not in sys.modules
import torch, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x, 1.0)

x = torch.zeros(1, device=triton.runtime.driver.active.get_active_torch_device())
fill[(1,)](x)
print(x, flush=True)
try:
    fill[(1,)](x.cpu())
except ValueError as error:
    print(error, flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, __file__, "child"], check=True)
    import warplab as wl
    fill[(1,)](x := torch.zeros(1, device=wl.torch_device()))
    print(x)
"""


@pytest.mark.slow
def test_a_program_and_its_child_have_the_device(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "warplab", "run", "--gpu", "A100", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == lines[2] == "tensor([1.], device='cuda:0')" and lines[4] == "tensor([1.])"
    assert "cannot be accessed from Triton" in lines[1] and lines[3] == lines[1]
    assert done.stderr.count("cuda device is the emulated A100") == 2


def test_the_manuals_example(tmp_path, capsys):
    page = (Path(__file__).parents[3] / "docs/reference/libraries.md").read_text()
    ((program, output),) = re.findall(r"```py\n(.*?)```.*?```text\n(.*?)```", page, re.DOTALL)
    (tmp_path / "square.py").write_text(program)
    runpy.run_path(str(tmp_path / "square.py"))
    assert capsys.readouterr().out == output


def test_closed_libraries_are_refused(x):
    import triton.profiler

    with pytest.raises(UnsupportedError, match="CublasLt"):
        triton._C.libtriton.nvidia.cublas.CublasLt(x)
    with pytest.raises(UnsupportedError, match="Proton"):
        triton.profiler.start()
