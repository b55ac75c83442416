"""What is installed, against what warplab requires. Only metadata is read."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from warplab.display import on_colab
from warplab.doctor.findings import Finding, Status

CUPY_BUILD = re.compile(r"cupy(-cuda(\d\d)x)?")
NEW_COLAB_MACHINE = "Choose Runtime > Disconnect and delete runtime, and run the first cell again."
_REPORTED = re.compile(
    r"(numpy|scipy|pandas|matplotlib|llvmlite|numba.*|cupy.*|cuda-.*|nvidia-(cuda|nvjit|nvvm).*"
    r"|torch|triton|transformers|jupyterlab|ipython|ipykernel)"
)


def version_of(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None


def installed() -> dict[str, str]:
    """Versions by name. Of two copies, the one that Python finds first."""
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        with suppress(Exception):  # an interrupted install leaves records with nothing in them
            fields = distribution.metadata
            found.setdefault(
                re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"] or ""
            )
    return found


def pip(*arguments: str) -> str:
    return f"{sys.executable} -m pip {shlex.join(arguments)}"


def install(
    status: Status, topic: str, text: str, requirements: Iterable[str], details: str = ""
) -> Finding:
    """A finding whose cure is to install these, in the way that suits this machine."""
    if on_colab():
        return Finding(status, topic, text, NEW_COLAB_MACHINE, details=details)
    can_set_up = find_spec("warplab_setup") and version_of("warplab")
    command = f"{sys.executable} -m warplab_setup" if can_set_up else pip("install", *requirements)
    cure = "Install what is needed, and read any error that pip gives:"
    return Finding(status, topic, text, cure, command, details)


def _declared() -> list[str]:
    """A checkout's own list is newer than the one recorded when it was installed."""
    import tomllib

    with suppress(OSError, KeyError, IndexError, ValueError):
        project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
        if project["project"]["name"] == "warplab":
            extra = project["project"]["optional-dependencies"]["lab"]
            return [*project["project"]["dependencies"], *(f'{r}; extra == "lab"' for r in extra)]
    return (metadata.requires("warplab") or []) if version_of("warplab") else []


def judge_requirements(declared: Iterable[str], present: Mapping[str, str]) -> list[Finding]:
    """Only warnings: whether a library works is for the imports and the probes to show."""
    from packaging.requirements import Requirement

    cupy = next((name for name in present if CUPY_BUILD.fullmatch(name)), None)
    faults, wanted, required = [], [], list(map(Requirement, declared))
    is_complete = True
    for requirement in required:
        name, marker = requirement.name, requirement.marker
        if cupy and CUPY_BUILD.fullmatch(name):
            name = cupy
        version = present.get(name)
        # The lab extra counts only where it is installed.
        if marker and not marker.evaluate({"extra": "lab" if version else ""}):
            continue
        if version and not requirement.specifier.contains(version, prereleases=True):
            faults.append(f"{name} is {version}, not {requirement.specifier}")
            wanted.append(f"{name}{requirement.specifier}")
        # conda and Colab have nvdisasm without pip's record of it. A probe looks for the program.
        elif not version and name != "nvidia-cuda-nvdisasm":
            faults.append(f"{name} is missing")
            wanted.append(str(requirement))
            is_complete = False
    text = "; ".join(faults) + "."
    if faults and on_colab() and is_complete:
        return [Finding("note", "Packages", f"{text} Colab's own are kept, and may well work.")]
    if faults:
        return [install("WARN", "Packages", text, wanted)]
    if not required:
        return [Finding("note", "Packages", "This copy of warplab has no list of requirements.")]
    return [Finding("ok", "Packages", "The requirements are installed, at supported versions.")]


def requirements() -> list[Finding]:
    try:
        return judge_requirements(_declared(), installed())
    except ModuleNotFoundError as error:
        text = f"Versions were not checked, since {error.name} is missing."
        return [install("WARN", "Packages", text, ["packaging"])]


def judge_cuda_packages(present: Mapping[str, str]) -> list[Finding]:
    """PyTorch may keep CUDA 13's libraries beside CUDA 12's compilers, which does no harm."""
    builds = sorted(name for name in present if CUPY_BUILD.fullmatch(name))
    major = present.get("cuda-bindings", "").partition(".")[0]
    fitting = f"cupy-cuda{major or 12}x"

    def replace_cupy(text: str) -> Finding:
        if on_colab():
            cure = f"Delete any cell that installs CuPy. {NEW_COLAB_MACHINE}"
            return Finding("WARN", "CuPy", text, cure)
        command = f"{pip('uninstall', '--yes', *builds)}\n{pip('install', fitting)}"
        return Finding("WARN", "CuPy", text, "Keep one build, of the right CUDA:", command)

    if len(builds) > 1:
        return [replace_cupy(f"{' and '.join(builds)} have overwritten each other's files.")]
    if major and builds and builds[0] not in ("cupy", fitting):
        text = f"{builds[0]} is for another CUDA than cuda-bindings {present['cuda-bindings']}."
        return [replace_cupy(f"{text} CUDA C++ kernels may fail on a GPU.")]
    return [Finding("ok", "CuPy", f"One build, {name}.") for name in builds]


def cuda_packages() -> list[Finding]:
    return judge_cuda_packages(installed())


def versions() -> list[Finding]:
    listed = [f"{n}=={v}" for n, v in sorted(installed().items()) if _REPORTED.fullmatch(n)]
    return [Finding("note", "Versions", " ".join(listed) or "None of the libraries is installed.")]
