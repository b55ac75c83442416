"""What labs 14 and 15 ask of a kernel that feeds tensor cores."""

from warplab.course.budgets import Budget, Counters, Requirement, conflicts_per_request
from warplab.course.labs.shared.main_loop import main_loop
from warplab.course.problems import matmul

TENSOR_OPCODES = ("mma", "wmma", "wgmma")

# The first is deep enough for a pipeline to fill. The third is ragged against a group of blocks,
# and has what MANY_TILES has.
RAGGED_HALF_MATMULS = [
    matmul(*shape, "float16")
    for shape in ((256, 256, 384), (48, 272, 80), (1488, 368, 16), (16, 16, 208))
]


def _flops_per_wavefront(counters: Counters, multiply_adds: int) -> float:
    return 2 * multiply_adds / max(1, counters["shared_load_bytes"] / 128)


CONFLICT_FREE = Budget(
    "Bank conflicts per shared request",
    conflicts_per_request,
    0.5,
    False,
    "The eight rows that ldmatrix reads together must lie in different banks, in both tiles.",
)
# A patch of 32 × 32 gives 2,048, and one of 64 × 32 gives 2,731.
BIG_PATCHES = Budget(
    "FLOPs per 128 bytes read from shared memory",
    _flops_per_wavefront,
    2500,
    True,
    "Give each warp a larger patch, and load each of its fragments once.",
)
# The compiler may move a load part of the way down among the multiplications.
LOADS_AHEAD = Requirement(
    lambda profile: main_loop(profile).steps_ahead >= 0.25,
    "The next tiles are on their way while the tensor cores work.",
    "In the machine code, the loads have been waited for by the time that the tensor cores start."
    " Ask for the next tiles before you multiply, and do not touch them until afterwards.",
)
ONE_BARRIER = Requirement(
    lambda profile: main_loop(profile).barriers_per_step <= 1,
    "A step has one barrier.",
    "A step has more than one barrier. Write the next tiles into a buffer that nobody is reading,"
    " and one is enough.",
)
