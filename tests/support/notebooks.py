"""Run notebooks for the tests. As a script, it rewrites the expected copies of labs NN, or all."""

import json
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
EXPECTED = ROOT / "tests/notebooks/expected"
LABS = [path.stem for path in sorted(ROOT.glob("solutions/[0-9]*.py"))]
SIZE = 4096

# Importing these takes each runner 3 s, so one process does it, and the runners are its forks.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["nbval.plugin", "papermill.cli"])
# Starting one polls the others, and would take an exit code from a thread that is reading it.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    output: str
    """stdout and stderr."""
    graded: dict[str, str | None]
    """The grader's status for the last check of each exercise. None where a real GPU was used."""


def assert_grader_says(status, outcome, name):
    """Of every gradable exercise of the lab."""
    from warplab.classroom.evidence.gradable import why_not_gradable
    from warplab.course.catalogue import COURSE

    gradable = {
        each.name for each in COURSE.labs[name[:2]].exercises.values() if not why_not_gradable(each)
    }
    assert set(outcome.graded) == gradable
    differing = {each: said for each, said in outcome.graded.items() if said not in (status, None)}
    assert not differing, f"The learner is told {status!r}, and the grader says {differing}."


def variables(backend="emulator"):
    environment = os.environ | {"WARPLAB_BACKEND": backend, "WARPLAB_GPU": ""}
    environment |= {"WARPLAB_PROGRESS": "off", "OMP_NUM_THREADS": "1"}
    # Or a lab's output would depend on whether its model is already on this machine.
    environment["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    return environment


def _become(words, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(ROOT)
    with open(log, "w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


def _run_module(*arguments, backend="emulator"):
    """As `python -m` would. A notebook that it starts has grader_agreement.py in it."""
    with tempfile.TemporaryDirectory() as folder:
        startup = Path(folder, "profile_default/startup")
        startup.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("grader_agreement.py"), startup)
        log, graded = Path(folder, "log.txt"), Path(folder, "graded.jsonl")
        graded.touch()
        ours = {"IPYTHONDIR": folder, "WARPLAB_TEST_GRADED": str(graded)}
        words = list(map(str, arguments))
        process = _FORKS.Process(target=_become, args=(words, variables(backend) | ours, log))
        with _ONE_AT_A_TIME:
            process.start()
        wait([process.sentinel])
        with _ONE_AT_A_TIME:
            process.join()
        statuses = dict(map(json.loads, graded.read_text().splitlines()))
        return Outcome(process.exitcode, log.read_text(errors="replace"), statuses)


def papermill(path, backend="emulator", **parameters):
    """The executed notebook, and the Outcome."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output.ipynb")
        flags = [word for pair in parameters.items() for word in ("-p", *pair)]
        outcome = _run_module("papermill", path, output, *flags, backend=backend)
        assert outcome.exit_code == 0, outcome.output[-3000:]
        return nbformat.read(output, 4), outcome


def run_solution(path):
    """Its summary, and the Outcome. A real GPU of the chosen name is used, if there is one."""
    from warplab.course.catalogue import COURSE
    from warplab.course.goal import GOAL_GPU

    chosen = os.environ.get("WARPLAB_GPU")
    if (lab := COURSE.labs.get(path.stem[:2])) and lab.goals:
        notebook, outcome = papermill(path, backend="", GPU=chosen or GOAL_GPU)
    else:
        notebook, outcome = papermill(path, backend="", GPU=chosen or "T4", SIZE=SIZE)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    (summary,) = (o.metadata.warplab for o in outputs if "warplab" in o.get("metadata", {}))
    return summary, outcome


def nbval(path):
    options = ["-c", ROOT / "pyproject.toml", "-p", "support.nbval_text", "--nbval"]
    options += ["--nbval-current-env", "--nbval-sanitize-with", EXPECTED.parent / "sanitize.cfg"]
    # conftest.py would import warplab, which only the notebook's kernel needs.
    return _run_module("pytest", "-q", "--noconftest", "--assert=plain", *options, path)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def as_expected(executed):
    """The code with its plain-text outputs alone, so that rewording a lesson changes nothing."""
    expected = nbformat.v4.new_notebook(metadata={"kernelspec": executed.metadata.kernelspec})
    # Cells have no ids in this version, so a new cell does not renumber the rest.
    expected.nbformat_minor = 4
    for cell in code_cells(executed):
        outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in outputs:
            if "data" in output:
                output.data, output.metadata = {"text/plain": output.data["text/plain"]}, {}
        kept = nbformat.v4.new_code_cell(cell.source, outputs=outputs)
        kept.execution_count = cell.execution_count
        del kept["id"]
        expected.cells.append(kept)
    return expected


def write_expected(name):
    executed, _ = papermill(ROOT / f"labs/{name}.ipynb")
    nbformat.write(as_expected(executed), EXPECTED / f"{name}.ipynb")


if __name__ == "__main__":
    chosen = [lab for lab in LABS if lab.startswith(tuple(sys.argv[1:]) or "")]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_expected, chosen))
