"""For each exercise, problems that are larger than its check's, along each axis and all at once."""

from collections.abc import Callable
from functools import partial

from warplab.course.catalogue import COURSE
from warplab.course.labs.lab02_first_kernels import exercises as first_kernels
from warplab.course.labs.lab03_how_a_gpu_runs import exercises as execution
from warplab.course.labs.lab04_debugging import exercises as debugging
from warplab.course.labs.lab05_roofline import exercises as roofline
from warplab.course.labs.lab06_naive_matmul import exercises as naive
from warplab.course.labs.lab08_cuda_cpp import exercises as cuda_cpp
from warplab.course.labs.lab09_shared_tiling import exercises as tiling
from warplab.course.labs.lab10_bank_conflicts import exercises as banks
from warplab.course.labs.lab11_register_tiling import exercises as registers
from warplab.course.labs.lab12_warp_tiling import exercises as warp_tiles
from warplab.course.labs.lab15_async_pipelines import exercises as pipelines
from warplab.course.labs.lab16_hopper import exercises as hopper
from warplab.course.labs.lab19_warps_and_reductions import exercises as reductions
from warplab.course.labs.lab20_fusion import exercises as fusion
from warplab.course.labs.lab21_attention import exercises
from warplab.course.labs.lab21_attention.problems import causal_attention
from warplab.course.labs.lab22_mixed_precision import exercises as precision
from warplab.course.labs.lab23_quantisation_and_sparsity import exercises as quantisation
from warplab.course.labs.lab24_triton import exercises as triton_kernels
from warplab.course.labs.lab29_capstone import exercises as capstone
from warplab.course.problems import Problem, matmul
from warplab.runtime.recording import ArraySpec

Sizes = list[tuple[object, ...]]

_LENGTHS: Sizes = [(300_007,)]
_RUNS: Sizes = [(300 * 1024,)]
_IMAGES: Sizes = [(509, 1021), (2100, 70), (70, 2100)]
_ANY: Sizes = [(509, 1021, 3), (261, 135, 70), (5, 7, 700)]
_FOURS: Sizes = [(508, 1020, 36), (1284, 132, 8), (132, 136, 268)]
_SIXTEENS: Sizes = [(496, 1008, 48), (2320, 272, 16), (144, 272, 592)]
_WHOLE: Sizes = [(512, 1024, 32), (160, 224, 352)]
_SUMS: Sizes = [(300_007,)]
_ROWS: Sizes = [(530, 1021), (2100, 70)]
_COLUMNS: Sizes = [(1500, 328), (40, 1032)]
_TEXTS: Sizes = [(3, 333), (1, 530)]
_SCORES: Sizes = [(530, 1021, fusion._normal(1, 2)), (2100, 70, fusion._normal(0, 100))]
_LAYERS: Sizes = [(530, 1048), (70, 3080)]

_half = partial(matmul, dtype="float16")


def _doubled(order: str, *shape: int) -> Problem:
    x, y = (ArraySpec(name, shape, "float32", order) for name in "XY")
    return Problem([x], y, lambda x: 2 * x)


_LARGER: dict[str, tuple[Callable[..., Problem], Sizes]] = {
    "kernels.add": (first_kernels._add, _LENGTHS),
    "kernels.add_to_rows": (first_kernels._add_to_rows, _IMAGES),
    "kernels.grid_stride": (first_kernels._cube, [(100_003, 7, 96), (70_001, 300, 256)]),
    "execution.no_divergence": (execution._alternate, [(530_003,)]),
    "execution.neighbours": (execution._neighbours, _RUNS),
    "execution.totals": (execution._totals, _LENGTHS),
    "debugging.bounds": (debugging._smear, _IMAGES),
    "debugging.launch": (partial(_doubled, "C"), _IMAGES),
    "debugging.unset": (debugging._pairs, _RUNS),
    "debugging.race": (debugging._running, _RUNS),
    "debugging.barrier": (debugging._centre, _RUNS),
    "debugging.float64": (debugging._exp, _LENGTHS),
    "roofline.fused": (roofline._fused, _LENGTHS),
    "roofline.matvec": (roofline._vector_times_matrix, [(2100, 70), (135, 2100)]),
    "naive.outer": (naive._outer, _IMAGES),
    "naive.matvec": (naive._matvec, [(140_001, 3), (530, 700)]),
    "coalescing.row_major": (partial(_doubled, "C"), _IMAGES),
    "coalescing.column_major": (partial(_doubled, "F"), _IMAGES),
    "cpp.scale": (cuda_cpp._scale, [(300_007, 1.5)]),
    "cpp.add_row": (cuda_cpp._add_row, _IMAGES),
    "tiling.reverse": (tiling._reverse, _RUNS),
    "tiling.whole_tiles": (matmul, [(256, 512, 32), (96, 160, 352)]),
    "banks.padded": (banks.transpose, _IMAGES),
    "banks.swizzled": (banks.transpose, _IMAGES),
    "banks.row_sums": (banks._row_sums, [(128 * 70,)]),
    "registers.patch": (matmul, [(504, 1016, 3), (264, 136, 70), (8, 8, 700), (584, 584, 2)]),
    "registers.copy_tile": (registers._with_zeros, [(509, 1021, 5, 3), (2100, 70, 131, 35)]),
    "warps.double": (warp_tiles._doubled, [(1_100_007,), (300_006,), (300_005,)]),
    "warps.stash": (banks.transpose, [(508, 1020), (2100, 68)]),
    "tensor.patch": (_half, _WHOLE),
    "pipeline.one_copy": (pipelines._reversed_runs, _RUNS),
    "hopper.one_box": (hopper._one_box, [((700, 520), 333, 264), ((700, 520), 690, 496)]),
    "hopper.ring": (hopper._column_sums, _COLUMNS),
    "hopper.specialised": (hopper._column_sums, _COLUMNS),
    # More tiles than an H100 has SMs.
    "matmul.hopper": (_half, [(1552, 2832, 80), (144, 272, 848)]),
    "reductions.tree": (reductions._total, _SUMS),
    "reductions.atomic": (reductions._total, _SUMS),
    "reductions.streaming": (reductions._total, [(4_500_003,), (1002,)]),
    "reductions.rows": (reductions._below_max, _ROWS),
    "fusion.epilogue": (fusion._linear_gelu, _ANY),
    "fusion.softmax": (fusion._softmax_problem, _SCORES),
    "fusion.layer_norm": (fusion._layer_norm_problem, _SCORES),
    "fusion.softmax_gradient": (fusion._softmax_gradient_problem, _ROWS),
    "attention.tiled": (causal_attention, _TEXTS),
    "attention.mask": (exercises._masked, [(1040, 1024), (2032, 1984), (4096, 64)]),
    "attention.tensor_cores": (causal_attention, _TEXTS),
    "precision.to_fp8": (precision._cast, [(4_300_003, 50.0)]),
    "precision.amax": (precision._amax, [(4_300_003,)]),
    "precision.fp8_linear": (precision._fp8_linear, [(512, 768, 64), (256, 128, 448)]),
    "quantise.int8": (partial(quantisation._matvec, bits=8), [(530, 1152), (21, 9344)]),
    "quantise.int4": (partial(quantisation._matvec, bits=4), [(530, 1152), (21, 9344)]),
    "sparsity.mma": (quantisation._sparse, [(336, 608), (48, 4256)]),
    "triton.bias_relu": (triton_kernels._bias_relu, _IMAGES),
    "triton.softmax": (triton_kernels._softmax_problem, [(530, 1021), (7, 5000)]),
    "triton.matmul": (_half, [(496, 1008, 48), (261, 135, 333)]),
    "triton.fed_matmul": (_half, [(496, 1008, 48), (144, 272, 592)]),
    "capstone.matvec": (partial(capstone._product, dtype="float32"), _LAYERS),
    "capstone.half_weights": (partial(capstone._product, dtype="float16"), _LAYERS),
    "capstone.epilogue": (partial(capstone._linear, use_gelu=1), _LAYERS),
    "capstone.normed_linear": (partial(capstone._normed_linear, use_gelu=1, size=2), _LAYERS),
    "capstone.attention": (capstone._attention, [(12, 333), (2, 1021)]),
    **dict.fromkeys(
        (
            *("matmul.naive", "matmul.coalesced", "matmul.cpp", "matmul.tiled"),
            *("matmul.registers", "registers.spread"),
        ),
        (matmul, _ANY),
    ),
    **dict.fromkeys(("matmul.warp_tiled", "warps.prefetch"), (matmul, _FOURS)),
    **dict.fromkeys(
        (
            *("matmul.wmma", "matmul.wmma_shared", "feeding.patch", "feeding.swizzled"),
            *("feeding.prefetch", "matmul.mma", "pipeline.one_stage", "matmul.pipelined"),
            "pipeline.fragments_ahead",
        ),
        (_half, _SIXTEENS),
    ),
}
ONE_SIZE = (
    *("tiling.one_tile", "tensor.one_tile", "feeding.one_mma", "feeding.one_ldmatrix"),
    *("feeding.one_tile", "hopper.one_tile", "reductions.warp_sum", "start.square"),
)
"""Their tasks name the size, so only a second call is left to try."""


def larger_problems(exercise: str) -> list[Problem]:
    if exercise in ONE_SIZE:
        return list(COURSE.exercises[exercise].problems)
    make, sizes = _LARGER[exercise]
    return [make(*size) for size in sizes]
