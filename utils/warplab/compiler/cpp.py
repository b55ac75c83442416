"""Compile CUDA C++ as CuPy's RawKernel would."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from warplab.compiler import cpp_log, cpp_source, nvidia
from warplab.compiler.cache import cached_build
from warplab.compiler.headers import own_headers
from warplab.compiler.kernel import Build, CompiledKernel
from warplab.compiler.toolkit import cupy_include_folders
from warplab.errors import CompileError, KernelError
from warplab.hardware.gpus import Capability
from warplab.ptx.parser import parse
from warplab.ptx.source import Place, Source

# CuPy adds these to every compilation, and the first changes results.
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
HOPPER = (9, 0)
"""It is compiled for as sm_90a, since plain sm_90 lacks wgmma and setmaxnreg."""


def with_standard(options: Sequence[str]) -> tuple[str, ...]:
    """Name the C++ standard, whose default differs between CuPy's releases."""
    named = any(option.lstrip("-").startswith("std") for option in options)
    return tuple(options) if named else (*options, "-std=c++17")


def compile_cpp(
    code: str,
    name: str,
    capability: Capability,
    options: tuple[str, ...] = (),
    places: tuple[Place, ...] = (),
) -> CompiledKernel:
    # No cache can see inside the user's own headers, so such a source is compiled afresh.
    compile_ = _compile if own_headers(code, options) else _compile_once
    return compile_(code, name, capability, options, places)


def _compile(
    code: str, name: str, capability: Capability, options: tuple[str, ...], places: Sequence[Place]
) -> CompiledKernel:
    architecture = "{}{}".format(*capability) + "a" * (capability == HOPPER)
    flags = (*with_standard(options), *CUPY_OPTIONS, *(f"-I{d}" for d in cupy_include_folders()))
    typed = Source({nvidia.SOURCE_NAME: code.split("\n")}, places=places)

    def build() -> Build:
        try:
            return nvidia.build_cpp(code, architecture, flags)
        except nvidia.CompilerFailure as failure:
            if rejected := re.search(r"ptx input, line (\d+); error\s*: (.*)", str(failure)):
                ptx = nvidia.cpp_to_ptx(code, architecture, flags)
                source = Source(_files(ptx, code), places=places)
                raise _rejected_instruction(rejected[2], int(rejected[1]), ptx, source) from None
            raise cpp_log.first_error(str(failure), typed) from None

    key = "C++", code, architecture, flags
    built = build() if own_headers(code, options) else cached_build(key, build)

    module = parse(built.ptx)
    kernels = [function.name for function in module.functions.values() if function.is_kernel]
    if name not in kernels:
        raise _missing_kernel(name, kernels)
    scopes = [module.variables, *(function.variables for function in module.functions.values())]
    text = cpp_source.with_macros(code, options)
    arrays = {
        variable.name: cpp_source.array_label(text, variable)
        for scope in scopes
        for variable in scope.values()
        if variable.space in ("shared", "const", "global")
    }
    source = Source(_files(built.ptx, code), arrays | cpp_source.local_arrays(text), places=places)
    origin = {"code": code, "options": list(options)}
    warnings = cpp_log.warnings(built.log, typed)
    return CompiledKernel(name, name, built, source, "CUDA C++", origin=origin, warnings=warnings)


_compile_once = lru_cache(maxsize=128)(_compile)


def _files(ptx: str, code: str) -> dict[str, list[str]]:
    paths = re.findall(rf'\.file\s+\d+\s+"((?:[^"]*/)?{nvidia.SOURCE_NAME})"', ptx)
    return dict.fromkeys(paths, code.split("\n"))


def _rejected_instruction(problem: str, ptx_line: int, ptx: str, source: Source) -> CompileError:
    """The assembler counts lines of PTX. Find the learner's line that this one came from."""
    with suppress(KernelError):
        for function in parse(ptx).functions.values():
            for instruction in function.body:
                if instruction.ptx_line == ptx_line:
                    problem += f"\n  {source.quote(instruction)}"
    return CompileError(problem)


def _missing_kernel(name: str, kernels: list[str]) -> CompileError:
    if any(f"{len(name)}{name}" in kernel for kernel in kernels):
        return CompileError(
            f"C++ renamed the kernel {name}, so it cannot be found. "
            f'Declare it as: extern "C" __global__ void {name}(...)'
        )
    mangled = ((kernel, re.match(r"_Z(\d+)(.*)", kernel)) for kernel in kernels)
    kernels = [parts[2][: int(parts[1])] if parts else kernel for kernel, parts in mangled]
    found = f"It has: {', '.join(kernels)}." if kernels else "A kernel is marked __global__."
    return CompileError(f"the source has no kernel called {name}. {found}")
