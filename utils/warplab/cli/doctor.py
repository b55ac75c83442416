"""warplab doctor."""

import argparse
from typing import Any

from warplab.doctor.run import STEP_SECONDS, print_report


def add_to(commands: Any) -> None:
    command = commands.add_parser(
        "doctor",
        help="find what is wrong with the set-up, and how to mend it",
        description="Try the set-up, and print a report to paste into a bug report. It changes"
        " nothing. The exit status is 0 if the course can run, and 1 if it cannot.",
    )
    command.add_argument(
        "--timeout",
        type=float,
        default=STEP_SECONDS,
        metavar="S",
        help="the seconds after which a step counts as hung; by default %(default)s",
    )
    command.set_defaults(run=_doctor)


def _doctor(options: argparse.Namespace) -> int:
    return 0 if print_report(options.timeout) else 1
