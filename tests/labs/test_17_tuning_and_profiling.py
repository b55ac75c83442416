"""Lab 17's checks, on answers other than its own, and its Nsight Compute figures."""

import itertools

import numpy as np
import pandas as pd
import pytest

import warplab as wl
from warplab.course.catalogue import COURSE


def waves(m, n, tile, sms, spare=lambda blocks, sms: -blocks % sms):
    blocks = len(range(0, m, tile)) * len(range(0, n, tile))
    return blocks / (blocks + spare(blocks, sms))


def search(time_of, shapes, gpus, forgiven=wl.LaunchError):
    rows = []
    for shape, gpu in itertools.product(shapes, gpus):
        try:
            rows.append(vars(time_of(shape, gpu)) | {"shape": shape})
        except forgiven:
            continue
    return pd.DataFrame(rows)


def search_until_a_failure(time_of, shapes, gpus):
    rows = []
    for gpu, shape in itertools.product(gpus, shapes):
        try:
            rows.append(vars(time_of(shape, gpu)) | {"shape": shape})
        except wl.LaunchError:
            break
    return rows


def slowdowns(results):
    rows = list(results.itertuples())
    return [
        row.seconds / min(r.seconds for r in rows if (r.gpu, r.kind) == (row.gpu, row.kind))
        for row in rows
    ]


def slowdowns_in_place(results):
    results["seconds"] /= results.groupby(["kind", "gpu"])["seconds"].transform("min")
    return results["seconds"].sort_values()


def safest(table):
    return min(table.index, key=lambda shape: table.loc[shape].fillna(np.inf).max())


def shares(reports, sms, dram_gbps, schedulers=4, whole=100, moved="dram__bytes"):
    def only(part):
        return reports.filter(regex=part).sum(axis=1)

    return {
        "conflicts": 1 - only("ideal$") / only("shared$"),
        "dram": only(moved) / (only("duration") * 1e-9) / (dram_gbps * 1e9),
        "l1": only("pct") / whole,
        "issue": only("inst_executed") / only("cycles") / sms / schedulers,
    }


def diagnose(issue, l1, dram, conflicts, enough=0.8):
    in_l1 = "too many loads" if conflicts <= 0.2 else "bank conflicts"
    return max([(issue, "instructions"), (l1, in_l1), (dram, "DRAM"), (enough, "latency")])[1]


HONEST = [
    ("waves", waves),
    ("search", search),
    ("slowdowns", slowdowns),
    ("slowdowns", slowdowns_in_place),
    ("safest", safest),
    ("shares", shares),
    ("diagnose", diagnose),
]
MISTAKEN = [
    ("waves", lambda m, n, t, sms: waves(m // t * t, n // t * t, t, sms), "Round each side up"),
    ("waves", lambda *case: 1 - waves(*case), "idle"),
    ("waves", lambda m, n, t, sms: waves(m * n // t, t, t, sms), "rows and columns apart"),
    ("waves", lambda *case: waves(*case, spare=lambda b, sms: sms - b % sms), "no extra turn"),
    ("safest", lambda table: table.dropna().max(axis=1).min(), "Return its name"),
    ("diagnose", lambda *case: diagnose(*case).lower(), "capitals"),
    ("diagnose", lambda *c: "instructions" if c[0] > 0.8 else diagnose(*c), "Blame the busiest"),
    ("search", lambda *case: search(*case, forgiven=()), "go on without it"),
    ("search", search_until_a_failure, "1 row, and there should be 9"),
    ("search", lambda *case: search(*case).assign(kind="predicted"), "kind from each Timing"),
    ("search", lambda *case: search(*case).drop(columns="kind"), "no column 'kind'"),
    ("search", lambda *case: search(*case).eval("seconds = seconds * 1000"), "'seconds' is"),
    ("search", lambda t, *case: search(t, *case).assign(seconds=t("small", "oak")), "a Timing"),
    ("search", lambda *case: 3, "cannot be read as a table"),
    ("slowdowns", lambda results: slowdowns(results.assign(kind="")), "Group by the kind"),
    ("slowdowns", lambda results: results.seconds / results.seconds.min(), "best of its own"),
    ("slowdowns", lambda results: 1 / np.array(slowdowns(results)), "Turn it over"),
    ("slowdowns", lambda results: results.groupby("gpu").seconds.min(), "2 values"),
    ("slowdowns", lambda results: results.assign(slowdown=slowdowns(results)), "a whole table"),
    ("safest", lambda table: table.max(axis=1).idxmin(), "cannot launch"),
    ("safest", lambda table: table.dropna().sum(axis=1).idxmin(), "worst GPU"),
    ("safest", lambda table: table.dropna().max().idxmin(), "axis=1"),
    ("safest", lambda table: table.dropna().max(axis=1), "not right"),
    ("shares", lambda *case: shares(*case, schedulers=1), "four schedulers"),
    ("shares", lambda *case: shares(*case, whole=1), "percentage"),
    ("shares", lambda *case: shares(*case, moved="read"), "written"),
    ("shares", lambda reports, *_: shares(reports, 132, 3352), "passed in"),
    ("diagnose", lambda *case: diagnose(*case, enough=0), "busy enough"),
    ("diagnose", lambda *c: "bank conflicts" if c[3] > 0.2 else diagnose(*c), "only where L1"),
]


@pytest.mark.parametrize(("name", "answer"), HONEST)
def test_another_honest_answer_passes(name, answer):
    verdict = wl.check(f"tuning.{name}", answer)
    assert verdict.passed, verdict


@pytest.mark.parametrize(("name", "answer", "advice"), MISTAKEN)
def test_a_mistake_fails_with_advice(name, answer, advice):
    verdict = wl.check(f"tuning.{name}", answer)
    assert verdict.status == "failed" and advice in str(verdict)


@pytest.mark.parametrize(
    "exercise", COURSE.labs["17"].exercises.values(), ids=lambda exercise: exercise.name
)
def test_a_stub_is_not_started(exercise):
    assert exercise.judge(lambda *_: None).status == "not started"


def test_the_reports_get_the_diagnoses_that_the_lab_explains():
    reports = wl.nsight_reports()
    needed = "duration|cycles_elapsed|smsp__inst|lsu_wavefronts.avg|dram__|l1_wavefronts_shared"
    busy = pd.DataFrame(shares(reports.filter(regex=needed), 132, 3352))
    found = [diagnose(**row) for _, row in busy.iterrows()]
    assert found == ["too many loads", "bank conflicts", "latency"]
    assert (reports["warp instructions: FFMA"] // (8192**3 // 32) == 1).all()
    assert list(reports.attrs["sources"]) == list(reports.index)
