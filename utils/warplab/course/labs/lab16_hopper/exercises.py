"""Lab 16."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from warplab.course.budgets import ON_TENSOR_CORES, Requirement, flops_per_byte
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.shared.machine_code import issued
from warplab.course.problems import MANY_TILES, Formula, Problem, floats, matmul
from warplab.course.trial_exercise import Trial, TrialExercise
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Answer, Exercise, not_an_int
from warplab.errors import BarrierError, KernelError
from warplab.hardware import WARP_SIZE
from warplab.runtime.backend import current
from warplab.runtime.recording import ArraySpec, Recording
from warplab.runtime.timing.profiling import Profile

BOX = (32, 64)
SUMS_SHAPE = (430, 128)
SUMS_BOXES = math.ceil(SUMS_SHAPE[0] / BOX[0]) * math.ceil(SUMS_SHAPE[1] / BOX[1])
FEW_SMS = 2
MAX_BLOCK_BARRIERS = 4
"""For each warp, on a problem of more steps than that."""


def _warps(profile: Profile) -> int:
    return sum(
        math.prod(launch.grid) * math.ceil(math.prod(launch.block) / WARP_SIZE)
        for launch in profile.launches
    )


_BY_TMA = Requirement(
    lambda profile: issued(profile, "UTMALDG") > 0 and not issued(profile, "LDG", "LDGSTS"),
    "TMA does all the loading.",
    "Threads still load from global memory. Fetch the input through a tensor map alone.",
)
_BY_WGMMA = Requirement(
    lambda profile: issued(profile, "HGMMA") > 0 and not issued(profile, "HMMA"),
    "wgmma does the multiplying.",
    "Multiply with wgmma, straight from shared memory.",
)
_BY_MBARRIERS = Requirement(
    lambda profile: issued(profile, "BAR") <= MAX_BLOCK_BARRIERS * _warps(profile),
    "The steps need no __syncthreads().",
    "The warps still stop for each other in every step. Let the consumers give a stage back"
    " through its `empty` barrier, and take __syncthreads() out of the loop.",
)
# The emulator reports neither of the next two faults, so they are counted instead.
_NO_SPARE_COPIES = Requirement(
    lambda profile: round(issued(profile, "UTMALDG")) <= SUMS_BOXES,
    "No box is copied in vain.",
    "More boxes are copied than X has. Start none past the last step: it could land after the"
    " block has ended, in shared memory that is no longer its own.",
)
_FENCED = Requirement(
    lambda profile: issued(profile, "FENCE") >= SUMS_BOXES,
    "The steps have a proxy fence.",
    "On a GPU, a refill could overtake the last reads of its stage. Let each consumer call"
    " proxy_fence() before it arrives at `empty`.",
)
_ON_TENSOR_CORES = replace(ON_TENSOR_CORES, advice="Multiply with wgmma.")


def _box_at(x: np.ndarray, top: int, left: int) -> np.ndarray:
    return np.pad(x, ((0, top + BOX[0]), (0, left + BOX[1])))[top:, left:][: BOX[0], : BOX[1]]


def _swizzled(x: np.ndarray) -> np.ndarray:
    """The 128-byte swizzle undoes itself, so this is also how a descriptor reads plain boxes."""
    rows, columns = np.indices(x.shape)
    return x[rows, columns ^ rows % 8 * 8]


def _one_box(shape: tuple[int, int], top: int, left: int) -> Problem:
    swapped = "It is the box at (left, top). load_box takes the row first."
    mistakes: dict[str, Callable[..., np.ndarray]] = {
        swapped: lambda x, top, left: _box_at(x, left, top),
        "It is the box at (0, 0). Pass the corner on.": lambda x, top, left: _box_at(x, 0, 0),
    }
    return Problem(
        [ArraySpec("X", shape, "float16")],
        floats("Y", *BOX),
        _box_at,
        scalars=(top, left),
        mistakes=mistakes,
    )


def _swizzled_box() -> Problem:
    return replace(
        _one_box((48, 72), 8, 8),
        formula=lambda x, top, left, _: _swizzled(_box_at(x, top, left)),
        scalars=(8, 8, 128),
        mistakes={
            "The check asked for swizzle=128, and the box came plain. Pass `swizzle` on to"
            " wl.tensor_map.": lambda x, top, left, _: _box_at(x, top, left)
        },
    )


def _column_sums(rows: int, columns: int) -> Problem:
    whole = rows // BOX[0] * BOX[0]
    mistakes = {"The last, partial box is missing from the sums.": lambda x: x[:whole].sum(axis=0)}
    inputs, sums = [ArraySpec("X", (rows, columns), "float16")], (columns,)
    return Problem(inputs, floats("sums", *sums), lambda x: x.sum(axis=0), mistakes=mistakes)


# Three laps and more of a ring of four, less than one, and ragged in both directions.
_SUMS = [_column_sums(*SUMS_SHAPE), _column_sums(70, 200), _column_sums(5, 8), _column_sums(3, 520)]


def _described(x: np.ndarray, leading: int, stride: int) -> np.ndarray:
    """A tile of 64 rows, as descriptors with these offsets in bytes would read its boxes."""
    boxes = np.concatenate(np.hsplit(x, x.shape[1] // 64)).ravel()
    rows, columns = np.indices(x.shape)
    # A slice of A is all the rows, and one of B starts afresh every 16.
    start = rows // 16 * 16 if x.shape[1] > 64 else 0
    offset = (rows - start) // 8 * stride + columns // 64 * leading
    return boxes[(start + rows % 8) * 64 + columns % 64 + offset // 2]


def _offset_mistakes() -> dict[str, Formula]:
    def product(a_stride: int, leading: int, b_stride: int) -> Formula:
        return lambda a, b: _described(a, 0, a_stride) @ _described(b, leading, b_stride)

    mistakes = {
        "B's offsets are swapped. The leading one, to the next box, comes first.": (
            product(1024, 1024, 8192)
        ),
        "The offsets count elements, and must count bytes.": product(512, 4096, 512),
        "B's leading offset counts elements, and must count bytes.": product(1024, 4096, 1024),
        "B's leading offset is one atom. The atom on the right is a whole box further on.": (
            product(1024, 1024, 1024)
        ),
        "B's leading offset is one row. The atom on the right is a whole box further on.": (
            product(1024, 128, 1024)
        ),
        "A's stride offset is 0. It is the leading offset that A does not use.": (
            product(0, 8192, 1024)
        ),
    }
    for whose, a_stride, b_stride in (("A's", 128, 1024), ("B's", 1024, 128), ("Each", 128, 128)):
        advice = f"{whose} stride offset is one row, and must be an atom of eight rows."
        mistakes[advice] = product(a_stride, 8192, b_stride)
    return mistakes


def _one_tile() -> Problem:
    """Wrong descriptors read the right tiles in the wrong places."""
    columns = np.arange(128) % 64
    mistakes: dict[str, Formula] = {
        "Every wgmma reads the first slice of A. Its start must move along the row.": (
            lambda a, b: np.tile(a[:, :16], 4) @ b
        ),
        "Every wgmma reads the first slice of B. Its start must move down the rows.": (
            lambda a, b: a @ np.tile(b[:16], (4, 1))
        ),
        "Both halves of C come from B's first box. The leading offset is the size of a box.": (
            lambda a, b: a @ b[:, columns]
        ),
        "Each slice of B has its first eight rows twice. The stride offset is that of an atom.": (
            lambda a, b: a @ b[np.arange(64) & ~8]
        ),
        **_offset_mistakes(),
    }
    return matmul(64, 128, 64, "float16").with_mistakes(mistakes)


def _descriptor_trials() -> Iterator[Trial]:
    for case in (512, 256, 128), (17_408, 8192, 1024), (197_728, 0, 2048), (41_984, 4096, 512):
        start, leading, stride = case
        fields = [
            ("start", 0, 14, start // 16),
            ("leading offset", 16, 14, leading // 16),
            ("stride offset", 32, 14, stride // 16),
            ("swizzle", 62, 2, 1),
        ]
        yield Trial(f"the arguments {case}", case, partial(_assess_descriptor, fields))


def _assess_descriptor(fields: Sequence[tuple[str, int, int, int]], given: Any) -> str | None:
    """Field by field, since no tolerance suits a number of 63 bits."""
    if not isinstance(given, numbers.Integral):
        return not_an_int(f"It returns a {type(given).__name__}, and it must be an int.")
    value = int(given)
    reasons = []
    for name, first, bits, wanted in fields:
        held = value >> first & (1 << bits) - 1
        value -= held << first
        if held != wanted:
            advice = " It counts in sixteens of bytes." * (held == 16 * wanted)
            reasons.append(
                f"Bits {first} to {first + bits - 1}, the {name}, hold {held} and should hold"
                f" {wanted}.{advice}"
            )
    reasons = reasons or ["Some bits outside the four fields are set."] * (value != 0)
    return "\n".join([f"It returns {given:#018x}.", *reasons]) if reasons else None


@dataclass(frozen=True)
class _PersistentExercise(KernelExercise):
    """After the first problem the GPU reports few SMs, so a persistent block gets several tiles."""

    def _advice_on(self, fault: KernelError, recording: Recording) -> list[str]:
        advice = super()._advice_on(fault, recording)
        # The error quotes the barrier by its name in the lab's kernel.
        if isinstance(fault, BarrierError) and "empty[" in str(fault):
            advice.append(
                "Each turn's stage must be released exactly once: by the next step of the same"
                " tile, or after the loop if it was the tile's last. So a tile's first step"
                " releases nothing."
            )
        return advice

    def _record(self, answer: Answer, problem: Problem, configuration: int) -> Recording:
        session = current()
        gpu = session.gpu if problem is self.problems[0] else replace(session.gpu, sms=FEW_SMS)
        with session.describing(gpu):
            return super()._record(answer, problem, configuration)


def _whole_tiles() -> Problem:
    advice = "The descriptors undo a swizzle that TMA never made. Give {} swizzle=128.".format
    mistakes: dict[str, Formula] = {
        advice("both maps"): lambda a, b: _swizzled(a) @ _swizzled(b),
        advice("the map of A"): lambda a, b: _swizzled(a) @ b,
        advice("the map of B"): lambda a, b: a @ _swizzled(b),
        "Both consumers multiply the first 64 rows of A. Does the slice start at row my_top?": (
            lambda a, b: np.tile(a[:64], (2, 1)) @ b
        ),
    }
    return matmul(128, 256, 384, "float16").with_mistakes(mistakes)


# The first has several tiles for each SM, and steps that end within a lap of the ring.
_RAGGED = [(272, 272, 144), (48, 16, 336), (16, 16, 16), (*MANY_TILES, 16)]

EXERCISES: list[Exercise] = [
    ValueExercise(
        "hopper.copies_per_step",
        [(128, 128, 32), (128, 256, 64), (64, 16, 16)],
        lambda rows, columns, depth: (rows + columns) * depth // 8,
        {
            "A float16 is 2 bytes, so a copy moves eight.": lambda r, c, d: (r + c) * d // 16,
            "That is the bytes. A copy moves 16 of them.": lambda r, c, d: (r + c) * d * 2,
            "That is the tile of A alone. Add the tile of B.": lambda r, c, d: r * d // 8,
            "Count the two tiles' elements, and not the multiplications.": (
                lambda r, c, d: r * c * d // 8
            ),
        },
        held_out_cases=[(192, 96, 48)],
    ),
    KernelExercise(
        "hopper.one_box",
        [
            _one_box((96, 160), 40, 72),
            _one_box((50, 88), 32, 48),
            _one_box((8, 16), 3, 8),
            _swizzled_box(),
        ],
        [_BY_TMA],
    ),
    ValueExercise(
        "hopper.swizzle",
        [(0, 21), (1, 0), (2, 11), (3, 63), (5, 28), (7, 8), (8, 42), (14, 17), (31, 35)],
        lambda row, column: column ^ row % 8 * 8,
        {
            "The pattern repeats every eight rows.": lambda row, column: column ^ row * 8,
            "A piece of eight moves whole. Swizzle its number, and not the column itself.": (
                lambda row, column: column ^ row % 8
            ),
            "That is the piece. Return the column.": lambda row, column: column // 8 ^ row % 8,
            "That is where the piece starts. Add the element's place in it.": (
                lambda row, column: (column // 8 ^ row % 8) * 8
            ),
        },
        whole_numbers=True,
        held_out_cases=[(46, 29), (19, 52)],
    ),
    ValueExercise(
        "hopper.phases",
        [(0, 4), (1, 4), (4, 4), (7, 4), (8, 4), (14, 4), (3, 3), (7, 3), (5, 2), (3, 1)],
        lambda step, stages: (step % stages, step // stages % 2),
        {
            "A stage's barrier completes a phase once a lap, and not once a step.": (
                lambda step, stages: (step % stages, step % 2)
            ),
            "That is the lap. The parity is 0 or 1.": lambda s, stages: (s % stages, s // stages),
            "The first phase has parity 0.": lambda s, stages: (s % stages, 1 - s // stages % 2),
            "Return the stage first.": lambda s, stages: (s // stages % 2, s % stages),
        },
        whole_numbers=True,
        held_out_cases=[(38, 5), (23, 6), (31, 4)],
    ),
    KernelExercise("hopper.ring", _SUMS, [_BY_TMA, _NO_SPARE_COPIES]),
    ValueExercise(
        "hopper.registers",
        [(64, 64, 1), (128, 256, 1), (128, 256, 2), (192, 128, 3)],
        lambda rows, columns, warpgroups: rows * columns // (128 * warpgroups),
        {
            "A warpgroup is four warps: 128 threads. And a register holds a whole float32.": (
                lambda r, c, groups: r * c // (32 * groups)
            )
        },
        held_out_cases=[(128, 208, 2)],
    ),
    TrialExercise("hopper.descriptor", _descriptor_trials, held_out_count=1),
    KernelExercise("hopper.one_tile", [_one_tile()], [_BY_WGMMA]),
    KernelExercise(
        "hopper.specialised", _SUMS, [_BY_TMA, _BY_MBARRIERS, _NO_SPARE_COPIES, _FENCED]
    ),
    _PersistentExercise(
        "matmul.hopper",
        [_whole_tiles(), *(matmul(*shape, "float16") for shape in _RAGGED)],
        [
            _ON_TENSOR_CORES,
            _BY_TMA,
            _BY_WGMMA,
            _BY_MBARRIERS,
            # Tiles of 64 × 64 give 32, and 64 × 128 give 43.
            flops_per_byte(40, "Let a block compute a larger tile from the boxes that it loads."),
        ],
    ),
]
