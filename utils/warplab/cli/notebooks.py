"""warplab notebooks."""

import argparse
from pathlib import Path
from typing import Any

from warplab.classroom.evidence import lab_checks
from warplab.course.notebooks import generate


def add_to(commands: Any) -> None:
    command = commands.add_parser("notebooks", help="generate the notebooks from solutions/*.py")
    command.add_argument("--root", type=Path, default=Path(), help="the checkout")
    command.set_defaults(run=_notebooks)


def _notebooks(options: argparse.Namespace) -> int:
    kept = generate.regenerate(options.root)
    lab_checks.rewrite(options.root)
    for path in kept:
        print(f"{path} holds somebody's work, so it was left alone. Rename it to get a new one.")
    return 1 if kept else 0
