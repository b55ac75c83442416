"""The time model against the published ladders. Predictions do not depend on this machine."""

from dataclasses import asdict, replace

import pytest

from published import report, scoring
from published.ladders import LADDERS
from support.notebooks import ROOT
from warplab.model.constants import FITTED


@pytest.fixture(scope="module")
def cases():
    return [scoring.profile_row(ladder, row) for ladder in LADDERS for row in ladder.rows]


@pytest.fixture(scope="module")
def scores(cases):
    return scoring.held_out(cases)


def test_the_model_meets_its_targets(scores):
    assert len(scores) >= 40
    assert scoring.median_error(scores) <= 0.2
    assert scoring.worst_factor(scores) <= 2


def test_steps_are_in_the_published_order(scores):
    wrong = {(s.case.ladder.name, s.case.row.step) for s, _ in scoring.misordered(scores)}
    assert wrong == set()


def test_a_ladder_has_no_say_in_its_own_prediction(cases, scores):
    own = LADDERS[1]
    doubled = [
        replace(c, row=replace(c.row, seconds=2 * c.row.seconds)) if c.ladder is own else c
        for c in cases
    ]
    before, after = ([s.seconds for s in each] for each in (scores, scoring.held_out(doubled)))
    is_own = [case.ladder is own for case in cases]
    assert all(b == a for b, a, mine in zip(before, after, is_own, strict=True) if mine)
    assert before != after


def test_the_shipped_constants_and_the_manual_are_current(cases, scores):
    assert asdict(FITTED) == pytest.approx(asdict(scoring.fit(cases)), rel=0.03), "Run make fit."
    assert "\n".join(report.summary(scores)) in (ROOT / "docs/reference/scores.md").read_text()
