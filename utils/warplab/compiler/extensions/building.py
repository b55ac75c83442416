"""Compile an extension's sources and link them, with a cache for each step."""

import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from warplab.compiler.cache import cached_text
from warplab.compiler.extensions import headers
from warplab.compiler.extensions.splitting import CannotSplit, Halves, is_the_sources_fault, split
from warplab.compiler.programs import command_line, diagnostics
from warplab.compiler.programs.build_cache import Inputs, cached_folder
from warplab.compiler.programs.building import (
    CUDA_HEADERS,
    ObjectFile,
    compile_source,
    headers_read,
    installed_folders,
)
from warplab.compiler.programs.nvcc import compiler_versions, surroundings
from warplab.compiler.programs.targets import architecture_for
from warplab.errors import CompileError, KernelError
from warplab.hardware import GPU
from warplab.package_files import package_digest

# PyTorch adds these, and they decide what compiles.
_TORCH_NVCC_FLAGS = (
    *(
        f"-D__CUDA_NO_{part}__"
        for part in ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS")
    ),
    *("-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "--expt-relaxed-constexpr"),
)
# With unique symbols, two versions of an extension would share their static variables.
_HOST_FLAGS = (
    headers.STANDARD,
    "-fPIC",
    "-g1",
    "-fno-gnu-unique",
    "-DTORCH_API_INCLUDE_EXTENSION_H",
)
_RULES_OUT_THE_PRECOMPILED = re.compile(r"-O.*|-g.*|-std=c\+\+1\d")
_SERVED = re.compile(r"-l(cudart|cuda|cublas|cublasLt|c10_cuda|torch_cuda)")
_MAY_NEED_MORE = re.compile(
    r"(not a member of|in namespace) '(torch|at|c10|std|pybind11)\b|incomplete type"
    r"|'((torch|at|c10)::|TORCH_|AT_|C10_|THP|RECORD_).* (not been|was not) declared"
)
_DEVICE_FLAGS = ("use_fast_math", "maxrregcount", "fmad", "prec-div", "prec-sqrt")
_NOT_FOR_NVRTC = re.compile(
    r"#\s*include\s*<([abd-z][a-z_]*|chrono|cuda(_runtime\w*)?\.h)>|using namespace std;"
)
_PRECOMPILED_BYTES = 2**30
_BARE = "#include <torch/extension.h>"
_INCLUDES_MUCH = re.compile(r'include\s*[<"](torch|ATen|c10|pybind11)/')
_INCLUDES_TORCH = re.compile(r'^\s*#\s*include\s*[<"](torch|ATen)/(?!csrc/stable|headeronly)', re.M)


@dataclass(frozen=True)
class Unit(ObjectFile):
    """It was compiled from a copy or a half of `source`, under that file's name."""

    source: Path = Path()

    @cached_property
    def own_files(self) -> list[Path]:
        included = ObjectFile(self.folder).own_files[1:]
        return [self.source, *(f for f in included if not str(f.resolve()).startswith(_theirs()))]


@dataclass(frozen=True)
class Extension:
    """What `load` was given."""

    name: str
    sources: Sequence[tuple[Path, str]]
    """Each with its text."""
    cflags: Sequence[str]
    cuda_cflags: Sequence[str]
    ldflags: Sequence[str]
    include_paths: Sequence[str]


Link = Callable[[Sequence[Unit]], Path]


def build(extension: Extension, gpu: GPU, link: Link) -> tuple[Path, list[Unit]]:
    """The library that `link` makes, and its object files."""
    compiler = _Compiler(extension, gpu)
    cuda = [each for each in extension.sources if each[0].suffix in (".cu", ".cuh")]
    # With no cpp_sources, load_inline still writes a file with its include.
    others = [each for each in extension.sources if each not in cuda and each[1].strip() != _BARE]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)) if _has_room() else 1) as pool:
        plain = [pool.submit(compiler.host, *each, compiler.cflags) for each in others]

        @cache
        def finish(in_halves: bool) -> tuple[Path, list[Unit]]:
            steps: Callable[[Path, str], list[Unit]] = (
                partial(compiler.halves, is_alone=len(cuda) == 1) if in_halves else compiler.whole
            )
            groups = list(pool.map(lambda each: steps(each[0], each[1]), cuda))
            units = [*(each.result() for each in plain), *(u for group in groups for u in group)]
            return link(units), units

        def obstacle() -> str:
            try:
                finish(in_halves=True)
            except CannotSplit as reason:
                return f"The source has {reason}."
            except KernelError as error:
                for each in plain:
                    each.result()
                if is_the_sources_fault(str(error), "\n".join(text for _, text in cuda)):
                    raise
                return f"The quick build stopped at this, which may be a mistake:\n{error}"
            return ""

        if not any(_INCLUDES_MUCH.search(text) for _, text in cuda):
            return finish(in_halves=False)
        key = "halves", extension, compiler.architecture, str(headers.folder()), package_digest()
        reason = cached_text(key, lambda: _announced(obstacle(), extension.name))
        return finish(in_halves=not reason)


def _announced(reason: str, name: str) -> str:
    if reason:
        _say(f"nvcc must read PyTorch's headers for {name}, which can take minutes. {reason}")
    return reason


def _say(text: str) -> None:
    print(f"warplab: {text}", file=sys.stderr, flush=True)


class _Compiler:
    def __init__(self, extension: Extension, gpu: GPU) -> None:
        # PyTorch joins the flags into a line for a shell.
        cflags, cuda_cflags = map(_words, (extension.cflags, extension.cuda_cflags))
        command = command_line.parse([*cuda_cflags, "extension.cu", "--"])
        self.architecture = architecture_for(command, gpu)
        common = [f"-DTORCH_EXTENSION_NAME={extension.name}"]
        common += [f"-I{os.path.abspath(folder.strip())}" for folder in extension.include_paths]
        self.cflags = [*common, *cflags]
        passed_on = re.split(r"[, ]", " ".join(command.values("Xcompiler")))
        self._host_half_flags = [*common, *filter(None, passed_on)]
        self._host_half_flags += [f"-{n}{v}" for n, v in command.options if n in ("D", "U", "I")]
        self._nvrtc_options = [f"-{n}{v}" for n, v in command.options if n in ("D", "U")]
        self._nvrtc_options += [headers.STANDARD, *command.flags(only=_DEVICE_FLAGS)]
        self._hides_device_code = re.search(
            r"__(device|global)__|-include\b", " ".join(cuda_cflags)
        )
        self._nvcc_flags = [
            *common,
            *(f"-isystem={folder}" for folder in headers.include_folders()),
            *_TORCH_NVCC_FLAGS,
            *[headers.STANDARD] * (not command.values("std")),
            *command.flags(without=("arch", "code", "gencode", "O", "l", "L", "rdc")),
            "-DTORCH_API_INCLUDE_EXTENSION_H",
            "-Xcompiler=-fno-gnu-unique,-g1",
        ]

    def host(self, source: Path, text: str, flags: Sequence[str], before: str = "") -> Unit:
        flags = [flag for flag in flags if not _RULES_OUT_THE_PRECOMPILED.fullmatch(flag)]
        flags = [*_host_options(), *flags, f"-iquote{source.parent}"]
        if not _INCLUDES_TORCH.search(text):
            return Unit(
                _compile_host(_copy(source, ".cpp", before, text), flags, False), source=source
            )
        parts = set(re.findall(r"torch::(autograd|fft|special|nn|optim|data)\b", text))
        before += "".join(f"#include <torch/{part}.h>\n" for part in sorted(parts))
        copy = _copy(source, ".cpp", before, text)

        def lacking() -> str:
            try:
                _compile_host(copy, flags, with_torch=True)
            except CompileError as error:
                if not _MAY_NEED_MORE.search(str(error).partition("\n")[0]):
                    raise
                _say(f"trying all of PyTorch's headers, which takes a minute, after this:\n{error}")
                return "yes"
            return ""

        is_light = not cached_text(("light", str(copy), flags), lacking)
        return Unit(_compile_host(copy, flags, is_light), source=source)

    def whole(self, source: Path, text: str) -> list[Unit]:
        flags = [*self._nvcc_flags, f"-Xcompiler=-iquote{source.parent}"]
        unit = compile_source(_copy(source, ".cu", "", text), self.architecture, flags)
        return [Unit(unit.folder, source=source)]

    def halves(self, source: Path, text: str, is_alone: bool) -> list[Unit]:
        if not _INCLUDES_MUCH.search(text):
            return self.whole(source, text)
        if self._hides_device_code:
            raise CannotSplit(f"a flag with {self._hides_device_code[0]}")
        halves = split(text, is_alone)
        before = "#include <warplab_host_half.h>\n"
        before += "#include <cuda_fp16.h>\n" * ("half" in halves.host)
        before += "#include <cuda_bf16.h>\n" * ("bfloat16" in halves.host)
        host = self.host(source, halves.host, self._host_half_flags, before)
        before, after = halves.device_source(_instances(host, halves))
        copy = _copy(source, ".cu", before, f"{halves.device}\n{after}")
        # From CUDA 13 on, another file could otherwise not launch a template.
        is_new = int(re.findall(r"release (\d+)", compiler_versions())[0]) >= 13
        flags = self._nvcc_flags + ["-static-global-template-stub=false"] * is_new
        folder = compile_source(copy, self.architecture, flags).folder
        for_nvrtc = _NOT_FOR_NVRTC.sub("", before + halves.device), *self._nvrtc_options
        return [host, replace(host, folder=folder, for_nvrtc=for_nvrtc)]


def plain_module(source: Path) -> Path:
    """A Python module from one source, which sees PyTorch's pybind11 with no edits."""
    flags = [*_HOST_FLAGS, *(f"-isystem{folder}" for folder in headers.include_folders()[1:])]
    return link_extension([_compile_host(source, flags, with_torch=False) / "unit.o"])


def _compile_host(source: Path, flags: Sequence[str], with_torch: bool) -> Path:
    """Its object file's folder. `with_torch` includes PyTorch's usual headers, precompiled."""

    def produce(folder: Path) -> Inputs:
        first = ["-include", str(_precompiled())] if with_torch else []
        outputs = ["-MMD", "-MF", str(rule := folder / "rule"), "-o", str(folder / "unit.o")]
        (folder / "unit.log").write_text(_gcc([*flags, *first, *outputs, "-c", source]), "utf-8")
        inputs = headers_read(source, rule.read_bytes(), flags)
        (folder / "own.json").write_text(json.dumps(inputs.own), "utf-8")
        return replace(inputs, own=[*inputs.own, *map(str, headers.OWN_HEADERS.iterdir())])

    relative = any(re.match(r"-I(?!/)|-i(system|nclude)$", flag) for flag in flags)
    key = "extension", surroundings(), str(source), flags, os.getcwd() * relative
    return cached_folder(key, produce)


def link_extension(inputs: Sequence[Path], ldflags: Sequence[str] = ()) -> Path:
    """Python's own names stay open until it is loaded. Any other that is missing is an error."""
    libraries = headers.torch_folder() / "lib"
    flags = [flag for flag in _words(ldflags) if not _SERVED.fullmatch(flag)]
    flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    # The edited inline functions must not bind to those in PyTorch's libraries.
    flags += ["-Wl,-Bsymbolic-functions,--no-undefined,--warn-unresolved-symbols,--trace"]

    def produce(folder: Path) -> Inputs:
        log = _gcc(["-shared", *inputs, *flags, "-o", folder / "library.so"], is_link=True)
        log = re.sub(r".*undefined reference to [`']_?Py.*", "", log).replace(" warning:", "")
        if "undefined reference to" in re.sub(r".*more undefined references.*", "", log):
            error = diagnostics.link_error(log, _theirs())
            raise type(error)(re.sub(r"Name every source .*?, and c", "C", str(error)))
        return Inputs(installed=sorted(filter(os.path.isfile, set(log.splitlines()))))

    key = "extension", surroundings(), list(map(str, inputs)), flags, os.getcwd() * bool(ldflags)
    return cached_folder(key, produce) / "library.so"


def _words(flags: Sequence[str]) -> list[str]:
    return shlex.split(" ".join(flags))


def _theirs() -> tuple[str, ...]:
    own = (headers.folder(), headers.OWN_HEADERS)
    return (*installed_folders(), *(f"{folder.resolve()}{os.sep}" for folder in own))


def _host_options() -> list[str]:
    folders = (f"-isystem{folder}" for folder in headers.include_folders())
    return [*_HOST_FLAGS, *folders, f"-idirafter{CUDA_HEADERS}"]


def _gcc(arguments: Sequence[str | Path], is_link: bool = False) -> str:
    run = subprocess.run(
        ["g++", "-pipe", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},
    )
    if run.returncode:
        log = re.sub(r".*undefined reference to [`']_?Py.*", "", run.stdout)
        raise (diagnostics.link_error if is_link else diagnostics.compile_error)(log, _theirs())
    return run.stdout


def _has_room() -> bool:
    """For a precompiled header. The grader's sandbox has not, and limits memory too."""
    largest, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    is_limited = largest != resource.RLIM_INFINITY and largest < _PRECOMPILED_BYTES
    return not is_limited and shutil.disk_usage(headers.folder()).free > _PRECOMPILED_BYTES


def _precompiled() -> Path:
    header = headers.folder() / "include/warplab_light.h"
    if not _has_room():
        return header  # g++ then reads the text, or a precompiled one that is there already.
    with headers.made_once(header.with_suffix(".h.gch")) as new:
        if new:
            _say("preparing PyTorch's headers. That takes half a minute, and is done only once.")
            _gcc([*_host_options(), "-xc++-header", header, "-o", new])
    return header


def _copy(source: Path, suffix: str, before: str, text: str) -> Path:
    """A file that never changes, and that compilers take for `source`."""
    if re.search(r'["\\\n]', str(source)):
        raise CompileError(f"a compiler cannot take a path with a quote in it. Rename {source}")
    whole = f'{before}#line 1 "{source}"\n{text}\n'

    def produce(folder: Path) -> Inputs:
        (folder / f"source{suffix}").write_text(whole, "utf-8")
        return Inputs()

    return cached_folder(("text", suffix, whole), produce) / f"source{suffix}"


def _instances(host: Unit, halves: Halves) -> list[str]:
    """Of the kernels that are templates, those that the host half uses."""
    if not halves.templates:
        return []
    symbols = subprocess.check_output(["nm", "--undefined-only", host.path], text=True)
    names = subprocess.check_output(["c++filt", "--no-params"], input=symbols, text=True)
    wanted = "|".join(sorted(halves.templates))
    return sorted(set(re.findall(rf" U (?:void )?((?:\w+::)*(?:{wanted})<.*>)$", names, re.M)))
