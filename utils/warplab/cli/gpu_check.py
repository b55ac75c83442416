"""warplab gpu-check."""

import argparse
from pathlib import Path
from typing import Any

from warplab.course.gpu_check import gpu_check
from warplab.course.ladder import DEFAULT_SIZE
from warplab.course.notebooks.bundled import lab_sources


def add_to(commands: Any) -> None:
    command = commands.add_parser("gpu-check", help="compare a real GPU with the emulator")
    command.add_argument(
        "--solutions", type=Path, help="a folder of them; by default the course's own"
    )
    command.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    command.add_argument(
        "--size", type=int, default=DEFAULT_SIZE, help="for the comparison of times"
    )
    command.add_argument("--labs", nargs="+", default=[], metavar="NN", help="run only these")
    command.add_argument("--rehearse", action="store_true", help="take the steps without a GPU")
    command.set_defaults(run=_gpu_check)


def _gpu_check(options: argparse.Namespace) -> int:
    problems = gpu_check(
        options.solutions or lab_sources()[0].parent,
        options.report,
        options.size,
        options.rehearse,
        [lab.zfill(2) for lab in options.labs],
    )
    print(*problems, f"The report is in {options.report}.", sep="\n")
    return 1 if problems else 0
