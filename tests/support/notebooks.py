"""Run notebooks for the tests. As a script, it rewrites the expected copies of labs NN, or all."""

import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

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


def two_at_a_time(run, items):
    """The later labs take longer, so they start first."""
    with ThreadPoolExecutor(2) as pool:
        runs = {item: pool.submit(run, item) for item in reversed(items)}
    return {item: runs[item].result() for item in items}


@contextmanager
def graded_checks():
    """Notebooks that run meanwhile are judged as a grader would. Gives each exercise's score."""
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        startup, log = Path(folder, "profile_default/startup"), Path(folder, "scores.txt")
        startup.mkdir(parents=True)
        shutil.copy(ROOT / "tests/support/graded_checks.py", startup)
        log.touch()
        with patch.dict(os.environ, IPYTHONDIR=folder, WARPLAB_TEST_SCORES=str(log)):
            yield scores
        rows = map(str.split, log.read_text().splitlines())
        scores.update((name, float(score)) for name, score in rows)


def gradable_exercises():
    from warplab.classroom.evidence import why_not_gradable
    from warplab.course.catalogue import EXERCISES

    return [name for name, exercise in EXERCISES.items() if not why_not_gradable(exercise)]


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
    """As `python -m` would, but with stderr in stdout."""
    words = list(map(str, arguments))
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        process = _FORKS.Process(target=_become, args=(words, variables(backend), log.name))
        with _ONE_AT_A_TIME:
            process.start()
        wait([process.sentinel])
        with _ONE_AT_A_TIME:
            process.join()
        return subprocess.CompletedProcess(words, process.exitcode, log.read())


def papermill(path, backend="emulator", **parameters):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output.ipynb")
        flags = [word for pair in parameters.items() for word in ("-p", *pair)]
        run = _run_module("papermill", path, output, *flags, backend=backend)
        assert run.returncode == 0, run.stdout[-3000:]
        return nbformat.read(output, 4)


def summary_of(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    (summary,) = (o.metadata.warplab for o in outputs if "warplab" in o.get("metadata", {}))
    return summary


def run_solution(path):
    """Its summary. With no backend named, a real GPU of the chosen name is used."""
    from warplab.course.catalogue import GOALS
    from warplab.course.goal import GOAL_GPU

    chosen = os.environ.get("WARPLAB_GPU")
    if GOALS.get(path.stem[:2]):
        return summary_of(papermill(path, backend="", GPU=chosen or GOAL_GPU))
    return summary_of(papermill(path, backend="", GPU=chosen or "T4", SIZE=SIZE))


def nbval(path):
    options = [
        "-c",
        ROOT / "pyproject.toml",
        "-p",
        "support.nbval_text",
        "--nbval",
        "--nbval-current-env",
    ]
    options += ["--nbval-sanitize-with", ROOT / "tests/notebooks/sanitize.cfg"]
    # conftest.py would import warplab, which only the notebook's kernel needs.
    return _run_module("pytest", "-q", "--noconftest", "--assert=plain", *options, path)


def write_expected(name):
    """The lab with its plain-text outputs, which say all that its pictures and HTML do."""
    lab = nbformat.read(ROOT / f"labs/{name}.ipynb", 4)
    for cell, executed in zip(lab.cells, papermill(ROOT / f"labs/{name}.ipynb").cells, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = executed.execution_count
            cell.outputs = [output for output in executed.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                if "data" in output:
                    output.data, output.metadata = {"text/plain": output.data["text/plain"]}, {}
    nbformat.write(lab, EXPECTED / f"{name}.ipynb")


if __name__ == "__main__":
    chosen = [lab for lab in LABS if lab.startswith(tuple(sys.argv[1:]) or "")]
    # As in the tests, since a grader numbers C++ lines from the start of the kernel's source.
    with graded_checks():
        two_at_a_time(write_expected, chosen)
