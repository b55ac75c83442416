"""Define the functions of CUDA that a program refers to, and that the stand-in lacks.

Most of them refuse by name when they are called. Those for a default stream per thread call the
ordinary function.
"""

import ctypes
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from warplab.compiler.programs.build_cache import Inputs, cached_folder
from warplab.compiler.programs.building import compile_source
from warplab.compiler.programs.nvcc import nvcc_path
from warplab.errors import HostError
from warplab.runtime.cudart.context import Context, api

STAND_IN = Path(__file__).with_name("stand_in")
_PER_THREAD = re.compile(r"_pt(ds|sz)$")


@api("warplabRefuse")
def refuse(context: Context, name: int) -> None:
    text = ctypes.string_at(name).decode()
    is_driver = re.match("cu[A-Z]", text)
    raise context.refusal(text + ", or any other part of the driver API" * bool(is_driver))


@api("warplabNoConfiguration")
def refuse_plain_call(context: Context) -> None:
    """The compiler cannot notice this mistake when the call goes through a pointer."""
    problem = context.thread.line.under("a kernel is called like a function, with no <<< >>>")
    raise HostError(f"{problem}\nOn a GPU, nothing is launched. Give it a grid and a block.")


def _names(files: Sequence[Path], option: str) -> set[str]:
    listing = subprocess.check_output(["nm", "--extern-only", option, *files], text=True)
    return set(re.findall(r" ((?:__)?cu(?:da)?[A-Z]\w*)", listing))


@cache
def _declared() -> set[str]:
    """So that a function of the learner's own library is never taken for CUDA's."""
    headers = (nvcc_path().parents[1] / "include").glob("cuda*.h")
    text = "".join(header.read_text("utf-8", "replace") for header in headers)
    return set(re.findall(r"\bcu(?:da)?[A-Z]\w*", text))


def missing_functions(objects: Sequence[Path], stand_in: Path) -> list[Path]:
    """An object file to link beside `objects`, if they need one."""
    defined, lines = _names([*objects, stand_in], "--defined-only"), []
    for name in sorted(_names(objects, "--undefined-only") - defined):
        plain = _PER_THREAD.sub("", name)
        if plain in defined:
            lines.append(f"PER_THREAD({name}, {plain})")
        elif plain.startswith("__") or plain in _declared():
            lines.append(f"REFUSED({name}, {re.sub(r'_v[0-9]$', '', plain)})")
    if not lines:
        return []
    text = "\n".join([f'#include "{STAND_IN / "missing.h"}"', *lines, ""])

    def write(folder: Path) -> Inputs:
        (folder / "missing.cpp").write_text(text, "utf-8")
        return Inputs()

    return [compile_source(cached_folder(text, write) / "missing.cpp", "75").path]
