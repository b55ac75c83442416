"""A whole program whose sources are text in this process, and not files."""

import hashlib
import os
import posixpath
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.compiler.cache import cache_folder
from warplab.definitions.cuda_cells import SOURCE_SUFFIXES
from warplab.errors import CellError, without_internals
from warplab.runtime.backend import current

CELL_FILE = "cell.cu"
shared_files: dict[str, str] = {}
"""nvcc4jupyter's group "shared", which is part of every program."""
_INCLUDE = re.compile(r'(?m)^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)')


@dataclass(frozen=True, repr=False)
class Program:
    """What `%%cuda --name` binds. `files` has each text by its name, and `flags` are for nvcc."""

    files: Mapping[str, str]
    flags: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<a CUDA program of {self.code.count(os.linesep)} lines>"

    @property
    def code(self) -> str:
        return "\n".join(self.files.values())

    def __call__(
        self, *arguments: object, stdin: str = "", profile: bool = False, keep_going: bool = False
    ) -> None:
        """Build it and run it in another process, as its cell does."""
        with without_internals():
            words = [*self.written_out(), "--", *map(str, arguments)]
            status = _run(words, stdin, profile, keep_going)
            if status:
                raise CellError(f"the program ended with status {status}.")

    def written_out(self) -> list[str]:
        """nvcc's flags and sources. The folder is named for the texts, to find a build again."""
        files = {**shared_files, **self.files}
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:24]
        folder = cache_folder().absolute() / "cells" / digest
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_whole(folder / name, text.encode(errors="replace"), is_cache=True)
        sources = [str(folder / name) for name in reversed(files) if name.endswith(SOURCE_SUFFIXES)]
        return [f"-I{folder}", "-I.", *self.flags, *sources]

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


def _run(words: Sequence[str], stdin: str, profile: bool, keep_going: bool) -> int:
    words = [w for w in words if not w.startswith("-")]
    command = [sys.executable, "-m", "warplab", "run", "--gpu", current().gpu.name, *words]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    print(done.stdout, end="")
    print(done.stderr, end="", file=sys.stderr)
    return done.returncode
