"""Conversions to the narrow formats, against the software that NVIDIA's headers use on a T4."""

import ml_dtypes
import numpy as np
import pytest

from support.kernels.small_kernels import assert_all_identical, evaluate, inline_ptx, use_gpu

FORMATS = {"E4M3": ml_dtypes.float8_e4m3fn, "E5M2": ml_dtypes.float8_e5m2}


@pytest.mark.parametrize("name", FORMATS)
def test_eight_bit_floats_round_saturate_and_widen(name):
    values = np.arange(256, dtype=np.uint8).view(FORMATS[name]).astype(np.float32)
    ties = (values + np.roll(values, 1)) / 2
    near = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    a = np.concatenate([values, ties, *near, values * 1.3])
    options = f"__NV_SATFINITE, __NV_{name}"
    expressions = [
        f"__nv_cvt_float2_to_fp8x2(make_float2(a, b), {options})",
        f"__nv_cvt_halfraw2_to_fp8x2(__floats2half2_rn(a, b), {options})",
        f"__nv_cvt_fp8x2_to_halfraw2(t * 0x0301, __NV_{name}).x",
        f"__nv_cvt_fp8x2_to_halfraw2(t * 0x0301, __NV_{name}).y",
    ]
    results = []
    for gpu in ("T4", "L4"):
        use_gpu(gpu)
        found = evaluate(expressions, "u2", prelude="#include <cuda_fp8.h>", a=a, b=a[::-1].copy())
        results.append(np.array(list(found.values())))
    software, instructions = results
    np.testing.assert_array_equal(instructions[:2], software[:2])
    np.testing.assert_array_equal(instructions[2:].view("f2"), software[2:].view("f2"))
    fits = np.abs(a) <= float(ml_dtypes.finfo(FORMATS[name]).max)
    assert (instructions[0].astype("u1")[fits] == a[fits].astype(FORMATS[name]).view("u1")).all()


def test_saturation_and_ties():
    use_gpu("H100")
    a = np.array([1 + 2**-11, 1 + 3 * 2**-11, -7e4, np.inf], np.float32)
    expected = {
        inline_ptx("cvt.rn.tf32.f32 %0, %1;", "int", '"f"(a)'): [1, 1 + 2**-9, -70016, np.inf],
        inline_ptx("cvt.rz.tf32.f32 %0, %1;", "int", '"f"(a)'): [1, 1 + 2**-10, -69952, np.inf],
    }
    expected = {f"__int_as_float({text})": values for text, values in expected.items()}
    half = inline_ptx("cvt.rn.satfinite.f16.f32 %0, %1;", "short", '"f"(a)')
    expected[f"float(__short_as_half({half}))"] = [1, 1 + 2**-9, -65504, 65504]
    assert_all_identical(expected, "f4", prelude="#include <cuda_fp16.h>", a=a)


def test_integers_saturate_as_they_are_packed():
    a, b = np.int32([1, 300, -300]), np.int32([-2, 127, 70000])
    operands = '"r"(a)', '"r"(b)'
    expected = {
        inline_ptx("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0xABCD;", "int", *operands): [
            0xABCD01FE,
            0xABCD7F7F,
            0xABCD807F,
        ],
        inline_ptx("cvt.pack.sat.u16.s32 %0, %1, %2;", "int", *operands): [
            0x00010000,
            0x012C007F,
            0x0000FFFF,
        ],
    }
    assert_all_identical(expected, "u4", a=a, b=b)
