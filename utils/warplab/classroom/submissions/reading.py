"""Read each file that was handed in, and note whose it says it is."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.notebooks import NotebookError, read_notebook, salvage_student_id
from warplab.classroom.records import Notebook, Outcome
from warplab.classroom.submissions import programs
from warplab.classroom.submissions.files import File, FileError, Parts, walk
from warplab.classroom.submissions.names import (
    Owner,
    moodle_owner,
    names_the_work,
    owner_of,
    stem_of,
)
from warplab.classroom.submissions.other_handouts import why_from_another_handout
from warplab.classroom.variants.draw import normal_id

_MEANT_AS_WORK = re.compile(r".*\.(ipynb(\.\w+)?|zip)", re.IGNORECASE)
# Browsers and mail programs rename notebooks to these.
_MAY_BE_WORK = re.compile(r"[^.]*|.*\.(json|txt)", re.IGNORECASE)


@dataclass(frozen=True)
class HandIn:
    """One file, after reading."""

    origin: str
    """The path that the teacher named, in full."""
    source: str
    """The way to the file, from that path's last part on."""
    owner: Owner
    """As Canvas or Moodle has named it, or else by the name of the file or its folder."""
    typed_id: str | None = None
    notebook: Notebook | None = None
    """If it is of a lab that is set."""
    outcome: Outcome = "graded"
    problem: str = ""
    is_extra: bool = False
    """It was never meant as a notebook: a report, a picture."""
    run: int = 0
    """Files that a later run into the folder saw first have a higher number."""

    @property
    def parts(self) -> Parts:
        return tuple(self.source.split("/"))

    @property
    def is_source(self) -> bool:
        """Whether its notebook only stands for a .cu file or a header."""
        return self.notebook is not None and programs.is_source(self.notebook.name)

    @property
    def place(self) -> Parts:
        return (*Path(self.origin).parent.parts, *self.parts[:-1])

    @property
    def author(self) -> Owner | str:
        """Who it says it is from, before any roster is asked."""
        return self.owner if self.owner.system else normal_id(self.typed_id or self.owner.name)

    def in_conflict(self, cause: str) -> "HandIn":
        """It is not run, and its id leads to nobody."""
        if self.outcome != "graded":
            return replace(self, typed_id=None)
        return replace(self, typed_id=None, outcome="conflict", problem=f"{self.parts[-1]} {cause}")


def read_hand_ins(
    paths: Iterable[Path | str],
    assignment: Assignment,
    skip: Sequence[str] = (),
    leave_out: Iterable[Path] = (),
) -> list[HandIn]:
    """A bad file is a problem of its own, never an exception.

    `skip` has names or patterns of files to pass over, also inside archives. `leave_out` has
    files and folders that are the teacher's own, such as the one for the results.
    """
    named = {Path(path).resolve(): Path(path) for path in paths}
    for path in named.values():
        if not path.exists():
            raise ValueError(f"There is no file or folder {str(path)!r}.")
    passed_over = {*named, *(path.resolve() for path in leave_out)}
    files: list[HandIn] = []
    unused = set(skip)
    for path in named.values():
        found = []
        for file in walk(path, passed_over.__contains__):
            patterns = patterns_for(file.parts, skip)
            unused -= patterns
            if not patterns:
                found.append(read_file(path, file, assignment))
        files += _named_by_canvas_or_moodle(found)
    if unused:
        raise ValueError(f"No file to skip is called {min(unused)!r}.")
    if not files:
        raise ValueError(f"There is no submission in {', '.join(map(str, named.values()))}.")
    names = {each.file_name.lower() for each in programs.program_exercises(assignment)}
    return _with_extras_placed(_with_sources_placed(_named_by_folders(files, names | {"main.cu"})))


def patterns_for(parts: Parts, patterns: Iterable[str]) -> set[str]:
    """Those that name this file."""
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return {each for each in patterns for tail in tails if tail == each or fnmatchcase(tail, each)}


def read_file(path: Path, file: File, assignment: Assignment) -> HandIn:
    name = file.parts[-1]
    read = HandIn(os.path.abspath(path), "/".join(file.parts), Owner("", "", stem_of(name)))
    is_work = _MEANT_AS_WORK.fullmatch(name)
    advice = " On Colab, choose Download .ipynb." * name.lower().endswith(".py")
    extra = replace(
        read, outcome="unreadable", problem=f"{name} is not a notebook.{advice}", is_extra=True
    )
    if re.fullmatch(r".*\.(tar|t?gz|bz2|xz|7z|rar)", name, re.IGNORECASE):
        return replace(read, outcome="unreadable", problem=f"{name} is an archive, but no zip.")
    is_source = programs.is_source(name) and bool(programs.program_exercises(assignment))
    if not is_work and not is_source and not _MAY_BE_WORK.fullmatch(name):
        return extra
    try:
        data = file.read()
        if is_source:
            notebook = programs.read_source(name, data, assignment)
            is_header = not notebook.lab
            return replace(
                read, typed_id=notebook.student_id, notebook=notebook, is_extra=is_header
            )
        notebook = read_notebook(name, data, assignment.labs)
    except FileError as error:
        return replace(read, outcome=error.outcome, problem=f"{name} {error}.")
    except NotebookError as error:
        if not is_work:
            return replace(extra, problem=str(error)) if is_source else extra
        typed_id = salvage_student_id(data)
        return replace(read, typed_id=typed_id, outcome=error.outcome, problem=str(error))
    read = replace(read, typed_id=notebook.student_id)
    if notebook.lab not in assignment.labs:
        what = f"is lab {notebook.lab}" if notebook.lab else "checks no exercise"
        problem = f"{name} {what}, but the assignment is lab {', '.join(assignment.labs)}."
        return replace(read, outcome="wrong lab", problem=problem)
    if cause := why_from_another_handout(notebook, assignment):
        read = replace(read, outcome="refused", problem=f"{name} {cause}")
    return replace(read, notebook=notebook)


def _named_by_canvas_or_moodle(files: Sequence[HandIn]) -> list[HandIn]:
    """For the files of one path that the teacher named."""
    # The class's own archive may have a name that looks like a student's.
    is_class = len({owner_of(file.parts[1:]) for file in files} - {None}) > 1

    def owner(file: HandIn) -> Owner:
        around = next(filter(None, map(moodle_owner, Path(file.origin).parts)), None)
        return around or owner_of(file.parts[1:] if is_class else file.parts) or file.owner

    return [replace(file, owner=owner(file)) for file in files]


def _named_by_folders(files: Sequence[HandIn], set_names: Collection[str]) -> list[HandIn]:
    """Where several folders each hold a "07_coalescing.ipynb", they are named for the students."""

    sources = Counter(name for _, name in {(f.place, f.parts[-1]) for f in files if f.is_source})

    def is_nameless(file: HandIn) -> bool:
        is_usual = sources[file.parts[-1]] > 1 or file.parts[-1].lower() in set_names
        is_the_work = names_the_work(file.owner.name) or (file.is_source and is_usual)
        return not file.owner.system and not file.is_extra and is_the_work

    places = {file.place for file in files if is_nameless(file)}
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*places, strict=False))))

    def named(file: HandIn) -> HandIn:
        archives = [part for part in file.parts[1:-1] if part.lower().endswith(".zip")]
        around = file.place[depth:] if len(places) > 1 else archives
        name = re.sub(r"(?i)\.zip$", "", around[0]) if around else file.owner.name
        return replace(file, owner=Owner("", "", name))

    return [named(file) if is_nameless(file) else file for file in files]


def _with_sources_placed(files: Sequence[HandIn]) -> list[HandIn]:
    """A .cu file that only its folder names takes the id of the other work in that folder."""
    ids: dict[Parts, dict[Owner | str, HandIn]] = defaultdict(dict)
    for file in files:
        if file.typed_id or (file.notebook and not file.is_source):
            ids[file.place][file.author] = file

    def placed(file: HandIn) -> HandIn:
        is_named = file.typed_id or file.owner.system or file.owner.name == stem_of(file.parts[-1])
        if not file.is_source or is_named or len(ids[file.place]) != 1:
            return file
        (work,) = ids[file.place].values()
        return replace(file, owner=work.owner, typed_id=work.typed_id)

    return list(map(placed, files))


def _with_extras_placed(files: Sequence[HandIn]) -> list[HandIn]:
    """A picture or a report is the student's whose notebook's stem, folder or archive it has."""

    def places(file: HandIn, top: int) -> list[Parts]:
        own, outside = file.place, len(Path(file.origin).parent.parts)
        around = [own[:depth] for depth in range(len(own), outside + top - 1, -1)]
        return [(*own, stem_of(file.parts[-1])), *around]

    neighbours: dict[Parts, dict[Owner | str, HandIn]] = defaultdict(dict)
    for file in files:
        if not file.owner.system and not file.is_extra:
            for place in places(file, 1):
                neighbours[place][file.author] = file

    def placed(extra: HandIn) -> HandIn:
        for place in places(extra, 1 if extra.parts[0].lower().endswith(".zip") else 2):
            if len(neighbours[place]) == 1:
                (work,) = neighbours[place].values()
                return replace(extra, owner=work.owner, typed_id=work.typed_id)
        return extra

    return [placed(file) if file.is_extra and not file.owner.system else file for file in files]
