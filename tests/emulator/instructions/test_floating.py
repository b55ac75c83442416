import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numba import cuda

from support.exact_rounding import MODES, rounded, square_root
from support.kernels.small_kernels import (
    BFLOAT16,
    assert_all_identical,
    assert_identical,
    evaluate,
    inline_ptx,
    random_floats,
    use_gpu,
)

COUNT = 256
SIMPLE_FUNCTIONS = ("sin", "cos", "exp", "exp2", "log", "log2", "log10", "sqrt")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def finite_operands(dtype):
    """Half span the whole range, to overflow and underflow. Half are near enough to cancel."""
    rng, limits = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    exponents = rng.integers(limits.minexp - limits.nmant + 1, limits.maxexp - 1, (3, COUNT))
    exponents[:, ::2] = rng.integers(-2, 3, (3, COUNT // 2))
    exponents[:, 1::16] = limits.maxexp - 1
    sizes = rng.uniform(1, 1.99, (3, COUNT))
    sizes[:, ::8] = np.floor(sizes[:, ::8] * 8) / 8
    values = np.ldexp(sizes * rng.choice([-1, 1], (3, COUNT)), exponents).astype(dtype)
    values[2, ::6] = -(values[0, ::6] * values[1, ::6])
    return dict(zip("abc", values, strict=True))


def exactly(function, operands, mode="rn"):
    dtype = operands["a"].dtype
    exact = [
        function(*(Fraction(float(x)) for x in row)) for row in zip(*operands.values(), strict=True)
    ]
    # A sum that cancels is -0 when rounding down.
    return [rounded(x, dtype, mode) if x else -0.0 if mode == "rd" else 0.0 for x in exact]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_rounding_mode_is_exact(dtype):
    operands = finite_operands(dtype)
    operations = {
        "add": ("ab", lambda a, b, c: a + b),
        "sub": ("ab", lambda a, b, c: a - b),
        "mul": ("ab", lambda a, b, c: a * b),
        "div": ("ab", lambda a, b, c: a / b),
        "rcp": ("a", lambda a, b, c: 1 / a),
        "fma": ("abc", lambda a, b, c: a * b + c),
        "sqrt": (["size"], lambda a, b, c: square_root(abs(a))),
    }
    type_, letter, suffix = ("float", "f", "f32") if dtype == "f4" else ("double", "d", "f64")
    expected = {}
    for mode, spelling in zip(MODES, ("rn", "rz", "rp", "rm"), strict=True):
        for opcode, (names, function) in operations.items():
            places = ", ".join(f"%{n}" for n in range(len(names) + 1))
            text = f"{opcode}.{spelling}.{suffix} {places};"
            call = inline_ptx(text, type_, *(f'"{letter}"({name})' for name in names))
            expected[call] = exactly(function, operands, mode)
    assert_all_identical(expected, dtype, size=np.abs(operands["a"]), **operands)


def test_infinities_and_zeros_are_not_moved_by_directed_rounding():
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 4, -4])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    expected = {}
    for mode in ("rz", "ru"):
        expected[f"__dadd_{mode}(a, b)"] = expected[f"__fadd_{mode}(a, b)"] = a + b
        expected[f"__dmul_{mode}(a, b)"] = expected[f"__fmul_{mode}(a, b)"] = a * b
        expected[f"__ddiv_{mode}(a, b)"] = expected[f"__fdiv_{mode}(a, b)"] = a / b
        expected[f"__fma_{mode}(a, b, a)"] = a * b + a
        expected[f"__dsqrt_{mode}(a)"] = np.sqrt(a)
    expected["__dadd_rd(a, b)"] = -(-a - b)
    assert_all_identical(expected, "f8", a=a, b=b)


def test_cpp_flushes_subnormal_floats_as_cupy_does():
    a = np.array([1e-40, -1e-40, 2e-38, 1], "f4")
    tiny = np.abs(a) < np.finfo("f4").smallest_normal
    flushed = np.where(tiny, np.copysign(0, a), a)
    expected = {"a * b": flushed * 4, "fmaf(a, b, a)": flushed * 5, "a == 0": tiny}
    expected["a / b"] = np.where(a == 1, 0.25, np.copysign(0, a))
    assert_all_identical(expected, "f4", a=a, b=np.full(4, 4, "f4"))


@pytest.mark.parametrize(
    ("dtype", "gpu"), [(np.dtype("f2"), "T4"), (BFLOAT16, "A100"), (BFLOAT16, "H100")], ids=str
)
def test_sixteen_bit_arithmetic_rounds_once(dtype, gpu):
    use_gpu(gpu)
    operands = finite_operands(dtype)
    # Ties that a tiny addend must break.
    ties = 1 + 2.0 ** -ml_dtypes.finfo(dtype).nmant * np.array([1, 3, 5, 7])
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    for name, values in zip("abc", (ties, 1.5, [-tiny, tiny, tiny, -tiny]), strict=True):
        operands[name][:4] = values
    a, b, _ = (x.astype("f8") for x in operands.values())
    pair = "__halves2half2" if dtype == "f2" else "__halves2bfloat162"
    fused = exactly(lambda a, b, c: a * b + c, operands)
    expected = {
        "__hadd(a, b)": exactly(lambda a, b, c: a + b, operands),
        "__hsub(a, b)": exactly(lambda a, b, c: a - b, operands),
        "__hmul(a, b)": exactly(lambda a, b, c: a * b, operands),
        "__hfma(a, b, c)": fused,
        f"__hfma2({pair}(b, a), {pair}(c, b), {pair}(a, c)).y": fused,
        f"__hmul2({pair}(a, c), {pair}(b, c)).x": exactly(lambda a, b, c: a * b, operands),
        "__hneg(a)": -a,
        "__habs(a)": np.abs(a),
        "__hmax(a, b)": np.maximum(a, b),
        f"__hmin2({pair}(c, a), {pair}(a, b)).y": np.minimum(a, b),
        f"__hlt2({pair}(a, b), {pair}(b, a)).y": b < a,
        f"float(__hbge2({pair}(a, a), {pair}(b, a)))": a >= b,
        f"float(__hgt2_mask({pair}(a, b), {pair}(b, a)) == 0xFFFF)": a > b,
        "float(a < b)": a < b,
        "hfloor(a)": np.floor(a),
        "hrint(a)": np.rint(a),
    }
    if dtype == "f2":
        expected["__hfma_sat(a, b, c)"] = np.clip(fused, 0, 1) + 0.0
    assert_all_identical(expected, dtype, **operands)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
def test_sixteen_bit_functions(dtype):
    use_gpu("A100")
    a = np.random.default_rng(1).uniform(0.1, 9, COUNT).astype(dtype)
    names = {f"h{name}(a)": UNARY[name] for name in SIMPLE_FUNCTIONS}
    names |= {"hrcp(a)": np.reciprocal, "hrsqrt(a)": lambda x: x**-0.5, "a / hsqrt(a)": np.sqrt}
    for text, actual in evaluate(list(names), dtype, a=a).items():
        tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
        expected = names[text](a.astype("f8"))
        np.testing.assert_allclose(actual.astype("f8"), expected, tolerance, err_msg=text)


def test_float16_in_numba():
    @cuda.jit
    def kernel(a, b, c, out):
        t = cuda.grid(1)
        out[0, t] = a[t] + b[t]
        out[1, t] = a[t] * b[t]
        out[2, t] = cuda.fp16.hfma(a[t], b[t], c[t])
        out[3, t] = cuda.fp16.hmax(-a[t], abs(b[t]))
        out[4, t] = a[t] if a[t] < b[t] else c[t]
        out[5, t] = math.sqrt(abs(a[t]))
        out[6, t] = a[t] / b[t]

    operands, out = finite_operands("f2"), np.zeros((7, COUNT), "f2")
    a, b, c = operands.values()
    kernel[2, COUNT // 2](a, b, c, out)
    fused = exactly(lambda a, b, c: a * b + c, operands)
    expected = [a + b, a * b, fused, np.maximum(-a, abs(b)), np.where(a < b, a, c)]
    assert_identical(out[:5], expected)
    np.testing.assert_allclose(out[5:], [np.sqrt(abs(a)), a / b], rtol=2e-3, atol=1e-7)


def test_bfloat16_in_numba():
    use_gpu("A100")
    bfloat16 = pytest.importorskip("numba.cuda.bf16", reason="numba-cuda is too old").bfloat16

    @cuda.jit
    def kernel(a, b, out):
        t = cuda.grid(1)
        out[t] = np.float32(bfloat16(a[t]) * bfloat16(b[t]))

    a, b = np.random.default_rng(2).standard_normal((2, 64)).astype("f4")
    out = np.zeros_like(a)
    kernel[1, 64](a, b, out)
    assert_identical(out, a.astype(BFLOAT16) * b.astype(BFLOAT16))


def from_math(function):
    def safely(x):
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.nan

    return np.vectorize(safely, otypes="d")


UNARY = {
    **{name: getattr(np, name) for name in (*SIMPLE_FUNCTIONS, "tan", "cbrt", "expm1", "log1p")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan")},
    "erf": from_math(math.erf),
    "erfc": from_math(math.erfc),
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
BINARY = {"pow": np.power, "atan2": np.atan2, "hypot": np.hypot, "fmod": np.fmod}
BINARY |= {"copysign": np.copysign, "fmin": np.fmin, "fmax": np.fmax}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_math_library_is_within_its_documented_error(dtype):
    rng, suffix, limits = np.random.default_rng(3), "f" * (dtype == "f4"), np.finfo(dtype)
    a, b = random_floats(rng, dtype, COUNT, 6), random_floats(rng, dtype, COUNT, 2)
    a[:32] *= 2.0**50  # Large angles take another path, through a table and long multiplication.
    b[np.isnan(b)] = 3
    x, y = a.astype("f8"), b.astype("f8")
    expected = {f"{name}{suffix}(a)": function(x) for name, function in UNARY.items()}
    expected |= {f"{name}{suffix}(a, b)": function(x, y) for name, function in BINARY.items()}
    positive = np.fmin(np.abs(y), 9) + 3
    for name, function in (("tgamma", math.gamma), ("lgamma", math.lgamma)):
        argument = f"fmin{suffix}(fabs{suffix}(b), 9) + 3"
        expected[f"{name}{suffix}({argument})"] = from_math(function)(positive.astype(dtype))
    expected[f"ldexp{suffix}(a, 5)"] = x * 32
    for text, actual in evaluate(list(expected), dtype, a=a, b=b).items():
        wanted = expected[text].astype(dtype)
        np.testing.assert_allclose(actual, wanted, 12 * limits.eps, limits.tiny, err_msg=text)


def test_fast_math():
    a, b = np.random.default_rng(4).uniform(0.1, 3, (2, COUNT)).astype("f4")
    expected = {f"{name}f(a)": UNARY[name](a) for name in (*SIMPLE_FUNCTIONS, "exp10", "tanh")}
    expected |= {"powf(a, b)": a**b, "a / b": a / b, "__saturatef(a - b)": np.clip(a - b, 0, 1)}
    results = evaluate(list(expected), "f4", options=("--use_fast_math",), a=a, b=b)
    for text, actual in results.items():
        np.testing.assert_allclose(actual, expected[text], rtol=1e-5, atol=1e-6, err_msg=text)


def test_comparisons_and_extremes_treat_nan_and_zero_as_specified():
    use_gpu("A100")
    values = np.array([0.0, -0.0, np.inf, np.nan, 1, -2], "f4")
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    unordered, zeros = np.isnan(a) | np.isnan(b), (a == 0) & (b == 0)

    def ptx(text):
        return inline_ptx(text + " %0, %1, %2;", "float", '"f"(a)', '"f"(b)')

    least = np.where(zeros, -(-a - b), np.fmin(a, b))
    expected = {
        ptx("min.f32"): least,
        ptx("max.f32"): np.where(zeros, a + b, np.fmax(a, b)),
        ptx("min.NaN.f32"): np.where(unordered, np.nan, least),
        ptx("set.nan.f32.f32"): unordered,
        "isfinite(double(a)) + 2 * isinf(a) + 4 * isnan(a)": 1 + np.isinf(a) + 3 * np.isnan(a),
    }
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        outcome = getattr(operator, name)(a, b)
        expected[ptx(f"set.{name}.f32.f32")] = outcome & ~unordered
        expected[ptx(f"set.{name}u.f32.f32")] = outcome | unordered
    assert_all_identical(expected, "f4", a=a, b=b)
