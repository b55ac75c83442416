"""Each test runs as in a notebook, on CPU tensors, and as under `warplab run`, on cuda tensors."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.cpp_extension import load

import warplab as wl
from warplab.errors import (
    DeviceAssertError,
    HostError,
    LaunchError,
    OutOfBoundsError,
    UninitializedError,
)
from warplab.runtime.recording import ArraySpec, Refused, Replay, record
from warplab.runtime.torch_cuda.offering import offer_cuda

SOURCE = Path(__file__).with_name("cases.cu")
_loaded = []


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    with ExitStack() as stack:
        if request.param == "cuda":
            offer_cuda(stack)
        yield request.param


@pytest.fixture
def cases(device, tmp_path):
    if not _loaded:
        flags = ["-O3", "-DFACTOR=3", "--use_fast_math"]
        _loaded.append(load("cases", SOURCE.as_posix(), [], flags, build_directory=tmp_path))
    return _loaded[0]


@pytest.fixture
def x(device):
    return torch.arange(8.0, device=device)


def line_of(text):
    lines = SOURCE.read_text().split("\n")
    return f"line {next(n for n, line in enumerate(lines, 1) if text in line):<3} "


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_dispatch_macro_launches_the_template_for_each_type(cases, device, dtype):
    x = torch.linspace(-4, 9, 50, device=device).to(dtype)
    y = cases.scale(x)
    assert y.device == x.device and torch.equal(y, x * 3)


def test_pytorchs_checks_raise_as_usual(cases, x):
    with pytest.raises(RuntimeError, match="x must be contiguous"):
        cases.scale(x[::2])
    with pytest.raises(NotImplementedError, match="not implemented for 'Long'"):
        cases.scale(x.long())
    with pytest.raises(RuntimeError, match="expected scalar type Double but found Float"):
        cases.go_wrong(x, "type")


def test_a_view_is_read_and_written_in_place(cases, x):
    cases.copy(x[:2], x[5:], 2, True)
    assert x.tolist() == [0, 1, 2, 3, 4, 0, 1, 7]


def test_accessors_follow_strides_and_are_named_in_a_fault(cases, x):
    a = x.reshape(4, 2).t()
    b = cases.transpose(a, 4)
    assert b.device == x.device and torch.equal(b, a.t())
    with pytest.raises(OutOfBoundsError, match=r"a\[8\], but a has shape \(2, 4\)"):
        cases.transpose(x.reshape(2, 4), 5)


def test_a_struct_holds_pointers_and_aten_sees_the_result(cases, x):
    assert torch.equal(cases.add_and_square(x, True), (2 * x) ** 2)


def test_what_the_extension_made_starts_unset(cases, x):
    with pytest.raises(UninitializedError, match="sum"):
        cases.add_and_square(x, False)


def test_tensors_and_the_runtimes_own_memory_mix(cases, x):
    result = cases.through_scratch(x)
    assert result.is_cpu and result.tolist() == x.tolist()


def test_the_device_is_cuda_to_cpp(cases, x):
    *answers, on_host, sms = cases.describe(x)
    assert answers == [True, True, True, False, 0] and sms == wl.current_gpu().sms
    assert on_host.is_cpu and on_host.tolist() == x.tolist()


def test_a_cpu_tensor_is_refused_where_there_is_a_cuda_device(cases, device, x):
    if device == "cpu":
        assert cases.scale(torch.ones(1)).item() == 3
        return
    with pytest.raises(RuntimeError, match="x must be a CUDA tensor"):
        cases.scale(torch.ones(1))
    with pytest.raises(HostError, match="is given from, which is in a CPU tensor"):
        cases.copy(torch.ones(8), x, 8, False)


def test_a_fault_has_exact_bounds_and_both_lines(cases, x):
    with pytest.raises(OutOfBoundsError, match=r"to\[7\]") as fault:
        cases.copy(x, x[:7].clone(), 8, True)
    assert line_of("to[threadIdx.x] =") in str(fault.value)
    assert line_of("copy_kernel<<<1, threads>>>") in str(fault.value)


def test_an_error_of_a_launch_raises_whether_or_not_it_is_checked(cases, x):
    with pytest.raises(LaunchError, match="2,000 threads") as fault:
        cases.copy(x, x, 2000, False)
    assert line_of("copy_kernel<<<1, threads>>>") in str(fault.value)
    with pytest.raises(RuntimeError, match="CUDA error: invalid configuration"):
        cases.copy(x, x, 2000, True)
    with pytest.raises(DeviceAssertError):
        cases.go_wrong(x, "kernel")
    assert torch.equal(cases.scale(x), x * 3)


@pytest.mark.parametrize(
    ("how", "words", "line"),
    [
        ("null", "null", "*nowhere;"),
        ("divide", "divided an integer by zero", "/ zero"),
        ("recurse", "SIGSEGV", "recurse(depth + 1)"),
        ("exit", r"exit\(3\)", "exit(3)"),
        ("assert", "assert zero == 1", "assert(zero"),
    ],
)
def test_a_crash_of_the_host_code_is_an_exception(cases, x, how, words, line):
    for function in (cases.go_wrong, torch.ops.cases.go_wrong):
        with pytest.raises(HostError, match=words) as fault:
            function(x, how)
        assert line_of(line) in str(fault.value)
    assert torch.equal(cases.scale(x), x * 3)


def test_an_operator_runs_its_cuda_kernel(cases, device, x):
    y = torch.ops.cases.scale(x)
    assert y.device == x.device and torch.equal(y, x * 3)
    assert torch.ops.cases.scale(torch.ones(1)).item() == {"cpu": 3, "cuda": -1}[device]


def test_a_backward_pass_in_cpp_launches_too(cases, x):
    cases.differentiable(x.requires_grad_()).sum().backward()
    assert x.grad.device == x.device and x.grad.tolist() == [3] * 8


def test_a_profile_counts_the_launch_and_a_bench_predicts_it(cases, device):
    x = torch.ones(1024, device=device)
    for function in (cases.scale, torch.ops.cases.scale):
        profile = wl.profile(function, x)
        assert "scale_kernel<float>" in str(profile) and "warplab" not in profile.launches[0].name
    assert wl.bench(cases.scale, x).seconds > 0


def test_a_recording_gives_the_extension_its_device_arrays(cases):
    arrays = [ArraySpec(name, (8,), "float32") for name in "ab"]
    recording = record(lambda a, b: cases.copy(a, b, 8, True), arrays)
    replay = Replay(recording, {"a": np.arange(8, dtype=np.float32)}, counts=False)
    assert replay.result(arrays[1])[0].tolist() == list(range(8))
    with pytest.raises(Refused, match="Your own kernels"):
        record(cases.describe, arrays[:1])
