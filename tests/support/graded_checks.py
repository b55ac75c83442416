"""Make a notebook's verdicts come from serialised evidence, as a grader's do.

The notebook tests copy this among IPython's startup files. So the one run that the suite has time
for also shows that grading gives the solutions full marks, and the untouched labs none.
"""


def _grade_every_check():
    import os

    from warplab.classroom.evidence import files, why_not_gradable
    from warplab.classroom.evidence.answers import gather, judge_evidence
    from warplab.course.checking import check as checking
    from warplab.course.checking.verdict_cache import fingerprint
    from warplab.runtime.backend import current

    judge_at_home = checking.judge

    def judge(exercise, answer):
        if why_not_gradable(exercise):
            return judge_at_home(exercise, answer)
        if current().device:
            data = files.to_bytes(gather(exercise, answer)[0])
            verdict = judge_evidence(exercise, data, timed=False).verdict
            if verdict.passed:
                # Or the ladder would replay it again.
                checking._passed[exercise.name] = fingerprint(exercise, answer)
        else:
            # A grader has no real GPU to confirm an answer on, and this run is for that.
            verdict = judge_at_home(exercise, answer)
        with open(os.environ["WARPLAB_TEST_SCORES"], "a") as scores:
            print(exercise.name, verdict.score, file=scores)
        return verdict

    checking.judge = judge


_grade_every_check()
del _grade_every_check
