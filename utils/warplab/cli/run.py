"""warplab run."""

import argparse
from itertools import takewhile
from pathlib import Path
from typing import Any

from warplab.runtime.frontends.cuda_program import run_cuda_program
from warplab.runtime.frontends.unmodified import run_program


def add_to(commands: Any) -> None:
    command = commands.add_parser(
        "run",
        help="run a Numba CUDA program on the emulator",
        usage="warplab run [--gpu GPU] (SCRIPT | -m MODULE) [ARGUMENT ...]",
    )
    command.add_argument("--gpu", help="a name such as A100, or a .toml file; by default a T4")
    command.add_argument("-m", dest="is_module", action="store_true", help="as in python -m")
    command.add_argument("program", nargs=argparse.REMAINDER, help="its name and its arguments")
    command.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise ValueError("name a script to run, or a module after -m")
    if sources := [*takewhile(lambda word: word.endswith((".cu", ".cpp", ".c")), program)]:
        run_cuda_program([*map(Path, sources)], [], program[len(sources) :], options.gpu)
    return run_program(program[0], program[1:], options.is_module, options.gpu)
