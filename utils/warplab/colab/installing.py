"""Install a wheel of warplab into a running kernel, and change nothing that is there.

The first cell runs this file straight from the wheel, so it cannot import warplab. A notebook made
with --source runs whichever version its address has by then, so `install` keeps its arguments.
"""

import importlib
import os
import re
import shutil
import site
import subprocess
import sys
import time
import zipfile
from collections.abc import Collection, Iterable, Mapping
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

_DISASSEMBLER = "nvidia-cuda-nvdisasm"


def install(wheel: Path, large_libraries: Collection[str]) -> None:
    """warplab comes last, so that after a failure the cell can be run again."""
    started, present, hooks = time.monotonic(), _installed(), _start_up_hooks()
    wanted = _requirements(wheel, large_libraries)
    for remark in untested_versions(wanted, present):
        print(remark)
    if missing := what_is_missing(wanted, present, _has_disassembler()):
        print(f"Adding {', '.join(Requirement(line).name for line in missing)}.", flush=True)
        (constraints := wheel.with_name("present.txt")).write_text(pins(present))
        try:
            _pip("--constraint", str(constraints), *missing)
        finally:
            _bring_into_the_kernel(_start_up_hooks() - hooks)
    if "nvcc" in large_libraries and not shutil.which("nvcc"):
        print("Adding nvcc.", flush=True)
        command = [sys.executable, "-P", "-m", "warplab_setup", "--nvcc"]
        variables = os.environ | {"PYTHONPATH": str(wheel)}
        subprocess.run(command, check=True, capture_output=True, text=True, env=variables)
    _pip("--no-deps", "--no-index", str(wheel))
    _bring_into_the_kernel(set())
    # Numba has an older numba.cuda of its own, which cannot be unloaded.
    if "numba-cuda" not in present and "numba.cuda" in sys.modules:
        print(
            "warplab is installed, but a cell that imports numba.cuda ran before this one."
            ' Choose Runtime, "Restart session and run all". Nothing will be downloaded again.'
        )
    else:
        print(f"warplab is ready, after {time.monotonic() - started:.0f} seconds.")


def what_is_missing(
    wanted: Iterable[Requirement], present: Mapping[str, str], has_disassembler: bool
) -> list[str]:
    """`present` has the installed versions, by name. What is there counts with all its extras."""
    names = set(present)
    # CuPy's builds have different names but the same files.
    if any(re.fullmatch(r"cupy(-cuda\d+x)?", name) for name in present):
        names.add("cupy-cuda12x")
    if has_disassembler and "numba-cuda" in present:
        names.add(_DISASSEMBLER)
    missing = [str(each) for each in wanted if canonicalize_name(each.name) not in names]
    if present.get("cuda-bindings", "").startswith("13.") or "cupy-cuda13x" in present:
        return [line.replace("cuda12x", "cuda13x").replace("[cu12]", "[cu13]") for line in missing]
    return missing


def untested_versions(wanted: Iterable[Requirement], present: Mapping[str, str]) -> list[str]:
    return [
        f"Keeping this machine's {each.name} {version}, though warplab asks for {each.specifier}."
        for each in wanted
        if (version := present.get(canonicalize_name(each.name)))
        and not each.specifier.contains(version, prereleases=True)
    ]


def pins(present: Mapping[str, str]) -> str:
    """pip must fail sooner than replace a package, which the kernel may have loaded."""
    return "".join(f"{name}=={version}\n" for name, version in sorted(present.items()))


def _installed() -> dict[str, str]:
    """Of two copies, the one that an import finds. pip takes no pin of a malformed version."""
    found: dict[str, str] = {}
    for package in metadata.distributions():
        about = package.metadata
        name, version = (about.get_all(key, [""])[0] for key in ("Name", "Version"))
        if name and re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.IGNORECASE):
            found.setdefault(canonicalize_name(name), version)
    return found


def _requirements(wheel: Path, large_libraries: Collection[str]) -> list[Requirement]:
    (info,) = (part for part in zipfile.Path(wheel).iterdir() if part.name.endswith(".dist-info"))
    declared = metadata.PathDistribution(info).requires or []  # type: ignore[arg-type]
    wanted = []
    for each in map(Requirement, declared):
        extra = "lab" if each.name in large_libraries else ""
        if each.marker is None or each.marker.evaluate({"extra": extra}):
            each.marker = None
            wanted.append(each)
    return wanted


def _has_disassembler() -> bool:
    tritons = (f"{entry}/triton/backends/nvidia/bin" for entry in sys.path)
    folders = (None, "/usr/local/cuda/bin", *tritons)
    return any(shutil.which("nvdisasm", path=folder) for folder in folders)


def _pip(*arguments: str) -> None:
    options = ["--quiet", "--no-input", "--no-compile", "--no-warn-conflicts"]
    command = [sys.executable, "-m", "pip", "install", *options, *arguments]
    subprocess.run(command, check=True, capture_output=True, text=True)


def _start_up_hooks() -> set[Path]:
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    return {path for folder in folders for path in Path(folder).glob("*.pth")}


def _bring_into_the_kernel(new_hooks: Iterable[Path]) -> None:
    """What a restart would do. numba-cuda takes the name numba.cuda through a .pth file."""
    # pip makes the user's folder if it may not write in the system's.
    own = site.getusersitepackages()
    if site.ENABLE_USER_SITE and own not in sys.path and Path(own).is_dir():
        sys.path.append(own)
    importlib.invalidate_caches()
    for hook in sorted(new_hooks):
        site.addpackage(str(hook.parent), hook.name, None)
