"""Those who time a launch with Python's own clock are told what it times. Nobody else is."""

import sys
import time
import timeit
from time import monotonic as now

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import warplab as wl
from support.faults import cpp

kernel = cpp("x[0] += 1;", "int* x")


def launch():
    kernel((1,), (1,), (np.zeros(1, np.int32),))


def around():
    start = time.perf_counter()
    launch()
    return time.perf_counter() - start


def renamed():
    start = now()
    launch()
    return now() - start


def predicted():
    start = wl.perf_counter()
    launch()
    return wl.perf_counter() - start


def elsewhere():
    start = time.time()
    seconds = time.time() - start
    launch()
    return seconds


def around_bench():
    start = time.time()
    wl.bench(launch)
    wl.find_fault(launch)
    return time.time() - start


@pytest.mark.parametrize("program", [around, renamed, lambda: timeit.timeit(launch, number=2)])
def test_it_is_said_once(program, capsys):
    program()
    program()
    assert capsys.readouterr().err.count("times the emulator") == 1


@pytest.mark.parametrize("program", [launch, predicted, elsewhere, around_bench])
def test_it_is_not_said_to_others(program, capsys):
    program()
    assert "times the emulator" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "clock"),
    [
        ("import time\nstart = time.time()\nlaunch()\ntime.time() - start", "time.time"),
        ("%time launch()", "%time"),
        ("%%timeit -n1 -r1\nlaunch()", "%timeit"),
    ],
)
def test_in_a_notebook(cell, clock, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.user_ns["launch"] = launch
    try:
        shell.run_cell(cell).raise_error()
    finally:
        shell.cleanup()
        InteractiveShell.clear_instance()
    assert f"({clock}) times the emulator" in capsys.readouterr().err
