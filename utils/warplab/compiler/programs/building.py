"""Compile sources to object files, and link those."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from warplab.compiler.kernel import Build
from warplab.compiler.programs import diagnostics
from warplab.compiler.programs.build_cache import Inputs, cached_folder
from warplab.compiler.programs.nvcc import (
    NvccFailure,
    nvcc_command,
    nvcc_path,
    run_nvcc,
    surroundings,
)
from warplab.ptx.source import Place

_KEPT_SUFFIXES = (".ptx", ".cubin", ".fatbin")
CUDA_HEADERS = str(Path(__file__).with_name("include"))
_INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")


@dataclass(frozen=True)
class ObjectFile:
    """One compiled source, with the device code that nvcc made on the way."""

    folder: Path
    is_one_of_several: bool = False
    """Then a message names the file, and not only the line."""
    places: tuple[Place, ...] = ()
    """For a single file that was typed as Python strings, where each of its lines is."""
    for_nvrtc: tuple[str, ...] = ()
    """A source, and then options, from which NVRTC can build the same kernels for the grader."""

    @property
    def path(self) -> Path:
        return self.folder / "unit.o"

    @cached_property
    def own_files(self) -> list[Path]:
        """The source, and the headers that are not the toolkit's or the system's."""
        return list(map(Path, json.loads((self.folder / "own.json").read_bytes())))

    @cached_property
    def fatbin(self) -> bytes:
        """As the program hands it to the runtime. Empty for a source with no module of its own."""
        file = self.folder / "unit.fatbin"
        return file.read_bytes() if file.with_suffix(".ptx").exists() else b""

    @cached_property
    def build(self) -> Build:
        ptx = (self.folder / "unit.ptx").read_text("utf-8", "replace")
        return Build(ptx, (self.folder / "unit.cubin").read_bytes(), self.log)

    @cached_property
    def log(self) -> str:
        return (self.folder / "unit.log").read_text("utf-8")

    @property
    def warnings(self) -> list[str]:
        return diagnostics.warnings(self.log, installed_folders())


def compile_source(source: Path, architecture: str, flags: Sequence[str] = ()) -> ObjectFile:
    """`architecture` is such as "80", or "75,80" for sm_80's machine code from compute_75's PTX."""
    virtual, _, real = architecture.partition(",")
    target = [f"-gencode=arch=compute_{virtual},code=sm_{real or virtual}"] * bool(architecture)
    options = [*target, "-g", "-lineinfo", "-Xcompiler=-fPIC", *flags]
    options.append(f"-Xcompiler=-idirafter{CUDA_HEADERS}")
    source = source.absolute()

    def produce(folder: Path) -> Inputs:
        (kept := folder / "kept").mkdir()
        outputs = ["--keep", f"--keep-dir={kept}", "-MD", f"-MF={kept}/d", f"-o={folder}/unit.o"]
        try:
            log = run_nvcc([*options, "--resource-usage", *outputs, "-c", source])
        except NvccFailure as failure:
            raise diagnostics.compile_error(str(failure), installed_folders()) from None
        inputs = headers_read(source, (kept / "d").read_bytes(), flags)
        (folder / "own.json").write_text(json.dumps(inputs.own), "utf-8")
        _keep_device_code(kept, log)
        return inputs

    key = "object", surroundings(), str(source), _working_folder(flags), options
    return ObjectFile(cached_folder(key, produce))


def link_device_code(units: Sequence[ObjectFile], architecture: str) -> ObjectFile:
    """For -rdc=true: one module from all units, by LTO, the only link that gives PTX."""

    def produce(folder: Path) -> Inputs:
        (kept := folder / "kept").mkdir()
        objects, target = [unit.path for unit in units], f"-arch=sm_{architecture}"
        options = ["-dlink", target, "-cudadevrt=none", "-Xcompiler=-fPIC", "--keep"]
        as_ptx = ["-lto", "-emit-ptx", target, f"-nvvmpath={_nvvm_folder(kept)}"]
        ptx, cubin = folder / "unit.ptx", kept / "assembled"
        try:
            # This object registers the kernels. Its machine code gives way to that of the PTX.
            run_nvcc([*options, f"--keep-dir={kept}", *objects, f"-o={folder}/unit.o"])
            run_nvcc([*as_ptx, *objects, f"-o={ptx}"], tool="nvlink")
            ptx.write_bytes(ptx.read_bytes().rstrip(b"\0"))
            log = run_nvcc(["-cubin", target, "-lineinfo", "-res-usage", ptx, f"-o={cubin}"])
        except NvccFailure as failure:
            raise diagnostics.link_error(str(failure), installed_folders()) from None
        cubin.replace(next(kept.glob("*.cubin")))
        _keep_device_code(kept, log)
        own = dict.fromkeys(str(file) for unit in units for file in unit.own_files)
        (folder / "own.json").write_text(json.dumps(list(own)), "utf-8")
        return Inputs()

    key = "device link", surroundings(), architecture, [str(unit.path) for unit in units]
    return ObjectFile(cached_folder(key, produce))


def _nvvm_folder(scratch: Path) -> Path:
    """nvlink looks for NVVM as a toolkit lays it out, which the wheels do not."""
    toolkit = nvcc_path().parents[1]
    if not (in_wheel := sorted(toolkit.glob("lib/libnvvm.so.*"))):
        return toolkit / "nvvm"
    (scratch / "lib64").mkdir()
    (scratch / "lib64/libnvvm.so").symlink_to(in_wheel[0])
    (scratch / "libdevice").symlink_to(toolkit / "nvvm/libdevice")
    return scratch


def link_library(inputs: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """A shared library that leaves the CUDA runtime to whatever is among the inputs."""
    options = ["-shared", "-cudart=none", "-cudadevrt=none", "--no-device-link"]
    return _link("library.so", inputs, [*options, *flags])


def link_executable(inputs: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """A program for a real GPU, with NVIDIA's static runtime."""
    return _link("program", inputs, [*flags, *nvcc_command()[1:]])


def installed_folders() -> tuple[str, ...]:
    """No file in them is the learner's."""
    homes = (nvcc_path().parents[1], sys.prefix, "/usr", "/usr/local")
    parts = ("include", "lib", "targets", "nvvm", f"{os.uname().machine}-conda-linux-gnu")
    folders = [sysconfig.get_path("purelib"), sysconfig.get_path("include"), CUDA_HEADERS]
    folders += [os.path.join(home, part) for home in homes for part in parts]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def _link(name: str, inputs: Sequence[Path], flags: Sequence[str]) -> Path:
    def produce(folder: Path) -> Inputs:
        try:
            log = run_nvcc([*inputs, *flags, "-Xlinker=--trace", f"-o={folder}/{name}"])
        except NvccFailure as failure:
            raise diagnostics.link_error(str(failure), installed_folders()) from None
        read = sorted({line for line in log.splitlines() if os.path.isfile(line)})
        names = [Path(file).stem + suffix for file in read for suffix in (".a", ".so")]
        return Inputs([], read, _searched(flags, "-L", ["LIBRARY_PATH"]), names)

    key = name, surroundings(), _working_folder(flags), list(map(str, inputs)), list(flags)
    return cached_folder(key, produce) / name


def _keep_device_code(kept: Path, log: str) -> None:
    (kept.parent / "unit.log").write_text(log, "utf-8")
    for file in kept.iterdir():
        if file.suffix in _KEPT_SUFFIXES:
            file.rename(kept.parent / f"unit{file.suffix}")
    shutil.rmtree(kept)


def headers_read(source: Path, rule: bytes, flags: Sequence[str]) -> Inputs:
    """`rule` is for make: the target, a colon, and the files, with a backslash before a space."""
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(rule).replace("\\\n", " ").partition(": ")[2])
    files = [str(source), *(str(Path(re.sub(r"\\([ #])", r"\1", w)).absolute()) for w in words)]
    theirs = installed_folders()
    others = {file for file in files[1:] if os.path.realpath(file).startswith(theirs)}
    own = [file for file in dict.fromkeys(files) if file == files[0] or file not in others]

    texts = (os.fsdecode(Path(file).read_bytes()) for file in own)
    tested = [n for text in texts for n in re.findall(r'__has_include\s*\(\s*["<]([^">]+)', text)]
    names = sorted({part for file in (*files, *tested) for part in file.split(os.sep)})
    searched = _searched(flags, "-I|-isystem|-iquote|--include-path", _INCLUDE_VARIABLES)
    folders = [".", *map(os.path.dirname, own), *searched]
    # "../config.h" is looked for above each of those.
    if any(".." in file.split(os.sep) for file in (*own, *tested)):
        folders += [os.path.join(folder, "..") for folder in folders]
    folders = [f for f in folders if not (os.path.realpath(f) + os.sep).startswith(theirs)]
    return Inputs(own, sorted(others), sorted(set(folders)), names)


def _working_folder(flags: Sequence[str]) -> str:
    """Empty unless a relative path makes it matter, so that the stand-in is built only once."""
    options = "-I|-L|-isystem|-iquote|-include|--include-path|-ccbin"
    paths = _searched(flags, options, (*_INCLUDE_VARIABLES, "LIBRARY_PATH"))
    return "" if all(map(os.path.isabs, paths)) else os.getcwd()


def _searched(flags: Sequence[str], option: str, variables: Sequence[str]) -> list[str]:
    added = " ".join(os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
    words = "\n".join([*flags, *added.split()])
    named = re.findall(rf"(?:^|[=, ])(?:{option})[=\n]?(.+)", words, re.M)
    listed = [os.environ[name].replace(":", ",") for name in variables if name in os.environ]
    return [folder or "." for each in (*named, *listed) for folder in each.split(",")]
