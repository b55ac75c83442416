"""Whether a notebook would run the Python that was examined."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from warplab.display import in_notebook, on_colab
from warplab.doctor.findings import Finding
from warplab.doctor.packages import install, installed


def judge_kernel(specification: Path, executable: str) -> Finding:
    cure = "Point it at this one:"
    command = f"{executable} -m ipykernel install --user"
    if specification.is_relative_to(Path(executable).parents[1]):
        command = command.replace("--user", "--sys-prefix")
    try:
        program = str(json.loads(specification.read_bytes())["argv"][0])
    except (OSError, ValueError, LookupError, TypeError):
        text = f"{specification} does not say which Python to run."
        return Finding("WARN", "Jupyter", text, cure, command)
    # Jupyter puts its own Python for a bare name. The programs themselves cannot be compared,
    # since those of all virtual environments are links to one file.
    folder = os.path.dirname(program)
    if not folder or os.path.realpath(folder) == os.path.realpath(os.path.dirname(executable)):
        return Finding("ok", "Jupyter", "The kernel python3 runs this Python.")
    text = f"The kernel python3 runs another Python, {program}, as {specification} says."
    return Finding("WARN", "Jupyter", text, cure, command)


def kernel() -> list[Finding]:
    if in_notebook():
        return _this_notebook()
    if on_colab():
        return []
    if not find_spec("jupyterlab"):
        text = "JupyterLab is not installed, so `warplab lab` cannot open the labs."
        return [install("WARN", "Jupyter", text, ["jupyterlab"])]
    from jupyter_core.paths import jupyter_path

    candidates = (Path(folder, "python3/kernel.json") for folder in jupyter_path("kernels"))
    if specification := next(filter(os.path.exists, candidates), None):
        return [judge_kernel(specification, sys.executable)]
    return [Finding("ok", "Jupyter", "No kernel is registered, so Jupyter runs this Python.")]


def _this_notebook() -> list[Finding]:
    from warplab.runtime import backend

    present = installed()
    for name in ("numpy", "numba", "pandas", "matplotlib", "scipy"):
        loaded = getattr(sys.modules.get(name), "__version__", None)
        if loaded and loaded != present.get(name, loaded):
            text = f"This notebook loaded {name} {loaded}, and {present[name]} is now installed."
            return [Finding("WARN", "Notebook", text, "Restart the kernel.")]
    if not (session := backend.in_use()):
        return [Finding("note", "Notebook", "It has not called wl.setup() yet.")]
    using = "emulates the" if session.is_emulated else "uses your"
    text = f"It {using} {session.gpu.name}. The rows below are from a fresh process."
    return [Finding("note", "Notebook", text)]
