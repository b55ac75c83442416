import shutil

import pytest

import warplab as wl
from support.notebooks import ROOT
from warplab.cli import main

OFFLINE = """
class summary:
    def as_dict():
        return {"lab": "23", "exercises": {}, "goals": {"perplexity": {"status": "not tried"}}}
"""


def gpu_check(folder, *flags):
    report = folder / "report.md"
    options = ["--solutions", str(folder), "--report", str(report), "--size", "128"]
    return main(["gpu-check", *options, *flags]), report.read_text()


def test_without_a_gpu_it_fails_and_reports_no_figure(tmp_path):
    wl.setup()
    if wl.current_backend() == "gpu":
        pytest.skip("a GPU works here")
    status, report = gpu_check(tmp_path)
    assert status == 1
    assert "No GPU works here" in report
    assert "|" not in report


def test_a_rehearsal_runs_scripts_and_names_the_one_that_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLAB_MODELS", str(tmp_path))
    (tmp_path / "23_offline.py").write_text(OFFLINE)
    shutil.copy(ROOT / "solutions/06_naive_matmul.py", tmp_path)
    (tmp_path / "07_broken.py").write_text("raise ValueError('on purpose')")
    status, report = gpu_check(tmp_path, "--rehearse")
    assert status == 1
    assert "nothing here is a measurement" in report
    assert "measured" not in report
    assert "06_naive_matmul.py ran" in report
    assert "a language model is missing: perplexity." in report
    assert "ValueError: on purpose" in report
    assert report.endswith("## Problems\n\n- 07_broken.py did not finish.\n")
