"""Hold the course against a real GPU, with no Jupyter and no network, and write one report."""

import datetime
import json
import os
import platform
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from warplab.compiler.toolkit import versions
from warplab.course.kernel_exercise import run_problem
from warplab.course.ladder import ladder, matrices, rungs_for
from warplab.course.language_models import MODELS, stored_model
from warplab.course.summary import NOT_TRIED, unmet_requirements
from warplab.model.timing import significant
from warplab.runtime.backend import current, start
from warplab.runtime.recording import Replay, record
from warplab.runtime.timing.profiling import profile

SOLUTION_SECONDS = 300
_RUN_SOLUTION = (
    "import json, pathlib, runpy, sys;"
    "summary = runpy.run_path(sys.argv[1], run_name='__main__')['summary'];"
    "pathlib.Path(sys.argv[2]).write_text(json.dumps(summary.as_dict()))"
)

Section = tuple[list[str], list[str]]
"""Lines of Markdown, and the problems found."""


def gpu_check(
    solutions: Path, report: Path, size: int, rehearse: bool = False, labs: Sequence[str] = ()
) -> list[str]:
    """Gives the problems found. A rehearsal takes the same steps on the emulator alone.

    With `labs`, only the solutions with those numbers are run.
    """
    greeting = start(backend="emulator" if rehearse else "gpu")
    lines, problems = ["# GPU check", "", greeting, "", _environment(), ""], []
    sections: dict[str, Callable[[], Section]] = {
        "Results against the emulator's": _compare_results,
        "Times against predictions": lambda: _compare_times(size),
        "Solutions, run as scripts": lambda: _run_solutions(solutions, labs),
    }
    if rehearse:
        lines += ["**A rehearsal: no GPU was used, and nothing here is a measurement.**", ""]
    elif current().is_emulated:
        sections, problems = {}, ["No GPU works here, so nothing was checked."]
    for title, run in sections.items():
        print(f"{title}...", flush=True)
        try:
            body, found = run()
        except Exception:
            body, found = ["```", traceback.format_exc(), "```"], [f"{title}: it crashed."]
        lines += [f"## {title}", "", *body, ""]
        problems += found
    lines += ["## Problems", "", *([f"- {problem}" for problem in problems] or ["None."])]
    report.write_text("\n".join(lines) + "\n", "utf-8")
    return problems


def _environment() -> str:
    installed = {d.name.lower(): d.version for d in metadata.distributions() if d.name}
    wanted = ("numba", "numba-cuda", "numpy", "cupy-cuda12x", "cupy-cuda13x", "torch")
    facts = [f"{name} {installed[name]}" for name in wanted if name in installed]
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        driver = subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        driver = "not found"
    return (
        f"{datetime.date.today()}. GPU and driver: {driver}. Python {platform.python_version()},"
        f" NVRTC {'.'.join(map(str, versions()[0]))}, {', '.join(facts)}."
    )


def _table(header: list[str], rows: list[list[object]]) -> list[str]:
    lines: list[list[Any]] = [header, ["---"] * len(header), *rows]
    return [f"| {' | '.join(map(str, line))} |" for line in lines]


def _compare_results() -> Section:
    rows: list[list[object]] = []
    problems = []
    for rung in rungs_for(current().gpu):
        problem = rung.small_problem
        inputs = problem.random_inputs(0)
        recording = record(rung.matmul, [*problem.inputs, problem.output])
        emulated, _ = Replay(recording, inputs, counts=False).result(problem.output)
        result = run_problem(rung.matmul, problem, inputs)
        agrees = bool((problem.errors(result, inputs) <= 1).all())
        agrees &= bool((problem.errors(emulated, inputs) <= 1).all())
        identical, apart = np.mean(result == emulated), np.abs(result - emulated).max()
        rows.append([rung.name, problem, f"{identical:.1%}", f"{apart:.2g}", agrees])
        problems += [] if agrees else [f"{rung.name} gives a wrong result."]
    return _table(
        ["rung", "inputs", "identical", "largest difference", "both right"], rows
    ), problems


def _compare_times(size: int) -> Section:
    timed, rows = ladder(size=size, fresh=True), list[list[object]]()
    for rung, result in zip(rungs_for(current().gpu), timed.results, strict=True):
        predicted = profile(rung.matmul, *matrices(size, rung.dtype), sample=True).predicted
        ratio = significant(predicted.seconds / result.timing.seconds, 2)
        rows.append([rung.name, result.timing.duration, predicted.duration, ratio, predicted.bound])
    header = ["rung", timed.kind, "predicted", f"predicted / {timed.kind}", "predicted limit"]
    return ["```", repr(timed), "```", "", *_table(header, rows)], []


def _ran(script: Path, summary: dict[str, Any]) -> list[str]:
    timing = ""
    if rung := summary.get("rung"):
        timing = f": {rung['seconds']:.3g} s {rung['kind']} at {rung['size']}³ ({rung['gpu']})"
    goals = [
        "  - {name} {status}: {result:.3g} against {baseline:.3g} {unit}, {source}.".format(
            name=name, **goal
        )
        for name, goal in summary.get("goals", {}).items()
        if "result" in goal
    ]
    return [f"- {script.name} ran{timing}.", *goals]


def _drop_goals_without_models(summary: dict[str, Any]) -> list[str]:
    """Takes out the goals that were not tried, if a model that they may need is not here."""
    goals = summary.get("goals", {})
    untried = [name for name, goal in goals.items() if goal["status"] == NOT_TRIED]
    with suppress(ImportError):
        if not untried or all(map(stored_model, MODELS)):
            return []
    summary["goals"] = {name: goal for name, goal in goals.items() if name not in untried}
    return [f"  - Not tried, and a language model is missing: {', '.join(untried)}."]


def _run_solutions(folder: Path, labs: Sequence[str]) -> Section:
    summaries: list[dict[str, Any]] = []
    lines, problems = [], []
    scripts = sorted(path for lab in labs or ["[0-9]*"] for path in folder.glob(f"{lab}_*.py"))
    environment = os.environ | {"WARPLAB_BACKEND": current().backend}
    for script in scripts:
        with tempfile.NamedTemporaryFile() as result:
            command = [sys.executable, "-c", _RUN_SOLUTION, str(script), result.name]
            try:
                subprocess.run(
                    command,
                    capture_output=True,
                    check=True,
                    timeout=SOLUTION_SECONDS,
                    env=environment,
                )
            except subprocess.SubprocessError as error:
                output = (getattr(error, "stderr", None) or b"").decode(errors="replace")
                lines += [f"- {script.name} did not finish:", "```", output[-3000:], "```"]
                problems.append(f"{script.name} did not finish.")
                continue
            summaries.append(json.loads(Path(result.name).read_text()))
        lines += _ran(script, summaries[-1]) + _drop_goals_without_models(summaries[-1])
    if not scripts:
        problems.append(f"There are no solutions in {folder}.")
    elif not current().is_emulated:
        # A lab whose rung this GPU cannot run is meant to use the emulator.
        runnable = {rung.name for rung in rungs_for(current().gpu)}
        problems += [
            f"The solution for {timed['name']} fell back to the emulator."
            for timed in (summary["rung"] for summary in summaries if "rung" in summary)
            if timed["kind"] == "predicted" and timed["name"] in runnable
        ]
    return lines, problems + unmet_requirements(summaries)
