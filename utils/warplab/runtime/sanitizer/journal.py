"""The sanitizer's options, and the faults so far. Child processes share both.

The options travel in an environment variable, and name a folder. In it each distinct fault has a
file with its description, and another that grows by one byte each time that the fault occurs.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from warplab.definitions.judging import SANITIZER_VARIABLE, STRICT, sanitizer_set_to
from warplab.errors import KernelError


@dataclass(frozen=True)
class Options:
    keeps_going: bool = False
    accepted_places: tuple[str, ...] = ()
    folder: str = ""
    prints: bool = False
    """Whether a fault is printed when it first occurs."""


@dataclass
class Fault:
    """One entry of the report. The manual describes the fields."""

    kind: str
    kernel: str
    lines: list[dict[str, Any]]
    message: str
    ended: str | None = None
    accepted_by: list[str] = field(default_factory=list)
    test: str | None = None
    count: int = 1


def current_options() -> Options | None:
    """None while an exercise is checked, when not even a comment accepts a race."""
    return _parsed(os.environ.get(SANITIZER_VARIABLE, ""))


@lru_cache(maxsize=8)
def _parsed(text: str) -> Options | None:
    if text == STRICT:
        return None
    fields = json.loads(text or "{}")
    return Options(**fields | {"accepted_places": tuple(fields.get("accepted_places", ()))})


@contextmanager
def keeping_journal(keeps_going: bool, places: Sequence[str], prints: bool) -> Iterator[Options]:
    if isinstance(places, str):
        raise TypeError(f"the races to accept are a list, such as [{places!r}].")
    for place in places:
        if not re.fullmatch(r".+:[1-9][0-9]{0,8}", place):
            raise ValueError(
                f"a race to accept is given as FILE:LINE or KERNEL:LINE, not {place!r}"
            )
    outer, owner = current_options(), os.getpid()
    accepted = (*(outer.accepted_places if outer else ()), *places)
    options = Options(keeps_going, accepted, tempfile.mkdtemp(prefix="warplab-faults-"), prints)
    try:
        with sanitizer_set_to(json.dumps(asdict(options)) if outer else STRICT):
            yield options
    finally:
        if os.getpid() == owner:  # A forked child may leave this block too.
            shutil.rmtree(options.folder, ignore_errors=True)


def record(options: Options, fault: Fault) -> None:
    if not options.folder:
        return
    places = sorted((line["file"] or "", line["line"], line["text"]) for line in fault.lines)
    key = fault.kind, fault.kernel, places or fault.message, fault.accepted_by
    path = Path(options.folder, hashlib.sha256(repr(key).encode()).hexdigest())
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        fault.test = test.rpartition(" (")[0]
    try:
        with suppress(FileExistsError), path.with_suffix(".count").open("x"):
            path.with_suffix(".new").write_text(json.dumps([time.time_ns(), asdict(fault)]))
            path.with_suffix(".new").rename(path.with_suffix(".json"))
            if options.prints and not fault.accepted_by and fault.ended != "program":
                sys.stdout.flush()
                print(f"{fault.kind}: {fault.message}\n", file=sys.stderr, flush=True)
        with path.with_suffix(".count").open("ab") as count:
            count.write(b".")
    except OSError as error:
        # As when a process outlives the run that started it. The fault must not be lost.
        if not fault.accepted_by and fault.ended != "program":
            raise KernelError(f"{fault.message}\nIt cannot go in the report: {error}") from None


def record_error(error: KernelError, kernel: str = "", ended: str | None = "program") -> None:
    """For a fault whose lines only its message knows."""
    if options := current_options():
        message = Exception.__str__(error)
        quoted = dict.fromkeys(re.findall(r"(?m)^ .*?\bline (\d+) +(.*)", message))
        lines = [{"file": None, "line": int(number), "text": text} for number, text in quoted]
        record(options, Fault(type(error).__name__, kernel, lines, message, ended))


def carry_on_after(error: KernelError) -> None:
    """Raise a fault of the host's work, unless the run keeps going."""
    if not ((options := current_options()) and options.keeps_going):
        raise error
    record_error(error, ended=None)


def faults_in(options: Options) -> list[Fault]:
    """In the order in which they first occurred."""
    entries = [(json.loads(p.read_text()), p) for p in Path(options.folder).glob("*.json")]
    return [
        Fault(**fields | {"count": max(1, path.with_suffix(".count").stat().st_size)})
        for (_, fields), path in sorted(entries, key=lambda entry: entry[0][0])
    ]
