"""The kernels of an object file, as the emulator and the time model take them."""

import re
import subprocess
from functools import cache

from warplab.compiler import cpp_source
from warplab.compiler.kernel import CompiledKernel
from warplab.compiler.programs.building import ObjectFile
from warplab.ptx.parser import parse
from warplab.ptx.source import Source


@cache
def source_of(unit: ObjectFile) -> Source:
    texts = {str(file): file.read_text("utf-8", "replace") for file in unit.own_files}
    text, module = "\n".join(texts.values()), parse(unit.build.ptx)
    scopes = [module.variables, *(function.variables for function in module.functions.values())]
    arrays = {
        variable.name: cpp_source.array_label(text, variable)
        for scope in scopes
        for variable in scope.values()
        if variable.space in ("shared", "const", "global")
    }
    files = {file: each.split("\n") for file, each in texts.items()}
    is_several = unit.is_one_of_several or len(files) > 1
    return Source(files, arrays | cpp_source.local_arrays(text), names_files=is_several)


@cache
def kernel_of(unit: ObjectFile, entry: str) -> CompiledKernel:
    declaration = subprocess.check_output(["c++filt", "--no-params", entry], text=True)
    name = re.sub(r"^void |\(anonymous namespace\)::", "", declaration.strip())
    return CompiledKernel(name, entry, unit.build, source_of(unit), "CUDA C++")
