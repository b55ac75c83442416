"""A quick part of `make numba-suite`, and the rules by which it counts."""

import importlib
import subprocess
import sys

import pytest

from support.notebooks import ROOT

SUITE = ROOT / "benchmarks/numba_suite"
QUICK = [
    "cudapy/test_const_string.py",
    "cudapy/test_forall.py",
    "cudapy/test_gufunc_scalar.py",
    "cudapy/test_record_dtype.py::TestRecordDtype",
    "cudapy/test_retrieve_autoconverted_arrays.py",
    "cudapy/test_serialize.py",
    "cudapy/test_stream_api.py",
    "cudapy/test_sync.py",
    "cudapy/test_userexc.py",
    "doc_examples/test_vecadd.py",
]


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(SUITE)
    return importlib.import_module("outcomes"), importlib.import_module("score")


def test_a_quick_part_passes(suite, tmp_path):
    pytest.importorskip("filecheck", reason="numba-cuda's tests import it")
    outcomes, score = suite
    results = tmp_path / "results.jsonl"
    command = [sys.executable, SUITE / "run.py", "--results", results, *QUICK]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    counted = score.Score.of(outcomes.read_outcomes(results).values())
    assert not counted.failed
    assert all(any(test.startswith(part) for test in counted.passed) for part in QUICK)


@pytest.mark.parametrize(
    ("passes", "test", "status", "errors", "message", "is_good"),
    [
        (19, "new", "failed", ["RaceError"], "", True),
        (18, "new", "failed", ["RaceError"], "", False),
        (18, "new", "crashed", [], "", False),
        (99, "new", "failed", ["AssertionError"], "1 != 2", False),
        (1, "cudapy/test_ipc.py::any", "failed", ["UnsupportedError"], "", True),
        (99, "cudapy/test_ipc.py::any", "failed", ["AssertionError"], "Mismatched elements", False),
        (0, "new", "skipped", [], "", False),
    ],
)
def test_the_verdict(suite, passes, test, status, errors, message, is_good):
    outcomes, score = suite
    results = [outcomes.Outcome(str(number), "passed") for number in range(passes)]
    results.append(outcomes.Outcome(test, status, errors, message))
    assert score.Score.of(results).is_good == is_good
