import ast
import json
import random
from fractions import Fraction

import numpy as np
import pytest

from warplab.classroom import sealing
from warplab.classroom.job import grade_one
from warplab.classroom.records import Limits, Notebook, Submission
from warplab.classroom.sandbox.bubblewrap import find_isolation
from warplab.classroom.student_assignment import StudentAssignment
from warplab.course.catalogue import COURSE
from warplab.course.sealed_exercise import SealedExercise, seals_of
from warplab.course.value_exercise import ValueExercise

CHECKS = """\
from warplab.course.value_exercise import ValueExercise
SIZE = 12
def moved(length):  # twelve bytes each
    return SIZE * length
LAB = "41"
EXERCISES = [ValueExercise("own.bytes", [(1,), (1000,)], expected=moved)]
"""


@pytest.mark.parametrize("lab", COURSE.labs)
def test_a_sealed_prediction_gives_the_same_verdicts_without_its_formulas(lab):
    module = COURSE.labs[lab].checks
    plain = {each.name: each for each in module.EXERCISES if isinstance(each, ValueExercise)}
    for text in sealing.sealed_modules(tuple(plain)).values():
        exec(text, names := {"__name__": module.__name__})
        assert [e.name for e in names["EXERCISES"]] == [e.name for e in module.EXERCISES]
        assert "ValueExercise(" not in text
        functions = {n.name for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)}
        for sealed in (each for each in names["EXERCISES"] if each.name in plain):
            exercise = plain[sealed.name]
            assert exercise.expected.__qualname__.split(".")[0] not in functions
            for answer in (exercise.expected, *exercise.mistakes.values(), lambda *_: None):
                here, there = sealed.judge(answer), exercise.judge(answer)
                assert (here.status, here.reasons[1:]) == (there.status, there.reasons[1:])


def test_a_digest_passes_rounding_errors_and_nothing_that_grading_fails():
    draw = random.Random(0)
    for _ in range(200):
        right = [draw.choice([-1, 1]) * 10 ** draw.uniform(-20, 20), 0, draw.randrange(1, 99)]
        exercise = ValueExercise("a.b", [(0,), (1,), (2,)], right.__getitem__)
        sealed = SealedExercise("a.b", exercise.cases, *seals_of(exercise))
        for error, passes in ((3e-7, True), (-3e-7, True), (1.01e-6, False), (-1.01e-6, False)):
            assert sealed.judge([x * (1 + error) for x in right].__getitem__).passed == passes
        for kind in (np.float32, Fraction):
            assert sealed.judge(list(map(kind, right)).__getitem__)
        for wrong in ([-x for x in right], [[x] for x in right], list(map(str, right))):
            assert sealed.judge(wrong.__getitem__).status == "failed"


def test_a_teachers_formula_goes_with_its_helpers_or_is_refused():
    (text,) = sealing.sealed_checks({"own.py": CHECKS}, ["own.bytes"]).values()
    assert not any(word in text for word in ("SIZE", "moved", "twelve"))
    assert sealing.sealed_checks({"own.py": CHECKS}, ["other.name"]) == {"own.py": CHECKS}
    for text, cause in (
        (CHECKS + "TOTAL = moved(3)", "other code there uses it"),
        (CHECKS.replace('"own.bytes"', '"own." + "bytes"'), "the name itself in quotes"),
    ):
        with pytest.raises(ValueError, match=cause):
            sealing.require_sealable({"own.py": text}, ["own.bytes"])


def test_asking_the_graders_package_for_the_values_earns_nothing():
    names = ("coalescing.sectors", "own.bytes", "coalescing.lanes")
    code = [
        "import warplab as wl\nfrom warplab.course.catalogue import COURSE",
        *(f"wl.check('{n}', lambda x: COURSE.exercises['{n}'].expected(x))" for n in names[:2]),
        "wl.check('coalescing.lanes', lambda w, lane, n: divmod(32 * w + lane, n)[::-1])",
        f"assert 'lane * stride' not in open({json.dumps(str(sealing.FOLDER))}"
        " + '/lab07_coalescing/exercises.py').read()",
    ]
    submission = Submission("a", "a", [Notebook("a.ipynb", "07", code)])
    assigned = StudentAssignment("T4", names, checks={"own.py": CHECKS})
    result = grade_one(submission, assigned, Limits(), trusted=True)
    assert [result.marks[name].status for name in names] == ["failed", "failed", "passed"]
    assert ("AssertionError" in str(result.notes)) == (find_isolation().program is None)
