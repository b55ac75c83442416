"""Lab 21."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from warplab.course.budgets import ON_TENSOR_CORES, THROUGH_SHARED_MEMORY, Budget
from warplab.course.goal import Goal
from warplab.course.kernel_exercise import KernelExercise
from warplab.course.labs.lab21_attention.memory_exercise import AttentionExercise
from warplab.course.labs.lab21_attention.problems import (
    EXTREME,
    FORMULA_MISTAKES,
    UNSTABLE,
    Mask,
    attention,
    causal_attention,
    causal_scores,
)
from warplab.course.problems import Formula, Problem, floats
from warplab.course.trial_exercise import Near, PerPart, Trial, TrialExercise, as_numbers
from warplab.course.value_exercise import ValueExercise
from warplab.course.verdict import Exercise
from warplab.course.verification import LargeProblem, verifying

_STRIP, _TILE = 16, 64


def _finite_and(near: Near, value: Any) -> str | None:
    numbers = as_numbers(value)
    if numbers is not None and not np.isfinite(numbers).all():
        return f"The result has NaN or infinity in it. {UNSTABLE} Leave hidden scores out of that."
    return near(value)


def _along_columns(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> dict[str, np.ndarray]:
    scores = causal_scores(q, k)

    def mixing(largest: np.ndarray, axis: int) -> np.ndarray:
        weights = np.exp(scores - largest)
        return np.asarray(weights / weights.sum(axis=axis) @ v)

    keep = "is spread along a column. Take it with keepdims=True."
    return {
        "The softmax goes down the columns. A query's scores are a row, so use axis=1.": (
            mixing(scores.max(axis=0), 0)
        ),
        f"Each row's total {keep}": mixing(scores.max(axis=1, keepdims=True), 1),
        f"Each row's largest score, like its total, {keep}": mixing(scores.max(axis=1), 1),
    }


def _formula_trials() -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for length, d in ((7, 16), (40, 9), (1, 4)):
        arrays = tuple(random.standard_normal((3, length, d), dtype=np.float32))
        mistakes = {advice: formula(*arrays) for advice, formula in FORMULA_MISTAKES.items()}
        near = Near(attention(*arrays), 1e-4, 1e-5, mistakes | _along_columns(*arrays))
        yield Trial(f"{length} tokens and a d of {d}", arrays, near)
    q, k = (EXTREME[name](random, (50, 16)).astype(np.float32) for name in "QK")
    q *= 4  # past the range of float64 too, to which np.sqrt(d) promotes the scores
    v = random.standard_normal((50, 16), dtype=np.float32)
    near = Near(attention(q, k, v), 1e-3, 1e-3)
    yield Trial("very large scores", (q, k, v), partial(_finite_and, near))
    q, k, v = random.standard_normal((3, 11, 8), dtype=np.float32)
    yield Trial("11 tokens and a d of 8", (q, k, v), Near(attention(q, k, v), 1e-4, 1e-5))


def _absorbing(description: str, largest: float, scores: list[float]) -> Trial:
    random, tile = np.random.default_rng(0), np.array(scores)
    values, is_begun = random.standard_normal((len(tile), 5)), largest > -np.inf
    total, weighted = 1.7 * is_begun, random.standard_normal(5) * is_begun
    new = max(largest, tile.max())
    shrink, weights = np.exp(largest - new), np.exp(tile - new)
    new_total = shrink * total + weights.sum()

    def running(name: str, old: Any, added: Any) -> Near:
        mistakes = {
            "What was gathered before has to shrink by exp(old largest - new largest).": old
            + added,
            "What was gathered before is lost. Shrink it, and add this tile's share.": added,
            "Only what was gathered before should shrink, and not this tile's share.": (
                shrink * (old + added)
            ),
            "Do not divide by the total yet. That is done once, after the last tile.": (
                (shrink * old + added) / new_total
            ),
        }
        return Near(shrink * old + added, 1e-5, 1e-7, mistakes, f"The new {name}")

    of_tile = {"That is this tile's largest. The old one may be larger.": tile.max()}
    parts = [
        Near(new, mistakes=of_tile, what="The new largest"),
        running("total", total, weights.sum()),
        running("weighted", weighted, weights @ values),
    ]
    arguments = largest, total, weighted, tile, values
    assess = PerPart(parts, "It should return three things: largest, total and weighted.")
    return Trial(description, arguments, assess)


def _online_trials() -> Iterator[Trial]:
    yield _absorbing("a tile that brings a larger score", 0.5, [0.3, 2.0, -1.0])
    yield _absorbing("a tile of smaller scores", 3.0, [0.3, 2.0, -1.0, 1.5])
    yield _absorbing("the first tile", -np.inf, [-2.0, -0.5, -np.inf])
    yield _absorbing("scores near 1,000", 1000.0, [1001.0, 998.0])
    yield _absorbing("a tile that is all hidden", 1.0, [-np.inf, -np.inf])
    yield _absorbing("another tile with a larger score", -0.4, [1.1, -0.7, 0.2, 0.9])


def _exp_where(sees: Mask, hidden: float = 0) -> Formula:
    def formula(s: np.ndarray, top: int, start: int) -> np.ndarray:
        queries, keys = np.arange(_STRIP)[:, None], np.arange(_TILE)
        return np.where(sees(top + queries, start + keys), np.exp(s), hidden)

    return formula


def _masked(top: int, start: int) -> Problem:
    mistakes = {
        "The mask is off by one: a query must see its own key too.": _exp_where(np.greater),
        "The mask is off by one: a query sees the key after its own.": (
            _exp_where(lambda query, key: key <= query + 1)
        ),
        "The mask is the wrong way round. Hide the keys that come after the query.": (
            _exp_where(np.less_equal)
        ),
        "Hidden scores are 0, and exp(0) is 1. Make them -INFINITY.": (
            _exp_where(np.greater_equal, hidden=1)
        ),
        "The lower eight rows are masked like the upper. Elements 2 and 3 lie eight rows down.": (
            _exp_where(lambda query, key: key <= top + (query - top) % 8)
        ),
        "It compares places in the tile. Add top to the query, and start to the key.": (
            _exp_where(lambda query, key: key - start <= query - top)
        ),
        "The tile's first key is token start. Add that to the key.": (
            _exp_where(lambda query, key: key - start <= query)
        ),
    }
    return Problem(
        [floats("S", _STRIP, _TILE)],
        floats("W", _STRIP, _TILE),
        _exp_where(np.greater_equal),
        scalars=(top, start),
        mistakes=mistakes,
        tolerance=lambda expected, *_: 1e-4 * expected,
    )


@verifying
def _timed_attention(q: tuple[int, int, int], *others: tuple[int, ...]) -> LargeProblem:
    return LargeProblem(causal_attention(*q[:2]), dict.fromkeys("QKV", (0,)), band=1)


# Advice on a mask needs whole tiles, so the first is not ragged.
_TEXTS = [
    causal_attention(1, 256),
    causal_attention(2, 77),
    causal_attention(3, 1),
    causal_attention(1, 150, is_extreme=True),
]
# Blocks of 128 queries that stop at the diagonal do 1.5 on the first text, and others do 2.
_STOPS_AT_THE_DIAGONAL = Budget(
    "Tensor FLOPs for each that the mask leaves",
    lambda counters, multiply_adds: counters["tensor_flops"] / (2 * multiply_adds),
    1.7,
    False,
    "Skip the tiles of keys that are wholly hidden.",
)
_IN_REGISTERS = Budget(
    "Accesses to local memory per tensor instruction",
    lambda counters, _: (
        (counters["local_load_requests"] + counters["local_store_requests"])
        / max(1, counters["tensor_instructions"])
    ),
    0.25,
    False,
    "An array has left the registers. Give its loops fixed bounds, and #pragma unroll.",
)

EXERCISES: list[Exercise] = [
    TrialExercise("attention.formula", _formula_trials, held_out_count=1),
    ValueExercise(
        "attention.bytes_moved",
        [(2048, 64), (128, 64), (1000, 80), (2, 128)],
        lambda n, d: 8 * n * d + 4 * n * n,
        {
            "That counts numbers. A float16 is 2 bytes.": lambda n, d: 4 * n * d + 2 * n * n,
            "The mask hides half of the scores, which are never moved.": (
                lambda n, d: 8 * n * d + 8 * n * n
            ),
            "The scores are written and read, and then so are the weights: four trips.": (
                lambda n, d: 8 * n * d + 2 * n * n
            ),
            "The output has to be written too.": lambda n, d: 6 * n * d + 4 * n * n,
        },
        held_out_cases=[(730, 96)],
    ),
    TrialExercise("attention.online", _online_trials, held_out_count=1),
    AttentionExercise("attention.tiled", _TEXTS, [THROUGH_SHARED_MEMORY], begun_by=("ex2",)),
    KernelExercise(
        "attention.mask",
        [_masked(*corner) for corner in ((80, 64), (0, 0), (176, 128), (128, 0), (32, 64))],
        begun_by=("setp",),
    ),
    AttentionExercise(
        "attention.tensor_cores",
        # Two heads of two blocks each, where a block has 128 queries.
        [*_TEXTS, causal_attention(2, 130)],
        [
            replace(ON_TENSOR_CORES, advice="Do both matmuls on the tensor cores."),
            _STOPS_AT_THE_DIAGONAL,
            _IN_REGISTERS,
        ],
        begun_by=("ex2",),
    ),
]
GOALS = [
    Goal(
        "attention.memory",
        "Your memory against that of three kernels, at length 2048",
        8,
        unit="MB",
        source="counted from what each allocates",
    ),
    Goal(
        "attention.speed",
        "Your attention against three kernels",
        2,
        least_elsewhere=1.2,
        verify=_timed_attention,
    ),
]
