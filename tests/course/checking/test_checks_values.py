"""Exercises that are scored on what a function returns."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.course.catalogue import COURSE
from warplab.course.value_exercise import ValueExercise

VALUE_EXERCISES = {n: e for n, e in COURSE.exercises.items() if isinstance(e, ValueExercise)}
RIGHT = {
    "naive.least_seconds": lambda m, n, k, tflops: m * n * k / tflops * 2e-12,
    "naive.blocks_for": lambda size, block: math.ceil(size / block),
    "coalescing.sectors": lambda stride: min(32, max(1, 4 * stride)),
    "coalescing.lanes": lambda w, lane, width: [(w * 32 + lane) % width, (w * 32 + lane) // width],
    "cpp.issue_seconds": lambda work, each, sms, hertz: work * each / 128 / sms / hertz,
    "cpp.offset": lambda row, column, n: np.ravel_multi_index((row, column), (99, n)),
    "tiling.loads": lambda tile: 2 * tile**2 / tile**3,
    "tensor.flops_per_byte": lambda rows, columns: 1 / (1 / rows + 1 / columns),
}


# The other labs' honest answers are in their own files, in labs/.
@pytest.mark.parametrize("name", RIGHT)
def test_right(name):
    verdict = wl.check(name, RIGHT[name])
    assert (verdict.passed, verdict.score) == (True, 1), verdict


@pytest.mark.parametrize("placeholder", [None, ...])
@pytest.mark.parametrize("name", VALUE_EXERCISES)
def test_not_started(name, placeholder):
    verdict = wl.check(name, lambda *_: placeholder)
    assert (verdict.status, verdict.score) == ("not started", 0)


@pytest.mark.parametrize(
    ("name", "advice"), [(n, advice) for n, e in VALUE_EXERCISES.items() for advice in e.mistakes]
)
def test_a_listed_mistake_gets_its_advice_and_no_other(name, advice):
    verdict = wl.check(name, VALUE_EXERCISES[name].mistakes[advice])
    assert (verdict.status, verdict.score) == ("failed", 0)
    assert verdict.reasons[1:] == [advice]


@pytest.mark.parametrize("number", [np.float32, np.array, Fraction, Decimal])
def test_any_kind_of_number_will_do(number):
    exact = RIGHT["tensor.flops_per_byte"]
    assert wl.check("tensor.flops_per_byte", lambda *sides: number(exact(*sides))).passed


def test_a_count_must_be_an_int():
    verdict = wl.check("naive.blocks_for", lambda size, block: np.ceil(size / block))
    assert not verdict.passed
    assert "must be an int" in str(verdict)


class Opaque:
    def __array__(self, *_, **__):
        raise RuntimeError

    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "make",
    [
        lambda: "2",
        lambda: math.nan,
        lambda: 10**5000,
        lambda: 2j,
        lambda: [2, [2]],
        lambda: {2},
        lambda: list(range(10_000)),
        lambda: cuda.device_array(2),
        Opaque,
    ],
)
def test_a_strange_value_fails_briefly(make):
    verdict = wl.check("tiling.loads", lambda tile: make())
    assert "which is not right" in str(verdict)
    assert len(str(verdict)) < 300
