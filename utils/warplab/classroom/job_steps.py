"""The program of a job's two processes: `python -c PROGRAM STEP ORDERS`."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from warplab.classroom.evidence.collecting import collect
from warplab.classroom.evidence.files import notes
from warplab.classroom.evidence.scoring import score
from warplab.classroom.records import Notebook
from warplab.classroom.records_json import as_json, assignment_from
from warplab.definitions.judging import SANITIZER_VARIABLE, STRICT
from warplab.machine import explained
from warplab.runtime.backend import start

# Looking for garbage among what the imports make would only slow them down.
PROGRAM = f"import gc; gc.disable(); from {__name__} import main; gc.freeze(); gc.enable(); main()"
FINISHED = 77
"""The exit status of a step that reached its end. A notebook that quits early gives 0."""
OUT_OF_MEMORY = 78
"""For a request so large that the machine refused it outright."""
MACHINE_ERROR = 79
"""For a full disk or the like. The last line that is printed names it."""


def _collect(orders: dict[str, Any]) -> None:
    notebook, assigned = Notebook(**orders["notebook"]), assignment_from(orders["assigned"])
    collect(notebook, assigned, Path(orders["evidence"]))


def _score(orders: dict[str, Any]) -> None:
    """The report is written a line at a time, so that a limit takes only what comes after it."""
    folder, assigned = Path(orders["evidence"]), assignment_from(orders["assigned"])
    start(assigned.gpu)
    with open(orders["report"], "w", buffering=1, encoding="utf-8") as report:
        print(as_json(notes(folder)), file=report)
        for name_and_mark in score(folder, assigned):
            print(as_json(name_and_mark), file=report)


def main() -> None:
    step, orders_file = sys.argv[1:]
    try:
        if step == "score":
            os.environ[SANITIZER_VARIABLE] = STRICT
        {"collect": _collect, "score": _score}[step](json.loads(Path(orders_file).read_bytes()))
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except OSError as error:
        print("\n" + " ".join(str(explained(error)).split()), flush=True)
        os._exit(MACHINE_ERROR)
    with suppress(Exception):
        sys.stdout.flush()
    # Threads that a notebook left running are not waited for.
    os._exit(FINISHED)
