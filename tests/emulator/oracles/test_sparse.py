"""mma.sp, on matrices that PyTorch has compressed for CUTLASS's sparse kernels."""

import numpy as np
import pytest
import torch
from torch.sparse._semi_structured_conversions import sparse_semi_structured_from_dense_cutlass

import warplab as wl
from support.faults import fault
from support.kernels.small_kernels import use_gpu
from support.kernels.tensor_forms import DTYPES, ORDERED, SPARSE, Form, bits_of, unpacked

GROUP, MEMBER = np.divmod(np.arange(32)[:, None], 4)
HALVES = Form("m16n8k32", "f32.f16.f16", ORDERED)


@pytest.fixture(autouse=True)
def on_an_l4(emulated_t4):
    use_gpu("L4")


def fragment_of(matrix, type_):
    """The ISA's rule for A, and for B transposed: registers go down the rows, and then along."""
    words = np.ascontiguousarray(matrix).astype(DTYPES[type_]).view(np.uint32)
    columns, rows = np.divmod(np.arange(words.size // 32), len(words) // 8)
    return words[8 * rows + GROUP, 4 * columns + MEMBER]


@pytest.mark.parametrize("form", SPARSE, ids=lambda form: f"{form}-{form.selector}")
def test_a_compressed_matrix_gives_the_dense_product(form):
    """PyTorch's 32 words of metadata are one for each lane. A selector picks a part of its tile."""
    rng, k = np.random.default_rng(0), form.sides[2]
    total, type_a, type_b = form.types.split(".")
    dtype, rows, depth, chunk = {
        8: (torch.int8, 16, 64, 4),
        16: (torch.float16, 32, 32, 4),
        32: (torch.float32, 32, 16, 2),
    }[bits_of(type_a)]
    is_kept = rng.random((rows, depth // chunk, chunk)).argsort(axis=2) < chunk // 2
    A = rng.choice([-3, -2, -1, 1, 2, 3], (rows, depth)) * is_kept.reshape(rows, depth)
    B = rng.integers(0, 5, (k, 8))
    kept, metadata = sparse_semi_structured_from_dense_cutlass(torch.tensor(A, dtype=dtype))

    top, left = divmod(form.selector * k, depth)
    rows = slice(16 * top, 16 * top + 16)
    a = fragment_of(kept.numpy()[rows, left // 2 : (left + k) // 2], type_a)
    c = np.zeros((32, form.registers[0]), np.uint32)
    words = metadata.numpy().ravel().view(np.uint32)
    form.kernel()((1,), (32,), (c, a, fragment_of(B.T, type_b), words))
    expected, element = A[rows, left : left + k] @ B, np.arange(4)
    held = expected[GROUP + element // 2 * 8, 2 * MEMBER + element % 2]
    np.testing.assert_array_equal(unpacked(c, total), held)


def test_places_out_of_order_are_a_fault_only_in_the_lanes_that_are_read():
    *matrices, metadata = HALVES.random_registers(64)
    metadata[2::4] = 0
    HALVES.kernel()((1,), (64,), (*matrices, metadata))
    metadata[37] = 0x44144444
    launch = lambda: HALVES.kernel()((1,), (64,), (*matrices, metadata))  # noqa: E731
    fault(wl.KernelError, launch, "37", "0b0001 in bits 20 to 23", "chunk 5 of row 9")


def test_a_skipped_row_of_b_takes_no_part():
    B = np.ones((32, 8))
    B[2::4] = np.nan
    a, c = fragment_of(np.ones((16, 16)), "f16"), np.zeros((32, 4), np.uint32)
    first_two = np.full(32, 0x44444444, np.uint32)
    HALVES.kernel()((1,), (32,), (c, a, fragment_of(B.T, "f16"), first_two))
    assert (c.view(np.float32) == 16).all()
