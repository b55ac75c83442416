"""The kernels of an object file, as the emulator and the time model take them."""

import re
import subprocess
from dataclasses import replace
from functools import cache

from warplab.compiler import cpp_source
from warplab.compiler.kernel import CompiledKernel
from warplab.compiler.programs.building import ObjectFile
from warplab.ptx.parser import parse
from warplab.ptx.source import Source


@cache
def own_source(unit: ObjectFile) -> Source:
    """Only the lines, so it also serves a source with no device code."""
    files = {str(file): file.read_text("utf-8", "replace").split("\n") for file in unit.own_files}
    places = unit.places if len(files) == 1 else ()
    return Source(files, places=places, names_files=unit.is_one_of_several or len(files) > 1)


@cache
def source_of(unit: ObjectFile) -> Source:
    source, module = own_source(unit), parse(unit.build.ptx)
    text = "\n".join(line for lines in source.files.values() for line in lines)
    scopes = [module.variables, *(function.variables for function in module.functions.values())]
    arrays = {
        variable.name: cpp_source.array_label(text, variable)
        for scope in scopes
        for variable in scope.values()
        if variable.space in ("shared", "const", "global")
    }
    return replace(source, arrays=arrays | cpp_source.local_arrays(text))


@cache
def kernel_of(unit: ObjectFile, entry: str) -> CompiledKernel:
    declaration = subprocess.check_output(["c++filt", "--no-params", entry], text=True)
    name = re.sub(r"^void |\(anonymous namespace\)::|warplab_anonymous::", "", declaration.strip())
    code, *options = unit.for_nvrtc or ["#error only nvcc can build this kernel"]
    origin = {"code": code, "options": options}
    return CompiledKernel(name, entry, unit.build, source_of(unit), "CUDA C++", origin=origin)
