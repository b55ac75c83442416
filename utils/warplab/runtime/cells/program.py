"""A whole program whose sources are text in this process, and not files."""

import hashlib
import posixpath
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.compiler.cache import cache_folder
from warplab.definitions.cuda_cells import SOURCE_SUFFIXES
from warplab.errors import CellError, without_internals
from warplab.hardware import DEFAULT_GPU, GPUS
from warplab.runtime.backend import current, guard_launch
from warplab.runtime.frontends.program_process import run_in_child

CELL_FILE = "cell.cu"
SWITCHES = ("profile", "sample", "keep-going")
shared_files: dict[str, str] = {}
"""nvcc4jupyter's group "shared", which is part of every program."""
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)')


@dataclass(frozen=True, repr=False)
class Program:
    """What `%%cuda --name` binds. `files` has each text by its name, and `flags` are for nvcc."""

    files: Mapping[str, str]
    flags: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<a CUDA program of {len(self.code.strip().splitlines())} lines>"

    @property
    def code(self) -> str:
        return "\n".join(self.files.values())

    def __call__(self, *arguments: object, stdin: str = "", **switches: bool) -> None:
        """Build it and run it in another process, as its cell does.

        `switches` are `profile`, `sample` and `keep_going`. Each needs the emulator.
        """
        chosen = [name.replace("_", "-") for name, is_on in switches.items() if is_on]
        for name in set(chosen) - set(SWITCHES):
            raise TypeError(f"A program takes stdin, profile, sample and keep_going, not {name}.")
        with without_internals():
            guard_launch()
            words = [*(f"--{name}" for name in chosen), *self.written_out(), "-I.", "--"]
            status = run_in_child(
                [*words, *map(str, arguments)],
                emulated_gpu(),
                on_real_gpu=not current().is_emulated and not chosen,
                stderr=_WithoutGreeting(),
                stdin=stdin,
            )
            if status:
                ending = f"ended with status {status}" if status > 0 else "crashed"
                raise CellError(f"the program {ending}.")

    def written_out(self) -> list[str]:
        """nvcc's flags and sources. The folder is named for the texts, to find a build again."""
        files = {**shared_files, **self.files}
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:24]
        folder = cache_folder().absolute() / "cells" / digest
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, text.encode(errors="replace"), is_cache=True)
        sources = [str(folder / name) for name in reversed(files) if name.endswith(SOURCE_SUFFIXES)]
        return [f"-I{folder}", *self.flags, *sources]

    def with_headers(self, folder: Path) -> "Program":
        """With the shared files, and the headers in `folder` that it includes, at any depth."""
        files = {**shared_files, **self.files}
        for name in (names := list(files)):
            for included in _INCLUDE.findall(files[name]):
                for place in (posixpath.dirname(name), ""):
                    header = posixpath.normpath(posixpath.join(place, included))
                    is_wanted = is_inside(header) and not header.endswith(SOURCE_SUFFIXES)
                    if is_wanted and header not in files and (folder / header).is_file():
                        files[header] = (folder / header).read_text("utf-8-sig", "replace")
                        names.append(header)
        return Program({name: text.rstrip() + "\n" for name, text in files.items()}, self.flags)


def is_inside(name: str) -> bool:
    """Whether a file of that name stays inside the folder that it is written to."""
    return all(part.strip(".") and part.isprintable() for part in name.split("/"))


def emulated_gpu() -> str:
    """The GPU in use as another process can find it, or else the one that is most like it."""
    gpu = current().gpu
    alike = (name for name, g in GPUS.items() if g.compute_capability == gpu.compute_capability)
    known = gpu.name if gpu.name in GPUS else gpu.borrowed_from or next(alike, DEFAULT_GPU)
    return str(gpu.file or known)


class _WithoutGreeting:
    """The child's stderr, without the line that wl.setup has printed already."""

    def __init__(self) -> None:
        session = current()
        verb = "emulating the" if session.is_emulated else "using your"
        self._greeting = re.compile(rf"(?m)^warplab: {verb} {re.escape(session.gpu.name)}\..*\n?")
        self._is_cut = False

    def write(self, text: str) -> None:
        rest = self._greeting.sub("", text.removeprefix("\n" * self._is_cut))
        self._is_cut = not rest and not text.endswith("\n")
        sys.stderr.write(rest)

    def flush(self) -> None:
        sys.stderr.flush()
