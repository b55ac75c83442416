"""Give IPython the %%cuda magics, and stand in for nvcc4jupyter, whose cells they also take."""

import sys
from enum import Enum
from types import ModuleType
from typing import Any

from warplab.definitions.cuda_cells import MAGICS, CudaCell
from warplab.errors import without_internals
from warplab.runtime.backend import after_setup
from warplab.runtime.cells.cell import carry_out, default_options, define, expanded

_HELP = """CUDA C++. With a main function, the cell is built and run as a program.

Without one, each __global__ kernel becomes a wl.RawKernel of the same name.

-c "FLAGS"     flags for the compiler
--args "..."   the program's arguments
--profile      show each kernel's profile
--sample       profile a few blocks of each large launch: times, but no real results
--keep-going   report every fault, and not only the first
--name NAME    also bind the program to NAME, to call it again or to check it
--no-run       only bind the names
--source NAME  only bind the text to NAME, as for load_inline
"""


class Profiler(Enum):
    NCU = "ncu"
    NSYS = "nsys"


def load_ipython_extension(shell: Any) -> None:
    for name in MAGICS:
        kind = "line" if name in ("cuda_group_run", "cuda_group_delete") else "cell"
        shell.register_magic_function(_magic(shell, name), kind, name)
    stand_in_for_nvcc4jupyter()


def _magic(shell: Any, name: str) -> Any:
    def magic(line: str, body: str = "") -> None:
        with without_internals():
            code = "\n" * _lines_above(shell, body) + body
            cell = expanded(CudaCell(name, line, code), shell.user_ns)
            # First, so that an error never leaves the old kernel under the name.
            shell.user_ns.update(made := define(cell))
            carry_out(cell, made)

    magic.__doc__ = _HELP
    # What IPython's no_var_expand sets. `expanded` does that job, here and in the grader alike.
    vars(magic)["_ipython_magic_no_var_expand"] = True
    return magic


def _lines_above(shell: Any, body: str) -> int:
    """The magic's own, and any that IPython has dropped or given to an outer magic."""
    typed, body = shell.history_manager.input_hist_raw[-1].rstrip(), body.rstrip()
    return typed.removesuffix(body).count("\n") if body and typed.endswith(body) else 1


def set_defaults(
    profiler: Profiler | None = None,
    compiler_args: str | None = None,
    profiler_args: str | None = None,
) -> None:
    given = {"profiler": profiler, "compiler-args": compiler_args, "profiler-args": profiler_args}
    default_options.update({key: str(value) for key, value in given.items() if value is not None})


def stand_in_for_nvcc4jupyter() -> None:
    """Even if it is installed: its own magics would replace ours, and they need a real GPU."""
    module = ModuleType("nvcc4jupyter", "warplab's stand-in for nvcc4jupyter.")
    for part in (load_ipython_extension, set_defaults, Profiler):
        setattr(module, part.__name__, part)
    vars(module)["parsers"] = module
    sys.modules |= dict.fromkeys(("nvcc4jupyter", "nvcc4jupyter.parsers", "nvcc_plugin"), module)


def _load_if_in_a_notebook() -> None:
    ipython = sys.modules.get("IPython")
    shell = ipython and hasattr(ipython, "get_ipython") and ipython.get_ipython()
    if hasattr(shell, "register_magic_function"):
        load_ipython_extension(shell)


after_setup.append(_load_if_in_a_notebook)
