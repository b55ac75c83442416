"""The cache of compiled loops. Each dispatcher stands for a process: they share only the disk."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numba import config, njit

from support.notebooks import ROOT
from warplab.emulator.jit import cached_njit

# The same bits, so that the other signature's code gives a wrong value and no error.
FLOATS = np.float32([1.5])
INTEGERS = FLOATS.view(np.int32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def first(values):
    return values[0]


def is_right(loop):
    return (loop(FLOATS), loop(INTEGERS)) == (FLOATS[0], INTEGERS[0])


def save_together(decorator, monkeypatch):
    """Both find the cache empty. One puts its files in place just before the other's last."""
    slow, quick = [], []
    for renames, values in ((slow, FLOATS), (quick, INTEGERS)):
        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", lambda *paths, renames=renames: renames.append(paths))
            decorator(first)(values)
    for paths in [*slow[:-1], *quick, slow[-1]]:
        os.replace(*paths)


def test_two_processes_that_save_together_keep_both_signatures(monkeypatch):
    save_together(cached_njit(), monkeypatch)
    later = cached_njit()(first)
    assert is_right(later)
    assert (len(later.stats.cache_hits), len(later.stats.cache_misses)) == (2, 0)


def test_what_numbas_own_cache_has_mixed_up_is_not_used(monkeypatch):
    save_together(njit(cache=True), monkeypatch)
    assert njit(cache=True)(first)(INTEGERS) == FLOATS[0]
    assert is_right(cached_njit()(first))


@pytest.mark.parametrize("damage", [lambda own, other: own[:-100], lambda own, other: other])
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    assert is_right(cached_njit()(first))
    one, other = folder.rglob("*.nbc")
    one.write_bytes(damage(one.read_bytes(), other.read_bytes()))
    for misses in (1, 0):
        loop = cached_njit()(first)
        assert is_right(loop)
        assert len(loop.stats.cache_misses) == misses


def test_an_edit_to_the_file_is_seen_and_adds_no_file(tmp_path, folder):
    path = tmp_path / "loops.py"
    for step in (1, 20):
        path.write_text(f"STEP = {step}\ndef after(n):\n    return n + STEP\n")
        names = {"__name__": __name__}
        exec(compile(path.read_text(), path, "exec"), names)
        assert cached_njit()(names["after"])(0) == step
    assert len(list(folder.rglob("*.nbc"))) == 1


@pytest.mark.parametrize(("module", "name"), [(tempfile, "TemporaryFile"), (os, "replace")])
def test_a_disk_that_is_read_only_or_full_only_costs_time(monkeypatch, folder, module, name):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(module, name, refuse)
    assert cached_njit()(first)(FLOATS) == FLOATS[0]
    assert not any(map(Path.is_file, folder.rglob("*")))


def test_no_loop_of_the_package_uses_numbas_own_cache():
    sources = ROOT.glob("utils/**/*.py")
    assert [path.name for path in sources if "jit(cache=" in path.read_text()] == ["jit.py"]
