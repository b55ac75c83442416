"""Find a kernel or a variable in compiled C++, by the name that it has in the source."""

import re

from warplab.compiler.cpp_source import unmangle
from warplab.errors import CompileError
from warplab.ptx.program import Module, Variable


def is_expression(name: str) -> bool:
    """Whether only the compiler can say which kernel is meant, as with k<4>."""
    return not re.fullmatch(r"[\w:$]*", name)


def kernel_name(symbol: str) -> str:
    """With its namespaces, and without its types: _ZN2ns1kILi4EEEvPf is ns::k."""
    if not (start := re.match(r"_Z(N?)", symbol)):
        return symbol
    parts, rest = list[str](), symbol[start.end() :]
    while (length := re.match(r"L?(\d+)", rest)) and (start[1] or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL")))


def find_entry(module: Module, name: str, code: str) -> str:
    """The kernel's name in the PTX. C++ changes it, unless the kernel is extern "C"."""
    names = {f.name: kernel_name(f.name) for f in module.functions.values() if f.is_kernel}
    if name in names:
        return name
    found = [entry for entry, each in names.items() if each == name]
    found = found or [entry for entry, each in names.items() if each.endswith(f"::{name}")]
    if len(found) == 1:
        return found[0]
    if re.search(rf"\btemplate\s*<[^;{{}}]*\b{re.escape(name.split('::')[-1])}\s*\(", code):
        raise CompileError(
            f'{name} is a template. Name it with its arguments, as in "{name}<float, 4>".'
            " A RawModule must also list that name in name_expressions."
        )
    if found:
        raise CompileError(
            f"the source has {len(found)} kernels called {name}. Rename one, or ask for it by its"
            f" mangled name: {', '.join(found)}."
        )
    has = ", ".join(dict.fromkeys(names.values()))
    found_instead = f"It has: {has}." if has else "A kernel is marked __global__."
    raise CompileError(f"the source has no kernel called {name}. {found_instead}")


def find_global(module: Module, name: str) -> Variable:
    """A __device__ or __constant__ variable."""
    variables = [v for v in module.variables.values() if v.space in ("global", "const")]
    for spelled in (str, kernel_name, unmangle):
        if len(found := [v for v in variables if spelled(v.name) == name]) == 1:
            return found[0]
    has = ", ".join(kernel_name(v.name) for v in variables if not v.name.startswith(("$", "__")))
    raise CompileError(
        f"the source has no __device__ or __constant__ variable called {name}."
        + f" It has: {has}." * bool(has)
    )
