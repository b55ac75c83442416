"""Each format's share of the tensor cores' time, and which GPUs have it."""

import numpy as np
import pytest

import warplab as wl
from support.faults import fault
from support.kernels.small_kernels import use_gpu
from support.kernels.tensor_forms import ORDERED, Form, random_words, warpgroup_kernel
from warplab.model.demand import TENSOR

BLOCKS, THREADS = 216, 128
FLOAT16, BYTES = Form("m16n8k16", "f32.f16.f16"), Form("m16n8k32", "s32.s8.s8")
HALF_SUMS = Form("m16n8k16", "f16.f16.f16")
FLOAT8, SPARSE = Form("m16n8k32", "f32.e4m3.e4m3"), Form("m16n8k32", "f32.f16.f16", ORDERED)


def rate(kernel, blocks, registers):
    """FLOPs for each second that the tensor cores are busy."""
    profile = wl.profile(kernel, (blocks,), (THREADS,), registers, sample=True)
    return profile.counters["tensor_flops"] / profile.launches[0].prediction.busy[TENSOR]


def rate_of(form):
    return rate(form.kernel(turns=8), BLOCKS, form.random_registers(BLOCKS * THREADS))


@pytest.mark.parametrize(
    ("gpu", "form", "ratio"),
    [
        ("A100", Form("m16n8k8", "f32.tf32.tf32"), 0.5),
        ("A100", BYTES, 2),
        ("A100", SPARSE, 2),
        ("A100", Form("m16n8k64", "s32.s8.s8", ORDERED), 4),
        ("L4", FLOAT8, 2),
        ("H100", FLOAT8, 1),
        ("A100", HALF_SUMS, 1),
        ("RTX3090", HALF_SUMS, 2),
        ("RTX4090", HALF_SUMS, 2),
        ("RTX4090", BYTES, 4),
        ("RTX4090", FLOAT8, 2),
        ("RTX4090", Form("m16n8k16", "f32.bf16.bf16"), 1),
    ],
    ids=str,
)
def test_a_format_has_its_own_rate(gpu, form, ratio):
    use_gpu(gpu)
    assert rate_of(form) / rate_of(FLOAT16) == pytest.approx(ratio, rel=0.1)


def test_so_has_each_of_a_warpgroups():
    use_gpu("H100")
    rng, rates = np.random.default_rng(0), []
    for types in ("f32.tf32.tf32", "f32.e4m3.e5m2", "s32.s8.u8"):
        typed = zip(types.split("."), (8, 4, 1), strict=True)
        registers = tuple(random_words(rng, type_, THREADS, count) for type_, count in typed)
        rates.append(rate(warpgroup_kernel(types, a_in_registers=True), 1, registers))
    assert np.divide(rates, rates[0]) == pytest.approx([1, 4, 4], rel=0.1)


@pytest.mark.parametrize(
    ("gpu", "form", "needs", "able"),
    [("T4", SPARSE, "mma.sp", "A100"), ("A100", FLOAT8, "fp8", "L4")],
)
def test_a_gpu_without_the_instruction_refuses_it(gpu, form, needs, able):
    use_gpu(gpu)
    fault(wl.CompileError, form.kernel().compile, f"the {gpu} lacks", f'gpu="{able}"')
    wl.setup(gpu=gpu, backend="emulator", needs=needs)
    assert wl.current_gpu().name == able
