"""warplab grade."""

import argparse
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

INTERRUPTED = 130


def _amount(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a number above 0, not {text!r}")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text)


def add_to(commands: Any) -> None:
    command = commands.add_parser("grade", help="grade a class's notebooks, without a GPU")
    add = command.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a notebook, a folder, or an LMS's zip")
    add("--out", type=Path, required=True, metavar="DIR", help="for the grades and the reports")
    add(
        "--skip", action="append", default=[], metavar="NAME", help="a file or pattern to pass over"
    )
    add(
        "--forget-earlier",
        action="store_true",
        help="drop the submissions that earlier runs graded into DIR",
    )
    add("--roster", type=Path, metavar="FILE", help="who is in the class; by default the gradebook")
    add("--marks", type=Path, metavar="FILE", help="manual marks and late penalties: CSV or .xlsx")

    what = command.add_mutually_exclusive_group(required=True)
    what.add_argument("--assignment", type=Path, metavar="TOML", help="the assignment's settings")
    what.add_argument(
        "--lab", action="append", metavar="NN", help="or a whole lab, at a point for each exercise"
    )
    add("--gpu", help="with --lab, the GPU to emulate; by default a T4")

    add = command.add_argument_group("running").add_argument
    add("--jobs", "-j", type=_count, metavar="N", help="at once; by default one for each core")
    add("--timeout", type=_amount, metavar="S", help="seconds for each notebook")
    add("--memory", type=_count, metavar="MB", help="for each notebook")
    add("--scheduler", metavar="ADDRESS", help="hand the jobs to this Dask cluster")
    add("--regrade", action="store_true", help="run what has not changed, too")
    add("--trusted", action="store_true", help="run unconfined if bubblewrap does not work")
    add("--require-sandbox", action="store_true", help="never run unconfined, whatever else is set")

    add = command.add_argument_group("a gradebook to fill in").add_argument
    add("--gradebook", type=Path, metavar="FILE", help="from Canvas or Moodle: CSV or .xlsx")
    add("--gradebook-column", metavar="NAME", help="if it is not the assignment's title")
    add("--gradebook-encoding", metavar="NAME", help="such as cp1250, if names come out wrong")
    add(
        "--gradebook-scale",
        action=argparse.BooleanOptionalAction,
        help="whether to scale the scores, if the column has other points",
    )
    add("--gradebook-max", type=_amount, metavar="N", help="the column's points, if not exported")
    command.set_defaults(run=_grade)


def _refuse_clashes(options: argparse.Namespace) -> None:
    if options.gpu and options.assignment:
        raise ValueError(f"{options.assignment} says which GPU. --gpu goes with --lab.")
    if options.require_sandbox and options.scheduler:
        raise ValueError(
            "--require-sandbox is about this machine, so it cannot go with --scheduler"
        )
    details = options.gradebook_column, options.gradebook_encoding, options.gradebook_max
    if (any(details) or options.gradebook_scale is not None) and not options.gradebook:
        raise ValueError("name the gradebook too, with --gradebook")


def _grade(options: argparse.Namespace) -> int:
    _refuse_clashes(options)
    from warplab.classroom.assignment import whole_labs
    from warplab.classroom.gradebook.layout import read_gradebook, read_roster, scaled
    from warplab.classroom.grading.run import Run, grade_class
    from warplab.classroom.settings.reading import load_assignment

    if options.assignment:
        assignment = load_assignment(options.assignment)
    else:
        assignment = whole_labs(options.lab, options.gpu)
    limits = replace(
        assignment.limits,
        seconds=options.timeout or assignment.limits.seconds,
        memory_mb=options.memory or assignment.limits.memory_mb,
    )
    gradebook = options.gradebook and read_gradebook(
        options.gradebook, assignment.title, options.gradebook_column, options.gradebook_encoding
    )
    scale = options.gradebook_scale, options.gradebook_max
    run = Run(
        options.paths,
        replace(assignment, limits=limits),
        options.out,
        settings=options.assignment,
        marks=options.marks,
        roster=options.roster and read_roster(options.roster),
        gradebook=gradebook and scaled(gradebook, assignment.max_score, *scale),
        skip=options.skip,
        jobs=options.jobs,
        scheduler=options.scheduler,
        regrade=options.regrade,
        forget_earlier=options.forget_earlier,
        require_sandbox=options.require_sandbox,
        trusted=options.trusted,
    )
    try:
        grade_class(run)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return INTERRUPTED
    return 0
