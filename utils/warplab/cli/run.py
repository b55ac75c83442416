"""warplab run. Numba is imported late, so that nvcc can work in the meantime."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import warplab
from warplab.compiler.programs import command_line
from warplab.runtime.frontends import cuda_program
from warplab.runtime.sanitizer.entry_points import supervise

_USAGE = """\
warplab run [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]
       warplab run [OPTION ...] [NVCC FLAG ...] SOURCE.cu ... [--] [ARGUMENT ...]"""


def add_to(commands: Any) -> None:
    summary = "run a CUDA program, in Python or C++, on the emulator"
    command = commands.add_parser("run", help=summary, usage=_USAGE)
    _add_options(command)
    command.add_argument("program", nargs=argparse.REMAINDER, help="its name and its arguments")
    command.set_defaults(run=_run)


def _add_options(command: argparse.ArgumentParser) -> None:
    """Each takes one value or none, which `arranged` relies on."""
    command.add_argument("--gpu", help="a name such as A100, or a .toml file; by default a T4")
    command.add_argument(
        "--real-gpu", action="store_true", help="build a C++ program for your GPU, and run it there"
    )
    command.add_argument(
        "--profile", action="store_true", help="print each kernel's predicted profile at the end"
    )
    command.add_argument(
        "--sample",
        action="store_true",
        help="profile, and run only a few blocks of a large launch: times, but no real results",
    )
    command.add_argument(
        "--keep-going",
        action="store_true",
        help="report each fault once, carry on, and exit with 1",
    )
    command.add_argument("--report", metavar="FILE.json", help="keep going, and write the faults")
    command.add_argument(
        "--accept-race",
        action="append",
        default=[],
        metavar="FILE:LINE",
        help="accept a known race",
    )
    command.add_argument("-m", dest="is_module", action="store_true", help="as in python -m")


def arranged(words: Sequence[str]) -> list[str]:
    """warplab's options first, and then a `--`, because argparse would refuse nvcc's flags."""
    _add_options(parser := argparse.ArgumentParser())
    ours, others, rest = [], [], list(words)
    while rest and rest[0] not in ("-m", "--"):
        name, equals, _ = rest[0].partition("=")
        if action := parser._option_string_actions.get(name):
            count = 1 + (action.nargs != 0 and not equals)
            ours += rest[:count]
        elif flag := command_line.read_flag(rest):
            others += rest[: (count := flag[2])]
        elif rest[0].endswith(command_line.SOURCE_SUFFIXES) and "--" in rest:
            others += rest[: (count := 1)]
        else:
            break
        del rest[:count]
    if not others and not _is_cpp(rest):
        return list(words)
    late = {word.partition("=")[0] for word in rest if word.startswith("--") and "--" not in rest}
    for name in sorted(late & set(parser._option_string_actions) - {"--help"}):
        note = f"{name} follows the source, so the program gets it. warplab's options go first."
        print(f"warplab: {note}", file=sys.stderr)
    return [*ours, "--", *others, *rest]


def _is_cpp(program: Sequence[str]) -> bool:
    """Whether a source comes before anything that could be a script."""
    names = (word for word in program if word.endswith((*command_line.SOURCE_SUFFIXES, ".py")))
    first = next(names, ".py")
    return not first.endswith(".py") and (
        program[0] == first or (program[0].startswith("-") and program[0] not in ("-m", "--"))
    )


def _run(options: argparse.Namespace) -> int:
    program = options.program[options.program[:1] == ["--"] :]
    if not program:
        raise ValueError("name a script to run, or a module after -m")
    keeps_going = bool(options.keep_going or options.report)
    if keeps_going or options.accept_race:
        if options.real_gpu:
            raise ValueError("only the emulator finds faults. On a GPU, use compute-sanitizer")
        if (status := supervise(keeps_going, options.accept_race, options.report)) is not None:
            return status
    if not options.is_module and (_is_cpp(program) or command_line.read_flag(program)):
        return _run_cpp(command_line.parse(program), options)
    if options.real_gpu:
        raise ValueError(f"--real-gpu is for C++. For Python, use: {sys.executable} {program[0]}")
    return _run_python(program, options)


def _run_cpp(command: command_line.CommandLine, options: argparse.Namespace) -> int:
    if options.real_gpu:
        if options.gpu:
            raise ValueError("--gpu chooses a GPU to emulate, so it cannot go with --real-gpu")
        if options.profile or options.sample:
            raise ValueError("--profile and --sample are the emulator's. On a GPU, use ncu")
        cuda_program.run_on_gpu(command)
    cuda_program.run_on_emulator(command, options.gpu, options.profile, options.sample)


def _run_python(program: Sequence[str], options: argparse.Namespace) -> int:
    # Not _load itself, whose names in the package show that the program has used warplab.
    try:
        import_module("warplab._public")
    except Exception:
        warplab._load()  # which explains the error
    from warplab.runtime.frontends.unmodified import run_program
    from warplab.runtime.program_launches.runner import ProgramRunner

    runner = ProgramRunner(options.profile, options.sample)
    runner.install()
    try:
        status = run_program(program[0], program[1:], options.is_module, options.gpu)
    except SystemExit as stop:
        if stop.code:
            runner.finish(1)
            raise
        status = 0
    return runner.finish(status)
