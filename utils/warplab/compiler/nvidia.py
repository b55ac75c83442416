"""Calls into NVRTC, nvJitLink, ptxas and the tools that read a cubin."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from cuda.bindings import nvjitlink, nvrtc

from warplab.compiler.kernel import Build
from warplab.compiler.toolkit import include_folders
from warplab.errors import CompileError
from warplab.machine import explained

SOURCE_NAME = "kernel.cu"


class CompilerFailure(Exception):
    """Carries the compiler's whole log, for a caller who knows the source to shorten."""


def _nvrtc(
    source: str,
    options: Sequence[str],
    outputs: Sequence[str],
    headers: Mapping[str, str] | None = None,
    expressions: Sequence[str] = (),
) -> list[bytes]:
    """The outputs, and then the mangled name for each of `expressions`."""
    names = [name.encode() for name in headers or {}]
    texts = [text.encode() for text in (headers or {}).values()]
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(), SOURCE_NAME.encode(), len(names), texts, names
    )

    def fetch(output: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{output}Size")(program)
        buffer = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{output}")(program, buffer)
        return bytes(buffer)

    try:
        flags = [flag.encode() for flag in (*options, *(f"-I{d}" for d in include_folders()))]
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompilerFailure(_text(fetch("ProgramLog")))
        mangled = [nvrtc.nvrtcGetLoweredName(program, each.encode())[1] for each in expressions]
        return [*map(fetch, outputs), *mangled]
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(output: bytes | bytearray) -> str:
    return output.replace(b"\0", b"").decode(errors="replace")


@cache
def _uncached() -> tuple[str, ...]:
    """Beside a driver, newer compilers keep a cache, and report no resources for what is in it."""
    try:
        _nvrtc("", ["--no-cache"], ())
    except CompilerFailure:
        return ()
    return ("--no-cache",)


def build_cpp(
    source: str,
    architecture: str,
    options: Sequence[str],
    headers: Mapping[str, str] | None = None,
    expressions: Sequence[str] = (),
) -> Build:
    """The log ends with a line for each of `expressions`, such as k<4>: its mangled name."""
    flags = [f"-arch=sm_{architecture}", "-lineinfo", "--ptxas-options=-v", *_uncached(), *options]
    ptx, cubin, *log = _nvrtc(source, flags, ("PTX", "CUBIN", "ProgramLog"), headers, expressions)
    return Build(_text(ptx), cubin, _text(b"\n".join(log)))


def cpp_to_ptx(
    source: str,
    architecture: str,
    options: Sequence[str],
    headers: Mapping[str, str] | None = None,
    expressions: Sequence[str] = (),
) -> str:
    """Stops before the assembler, so it gives PTX that the assembler would reject."""
    flags = [f"-arch=compute_{architecture}", "-lineinfo", *options]
    return _text(_nvrtc(source, flags, ("PTX",), headers, expressions)[0])


def cpp_to_lto(source: str, architecture: str, options: Sequence[str]) -> bytes:
    flags = [f"-arch=compute_{architecture}", "-dlto", "-rdc=true", *options]
    return _nvrtc(source, flags, ("LTOIR",))[0]


def link_ptx(objects: Sequence[bytes], architecture: str, options: Sequence[str]) -> str:
    return _text(_link(objects, architecture, ["-ptx", *options], "ptx")[0])


def link_cubin(
    objects: Sequence[bytes], architecture: str, options: Sequence[str]
) -> tuple[bytes, str]:
    """The cubin, and the log that reports its resources."""
    return _link(objects, architecture, ["-verbose", "-no-cache", *options], "cubin")


def _link(
    objects: Sequence[bytes], architecture: str, options: Sequence[str], output: str
) -> tuple[bytes, str]:
    flags = [f"-arch=sm_{architecture}", "-lto", "-lineinfo", *options]
    handle = nvjitlink.create(len(flags), flags)

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(nvjitlink, f"get_{what}_size")(handle))
        if buffer:
            getattr(nvjitlink, f"get_{what}")(handle, buffer)
        return bytes(buffer)

    try:
        for code in objects:
            nvjitlink.add_data(handle, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(handle)
        return fetch(f"linked_{output}"), _text(fetch("info_log"))
    except nvjitlink.nvJitLinkError:
        raise CompilerFailure(_text(fetch("error_log"))) from None
    finally:
        nvjitlink.destroy(handle)


def assemble(ptxas: str, ptx: str, architecture: str, options: Sequence[str] = ()) -> bytes:
    """A cubin from finished PTX. nvJitLink would make one too, but without merging its loads."""
    flags = [f"-arch=sm_{architecture}", "-lineinfo", *options]
    with _file_for(ptxas, "kernel.ptx", ptx.encode()) as source:
        cubin = source.with_suffix(".cubin")
        run = subprocess.run([ptxas, *flags, source, "-o", cubin], capture_output=True)
        if run.returncode:
            raise summarise(_text(run.stderr))
        return cubin.read_bytes()


def describe_cubin(command: Sequence[str], cubin: bytes) -> str:
    """What a tool prints that takes a cubin's file as its last argument."""
    with _file_for(command[0], "kernel.cubin", cubin) as file:
        return subprocess.check_output([*command, file], stderr=subprocess.PIPE, text=True)


@contextmanager
def _file_for(tool: str, name: str, data: bytes) -> Iterator[Path]:
    """In a folder of its own. A picture runs these tools too, outside any launch."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            (file := Path(folder, name)).write_bytes(data)
            yield file
    except OSError as error:
        raise explained(error, f"run {Path(tool).name}", tempfile.tempdir) from None


def summarise(log: str) -> CompileError:
    """A failure that has no source line, such as too much shared memory."""
    if sizes := re.search(r"too much shared data \((0x\w+) bytes, (0x\w+) max", log):
        return CompileError(
            f"the kernel's shared arrays take {int(sizes[1], 16):,} bytes, and those of fixed size"
            f" can take {int(sizes[2], 16):,}. Use smaller tiles, or dynamic shared memory."
        )
    problem = re.search(r"(?:error|fatal)\s*: (.*)", log)
    return CompileError(problem[1] if problem else log.strip())
