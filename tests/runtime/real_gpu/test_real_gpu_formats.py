"""The narrow and sparse formats: each kernel must give the same on the GPU and the emulator."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.kernels.small_kernels import evaluate, inline_ptx, random_floats, random_integers, run
from support.kernels.tensor_forms import (
    DENSE,
    DTYPES,
    SPARSE,
    random_words,
    unpacked,
    warpgroup_kernel,
)
from warplab.hardware.instructions import has_instruction
from warplab.runtime.backend import current, start

COUNT = 4096


pytestmark = pytest.mark.usefixtures("real_gpu")


def assert_both_agree(compute, needs=None):
    gpu = current().gpu
    if not has_instruction(gpu, needs):
        pytest.skip(f"the {gpu.name} has no {needs}")
    on_hardware = compute()
    start(gpu, "emulator")
    np.testing.assert_array_equal(compute(), on_hardware)


def assert_expressions_agree(expressions, dtype, needs=None, **inputs):
    assert_both_agree(lambda: list(evaluate(expressions, dtype, **inputs).values()), needs)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_an_array_goes_to_the_device_and_back(name):
    values = np.arange(16).astype(name)
    device, room = cuda.to_device(values), np.zeros_like(values)
    source = 'extern "C" __global__ void clear(unsigned char* x) { x[threadIdx.x] = 0; }'
    wl.RawKernel(source, "clear")((1,), (values.nbytes // 2,), (device,))
    device.copy_to_host(room)
    assert room.astype(float).tolist() == [0] * 8 + values[8:].astype(float).tolist()


@pytest.mark.parametrize("form", DENSE + SPARSE, ids=lambda form: f"{form}-{form.selector}")
def test_mma(form):
    def compute():
        registers = form.random_registers(256)
        form.kernel()((2,), (128,), registers)
        return unpacked(registers[0], form.types.split(".")[0])

    assert_both_agree(compute, "fp8" if ".e" in form.types else "bf16")


@pytest.mark.parametrize("a_in_registers", [False, True])
@pytest.mark.parametrize(
    "types", ["f32.tf32.tf32", "f32.e4m3.e5m2", "f16.e5m2.e4m3", "s32.s8.s8", "s32.u8.s8"]
)
def test_wgmma(types, a_in_registers):
    def compute():
        rng, total = np.random.default_rng(0), types.split(".")[0]
        typed = zip(types.split("."), (4 if total == "f16" else 8, 4, 1), strict=True)
        registers = tuple(random_words(rng, type_, 128, count) for type_, count in typed)
        warpgroup_kernel(types, a_in_registers)((1,), (128,), registers)
        return unpacked(registers[0], total)

    assert_both_agree(compute, "wgmma")


@pytest.mark.parametrize(
    ("type_", "element", "total", "k"),
    [
        ("s8", "signed char", "int", 16),
        ("bf16", "__nv_bfloat16", "float", 16),
        ("tf32", "precision::tf32", "float", 8),
    ],
)
def test_wmma(type_, element, total, k):
    """A has more digits than tf32 keeps, so this also shows what becomes of the rest."""
    body = f"""
        fragment<matrix_a, 16, 16, {k}, {element}, row_major> a;
        fragment<matrix_b, 16, 16, {k}, {element}, col_major> b;
        fragment<accumulator, 16, 16, {k}, {total}> c;
        fill_fragment(c, 0);
        load_matrix_sync(a, A, {k});
        load_matrix_sync(b, B, {k});
        mma_sync(c, a, b, c);
        store_matrix_sync(C, c, 16, mem_row_major);"""

    def compute():
        rng, C = np.random.default_rng(0), np.zeros((16, 16), "i4" if total == "int" else "f4")
        A, B = (rng.integers(-most, most, (16, k)).astype(DTYPES[type_]) for most in (9000, 4))
        run(body, prelude="#include <mma.h>\nusing namespace nvcuda::wmma;", A=A, B=B, C=C)
        return C

    assert_both_agree(compute, None if type_ == "s8" else type_)


def test_integer_dot_products_and_packing():
    rng, operands = np.random.default_rng(0), ('"r"(a)', '"r"(b)', '"r"(c)')
    spellings = [
        f"{opcode}.{first}32.{second}32"
        for opcode in ("dp4a", "dp2a.lo", "dp2a.hi")
        for first in "su"
        for second in "su"
    ] + [f"cvt.pack.sat.{type_}.s32.b32" for type_ in ("s8", "u8", "s4", "u4")]
    expressions = [inline_ptx(f"{each} %0, %1, %2, %3;", "int", *operands) for each in spellings]
    inputs = {name: random_integers(rng, "i4", COUNT) for name in "abc"}
    assert_expressions_agree(expressions, "i4", **inputs)


@pytest.mark.parametrize("relu", ["", ".relu"])
@pytest.mark.parametrize("pair", ["e4m3x2", "e5m2x2"])
def test_narrowing_to_eight_bits(pair, relu):
    rng, head = np.random.default_rng(0), f"cvt.rn.satfinite{relu}.{pair}"
    expressions = [
        inline_ptx(f"{head}.f32 %0, %1, %2;", "short", '"f"(a)', '"f"(b)'),
        inline_ptx(f"{head}.f16x2 %0, %1;", "short", '"r"(halves)'),
    ]
    inputs = {name: random_floats(rng, "f4", COUNT) for name in "ab"}
    inputs["halves"] = rng.integers(0, 2**32, COUNT, np.uint32)
    assert_expressions_agree(expressions, "u2", "fp8", **inputs)


@pytest.mark.parametrize("pair", ["e4m3x2", "e5m2x2"])
def test_widening_from_eight_bits(pair):
    widened = inline_ptx(f"cvt.rn.f16x2.{pair} %0, %1;", "int", '"h"(a)')
    a = np.arange(0, 2**16, 17, dtype=np.uint16)
    assert_both_agree(lambda: evaluate([widened], "u4", a=a)[widened].view("f2"), "fp8")


def test_rounding_to_tf32_and_saturating_to_halves():
    a = random_floats(np.random.default_rng(0), "f4", COUNT, specials=False)
    a[::2] = (a[::2].view("u4") & 0xFFFFF000).view("f4")
    expressions = [
        *(inline_ptx(f"cvt.{r}.tf32.f32 %0, %1;", "int", '"f"(a)') for r in ("rna", "rn", "rz")),
        *(
            inline_ptx(f"cvt.rn.satfinite.{t}.f32 %0, %1;", "short", '"f"(a)')
            for t in ("f16", "bf16")
        ),
    ]
    assert_expressions_agree(expressions, "i4", "wgmma", a=a)
