"""Run solutions in an environment's own kernel, and judge them as the course's tests do."""

import asyncio
import re
import signal
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from matrix.environments import Environment
from matrix.job import Job
from matrix.outcome import require
from warplab.course.summary import unmet_requirements

CELL_TIMEOUT_SECONDS = 1800
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class Run:
    lab: str
    notebook: NotebookNode
    error: str | None = None

    @property
    def summary(self) -> dict[str, Any] | None:
        outputs = (output for cell in self.notebook.cells for output in cell.get("outputs", []))
        records = (output.get("metadata", {}).get("warplab") for output in outputs)
        return next(filter(None, records), None)


def execute(environment: Environment, path: Path, **variables: str) -> Run:
    """From the first cell to the last in one kernel, as "Run all" does. Keeps the outputs."""
    job, notebook, started = environment.job, nbformat.read(path, 4), time.monotonic()
    manager = AsyncKernelManager()
    manager.kernel_spec.argv[0] = str(environment.python)
    client = NotebookClient(notebook, manager, timeout=CELL_TIMEOUT_SECONDS, startup_timeout=300)
    client.on_notebook_start = lambda **_: _let_signals_through()
    peaks, error = [0.0], None
    client.on_cell_executed = lambda **_: peaks.append(_peak_gigabytes(manager.provisioner.pid))
    with job.log.open("a") as log:
        kernel = {"env": environment.variables | variables, "cwd": path.parent}
        try:
            client.execute(**kernel, stdout=log, stderr=subprocess.STDOUT, cleanup_kc=True)
        except CellExecutionError as failure:
            error = _COLOURS.sub("", f"{failure.ename}: {failure.evalue}")[:400]
        except (CellTimeoutError, DeadKernelError) as failure:
            error = str(failure).splitlines()[0]
    (job.folder / "executed").mkdir(exist_ok=True)
    nbformat.write(notebook, job.folder / "executed" / path.name)
    run = Run(path.stem, notebook, error)
    cost = f"{time.monotonic() - started:.0f} s, {max(peaks):.1f} GB"
    job.say(f"{run.lab}, {cost}: {'; '.join(faults([run])) or 'ok'}")
    return run


def _let_signals_through() -> None:
    """nbclient would take Ctrl-C to stop its one kernel, and the next lab would then start."""
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().remove_signal_handler(number)


def _peak_gigabytes(process: int) -> float:
    """Of the kernel's memory, without that of any processes that it starts."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(peak[1]) * 1024 / 1e9 if peak else 0


def faults(runs: Iterable[Run]) -> list[str]:
    found, summaries = [], []
    for run in runs:
        if run.error or not run.summary:
            found.append(f"{run.lab}: {run.error or 'it ended with no summary'}")
        else:
            summaries.append(run.summary)
    # A rung is held against the one below only if no lab between the two was left out.
    for _, stretch in groupby(enumerate(summaries), lambda pair: int(pair[1]["lab"]) - pair[0]):
        found += unmet_requirements([summary for _, summary in stretch])
    return found


def judge(job: Job, runs: Iterable[Run]) -> None:
    in_order = sorted(runs, key=lambda run: run.lab)
    numbers = " ".join(run.lab[:2] for run in in_order)
    job.notes.append(f"labs run ({len(in_order)}): {numbers}")
    found = faults(in_order)
    require(not found, "\n".join(found))


def run_solutions(environment: Environment) -> None:
    """Those that the environment's own `warplab init` writes."""
    job = environment.job
    folder = job.fresh("labs")
    environment.run("warplab", "init", folder)
    judge(job, [execute(environment, folder / "solutions" / f"{lab}.ipynb") for lab in job.labs])
