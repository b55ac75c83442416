"""The matrix's own judgement. Its cells take minutes each, and run in `make matrix`."""

import sys

import pytest
from nbformat import v4
from packaging.requirements import Requirement

from matrix.__main__ import default_labs, parse
from matrix.cells import CELLS, run_cell
from matrix.colab import changed_packages, megabytes_fetched
from matrix.environments import built_once
from matrix.job import Job, program
from matrix.lowest import at_lower_bound
from matrix.notebooks import Run, faults
from matrix.outcome import Failure, exit_status, table
from support.notebooks import LABS


def finished(lab, status="passed", **more):
    record = {"lab": lab, "exercises": {"task": status}, **more}
    output = v4.new_output("display_data", {"text/plain": ""}, metadata={"warplab": record})
    return Run(lab, v4.new_notebook(cells=[v4.new_code_cell(outputs=[output])]))


def rung(lab, seconds, gpu="T4"):
    timed = {"name": lab, "size": 64, "seconds": seconds, "kind": "predicted", "gpu": gpu}
    return finished(lab, rung=timed)


def test_a_lab_fails_by_an_error_a_failed_check_or_no_summary():
    runs = [finished("00"), finished("01", "failed"), Run("02", v4.new_notebook())]
    runs.append(Run("03", finished("03").notebook, "ImportError: cupy"))
    assert faults(runs) == ["02: it ended with no summary", "03: ImportError: cupy", "task: failed"]


def test_a_rung_is_held_only_against_the_lab_before_it():
    assert faults([rung("06", 1), rung("07", 1)]) == ["07 takes 100% of the time of 06"]
    assert faults([rung("06", 1), rung("16", 1, "H100")]) == []


def test_a_first_cell_may_add_packages_and_change_none():
    before = {"numpy": "2.1.3", "torch": "2.11.0", "cupy-cuda13x": "14.0.1"}
    assert changed_packages(before, before | {"warplab": "1"}) == []
    after = {"numpy": "2.4.6", "cupy-cuda13x": "14.0.1", "cupy-cuda12x": "14.3.0"}
    assert changed_packages(before, after) == [
        "numpy from 2.1.3 to 2.4.6",
        "torch from 2.11.0 to nothing",
        "CuPy to both cupy-cuda12x and cupy-cuda13x",
    ]


def test_a_download_counts_each_wheel_once_and_no_metadata():
    log = """Downloading a-1.whl.metadata (9 kB)\nDownloading a-1.whl (88.0 MB)
    Using cached b-1.whl (500 kB)\nUsing cached a-1.whl (88.0 MB)"""
    assert megabytes_fetched(log) == 88.5


def test_a_cell_that_fails_or_cannot_run_is_no_pass(tmp_path):
    cells = {
        "good": lambda job: job.run(sys.executable, "-c", ""),
        "absent": lambda job: program("no-such-program"),
        "bad": lambda job: job.run(sys.executable, "-c", "raise SystemExit('no room')"),
    }
    outcomes = [run_cell(cell, Job(tmp_path / name, [])) for name, cell in cells.items()]
    assert [outcome.status for outcome in outcomes] == ["passed", "NOT RUN", "FAILED"]
    assert [exit_status(outcomes[:count]) for count in (1, 2, 3)] == [0, 3, 1]
    for words in ("no-such-program is not on the PATH", "no room", "1 of 3 cells passed"):
        assert words in table(outcomes)


def test_an_environment_is_reused_only_if_finished_from_the_same_recipe(tmp_path):
    job, builds = Job(tmp_path, []), []

    def build(prefix):
        prefix.mkdir()
        builds.append(prefix)
        if len(builds) == 1:
            raise Failure("cut short")

    with pytest.raises(Failure):
        built_once(job, "env", "first", build)
    for recipe, count in (("first", 2), ("first", 2), ("second", 3)):
        built_once(job, "env", recipe, build)
        assert len(builds) == count


def test_a_cell_sees_neither_the_checkout_nor_the_callers_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "utils")
    monkeypatch.setenv("WARPLAB_GPU", "H100")
    assert {"PYTHONPATH", "WARPLAB_GPU"}.isdisjoint(Job(tmp_path, []).variables)


def test_a_library_is_held_at_its_lower_bound():
    held = Requirement(at_lower_bound("a[x]>=1.10,<2"))
    assert list(held.specifier.filter(["1.1", "1.10", "1.10.2", "1.11"])) == ["1.10", "1.10.2"]
    with pytest.raises(Failure, match="no lower bound"):
        at_lower_bound("a<2")


def test_colab_and_the_scripts_get_every_lab_by_default():
    assert default_labs("colab-t4-cuda13") == default_labs("scripts") == LABS
    assert 0 < len(default_labs("lowest")) < len(LABS) and not parse([]).labs


def test_choosing_cells_and_labs(capsys):
    assert parse([]).cells == list(CELLS) and parse(["--labs", "all"]).labs == LABS
    options = parse(["arm", "py3.12*", "--labs", "7", "00"])
    assert options.cells == ["py3.12-cuda12", "py3.12-cuda13", "arm"]
    assert options.labs == ["00_start_here", "07_coalescing"]
    for words, complaint in ((["mac"], "no cell mac"), (["--labs", "99"], "no lab 99")):
        with pytest.raises(SystemExit):
            parse(words)
        assert complaint in capsys.readouterr().err
