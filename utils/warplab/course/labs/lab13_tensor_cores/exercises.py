"""Lab 13."""

import numpy as np

from warplab.course.budgets import ON_TENSOR_CORES, THROUGH_SHARED_MEMORY, flops_per_byte
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.problems import MANY_TILES, Formula, Problem, matmul
from warplab.course.value_exercise import ValueExercise


def _with_stride_16(x: np.ndarray) -> np.ndarray:
    """Each 16 × 16 tile, read as the 256 elements that follow its corner."""
    rows, columns = np.indices(x.shape)
    return x.take(rows // 16 * 16 * x.shape[1] + rows % 16 * 16 + columns)


_STRIDE = "A stride is the width of the whole matrix, and not of the fragment."
_STRIDE_MISTAKES: dict[str, Formula] = {
    f"A is read with a stride of 16. {_STRIDE}": lambda a, b: _with_stride_16(a) @ b,
    f"B is read with a stride of 16. {_STRIDE}": lambda a, b: a @ _with_stride_16(b),
    f"A and B are read with a stride of 16. {_STRIDE}": (
        lambda a, b: _with_stride_16(a) @ _with_stride_16(b)
    ),
}


def _half(*shapes: tuple[int, int, int]) -> list[Problem]:
    return [matmul(*shape, "float16").with_mistakes(_STRIDE_MISTAKES) for shape in shapes]


_MULTIPLES_OF_16 = _half(
    (128, 128, 128), (48, 272, 80), (304, 16, 48), (32, 48, 304), (16, 16, 16), (*MANY_TILES, 16)
)

EXERCISES: list[KernelExercise | ValueExercise] = [
    ValueExercise(
        "tensor.flops_per_byte",
        [(16, 16), (32, 32), (16, 64), (128, 128)],
        lambda rows, columns: rows * columns / (rows + columns),
        {
            "A float16 is 2 bytes, and a multiply-add is 2 FLOPs. One of the two is off.": (
                lambda r, c: r * c / (r + c) / 2
            ),
            "That is FLOPs per element. A float16 is 2 bytes.": lambda r, c: 2 * r * c / (r + c),
        },
        held_out_cases=[(48, 176)],
    ),
    KernelExercise("tensor.one_tile", _half((16, 16, 16)), [ON_TENSOR_CORES]),
    KernelExercise("matmul.wmma", _MULTIPLES_OF_16, [ON_TENSOR_CORES]),
    KernelExercise(
        "tensor.patch",
        _half((128, 128, 128), (32, 288, 96), (160, 64, 32), (*MANY_TILES, 32)),
        # A fragment for each warp gives 8, and two side by side give 10.7.
        [ON_TENSOR_CORES, flops_per_byte(10, "Use each fragment that you load more than once.")],
    ),
    KernelExercise(
        "matmul.wmma_shared",
        _MULTIPLES_OF_16,
        [
            ON_TENSOR_CORES,
            THROUGH_SHARED_MEMORY,
            flops_per_byte(
                12, "Let several warps load their fragments from the same shared tiles."
            ),
        ],
    ),
]
