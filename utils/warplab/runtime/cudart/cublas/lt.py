"""cublasLtMatmul, with the epilogues for a bias, ReLU and GELU."""

import ctypes
import math
from dataclasses import dataclass, fields

import numpy as np

from warplab.errors import HostError, UnsupportedError
from warplab.runtime.cudart.context import Context, api, host_bytes, store
from warplab.runtime.cudart.cublas.gemm import in_batch, scalar_type, scaled_product, type_of
from warplab.runtime.cudart.cublas.handles import Handle, create, find
from warplab.runtime.cudart.cublas.operands import Call, Operand, fault

RELU, BIAS, GELU = 2, 4, 32
_EPILOGUES = (1, RELU, BIAS, GELU, RELU | BIAS, GELU | BIAS)
_HEURISTIC_BYTES = 96


@dataclass
class Layout:
    """In the order of cublasLtMatrixLayoutAttribute_t."""

    type: int
    order: int
    rows: int
    columns: int
    ld: int
    count: int = 1
    stride: int = 0


@dataclass
class Matmul:
    compute_type: int
    scale_type: int
    pointer_mode: int = 0
    op_a: int = 0
    op_b: int = 0
    epilogue: int = 1
    bias: int = 0
    bias_stride: int = 0
    bias_type: int = -1


class Preference:
    """It only chooses among algorithms."""


_KEYS = {Layout: range(7), Matmul: (0, 1, 2, 3, 4, 7, 8, 10, 26)}
"""The number of each field's attribute."""
_WIDE_FIELDS = ("rows", "columns", "ld", "stride", "bias", "bias_stride")
_SUPPORTED = {"order": (0, 1), "pointer_mode": (0, 1), "epilogue": _EPILOGUES}


@api("cublasLtMatrixLayoutCreate")
def create_layout(context: Context, result: int, type_: int, *sizes: int) -> None:
    create(result, Layout(type_, 0, *sizes))


@api("cublasLtMatmulDescCreate")
def create_matmul(context: Context, result: int, compute_type: int, scale_type: int) -> None:
    create(result, Matmul(compute_type, scale_type))


@api("cublasLtMatmulPreferenceCreate")
def create_preference(context: Context, result: int) -> None:
    create(result, Preference())


@api("cublasLtMatmulPreferenceSetAttribute")
def set_preference(context: Context, number: int, *_: int) -> None:
    find(number, Preference)


@api("cublasLtMatrixLayoutSetAttribute")
def set_layout(context: Context, number: int, *words: int) -> None:
    _set(find(number, Layout), *words)


@api("cublasLtMatmulDescSetAttribute")
def set_matmul(context: Context, number: int, *words: int) -> None:
    _set(find(number, Matmul), *words)


def _set(target: Layout | Matmul, key: int, address: int, size: int) -> None:
    names = dict(zip(_KEYS[type(target)], (each.name for each in fields(target)), strict=True))
    if (name := names.get(key)) is None:
        raise fault(UnsupportedError, f"warplab's cuBLASLt lacks this attribute, number {key}")
    if size != (wanted := 8 if name in _WIDE_FIELDS else 4) or not address:
        raise fault(HostError, f"this attribute needs a pointer to {wanted} bytes, and got {size}")
    value = int.from_bytes(host_bytes(address, size).tobytes(), "little", signed=True)
    if value not in _SUPPORTED.get(name, [value]):
        problem = f"warplab's cuBLASLt lacks this {name.replace('_', ' ')}, number {value}"
        raise fault(UnsupportedError, problem)
    setattr(target, name, value)


@api("cublasLtMatmulAlgoGetHeuristic")
def heuristic(context: Context, wanted: int, results: int, found: int) -> None:
    """One algorithm, which needs no workspace."""
    if wanted < 1:
        raise fault(HostError, f"cublasLtMatmulAlgoGetHeuristic is asked for {wanted} algorithms")
    host_bytes(results, _HEURISTIC_BYTES)[:] = 0
    store(found, 1, ctypes.c_int)


def _operand(call: Call, name: str, address: int, layout: Layout, op: int) -> Operand:
    dtype = type_of(call, layout.type)
    # A row-major matrix is the transpose of a column-major one.
    matrix = call.matrix(name, address, dtype, layout.rows, layout.columns, layout.ld, layout.order)
    return in_batch(matrix.transposed(call.is_transposed(op)), layout.count, layout.stride)


@api("cublasLtMatmul")
@np.errstate(all="ignore")
def matmul(context: Context, handle: int, number: int, stream: int, *words: int) -> None:
    find(handle, Handle)
    how, (alpha_at, beta_at, *pairs) = find(number, Matmul), words
    call = Call(context, "cublasLtMatmul", stream, how.pointer_mode == 1)
    layouts = [find(each, Layout) for each in pairs[1::2]]
    scalar_type(call, how.compute_type, layouts[0].type, layouts[1].type, layouts[3].type)
    ops = how.op_a, how.op_b, 0, 0
    a, b, c, d = (_operand(call, *x) for x in zip("ABCD", pairs[::2], layouts, ops, strict=True))
    scale = type_of(call, how.scale_type)
    alpha, beta = call.scalar("alpha", alpha_at, scale), call.scalar("beta", beta_at, scale)
    count, m, n = d.shape
    call.require(
        a.shape[:2] == (count, m) and b.shape == (count, a.shape[2], n) and c.shape == d.shape,
        f"got layouts that do not agree: {a.shape} times {b.shape}, plus {c.shape}, into {d.shape}",
        "Each shape is the number of matrices, the rows and the columns, after any transposition.",
    )
    result = scaled_product(call, alpha, a, b, beta, c)
    if how.epilogue & BIAS:
        dtype = d.dtype if how.bias_type < 0 else type_of(call, how.bias_type)
        bias = Operand("the bias", how.bias, dtype, (count, m, 1), (how.bias_stride, 1, 0))
        result = result + call.read(bias).astype(result.dtype)
    if how.epilogue & RELU:
        result = np.maximum(result, 0)
    if how.epilogue & GELU:
        inner = math.sqrt(2 / math.pi) * (result + 0.044715 * result * result * result)
        result = 0.5 * result * (1 + np.tanh(inner))
    call.require_apart(d, a, b)
    call.finish((d, result))
