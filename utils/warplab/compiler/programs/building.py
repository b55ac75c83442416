"""Compile sources to object files and link those, with a cache that notices an edited header."""

import hashlib
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from warplab.compiler.cache import cache_folder
from warplab.compiler.kernel import Build
from warplab.compiler.programs.nvcc import compiler_versions, nvcc_path, run_nvcc

FORMAT_VERSION = 1
_KEPT_SUFFIXES = (".ptx", ".cubin", ".fatbin")


@dataclass(frozen=True)
class ObjectFile:
    """One compiled source, with the device code that nvcc made on the way."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / "unit.o"

    @cached_property
    def own_files(self) -> list[Path]:
        """The source, and the headers that are not the toolkit's or the system's."""
        return list(map(Path, json.loads((self.folder / "inputs.json").read_bytes())))

    @cached_property
    def fatbin(self) -> bytes:
        """As the program hands it to the runtime. Empty for a source with no device code."""
        file = self.folder / "unit.fatbin"
        return file.read_bytes() if file.exists() else b""

    @cached_property
    def build(self) -> Build:
        ptx, log = ((self.folder / f"unit.{kind}").read_text("utf-8") for kind in ("ptx", "log"))
        return Build(ptx, (self.folder / "unit.cubin").read_bytes(), log)


def compile_source(source: Path, architecture: str, flags: Sequence[str] = ()) -> ObjectFile:
    options = [f"-arch=sm_{architecture}", "-g", "-lineinfo", "-Xcompiler=-fPIC", *flags]

    def produce(folder: Path) -> list[Path]:
        (kept := folder / "kept").mkdir()
        outputs = ["--keep", f"--keep-dir={kept}", "-MMD", f"-MF={kept}/d", f"-o={folder}/unit.o"]
        log = run_nvcc([*options, "--resource-usage", *outputs, "-c", source.absolute()])
        (folder / "unit.log").write_text(log, "utf-8")
        for file in kept.iterdir():
            if file.suffix in _KEPT_SUFFIXES:
                file.rename(folder / f"unit{file.suffix}")
        # A rule for make: the target, a colon, and the files, with a backslash before a space.
        _, _, *inputs = shlex.split((kept / "d").read_text("utf-8").replace("\\\n", " "))
        shutil.rmtree(kept)
        toolkit = nvcc_path().parents[1]
        return [Path(n).absolute() for n in inputs if not Path(n).resolve().is_relative_to(toolkit)]

    key = "object", str(source.absolute()), os.getcwd(), options
    return ObjectFile(_cached_folder(key, source.read_bytes(), produce))


def link_library(inputs: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """A shared library that leaves the CUDA runtime to whatever is among the inputs."""

    def produce(folder: Path) -> list[Path]:
        options = ["-shared", "-cudart=none", "-cudadevrt=none", "--no-device-link"]
        run_nvcc([*options, *inputs, *flags, f"-o={folder}/library.so"])
        return []

    key = "library", list(map(str, inputs)), list(flags)
    return _cached_folder(key, b"", produce) / "library.so"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _cached_folder(key: object, text: bytes, produce: Callable[[Path], list[Path]]) -> Path:
    """`produce` fills a folder, and gives the files that it read. A folder never changes later."""
    name = _digest(repr((FORMAT_VERSION, compiler_versions(), key)).encode() + text)
    (parent := cache_folder() / "programs" / name).mkdir(parents=True, exist_ok=True)
    for record in parent.glob("[!.]*/inputs.json"):
        with suppress(OSError, ValueError):
            inputs = json.loads(record.read_bytes())
            if all(_digest(Path(file).read_bytes()) == digest for file, digest in inputs.items()):
                return record.parent

    with tempfile.TemporaryDirectory(prefix=".", dir=parent) as scratch:
        (folder := Path(scratch, "new")).mkdir()
        record_text = json.dumps({str(f): _digest(f.read_bytes()) for f in produce(folder)})
        (folder / "inputs.json").write_text(record_text, "utf-8")
        final = parent / _digest(record_text.encode())
        # Another process may have built the same in the meantime.
        if not final.exists():
            folder.rename(final)
        return final
