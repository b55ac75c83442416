"""Whatever order atomics take, the values that they return must form one unbroken chain."""

from collections import Counter

import numpy as np
import pytest

import warplab as wl
from support.kernels.small_kernels import BFLOAT16, C_TYPES, run, use_gpu

THREADS, CELLS = 160, 2
WHOLE = ["i4", "u4", "u8"]
UPDATES = {
    "Add": ([*WHOLE, "f4", "f8", "f2", BFLOAT16], np.add),
    "Sub": (["i4", "u4"], np.subtract),
    "Min": ([*WHOLE, "i8"], np.minimum),
    "Max": ([*WHOLE, "i8"], np.maximum),
    "And": (WHOLE, np.bitwise_and),
    "Or": (WHOLE, np.bitwise_or),
    "Xor": (WHOLE, np.bitwise_xor),
    "Exch": ([*WHOLE, "f4"], lambda old, x: x),
    "Inc": (["u4"], lambda old, x: np.where(old >= x, 0, old + 1)),
    "Dec": (["u4"], lambda old, x: np.where((old == 0) | (old > x), x, old - 1)),
    "CAS": ([*WHOLE, "u2"], lambda old, x: np.where(old == x // 2, x, old)),
}
CASES = [(name, np.dtype(dtype)) for name, (dtypes, _) in UPDATES.items() for dtype in dtypes]


def kernel_text(name, dtype):
    type_ = C_TYPES[dtype]
    operands = f"({type_})(x[t] / 2), x[t]" if name == "CAS" else "x[t]"
    return f"""
extern "C" __global__ void {name}_{dtype}({type_}* cells, {type_}* x, {type_}* found) {{
    __shared__ {type_} near[{CELLS}];
    int t = threadIdx.x;
    if (t < {CELLS}) near[t] = cells[{CELLS} + t];
    __syncthreads();
    found[t] = atomic{name}(cells + t % {CELLS}, {operands});
    found[{THREADS} + t] = atomic{name}(near + t % {CELLS}, {operands});
    __syncthreads();
    if (t < {CELLS}) cells[{CELLS} + t] = near[t];
}}"""


SOURCE = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
SOURCE += "".join(kernel_text(*case) for case in CASES)


def test_a_pair_of_halves_is_added_half_by_half():
    x = np.random.default_rng(0).integers(-9, 9, (64, 2)).astype(np.float16)
    total = np.zeros(2, np.float16)
    run("atomicAdd((half2*)total, ((half2*)x)[t]);", grid=2, total=total, x=x)
    np.testing.assert_array_equal(total, x.sum(axis=0))


@pytest.mark.parametrize("gpu", ["T4", "H100"])
@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_each_update_starts_from_what_another_left(name, dtype, gpu):
    use_gpu(gpu)
    x = np.random.default_rng(0).integers(0 if name == "CAS" else -4, 12, THREADS).astype(dtype)
    cells, found = np.full((2, CELLS), 2, dtype), np.zeros((2, THREADS), dtype)
    wl.RawKernel(SOURCE, f"{name}_{dtype}")((1,), (THREADS,), (cells, x, found))
    for space, cell in np.ndindex(cells.shape):
        before = found[space, cell::CELLS]
        after = UPDATES[name][1](before, x[cell::CELLS])
        taken = Counter([*before.tolist(), cells[space, cell].item()])
        assert taken == Counter([2, *after.tolist()])
