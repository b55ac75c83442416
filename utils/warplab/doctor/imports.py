"""Which libraries to try, and what it means when one does not import."""

import os
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.machinery import PathFinder

from warplab.course.catalogue import LARGE_LIBRARIES, labs_that_use
from warplab.display import on_colab
from warplab.doctor.findings import Finding, Status
from warplab.doctor.isolation import Outcome
from warplab.doctor.packages import NEW_COLAB_MACHINE, install, pip, version_of
from warplab.wording import plural

# Each after those that it imports, so that the first to fail is the one at fault.
CORE = (
    *("numpy", "llvmlite.binding", "numba", "cuda.bindings.nvrtc", "numba.cuda"),
    "warplab._public",
)
EVERY_LAB = ("scipy.special", "pandas", "matplotlib", "cupy")
_PROVIDERS = {"cuda": "cuda-bindings", "cupy": "cupy-cuda12x", "numba_cuda": "numba-cuda[cu12]"}


def shadowed_modules(folder: str = ".") -> list[Finding]:
    """A notebook imports from its own folder first."""
    names = dict.fromkeys(map(_package, (*CORE, *EVERY_LAB, *LARGE_LIBRARIES)))
    return [
        Finding(_severity(name), "Imports", f"{name}.py here hides the real {name}.", "Rename it.")
        for name in names
        if os.path.isfile(os.path.join(folder, f"{name}.py"))
    ]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _severity(package: str) -> Status:
    return "WARN" if package == "cupy" or package in LARGE_LIBRARIES else "FAIL"


def _who_needs(package: str) -> str:
    if labs := labs_that_use(package):
        return f"{plural(len(labs), 'lab')} {', '.join(labs)}"
    return "using a real GPU" if package == "cupy" else "labs throughout the course"


def core(outcomes: Sequence[Outcome]) -> list[Finding]:
    for outcome in outcomes:
        if outcome.error and outcome.step in CORE:
            return [_failure("FAIL", "Imports", outcome, "Kernels were not tried.")]
    return [Finding("ok", "Imports", "warplab, Numba and the CUDA bindings load.")]


def libraries(outcomes: Sequence[Outcome], known_errors: set[str]) -> list[Finding]:
    """One broken library breaks those that import it, and is reported once."""
    findings, seen, working, absent = [], set(known_errors), [], []
    for outcome in outcomes:
        name = _package(outcome.step)
        if not outcome.error:
            working.append(name)
        elif outcome.missing == name and not _owners(name):
            absent.append(name)
        elif outcome.error not in seen:
            seen.add(outcome.error)
            needs = f"It is needed for {_who_needs(name)}."
            needs += " Later libraries were not tried." * outcome.is_fatal
            findings.append(_failure(_severity(name), "Libraries", outcome, needs))
    if working:
        findings.insert(0, Finding("ok", "Libraries", f"These load: {', '.join(working)}."))
    return findings + ([_not_installed(absent)] if absent else [])


def _not_installed(names: Sequence[str]) -> Finding:
    described = [f"{n} (for {_who_needs(n)})" if _severity(n) == "WARN" else n for n in names]
    text = f"Not installed: {'; '.join(described)}."
    if on_colab() and set(names) <= set(LARGE_LIBRARIES):
        return Finding("note", "Libraries", f"{text} A lab's first cell installs what it needs.")
    status: Status = "FAIL" if "FAIL" in map(_severity, names) else "WARN"
    return install(status, "Libraries", text, [_PROVIDERS.get(name, name) for name in names])


def _owners(package: str) -> list[str]:
    """The distributions that say they installed it."""
    return list(dict.fromkeys(metadata.packages_distributions().get(package, [])))


def _failure(status: Status, topic: str, outcome: Outcome, consequence: str) -> Finding:
    module = _failing_module(outcome)
    text = f"import {outcome.step} failed: {outcome.error.rstrip('.')}. {consequence}"
    owners = _owners(module)
    spec = PathFinder.find_spec(module)
    origin = spec.origin if spec else None

    def finding(cure: str, command: str = "") -> Finding:
        return Finding(status, topic, text, cure, command, outcome.details)

    if module == "warplab":
        return finding("Mend any package named above. Failing that, please report this.")
    if outcome.missing and not owners:
        details = "" if outcome.missing == outcome.step else outcome.details
        return install(status, topic, text, [_PROVIDERS.get(module, module)], details)
    if origin and owners and not any(_holds(owner, origin) for owner in owners):
        return finding(f"{origin} hides the installed {module}. Rename it, or mend PYTHONPATH.")
    if on_colab():
        return finding(NEW_COLAB_MACHINE)
    if not owners:
        return finding(f"pip did not install {origin or module}. Remove it, or install it again.")
    pinned = [f"{owner}=={version_of(owner)}" for owner in owners]
    cure = "Mend any package named above. Failing that, its files may be damaged. Replace them:"
    if outcome.has_timed_out:
        cure = "On a slow disk, try again with a longer --timeout. Otherwise replace its files:"
    if any("+" in pin for pin in pinned):  # a build such as torch's +cpu, which PyPI lacks
        again = install(status, topic, text, owners).command
        return finding(cure, f"{pip('uninstall', '--yes', *owners)}\n{again}")
    return finding(cure, pip("install", "--force-reinstall", "--no-deps", *pinned))


def _failing_module(outcome: Outcome) -> str:
    """The top-level module that is missing, or else the one in which the error arose."""
    # numba-cuda takes the place of Numba's own numba.cuda, which lacks some of its modules.
    if outcome.missing.startswith("numba.cuda."):
        return "numba_cuda"
    if outcome.missing:
        return _package(outcome.missing)
    files = re.findall(r'File "(.+?)"', outcome.details)
    folders = sorted(map(os.path.abspath, sys.path), key=len, reverse=True)
    # A crash lists the innermost call first.
    for file in files if outcome.is_fatal else reversed(files):
        folder = next((each for each in folders if file.startswith(each + os.sep)), None)
        name = re.split(r"[/.]", file[len(folder) + 1 :])[0] if folder else ""
        if name and name not in sys.stdlib_module_names:
            return name
    return _package(outcome.step)


def _holds(distribution: str, path: str) -> bool:
    folder = os.path.abspath(str(metadata.distribution(distribution).locate_file("")))
    return os.path.abspath(path).startswith(folder + os.sep)
