"""C = alpha · A · B + beta · C, in all its forms."""

from dataclasses import replace
from typing import Any

import numpy as np

from warplab.emulator.lanes import DTYPES
from warplab.emulator.time_limit import MORE_TIME
from warplab.errors import TimeLimitError, UnsupportedError
from warplab.runtime.cudart.cublas.handles import routine
from warplab.runtime.cudart.cublas.operands import Array, Call, Operand, fault
from warplab.runtime.device.emulation import max_seconds, rough_duration

FLOPS_PER_SECOND = 3e10
"""A rough rate for NumPy, fixed so that the same calls are refused on every machine."""
_WORTH_KEEPING_FLOPS = 1e8

_TYPES = {0: "f32", 1: "f64", 2: "f16", 3: "s8", 10: "s32", 14: "bf16"}
"""By cudaDataType."""
_SCALARS = dict.fromkeys((68, 69, 74, 75, 77, 78), "f32")
_SCALARS |= {64: "f16", 65: "f16", 70: "f64", 71: "f64", 72: "s32", 73: "s32"}
"""The type of alpha and beta, by cublasComputeType_t."""
_COMBINATIONS = {
    "f16": ["f16 f16"],
    "f32": ["f32 f32", "f16 f16", "f16 f32", "bf16 bf16", "bf16 f32", "s8 f32"],
    "f64": ["f64 f64"],
    "s32": ["s8 s32"],
}
"""The types of A and B, and of C, that cuBLAS's manual lists for each type of scalar."""
_latest: list[Array] = []
"""Two factors and their product, which a timing loop asks for again."""


def type_of(call: Call, number: int) -> np.dtype[Any]:
    if number not in _TYPES:
        problem = f"{call.name} got the cudaDataType {number}, which warplab's cuBLAS lacks"
        raise fault(UnsupportedError, problem, "It has no complex types, and none of 8-bit floats.")
    return DTYPES[_TYPES[number]]


def scalar_type(call: Call, compute: int, a: int, b: int, c: int) -> np.dtype[Any]:
    names = [type_of(call, each).name for each in (a, b, c)]
    allowed = _COMBINATIONS.get(_SCALARS.get(compute, ""), [])
    call.require(
        a == b and f"{_TYPES[a]} {_TYPES[c]}" in allowed,
        "cannot multiply {} by {} into {}".format(*names) + f" with the compute type {compute}",
        "On a GPU, it would return CUBLAS_STATUS_NOT_SUPPORTED.",
    )
    return DTYPES[_SCALARS[compute]]


def in_batch(matrix: Operand, count: int, stride: int) -> Operand:
    return replace(matrix, shape=(count, *matrix.shape), steps=(stride, *matrix.steps))


def scaled_product(call: Call, alpha: Any, a: Operand, b: Operand, beta: Any, c: Operand) -> Array:
    """In float32 at least. As in BLAS, what is multiplied by zero is not read."""
    flops = 2 * c.size * a.shape[-1]
    if (seconds := flops / FLOPS_PER_SECOND) > max_seconds():
        problem = f"{call.name} is too large for the CPU: it would take {rough_duration(seconds)}"
        raise fault(TimeLimitError, problem, f"Use smaller matrices, or {MORE_TIME}.")
    # float64 holds every sum of products of int8, and unlike int32 it has a fast matmul.
    wide: Any = np.float64 if c.dtype in (np.float64, np.int32) else np.float32
    result = np.zeros(c.shape, wide)
    if alpha and flops:
        result = wide(alpha) * _product(*(call.read(m).astype(wide) for m in (a, b)), flops=flops)
    if beta:
        advice = f"{c.name} is an input too, unless beta is 0."
        result += wide(beta) * call.read(c, advice).astype(wide)
    return result.astype(np.int64) if c.dtype == np.int32 else result


def _product(*factors: Array, flops: int) -> Array:
    def is_same(one: Array, other: Array) -> bool:
        bits = f"u{one.itemsize}"
        return one.dtype == other.dtype and np.array_equal(one.view(bits), other.view(bits))

    if flops < _WORTH_KEEPING_FLOPS:
        return np.asarray(np.matmul(*factors))
    if not (_latest and all(map(is_same, factors, _latest))):
        _latest[:] = *factors, np.matmul(*factors)
    return _latest[-1]


@routine("cublasSgemm_v2", "cublasDgemm_v2", "cublasHgemm", "cublasSgemmEx", "cublasGemmEx")
@routine(*(f"cublas{t}gemm{form}Batched" for t in "SDH" for form in ("", "Strided")))
@routine("cublasGemmBatchedEx", "cublasGemmStridedBatchedEx")
def gemm(call: Call, *words: int) -> None:
    op_a, op_b, m, n, k, alpha_at, beta_at, count, compute = words[:9]
    addresses, types, lds, strides = (words[9 + field :: 4] for field in range(4))
    scalars = scalar_type(call, compute, *types)
    call.require(count >= 0, f"got {count} as the number of matrices")
    shapes = (m, k, op_a), (k, n, op_b), (m, n, 0)
    matrices = [
        call.matrix(name, address, type_of(call, type_), rows, columns, ld, op)
        for name, address, type_, ld, (rows, columns, op) in zip(
            "ABC", addresses, types, lds, shapes, strict=True
        )
    ]
    alpha, beta = call.scalar("alpha", alpha_at, scalars), call.scalar("beta", beta_at, scalars)
    if "Batched" in call.name and "Strided" not in call.name:
        tables = [
            call.vector(f"the pointers to {x.name}", x.address, "i8", count, 1) for x in matrices
        ]
        groups = [
            [replace(x, address=address) for x, address in zip(matrices, pointers, strict=True)]
            for pointers in zip(*(call.read(table).tolist() for table in tables), strict=True)
        ]
    else:
        groups = [[in_batch(x, count, stride) for x, stride in zip(matrices, strides, strict=True)]]
    results = [(c, scaled_product(call, alpha, a, b, beta, c)) for a, b, c in groups]
    for a, b, c in groups if alpha else ():
        call.require_apart(c, a, b)
    call.finish(*results)
