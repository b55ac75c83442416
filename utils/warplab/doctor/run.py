"""Run every probe, in the order of the report."""

import traceback
from collections.abc import Callable, Sequence

from warplab.course.catalogue import LARGE_LIBRARIES
from warplab.doctor import imports, jupyter, packages, programs, storage, system
from warplab.doctor.findings import Finding
from warplab.doctor.isolation import Outcome, started
from warplab.doctor.report import as_report, can_run

STEP_SECONDS = 90
_PROBES = {
    f"warplab.doctor.probes:{function}": topic
    for function, topic in (
        ("cache", "Cache"),
        ("compilers", "Compilers"),
        ("backend", "Backend"),
        ("numba_kernel", "Numba"),
        ("cpp_kernel", "CUDA C++"),
        ("bad_launch", "Bad launch"),
        ("counters", "Counters"),
        ("timer", "Timer"),
        ("later_labs", "Later labs"),
    )
}
_NEEDED_BY_THE_REST = ("Compilers", "Backend")


def doctor(timeout: float = STEP_SECONDS) -> None:
    """Try the set-up, and print what is wrong and how to mend it. It changes nothing.

    A step that takes more than `timeout` seconds counts as hung.
    """
    print_report(timeout)


def print_report(timeout: float) -> bool:
    """Gives whether the course can run."""
    if not 0 < timeout <= 3600:
        raise ValueError(f"the timeout has to be above 0 and at most 3600 seconds, not {timeout}")
    version = packages.version_of("warplab") or "(not installed)"
    print(f"warplab {version}: trying the set-up, which takes about 15 seconds.\n", flush=True)
    findings = examine(timeout)
    print(as_report(findings))
    return can_run(findings)


def examine(timeout: float = STEP_SECONDS) -> list[Finding]:
    findings = _guarded(system.system, system.python)
    if not can_run(findings):
        return findings
    findings += _guarded(
        system.memory,
        system.variables,
        storage.progress,
        jupyter.kernel,
        packages.requirements,
        packages.cuda_packages,
        imports.shadowed_modules,
    )
    try:
        findings += _in_other_processes(timeout)
    except OSError as error:
        cure = "See that the disk has room, and that TMPDIR names a folder that can be written to."
        findings.append(Finding("FAIL", "Imports", f"No probe could be started: {error}", cure))
    return findings + _guarded(programs.nvcc, system.nsight, packages.versions)


def _guarded(*probes: Callable[[], list[Finding]]) -> list[Finding]:
    findings = []
    for probe in probes:
        try:
            findings += probe()
        except Exception:
            text = f"The check of {probe.__name__.replace('_', ' ')} could not be made."
            findings.append(Finding("WARN", "Doctor", text, details=traceback.format_exc()))
    return findings


def _in_other_processes(timeout: float) -> list[Finding]:
    # These have been reported, and would hide everything else.
    settings = dict.fromkeys(system.HARMFUL, "0")
    with (
        started([*imports.CORE, *_PROBES], timeout, settings) as first,
        started([*imports.EVERY_LAB, *LARGE_LIBRARIES], timeout, settings) as second,
    ):
        core, others = first.outcomes(), second.outcomes()
    loading = imports.core(core)
    errors = {outcome.error for outcome in core if outcome.step in imports.CORE}
    tried = _probes(core[len(imports.CORE) :]) if can_run(loading) else []
    return loading + imports.libraries(others, errors) + tried


def _probes(outcomes: Sequence[Outcome]) -> list[Finding]:
    findings, seen = [], set()
    for outcome in outcomes:
        topic = _PROBES[outcome.step]
        findings += [Finding(**row) for row in outcome.rows]
        if outcome.error and outcome.error not in seen:
            seen.add(outcome.error)
            findings.append(_failed_probe(topic, outcome))
        if topic in _NEEDED_BY_THE_REST and not can_run(findings):
            break
    return findings


def _failed_probe(topic: str, outcome: Outcome) -> Finding:
    text = f"The probe failed: {outcome.error.rstrip('.')}."
    if topic == "Later labs":
        return Finding("WARN", topic, text, details=outcome.details)
    if outcome.is_fatal:
        cure = (
            "On a slow machine, try a longer --timeout. With a GPU, see what nvidia-smi says;"
            " WARPLAB_BACKEND=emulator goes on without it."
        )
        return Finding("FAIL", topic, text, cure, details=outcome.details)
    text += (
        " A part of NVIDIA's compilers may be missing, or from another CUDA. If pip finds nothing"
        " to install, make the environment again."
    )
    major = (packages.version_of("cuda-bindings") or "12").partition(".")[0]
    needed = [f"numba-cuda[cu{major}]", "nvidia-cuda-nvdisasm"]
    return packages.install("FAIL", topic, text, needed, outcome.details)
