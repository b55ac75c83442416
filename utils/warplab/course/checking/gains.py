"""wl.gain."""

import math
from dataclasses import replace
from typing import Any

from warplab.course.catalogue import current_catalogue
from warplab.course.goal import Gain, Goal
from warplab.model.timing import Timing

latest_gains: dict[str, Gain] = {}


def gain(goal: str, baseline: Timing | float, result: Timing | float) -> Gain:
    """Compare a `result` with its `baseline`, and test the ratio against the `goal` of that name.

    Each is a Timing from `wl.bench`, or a number. The Gain that is returned has `ratio` and
    `is_met`. `wl.summary` lists the latest for each goal.
    """
    found = current_catalogue().goal(goal)
    if found.source and isinstance(result, Timing) and not isinstance(baseline, Timing):
        held = _against_limit(found, _amount(baseline), result)
    elif isinstance(baseline, Timing) or isinstance(result, Timing):
        held = _of_times(found, baseline, result)
    elif found.source and not found.verify:
        held = Gain(found, _amount(baseline), _amount(result), found.source)
    else:
        raise TypeError(f"{goal} needs results of wl.bench, and not plain numbers.")
    timed = (result, baseline) if found.verifies_baseline else (result,)
    refusals = (_why_unverified(found, each) for each in timed if isinstance(each, Timing))
    latest_gains[goal] = replace(held, refusal=next(filter(None, refusals), ()))
    return latest_gains[goal]


def _why_unverified(goal: Goal, timing: Timing) -> list[str]:
    if goal.verify is None:
        return []
    if timing.call is None:
        return ["This time does not come from wl.bench or wl.profile, so it has no result."]
    return goal.verify(timing.call)


def _of_times(goal: Goal, baseline: object, result: object) -> Gain:
    if not (isinstance(baseline, Timing) and isinstance(result, Timing) and goal.unit == "s"):
        raise TypeError(f"{goal.name} cannot compare {result!r} with {baseline!r}.")
    if (baseline.kind, baseline.gpu) != (result.kind, result.gpu):
        raise ValueError(f"The two were not timed alike: {baseline!r}; {result!r}.")
    held = Gain(goal, baseline.seconds, result.seconds, result.origin, result.gpu)
    return replace(held, omissions=(baseline.omission, result.omission))


def _against_limit(goal: Goal, seconds: float, result: Timing) -> Gain:
    """The baseline is a time that nothing ran in, such as a datasheet's."""
    if goal.unit != "s":
        raise TypeError(f"{goal.name} cannot compare {result!r} with {seconds!r}.")
    source = f"{result.origin} and {goal.source}, in that order"
    return Gain(goal, seconds, result.seconds, source, result.gpu, omissions=("", result.omission))


def _amount(value: Any) -> float:
    if not 0 <= (amount := float(value)) < math.inf:
        raise ValueError(f"A gain compares finite amounts that are not negative, unlike {value!r}.")
    return amount
