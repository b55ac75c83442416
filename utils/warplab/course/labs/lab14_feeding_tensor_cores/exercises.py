"""Lab 14."""

from collections import Counter

import numpy as np

from warplab.course.budgets import ON_TENSOR_CORES, THROUGH_SHARED_MEMORY, Requirement
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.lab14_feeding_tensor_cores.swizzle_exercise import PieceSwizzleExercise
from warplab.course.labs.shared.feeding_budgets import (
    BIG_PATCHES,
    CONFLICT_FREE,
    LOADS_AHEAD,
    ONE_BARRIER,
    RAGGED_HALF_MATMULS,
    TENSOR_OPCODES,
)
from warplab.course.labs.shared.machine_code import issued
from warplab.course.problems import Problem, floats, matmul
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Exercise
from warplab.runtime.recording import ArraySpec

_LANES = np.arange(32)[:, None]
_PAIRS_SWAPPED = np.arange(8) ^ 1


def _registers(x: np.ndarray, corners: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Each lane's pair from each 8 × 8 matrix, as the PTX ISA lays them out for ldmatrix."""
    rows, columns = _LANES // 4, _LANES % 4 * 2 + np.arange(2)
    return np.hstack([x[top + rows, left + columns] for top, left in corners])


def _quarters(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A 16 × 16 matrix, with its axes (quarter's row, row, quarter's column, column) reordered."""
    return x.reshape(2, 8, 2, 8).transpose(axes).reshape(16, 16)


def _first_patch_repeated(x: np.ndarray, block: int) -> np.ndarray:
    """The rows of x, with the first 64 of each block in place of the rest of it."""
    rows = np.arange(len(x))
    return x[rows // block * block + rows % 64]


_DOWN_FIRST, _ACROSS_FIRST = ((0, 0), (8, 0), (0, 8), (8, 8)), ((0, 0), (0, 8), (8, 0), (8, 8))
_EACH_TRANSPOSED, _CORNERS_SWAPPED = (0, 3, 2, 1), (2, 1, 0, 3)

_ONE_MMA = matmul(16, 8, 8, "float16").with_mistakes(
    {
        "It is A @ B.T. A lane's pair of B runs down a column, and not along a row.": (
            lambda a, b: a @ b.T
        ),
        "The two halves of a register are swapped. pack takes the lower index first.": (
            lambda a, b: a @ b[_PAIRS_SWAPPED]
        ),
        "The top and bottom halves are swapped. a0, c[0] and c[1] belong to the top.": (
            lambda a, b: np.roll(a, 8, axis=0) @ b
        ),
    },
)
_ONE_LDMATRIX = Problem(
    [ArraySpec("X", (16, 16), "float16")],
    floats("held", 32, 8),
    lambda x: _registers(x, _DOWN_FIRST),
    mistakes={
        "Registers 1 and 2 are swapped. Lanes 8 to 15 should point at the bottom left quarter.": (
            lambda x: _registers(x, _ACROSS_FIRST)
        ),
        "Each quarter is transposed. A needs ldmatrix, and not ldmatrix_trans.": (
            lambda x: _registers(_quarters(x, _EACH_TRANSPOSED), _DOWN_FIRST)
        ),
        "The left half is loaded twice. Lanes 16 to 31 should point at column 8.": (
            lambda x: _registers(x, _DOWN_FIRST[:2] * 2)
        ),
        "Every lane points at the corner, as for WMMA. Here each points at a piece of its own.": (
            lambda x: _registers(np.tile(x[0, :8], (16, 2)), _DOWN_FIRST)
        ),
        "The lanes point at the pieces in memory order. Lanes 0 to 15 should go down column 0.": (
            lambda x: _registers(np.hstack(x.reshape(2, 16, 8)), _DOWN_FIRST)
        ),
    },
)
_ONE_TILE = matmul(16, 16, 16, "float16").with_mistakes(
    {
        "Each 8 × 8 quarter of B is transposed. Load B with ldmatrix_trans.": (
            lambda a, b: a @ _quarters(b, _EACH_TRANSPOSED)
        ),
        "Two quarters of B are swapped. Its left half is b[0] and b[1], one above the other.": (
            lambda a, b: a @ _quarters(b, _CORNERS_SWAPPED)
        ),
    },
)
_SQUARE, *_RAGGED = RAGGED_HALF_MATMULS
_PATCH = _SQUARE.with_mistakes(
    {
        "Every warp computes the block's first patch. Add warp_top() and warp_left().": (
            lambda a, b: _first_patch_repeated(a, 128) @ _first_patch_repeated(b.T, 256).T
        ),
        "Every warp reads the first 64 rows of tiles.a. Add warp_top().": (
            lambda a, b: _first_patch_repeated(a, 128) @ b
        ),
        "Every warp reads the first 64 columns of tiles.b. Add warp_left().": (
            lambda a, b: a @ _first_patch_repeated(b.T, 256).T
        ),
    }
)
_FETCHED_AHEAD = _SQUARE.with_mistakes(
    {
        "The first tiles count twice, and the last not at all. Fetch for the next step.": (
            lambda a, b: a[:, :32] @ b[:32] + a[:, :-32] @ b[:-32]
        ),
        "Every step multiplies the first tiles. Assign to held, and do not declare a new one.": (
            lambda a, b: len(b) // 32 * a[:, :32] @ b[:32]
        ),
    }
)
_WITH_LDMATRIX = Requirement(
    lambda profile: issued(profile, "LDSM") > 0,
    "It loads with ldmatrix.",
    "It runs no ldmatrix. Load the fragments from shared memory with that.",
)
_FED = [ON_TENSOR_CORES, THROUGH_SHARED_MEMORY]

EXERCISES: list[Exercise] = [
    ValueExercise(
        "feeding.flops_per_wavefront",
        [(16, 16), (32, 32), (64, 32), (64, 64)],
        lambda rows, columns: 128 * rows * columns / (rows + columns),
        {
            "That is FLOPs per byte. A wavefront is 128 bytes.": lambda r, c: r * c / (r + c),
            "A multiply-add is 2 FLOPs, and a wavefront holds 64 float16s.": (
                lambda r, c: 64 * r * c / (r + c)
            ),
            "A float16 is 2 bytes, so a wavefront holds 64.": lambda r, c: 256 * r * c / (r + c),
        },
        held_out_cases=[(48, 112)],
    ),
    ValueExercise(
        "feeding.layout",
        [(lane, i) for lane in range(32) for i in range(4)],
        lambda lane, i: (lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2),
        {
            "Return the row first.": lambda lane, i: (lane % 4 * 2 + i % 2, lane // 4 + i // 2 * 8),
            "c[0] and c[1] lie side by side. It is c[2] and c[3] that are 8 rows down.": (
                lambda lane, i: (lane // 4 + i % 2 * 8, lane % 4 * 2 + i // 2)
            ),
            "Each lane has two columns, so the next lane starts two further on.": (
                lambda lane, i: (lane // 4 + i // 2 * 8, lane % 4 + i % 2)
            ),
        },
        whole_numbers=True,
    ),
    KernelExercise("feeding.one_mma", [_ONE_MMA], [ON_TENSOR_CORES]),
    KernelExercise(
        "feeding.one_ldmatrix", [_ONE_LDMATRIX], [_WITH_LDMATRIX], begun_by=["ldmatrix"]
    ),
    KernelExercise(
        "feeding.one_tile", [_ONE_TILE], [ON_TENSOR_CORES, _WITH_LDMATRIX], begun_by=TENSOR_OPCODES
    ),
    KernelExercise(
        "feeding.patch", [_PATCH, *_RAGGED], [*_FED, BIG_PATCHES], begun_by=TENSOR_OPCODES
    ),
    ValueExercise(
        "feeding.wavefronts",
        [(row_bytes,) for row_bytes in (16, 32, 64, 80, 96, 128, 144, 192, 256)],
        lambda row_bytes: max(Counter(row * row_bytes % 128 for row in range(8)).values()),
        {
            "That is how many different places the rows start in. Count the rows in the fullest.": (
                lambda row_bytes: len({row * row_bytes % 128 for row in range(8)})
            ),
            "Longer rows are not always worse. Find where each row starts, modulo 128 bytes.": (
                lambda row_bytes: min(8, row_bytes // 16)
            ),
            "That is the extra wavefronts. Count the first one too.": (
                lambda row_bytes: 8 // len({row * row_bytes % 128 for row in range(8)}) - 1
            ),
        },
        held_out_cases=[(48,), (160,), (320,), (384,)],
    ),
    PieceSwizzleExercise("feeding.swizzle", (8, 32, 4)),
    KernelExercise(
        "feeding.swizzled",
        RAGGED_HALF_MATMULS,
        [*_FED, BIG_PATCHES, CONFLICT_FREE],
        begun_by=TENSOR_OPCODES,
    ),
    KernelExercise(
        "feeding.prefetch",
        [_FETCHED_AHEAD, *_RAGGED],
        [*_FED, LOADS_AHEAD],
        [CONFLICT_FREE],
        begun_by=TENSOR_OPCODES,
    ),
    KernelExercise(
        "matmul.mma",
        [_FETCHED_AHEAD, *_RAGGED],
        [*_FED, CONFLICT_FREE, LOADS_AHEAD, ONE_BARRIER],
        [BIG_PATCHES],
        begun_by=TENSOR_OPCODES,
    ),
]
