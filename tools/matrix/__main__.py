"""The matrix's command line."""

import argparse
import fnmatch
import shutil
import sys
import tempfile
from pathlib import Path

from matrix.cells import CELLS, run_cell
from matrix.job import Job
from matrix.outcome import exit_status, table
from warplab.course.notebooks.bundled import lab_sources

LABS = {source.stem[:2]: source.stem for source in lab_sources()}
SAMPLE = {
    "02": "Numba and CuPy",
    "04": "fault reports",
    "12": "NVRTC and SASS",
    "23": "PyTorch and transformers",
    "24": "Triton",
    "27": "worker processes",
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m matrix",
        description="Install warplab in each way that learners do, and run the labs there.",
        epilog=f"The cells: {', '.join(CELLS)}.",
    )
    add = parser.add_argument
    add("cells", nargs="*", metavar="CELL", help="names, or patterns such as 'colab*'; all if none")
    sample = ", ".join(f"{lab} ({libraries})" for lab, libraries in SAMPLE.items())
    add(
        "--labs",
        nargs="+",
        metavar="NN",
        help=f"or all; by default all on Colab and as scripts, and elsewhere {sample}",
    )
    add(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep the environments, logs and executed notebooks here, and reuse those there",
    )
    add(
        "--fresh-machines",
        action="store_true",
        help="on Colab, a fresh machine for every lab, and not only for each different first cell",
    )
    options = parser.parse_args(arguments)
    patterns = options.cells or ["*"]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(CELLS, pattern)]:
        parser.error(f"there is no cell {unknown[0]}. There are: {', '.join(CELLS)}")
    options.cells = [name for name in CELLS if any(fnmatch.fnmatch(name, p) for p in patterns)]
    numbers = set(LABS) if options.labs == ["all"] else {n.zfill(2) for n in options.labs or ()}
    if unknown := sorted(numbers - set(LABS)):
        parser.error(f"there is no lab {unknown[0]}. Give numbers up to {max(LABS)}, or all")
    options.labs = [LABS[number] for number in sorted(numbers)]
    if options.keep and options.keep.expanduser().is_file():
        parser.error(f"{options.keep} is not a folder")
    return options


def default_labs(cell: str) -> list[str]:
    is_whole = cell.startswith("colab") or cell == "scripts"
    return [name for number, name in LABS.items() if is_whole or number in SAMPLE]


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    folder = Path(options.keep or tempfile.mkdtemp(prefix="warplab-matrix-")).expanduser().resolve()
    outcomes = []
    for name in options.cells:
        job = Job(folder / name, options.labs or default_labs(name), options.fresh_machines)
        outcomes.append(run_cell(CELLS[name], job))
        job.say(outcomes[-1].status)
    print(f"\n{table(outcomes)}")
    if exit_status(outcomes) == 1 or options.keep:
        print(f"The environments and logs are in {folder}.")
    else:
        shutil.rmtree(folder)
    return exit_status(outcomes)


if __name__ == "__main__":
    sys.exit(main())
