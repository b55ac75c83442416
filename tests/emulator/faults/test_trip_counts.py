"""Loops that are refused long before the time limit, and long ones that are not."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import fault, run_cpp
from warplab.emulator.scheduler import watchdog
from warplab.runtime.device import emulation

FORESEEN = "will be until past the time limit"
WORK = "y[t] = y[t] * 3 + 1;"


@pytest.mark.parametrize(
    ("loop", "wrong", "right"),
    [
        ("for (int i = 0, n = x[9], step = HOW; i < n; i += step)", "-x[0]", "x[0]"),
        ("for (int i = 0, n = HOW; i != n; i += two)", "x[8]", "x[9]"),
        ("for (long long i = 0, n = t == 37 ? HOW : 4; i != n; i += two)", "x[8]", "x[9]"),
        ("for (float f = 0, end = x[0]; f HOW end; f += 0.1f)", "!=", "<"),
        ("for (double f = x[0]; fabs(f) > 1e-6; f -= HOW)", "0.3", "0.25"),
        (
            "for (int i = 0, n = HOW; i != n; i += two) for (int j = 0; j < x[40]; j++)",
            "x[8]",
            "x[9]",
        ),
    ],
)
def test_a_counter_that_misses_its_bound(loop, wrong, right):
    body = f"int two = x[1];\n{loop}\n{WORK}"
    fault(wl.HangError, lambda: run_cpp(body.replace("HOW", wrong)), FORESEEN, "for (")
    assert run_cpp(body.replace("HOW", right))[1].all()


def test_the_one_thread_that_stays_is_named():
    body = f"for (int i = 0, two = x[1], n = t == 37 ? x[8] : 4; i != n; i += two) {WORK}"
    fault(wl.HangError, lambda: run_cpp(body), "thread 37 ", FORESEEN)


def test_an_unsigned_counter_is_never_negative():
    body = "for (TYPE i = x[9]; i >= 0; i--) y[t] += x[i % 64];"
    fault(wl.HangError, lambda: run_cpp(body.replace("TYPE", "unsigned")), "never ends", "for (")
    assert (run_cpp(body.replace("TYPE", "int"))[1] == 66).all()


def test_a_numba_counter_that_moves_away():
    @cuda.jit
    def kernel(y, step):
        i = 0
        while i < 10:
            y[cuda.threadIdx.x] += 1
            i += step

    fault(wl.HangError, lambda: kernel[1, 8](np.zeros(8), -1), FORESEEN, "while i < 10")
    kernel[1, 8](y := np.zeros(8), 1)
    assert (y == 10).all()


@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0, n = 4000 * x[0]; i != n; i++)",
        "for (unsigned short i = 61536 * x[0]; i != 0; i++)",
        "for (float f = 0, end = 1000 * x[0]; f != end; f += 0.25f)",
        "for (int i = 0, n = x[0]; i != -n && count[t] < 4000; i++)",
        "for (int i = 0, n = x[0]; i != -n; i++) if (i == 4000 * n) break; else",
        "for (int i = 0, n = x[0]; i != -n; i = i < 3999 ? i + 1 : -1)",
    ],
)
def test_a_long_loop_that_ends_in_time_is_left_alone(loop, monkeypatch):
    monkeypatch.setattr(watchdog, "ESTIMATE_AFTER_SECONDS", 0.01)
    assert (run_cpp(f"volatile int* count = y;\n{loop} count[t] += 1;")[1] == 4000).all()


def test_one_long_batch_shows_progress(monkeypatch):
    updates = []
    monkeypatch.setattr(emulation.tqdm, "update", lambda _, blocks: updates.append(blocks))
    run_cpp("volatile int* count = y; while (count[t] < 10000) count[t] += 1;")
    assert updates[0] == 0 and sum(updates) == updates[-1] == 1
