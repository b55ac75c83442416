"""A launch stops at WARPLAB_MAX_SECONDS, and only a loop that cannot end is called endless."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import warplab as wl
from support.faults import cpp, fault, run_cpp
from warplab.emulator import time_limit

TICK = 0.01


@pytest.fixture
def clock(monkeypatch):
    """A limit of 10 s, on a clock that moves by TICK at each look. `next` gives the ticks."""
    ticks = itertools.count(1)
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=lambda: next(ticks) * TICK))
    monkeypatch.setattr(time_limit.TimeLimit, "on_end", lambda *_: None)
    monkeypatch.setenv("WARPLAB_MAX_SECONDS", "10")
    return ticks


@pytest.mark.parametrize("run", [lambda launch: launch(), wl.profile, wl.bench])
@pytest.mark.parametrize(
    ("body", "blocks"),
    [
        ("volatile int* count = y + t; while (*count < 5000) *count += 1;", 1),
        ("volatile int* at = y + blockIdx.x * 32 + t; while (*at < 50) *at += 1;", 4096),
        ("int a = x[t];" + "a = a * a + t;" * 1200 + "y[t] = a;", 1),
    ],
    ids=["one long loop", "many short batches", "no loop"],
)
def test_the_limit_is_for_the_whole_launch(body, blocks, run, clock):
    if run is wl.bench and blocks > 1:
        body = body.replace("50", "5000")
    x, y = np.zeros((2, blocks * 32), np.int32)
    kernel = cpp(f"int t = threadIdx.x;\n{body}")
    with pytest.raises(wl.TimeLimitError, match="ran out of time for this launch, after 10 s") as e:
        run(lambda: kernel((blocks,), (32,), (x, y)))
    assert "never" not in str(e.value) and "WARPLAB_MAX_SECONDS" in str(e.value)
    assert 10 < next(clock) * TICK < 11


def test_the_next_launch_has_the_whole_limit_again(clock):
    body = "volatile int* count = y + t; while (*count < TURNS) *count += 1;"
    fault(wl.TimeLimitError, lambda: run_cpp(body.replace("TURNS", "5000")), "while (*count")
    assert (run_cpp(body.replace("TURNS", "50"))[1] == 50).all()


@pytest.mark.parametrize("setting", ["soon", "0", "-1", "nan"])
def test_a_bad_limit_is_named(setting, monkeypatch):
    monkeypatch.setenv("WARPLAB_MAX_SECONDS", setting)
    with pytest.raises(ValueError, match="WARPLAB_MAX_SECONDS must be"):
        run_cpp("y[t] = 1;")


def test_a_loop_that_only_a_full_heap_ends():
    kernel = cpp("int n = 0; while (malloc(1 << 16)) n++; if (n != 128) __trap();", "")
    # Unlike a plain launch, this gives the heap back.
    assert wl.bench(lambda: kernel((1,), (1,), ())).seconds > 0


def test_a_loop_that_ends_by_a_carry():
    body = """unsigned low = 0, high = 0;
        while (!high)
            asm volatile("add.cc.u32 %0, %0, 0x1000000; addc.u32 %1, %1, 0;"
                         : "+r"(low), "+r"(high));
        y[t] = high;"""
    assert run_cpp(body)[1].all()


def test_a_loop_that_waits_by_plain_loads_is_a_race_and_no_hang():
    body = """if (t == 0) while (!y[0]) __threadfence();
        __syncwarp(1 << t % 32);
        if (t == 40) y[0] = 1;"""
    fault(wl.RaceError, lambda: run_cpp(body), "y[0]")


def test_a_long_cycle_is_proven_endless():
    kernel = cpp("int n = 0;\nfor (int j = 0; j >= 0; j = x[j]) n++;\n*y = n;")
    links, y = np.roll(np.arange(1000, dtype=np.int32), -1), np.zeros(1, np.int32)
    fault(wl.HangError, lambda: kernel((1,), (1,), (links, y)), "never ends", "cycle")
    links[-1] = -1
    kernel((1,), (1,), (links, y))
    assert y[0] == 1000


def test_a_cheap_loop_in_a_wide_batch_is_not_refused(monkeypatch):
    """Its registers are the same for all threads, so it takes far less than its width suggests."""
    monkeypatch.setenv("WARPLAB_MAX_SECONDS", "20")
    kernel = cpp(
        "unsigned a = 1; for (int i = 0; i < n; i++) a = a * a + i; y[0] = a;", "int* y, int n"
    )
    kernel((128,), (1024,), (y := np.zeros(1, np.int32), np.int32(100_000)))
    assert y[0]
