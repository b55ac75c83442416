"""A build is used again, but never when it is stale."""

import ctypes
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from warplab.compiler.programs import build_cache
from warplab.compiler.programs.build_cache import Inputs, cached_folder
from warplab.compiler.programs.building import compile_source, link_library


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (work := tmp_path / "a b").mkdir()
    monkeypatch.chdir(work)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def value(*link_flags):
    unit = compile_source(Path("src/f.c"), "", ["-Ifirst", "-Isecond"])
    return ctypes.CDLL(str(link_library([unit.path], link_flags))).f()


@pytest.mark.slow
def test_every_change_that_the_compiler_would_see_is_noticed(monkeypatch):
    optional = '#if __has_include("more.h")\n#include "more.h"\n#endif\n'
    write("src/f.c", f'#include "n.h"\nint f() {{ return N\n{optional}; }}')
    write("second/n.h", "#define N 1")
    assert value() == 1
    entries = os.listdir("../cache/programs")
    assert value() == 1 and os.listdir("../cache/programs") == entries

    before = os.stat("second/n.h")
    write("second/n.h", "#define N 2")
    os.utime("second/n.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert value() == 2
    write("first/n.h", "#define N 3")
    assert value() == 3
    write("src/n.h", "#ifndef N\n#define N 4\n#endif")
    assert value() == 4
    write("second/more.h", "+ 10")
    assert value() == 14
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DN=5")
    assert value() == 15


@pytest.mark.slow
def test_a_changed_library_is_linked_again():
    write("src/f.c", "int g(); int f() { return g(); }")
    for number in (1, 2):
        write("g.c", f"int g() {{ return {number}; }}")
        subprocess.run("gcc -c -fPIC g.c && ar rcs libg.a g.o", shell=True, check=True)
        assert value("-L.", "-lg") == number


def copy(key="key", meanwhile=lambda: None):
    def produce(folder):
        shutil.copy("input", folder / "output")
        meanwhile()
        return Inputs([os.path.abspath("input")])

    return cached_folder(key, produce) / "output"


def test_a_file_that_is_edited_during_the_build():
    write("input", "old")
    assert copy(meanwhile=lambda: (time.sleep(0.02), write("input", "new"))).read_text() == "old"
    assert copy().read_text() == "new"


def test_a_damaged_entry_is_built_again():
    write("input", "whole")
    copy().write_text("wh")
    assert copy().read_text() == "whole"


def test_two_builds_at_once():
    write("input", "same")
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda _: copy(meanwhile=lambda: time.sleep(0.05)), "ab")
    assert [output.read_text() for output in outputs] == ["same", "same"]


def test_a_cache_that_cannot_be_written_to(monkeypatch, tmp_path):
    monkeypatch.setenv("WARPLAB_CACHE", os.devnull)
    write("input", "kept")
    output = copy()
    assert output.read_text() == "kept" and copy() == output
    # A spare folder that others can write to might hold their code.
    output.parents[1].chmod(0o777)
    with pytest.raises(OSError, match="could not store the compiled program"):
        copy()


def test_the_least_recently_used_go(monkeypatch):
    monkeypatch.setattr(build_cache, "MOST_BYTES", 25_000)
    write("input", "x" * 10_000)
    outputs = [copy(key) for key in range(4)]
    for age, output in enumerate(reversed(outputs), 1):
        os.utime(output.parent, (0, time.time() - age * 86400))
    copy(0)
    copy(4)
    assert [output.exists() for output in outputs] == [True, False, False, True]
