"""Lookalikes of Colab's runtimes: its Python and its packages' versions, with no GPU or browser."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import nbformat

from matrix.environments import Environment, built_once, create_venv, from_conda_forge, interpreter
from matrix.job import Job
from matrix.notebooks import Run, execute, judge
from matrix.outcome import require

PYTHON = "3.13"
PINS = Path(__file__).with_name("pins")
# Colab's is 2.11.0+cpu. PyPI has no CPU build for x86-64, and conda-forge has no 2.11.
CPU_TORCH = "pytorch=2.10.0=cpu_generic*"
_COMPILE_BYTECODE = "import ipykernel.kernelapp, matplotlib.pyplot, numba, pandas, torch._dynamo"
_FETCHED = re.compile(r"(?:Downloading|Using cached) (\S+\.whl) \(([\d.]+) (kB|MB|GB)\)")


@dataclass(frozen=True)
class Runtime:
    cuda: int | None
    """None for the CPU runtime."""

    def __call__(self, job: Job) -> None:
        image = self._image(job)
        require("warplab" not in image.packages(), "the lookalike has warplab already")
        exported = job.fresh("exported")
        export = [sys.executable, "-m", "warplab", "colab", exported, "--solutions"]
        job.run(*export, variables=job.variables | {"PYTHONPATH": ":".join(sys.path)})

        # Notebooks with the same first cell install the same things, so they may share a machine.
        alike: dict[object, list[Path]] = {}
        for path in (exported / "solutions" / f"{lab}.ipynb" for lab in job.labs):
            first_cell = nbformat.read(path, 4).cells[0].source
            alike.setdefault(path if job.never_shares else first_cell, []).append(path)
        runs = []
        for first, *others in alike.values():
            machine = image.clone("machine")
            runs.append(_run_on_fresh_machine(machine, first))
            runs += [execute(machine, path) for path in others]
        job.notes.append("a lookalike, on the emulator")
        judge(job, runs)
        machine.note_versions(self.cuda)

    def _image(self, job: Job) -> Environment:
        files = [PINS / "colab.txt", *([PINS / f"colab-cuda{self.cuda}.txt"] if self.cuda else [])]
        pins = "".join(file.read_text() for file in files)
        if self.cuda:
            python, options = interpreter(job, PYTHON), []
        else:
            python = from_conda_forge(job, "torch", f"python={PYTHON}", CPU_TORCH).python
            options = ["--system-site-packages"]

        def build(prefix: Path) -> None:
            image = create_venv(job, prefix, python, *options)
            (wanted := job.folder / "wanted.txt").write_text(pins)
            # PyTorch 2.10 asks for an older one than Colab's.
            bindings = job.folder / "bindings.txt"
            bindings.write_text("".join(re.findall(r"(?m)^cuda-bindings==.*", pins)))
            image.link_in("--requirements", wanted, "--overrides", bindings)
            image.run("python", "-c", _COMPILE_BYTECODE)

        return built_once(job, "image", pins, build)


def _run_on_fresh_machine(machine: Environment, path: Path) -> Run:
    job, before = machine.job, machine.packages()
    (pip_log := job.folder / "pip.txt").write_text("")
    run = execute(machine, path, PIP_LOG=str(pip_log))
    after = machine.packages()
    if changes := changed_packages(before, after):
        return replace(run, error=f"the first cell changed {', '.join(changes)}")
    if "warplab" not in after:
        return replace(run, error=run.error or "the first cell did not install warplab")
    times = run.notebook.cells[0].metadata.execution
    start, end = (datetime.fromisoformat(times[f"iopub.status.{s}"]) for s in ("busy", "idle"))
    job.notes.append(
        f"lab {run.lab[:2]}'s first cell: {(end - start).total_seconds():.0f} s,"
        f" {megabytes_fetched(pip_log.read_text()):.0f} MB, {len(after) - len(before)} packages"
    )
    return run


def changed_packages(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    changes = [
        f"{name} from {version} to {after.get(name, 'nothing')}"
        for name, version in before.items()
        if after.get(name) != version
    ]
    # CuPy's builds have different names, and overwrite each other's files.
    builds = sorted(name for name in after if name.startswith("cupy"))
    return changes + [f"CuPy to both {' and '.join(builds)}"] * (len(builds) > 1)


def megabytes_fetched(pip_log: str) -> float:
    """With what pip's cache supplied, since a fresh machine has none."""
    scale = {"kB": 1e-3, "MB": 1, "GB": 1e3}
    sizes = {wheel: float(size) * scale[unit] for wheel, size, unit in _FETCHED.findall(pip_log)}
    return sum(sizes.values())
