import math

import numpy as np
import pytest

from support.exact_rounding import MODES, rounded
from support.kernels.small_kernels import (
    BFLOAT16,
    assert_all_identical,
    inline_ptx,
    random_floats,
    random_integers,
    use_gpu,
)

COUNT = 256
INTEGERS = {"int": "i4", "uint": "u4", "ll": "i8", "ull": "u8"}
TO_WHOLE = dict(zip(MODES, (round, math.trunc, math.ceil, math.floor), strict=True))
HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>"


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8")])
def test_floats_round_and_saturate_into_integers(name, dtype):
    a = random_floats(np.random.default_rng(0), dtype, COUNT, exponents=66, specials=False)
    a[:8] = [2.0**31, -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 2.0**64, 2.0**31 - 0.5, -0.5]
    expected = {}
    for target, integer in INTEGERS.items():
        limits = np.iinfo(integer)
        for mode, whole in TO_WHOLE.items():
            values = [min(max(whole(x), limits.min), limits.max) % 2**64 for x in a.tolist()]
            expected[f"__{name}2{target}_{mode}(a)"] = np.array(values, "u8")
    assert_all_identical(expected, "u8", a=a)


def test_nan_becomes_zero_unless_a_type_has_64_bits():
    expected = {
        "__float2int_rz(a)": 0,
        "__float2uint_rn(a)": 0,
        "__float2ll_rz(a)": np.iinfo("i8").min,
        "__double2int_rz(a)": np.iinfo("i4").min,
    }
    assert_all_identical(expected, "i8", a=np.full(2, np.nan, "f4"))


def near_ties(rng, exponents):
    """Just beside halfway between two floats of each width, where rounding twice goes wrong."""
    kept = rng.choice([7, 10, 23], COUNT)
    ties = 1 + (2 * rng.integers(0, 64, COUNT) + 1) * 2.0 ** -(kept + 1)
    beside = rng.choice([-1, 0, 1], COUNT) * 2.0 ** -rng.choice([20, 29, 50], COUNT)
    return np.ldexp(ties + beside, rng.integers(*exponents, COUNT))


def test_integers_round_into_floats():
    use_gpu("H100")
    rng = np.random.default_rng(1)
    ties = near_ties(rng, (0, 63)).astype("i8")
    a = np.concatenate([random_integers(rng, "i8", COUNT), ties + rng.integers(-1, 2, COUNT)])
    targets = {"float": "f4", "double": "f8", "half": "f2", "bfloat16": BFLOAT16}
    expected = {
        f"{'float' * (name != 'double')}(__{source}2{name}_{mode}(a))": [
            rounded(x, dtype, mode) for x in a.astype(integer).tolist()
        ]
        for source, integer in INTEGERS.items()
        for name, dtype in targets.items()
        for mode in MODES
        if name != "double" or "ll" in source
    }
    assert_all_identical(expected, "f8", prelude=HEADERS, a=a)


@pytest.mark.parametrize("gpu", ["T4", "H100"])
def test_floats_round_into_narrower_floats(gpu):
    use_gpu(gpu)
    rng = np.random.default_rng(2)
    a = near_ties(rng, (-28, 18)) * rng.choice([-1, 1], COUNT)
    a[:2] = np.finfo("f4").max, -np.finfo("f4").max
    b = a.astype("f4")

    def each(values, dtype, mode="rn"):
        return [rounded(x, dtype, mode) for x in values.tolist()]

    expected = {
        "__double2half(a)": each(a, "f2"),
        "__double2bfloat16(a)": each(a, BFLOAT16),
        "__floats2half2_rn(1, b).y": each(b, "f2"),
        "__floats2bfloat162_rn(b, 1).x": each(b, BFLOAT16),
    }
    for mode in MODES:
        expected[f"__double2float_{mode}(a * 2)"] = each(a * 2, "f4", mode)
        expected[f"__float2half_{mode}(b)"] = each(b, "f2", mode)
        expected[f"__float2bfloat16_{mode}(b)"] = each(b, BFLOAT16, mode)
    assert_all_identical(expected, "f4", prelude=HEADERS, a=a, b=b)


def test_flushing_applies_to_float32_only():
    a = np.array([1e-7, -3e-6, 1], "f2")
    widen = inline_ptx("cvt.ftz.f32.f16 %0, %1;", "float", '"h"(__half_as_short(a))')
    assert_all_identical({widen: a}, "f4", a=a)


def test_integers_are_cut_extended_or_saturated():
    a = random_integers(np.random.default_rng(3), "i4", COUNT)
    forms = {
        "cvt.s32.s8": a.astype("i1"),
        "cvt.u32.u16": a.astype("u2"),
        "cvt.s8.s32": a.astype("i1"),
        "cvt.u8.s32": a.astype("u1"),
        "cvt.sat.s8.s32": a.clip(-128, 127),
        "cvt.sat.u16.s32": a.clip(0, 65535),
        "cvt.sat.s32.u32": a.view("u4").clip(0, 2**31 - 1),
    }
    expected = {inline_ptx(f"{form} %0, %1;", "int", '"r"(a)'): x for form, x in forms.items()}
    assert_all_identical(expected, "i4", a=a)
