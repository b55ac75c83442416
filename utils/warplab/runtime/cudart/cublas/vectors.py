"""The calls of levels 1 and 2 that textbooks use, and geam."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from warplab.runtime.cudart.cublas.gemm import scaled_product
from warplab.runtime.cudart.cublas.handles import routine
from warplab.runtime.cudart.cublas.operands import Call, Operand


def _real(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return routine(*(f"cublas{letter}{name}" for name in names for letter in "SD"))


def _type(call: Call) -> str:
    return "f8" if call.name.startswith(("cublasD", "cublasId")) else "f4"


def _pair(call: Call, count: int, x: int, incx: int, y: int, incy: int) -> tuple[Operand, Operand]:
    dtype = _type(call)
    return call.vector("x", x, dtype, count, incx), call.vector("y", y, dtype, count, incy)


def _forward(call: Call, count: int, x: int, step: int) -> Operand:
    """For calls on one vector, to which it is empty unless its step is above 0."""
    return call.vector("x", x, _type(call), count if step > 0 else 0, max(step, 1))


@_real("axpy_v2")
def axpy(call: Call, count: int, alpha: int, *vectors: int) -> None:
    (x, y), factor = _pair(call, count, *vectors), call.scalar("alpha", alpha, _type(call))
    call.finish(*([(y, factor * call.read(x) + call.read(y))] if factor else []))


@_real("scal_v2")
def scal(call: Call, count: int, alpha: int, address: int, step: int) -> None:
    x = _forward(call, count, address, step)
    call.finish((x, call.scalar("alpha", alpha, _type(call)) * call.read(x)))


@_real("copy_v2")
def copy(call: Call, *words: int) -> None:
    x, y = _pair(call, *words)
    call.finish((y, call.read(x)))


@_real("swap_v2")
def swap(call: Call, *words: int) -> None:
    x, y = _pair(call, *words)
    call.finish((y, call.read(x).copy()), (x, call.read(y).copy()))


@_real("dot_v2")
def dot(call: Call, *words: int) -> None:
    x, y = (call.read(each).astype(float) for each in _pair(call, *words[:-1]))
    call.give(words[-1], x @ y, _type(call))


@_real("nrm2_v2", "asum_v2")
def norm(call: Call, count: int, address: int, step: int, result: int) -> None:
    x = abs(call.read(_forward(call, count, address, step)).astype(float))
    # hypot, since the squares may overflow where the norm does not.
    call.give(result, x.sum() if "asum" in call.name else np.hypot.reduce(x), _type(call))


@routine(*(f"cublasI{letter}a{end}_v2" for letter in "sd" for end in ("max", "min")))
def extreme(call: Call, count: int, address: int, step: int, result: int) -> None:
    """BLAS counts from 1."""
    x = abs(call.read(_forward(call, count, address, step)))
    call.give(result, x.size and 1 + (x.argmax() if "max" in call.name else x.argmin()), "i4")


@_real("gemv_v2")
def gemv(call: Call, op: int, m: int, n: int, *words: int) -> None:
    (alpha, address, lda, x_at, incx, beta, y_at, incy), dtype = words, _type(call)
    call.require(bool(incx and incy), "got 0 as the step of a vector")
    a = call.matrix("A", address, dtype, m, n, lda).transposed(call.is_transposed(op))
    x = call.vector("x", x_at, dtype, a.shape[1], incx)
    y = call.vector("y", y_at, dtype, a.shape[0] if a.size else 0, incy)
    scalars = call.scalar("alpha", alpha, dtype), call.scalar("beta", beta, dtype)
    result = scaled_product(call, scalars[0], a, x, scalars[1], y)
    call.require_apart(y, a, x)
    call.finish((y, result))


@_real("ger_v2")
def ger(call: Call, m: int, n: int, *words: int) -> None:
    (alpha, x_at, incx, y_at, incy, address, lda), dtype = words, _type(call)
    call.require(bool(incx and incy), "got 0 as the step of a vector")
    a = call.matrix("A", address, dtype, m, n, lda)
    x, y = call.vector("x", x_at, dtype, m, incx), call.vector("y", y_at, dtype, n, incy)
    outer = np.outer(call.scalar("alpha", alpha, dtype) * call.read(x), call.read(y))
    call.finish((a, call.read(a) + outer))


@_real("geam")
def geam(call: Call, op_a: int, op_b: int, m: int, n: int, *words: int) -> None:
    dtype = _type(call)
    c, total = call.matrix("C", words[6], dtype, m, n, words[7]), np.zeros((m, n), dtype)
    for name, scalar, op, (factor_at, address, ld) in (
        ("A", "alpha", op_a, words[:3]),
        ("B", "beta", op_b, words[3:6]),
    ):
        if factor := call.scalar(scalar, factor_at, dtype):
            term = call.matrix(name, address, dtype, m, n, ld, op)
            total += factor * call.read(term)
            if replace(term, name="C") != c:
                call.require_apart(c, term)
    call.finish((c, total))
