"""`pytest --warplab` runs the tests' Numba CUDA kernels on the emulator.

pytest imports this in every project of the environment. So it lies outside the package, whose
import puts hooks into CuPy and Triton.
"""

import os
from contextlib import ExitStack
from typing import Any

import pytest

_SET_UP_LINE = pytest.StashKey[str]()
_SANITIZER = pytest.StashKey[tuple[ExitStack, Any]]()
"""What ends the sanitizer's run, and the report that is then complete."""
_KEEP_GOING: dict[str, Any] = {"action": "store_true", "dest": "warplab_keep_going"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warplab")
    group.addoption("--warplab", action="store_true", help="run CUDA kernels on the emulator")
    group.addoption("--warplab-gpu", metavar="GPU", help="the GPU to emulate; implies --warplab")
    group.addoption("--warplab-keep-going", help="carry on after a kernel's fault", **_KEEP_GOING)
    group.addoption(
        "--warplab-report", metavar="FILE.json", help="keep going, and write the faults"
    )
    group.addoption(
        "--warplab-accept-race", action="append", metavar="FILE:LINE", help="accept a known race"
    )


def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    options = early_config.known_args_namespace
    if _is_asked_for(options) and "--keep-going" in args:
        # Only now, because another project may have an option of this name.
        parser.getgroup("warplab").addoption("--keep-going", **_KEEP_GOING)
        options.warplab_keep_going = True
    # This early, because a conftest.py may import kernels that compile at once.
    _start(early_config, options)


def pytest_configure(config: pytest.Config) -> None:
    # Where a conftest.py names this plugin, the earlier hook has gone by.
    _start(config, config.option)


def _is_asked_for(options: object) -> bool:
    return any(value for name, value in vars(options).items() if name.split("_")[0] == "warplab")


def _start(config: pytest.Config, options: Any) -> None:
    if _SET_UP_LINE in config.stash or not _is_asked_for(options):
        return
    from warplab.definitions.judging import SANITIZER_VARIABLE
    from warplab.runtime.frontends.unmodified import emulating
    from warplab.runtime.sanitizer.report import reporting

    stack = ExitStack()
    config.add_cleanup(stack.close)
    try:
        config.stash[_SET_UP_LINE] = stack.enter_context(emulating(options.warplab_gpu))
        path, places = options.warplab_report, options.warplab_accept_race or ()
        keeps_going = bool(options.warplab_keep_going or path)
        # A worker of pytest-xdist adds to the report of the process that started it.
        is_worker = "PYTEST_XDIST_WORKER" in os.environ and SANITIZER_VARIABLE in os.environ
        if (keeps_going or places) and not is_worker:
            run = stack.enter_context(ExitStack())
            report = run.enter_context(reporting(keeps_going, places, path, prints=False))
            config.stash[_SANITIZER] = run, report
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"warplab: {error}") from None


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if _SANITIZER in session.config.stash:
        run, report = session.config.stash[_SANITIZER]
        report.is_complete = session.exitstatus == pytest.ExitCode.OK
        run.close()
        if report.faults and report.is_complete:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if _SANITIZER in config.stash:
        report = config.stash[_SANITIZER][1]
        terminalreporter.section("warplab", red=bool(report.faults))
        terminalreporter.write_line(report.summary(with_messages=True))


def pytest_report_header(config: pytest.Config) -> str | None:
    return config.stash.get(_SET_UP_LINE, None)
