"""The warplab command. Each module here adds its subcommands in `add_to`."""

import argparse
import os
import pkgutil
import signal
import sys
from importlib import import_module

import warplab
from warplab.doctor.packages import version_of
from warplab.errors import KernelError
from warplab.machine import explained

_HEADINGS = {
    "learning": ("init", "lab", "doctor", "ladder", "colab", "check-handin", "run"),
    "teaching": ("assign", "grade"),
}
_OTHERS = "maintaining the course"
_BEGIN = """\
To begin, `warplab init` writes the labs and `warplab lab` opens them.
`warplab COMMAND --help` says more about each."""


def _parser(only: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="warplab",
        usage="warplab [--version] COMMAND ...",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=_BEGIN,
    )
    version = f"warplab {version_of('warplab') or '(not installed)'}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(prog="warplab", metavar="COMMAND", help=argparse.SUPPRESS)
    for name in [only] if only else [module.name for module in pkgutil.iter_modules(__path__)]:
        import_module(f"{__name__}.{name}").add_to(commands)
    listing = _listing({choice.dest: choice.help or "" for choice in commands._choices_actions})
    parser.description = f"A GPU performance course that runs with or without a GPU.\n\n{listing}"
    return parser


def _listing(summaries: dict[str, str]) -> str:
    """argparse cannot put subcommands under headings."""
    placed = [name for names in _HEADINGS.values() for name in names]
    groups = _HEADINGS | {_OTHERS: tuple(name for name in summaries if name not in placed)}
    return "\n\n".join(
        "\n".join([f"{heading}:", *(f"  {n:14}{summaries[n]}" for n in names if n in summaries)])
        for heading, names in groups.items()
    )


def _run(arguments: list[str]) -> int:
    # These two have to work where the libraries that the others import are broken.
    if arguments[:1] in (["doctor"], ["--version"]):
        parser = _parser(only="doctor")
    elif arguments[:1] == ["run"]:
        # It loads the libraries itself, while nvcc works.
        parser = _parser(only="run")
        arguments = ["run", *import_module(f"{__name__}.run").arranged(arguments[1:])]
    else:
        warplab._load()
        parser = _parser()
    options = parser.parse_args(arguments)
    if "run" not in options:
        parser.print_help()
        return 0
    return int(options.run(options))


def main(arguments: list[str] | None = None) -> int:
    try:
        try:
            return _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            _flush()
    except KeyboardInterrupt:
        print("\nwarplab: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return 141  # as if SIGPIPE had ended it
    except ImportError as error:
        cause = error.__cause__ or error
        print(f"warplab: cannot start: {type(cause).__name__}: {cause}", file=sys.stderr)
        print("`warplab doctor` finds the cause and the cure.", file=sys.stderr)
        return 2
    except (KernelError, ValueError, OSError) as error:
        print(f"warplab: {_in_words(error)}", file=sys.stderr)
        return 2


def _flush() -> None:
    try:
        if sys.stdout:  # None if it was closed from the start
            sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        _discard_output()
        raise explained(error, "write its output") from None


def _discard_output() -> None:
    # Python flushes once more as it exits.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno:
        return str(explained(error)).removeprefix("warplab ")
    return str(error)
