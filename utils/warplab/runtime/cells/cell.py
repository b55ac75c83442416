"""What a CUDA cell makes and does, with or without IPython."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from warplab.definitions.cuda_cells import (
    HEADER_SUFFIXES,
    SOURCE_SUFFIXES,
    CudaCell,
    bare_code,
    has_main,
    kernels_in,
    read_cell,
    split_words,
)
from warplab.errors import CellError, without_internals
from warplab.runtime.cells.program import CELL_FILE, SWITCHES, Program, is_inside, shared_files
from warplab.runtime.cuda_cpp.raw_kernel import RawKernel

default_options: dict[str, str] = {}
"""Those that nvcc4jupyter's set_defaults has given."""
_groups: dict[str, dict[str, str]] = {"shared": shared_files}
_OLD_FOLDER = Path("src")
"""Where nvcc_plugin saved named cells. Its notebooks often call nvcc on the files there."""


class CellKernel(RawKernel):
    def of(self, *arguments: object) -> RawKernel:
        """An instance of a template: `kernel.of("float", 4)` is kernel<float, 4>."""
        words = (str(each).lower() if isinstance(each, bool) else str(each) for each in arguments)
        return RawKernel(self.code, f"{self.name}<{', '.join(words)}>", self.options)


def cuda_cell(text: str) -> Any:
    """Do in a script what a notebook does with the cell `text`, whose first line is `%%cuda`.

    It returns what the cell would bind to names: one value, a tuple of several, or None.
    """
    with without_internals():
        cell = expanded(read_cell(text), sys._getframe(1).f_globals)
        carry_out(cell, made := define(cell))
    return _as_returned(made)


def only_define(text: str) -> Any:
    """`cuda_cell` that neither builds nor runs anything."""
    return _as_returned(define(expanded(read_cell(text), sys._getframe(1).f_globals)))


def _as_returned(made: Mapping[str, Any]) -> Any:
    return tuple(made.values()) if len(made) > 1 else next(iter(made.values()), None)


def expanded(cell: CudaCell, scope: Mapping[str, Any]) -> CudaCell:
    """With `$name` and `{name}` in its options replaced, as on any magic's line."""

    def value(found: re.Match[str]) -> str:
        return str(scope.get(found[1] or found[2], found[0]))

    return replace(cell, line=re.sub(r"\$(\w+)|\{(\w+)\}", value, cell.line))


def define(cell: CudaCell) -> dict[str, Any]:
    """The values of the names that it binds. A cell that saves or deletes files does so now."""
    if cell.kind == "kernels":
        kernels = kernels_in(cell.code).items()
        return {name: CellKernel(cell.code, entry, _flags(cell)) for name, entry in kernels}
    if cell.kind == "files":
        _keep_files(cell)
    value = cell.code if cell.kind == "source" else Program({CELL_FILE: cell.code}, _flags(cell))
    return dict.fromkeys(cell.names, value)


def carry_out(cell: CudaCell, made: Mapping[str, Any]) -> None:
    """Compile its kernels, or run its program."""
    if cell.kind == "source":
        return
    if "no-run" in cell.options:
        if cell.kind == "program" and made:
            print(f"To run this program, call {cell.names[0]}().")
    elif cell.kind == "kernels":
        _compile(cell, made)
    elif cell.kind == "program" and not has_main(cell.code):
        print("There is no main function yet, so nothing is run.")
    elif files := _files_to_run(cell):
        if note := _about_nvidias_tools(cell.options):
            print(note, file=sys.stderr)
        switches = {name: name in cell.options for name in SWITCHES}
        switches["profile"] |= "timeit" in cell.options
        arguments = split_words(cell.options.get("args", ""))
        Program(files, _flags(cell))(*arguments, stdin="", **switches)


def _flags(cell: CudaCell) -> list[str]:
    if cell.kind == "files" and cell.magic in ("cuda", "cu"):
        return []  # There, -c is nvcc_plugin's --compile.
    defaults = {} if cell.kind == "kernels" else default_options
    return split_words({**defaults, **cell.options}.get("compiler-args", ""))


def _compile(cell: CudaCell, made: Mapping[str, RawKernel]) -> None:
    """Now, so that an error shows under the cell that has it."""
    for option in sorted(cell.options.keys() - {"compiler-args"}):
        raise CellError(f"--{option} is for a program, and this cell has no main function.")
    if not made:
        print("This cell has no main function and no __global__ kernel yet.")
    code = bare_code(cell.code)
    # A template is compiled once its arguments are known.
    templates = kernels_in(" ".join(re.findall(r"\btemplate\s*<[^;{]*", code)))
    for kernel in [each for name, each in made.items() if name not in templates][:1]:
        kernel.compile()


def _about_nvidias_tools(options: Mapping[str, str]) -> str:
    if "timeit" in options:
        return "warplab: --timeit shows each kernel's time, and not that of the whole process."
    if "profile" in options and {"profiler", "profiler-args"} & {*options, *default_options}:
        return "warplab: this is warplab's own profile, so the options for Nsight have no effect."
    return ""


def _keep_files(cell: CudaCell) -> None:
    group, name = cell.options.get("group", ""), cell.options.get("name", "")
    if cell.magic == "cuda_group_delete":
        _groups.get(group, {}).clear()
    elif name and not (is_inside(name) and name.endswith(SOURCE_SUFFIXES + HEADER_SUFFIXES)):
        raise CellError(f"{name!r} is not the name of a source or a header, such as add.cu.")
    elif name and group:
        _groups.setdefault(group, {})[name] = cell.code
    elif name:
        (_OLD_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (_OLD_FOLDER / name).write_text(cell.code, "utf-8")


def _files_to_run(cell: CudaCell) -> dict[str, str]:
    if cell.kind == "program":
        return {CELL_FILE: cell.code}
    name = cell.options.get("name")
    if cell.magic == "cuda_group_run":
        files = _groups.get(group := cell.options["group"], {})
        missing = f"the group {group!r} has no source. Save one with %%cuda_group_save."
    elif cell.magic == "cuda_run" or {"compile", "compiler-args"} & cell.options.keys():
        saved = (path for path in sorted(_OLD_FOLDER.glob("*")) if path.suffix)
        files = {
            path.name: path.read_text("utf-8", "replace")
            for path in saved
            if path.suffix in HEADER_SUFFIXES
            or (path.name == name if name else path.suffix == ".cu")
        }
        missing = f"there is no source in {_OLD_FOLDER}/. Save one with %%cuda --name add.cu."
    else:
        if cell.magic in ("cuda", "cu"):
            print(f"Saved as {_OLD_FOLDER / str(name)}.")
        return {}
    if not any(each.endswith(SOURCE_SUFFIXES) for each in files):
        raise CellError(missing)
    return files
