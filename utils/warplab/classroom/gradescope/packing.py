"""The zip that a teacher uploads to Gradescope."""

import json
import sys
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.classroom.assignment import Assignment
from warplab.classroom.gradescope import scripts
from warplab.classroom.gradescope.results import unfinished
from warplab.classroom.grading.reference_submission import reference_submission
from warplab.classroom.records_json import as_json
from warplab.colab.notebook import large_libraries
from warplab.colab.wheel import files_without_answers, make_wheel, zipped
from warplab.course.catalogue import LARGE_LIBRARIES, NVCC
from warplab_setup import NVCC_WHEELS

FORMAT_VERSION = 1
DEFAULT_MINUTES = 10
SETTINGS_FOLDER, SOLUTIONS_FILE = "assignment", "solutions.json"
_COMMENT = f"warplab autograder, format {FORMAT_VERSION}".encode()
# What a verdict or a predicted time can depend on.
_PINNED = ("numba", "llvmlite", "numpy", "scipy", "cuda", "cupy", "nvidia", *LARGE_LIBRARIES)


def _libraries(assignment: Assignment) -> set[str]:
    own_code = "\n".join(assignment.files.values())
    return {name for lab in assignment.labs for name in large_libraries(lab, own_code)}


def needs_pytorch(assignment: Assignment) -> bool:
    return bool(_libraries(assignment) - {NVCC})


def _requirements(assignment: Assignment, wheel: str) -> Iterator[str]:
    yield f"./{wheel}"
    # Notebooks are written for it, and may import it.
    yield "ipython"
    if needs_pytorch(assignment):
        for line in metadata.requires("warplab") or []:
            requirement = line.partition(";")[0].strip()
            if requirement.startswith(LARGE_LIBRARIES):
                yield requirement


def _constraints() -> list[str]:
    """The teacher's own versions, so that Gradescope's scores are those of `warplab grade`."""
    names = {found.name for found in metadata.distributions() if found.name}
    pinned = [name for name in names if name.lower().startswith(_PINNED)]
    return sorted(f"{name}=={metadata.version(name).partition('+')[0]}" for name in pinned)


def _is_autograder(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment.startswith(b"warplab autograder")


def write_autograder(assignment: Assignment, path: Path, minutes: int | None = None) -> None:
    """It holds the seed and the solutions. `minutes` is the timeout that is set on Gradescope."""
    minutes = DEFAULT_MINUTES if minutes is None else minutes
    if not assignment.files:
        raise ValueError("An autograder needs an assignment that was read from a settings file.")
    if minutes < DEFAULT_MINUTES:
        raise ValueError(f"An autograder needs at least {DEFAULT_MINUTES} minutes, not {minutes}.")
    if path.exists() and not _is_autograder(path):
        raise ValueError(f"{path} is not an autograder that warplab wrote. Move it away first.")
    wheel, wheel_bytes = make_wheel(files_without_answers())
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    files: dict[str, str | bytes] = {
        "setup.sh": scripts.SETUP,
        "run_autograder": scripts.RUN,
        "autograder.env": f"PYTHON_VERSION={python}\nMINUTES={minutes:d}\n",
        "requirements.txt": "\n".join([*_requirements(assignment, wheel), ""]),
        "constraints.txt": "\n".join([*_constraints(), ""]),
        wheel: wheel_bytes,
        "unfinished.json": json.dumps(unfinished(assignment)),
        SOLUTIONS_FILE: as_json(reference_submission(assignment)),
        **{f"{SETTINGS_FOLDER}/{name}": text for name, text in assignment.files.items()},
    }
    if NVCC in _libraries(assignment):
        files["nvcc.txt"] = "\n".join([*NVCC_WHEELS, ""])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, zipped(files, executables=("setup.sh", "run_autograder"), comment=_COMMENT))
