import numpy as np
import pytest

import warplab as wl
from support.faults import cpp, fault, run_cpp
from support.kernels.small_kernels import evaluate, inline_ptx, run, use_gpu
from warplab.emulator.state.time_registers import say_once

TIMER = inline_ptx("mov.u64 %0, %%globaltimer;", "long long")


@pytest.mark.parametrize("now", ["clock64()", TIMER])
def test_time_only_grows_and_is_said_once_to_be_no_time(now, capsys):
    say_once.cache_clear()
    times = np.zeros((2, 5, 64), np.int64)
    for launch in times:
        run(f"for (int i = 0; i < 5; i++) out[64 * i + t] = {now};", grid=2, out=launch)
    assert (np.diff(times.reshape(10, 64), axis=0) > 0).all()
    assert capsys.readouterr().err.count("neither measured nor predicted") == 1


@pytest.mark.parametrize(
    ("kind", "now", "turn"),
    [
        ("unsigned", "clock()", ""),
        ("long long", "clock64()", ""),
        ("long long", TIMER, "__nanosleep(last - start)"),
    ],
)
def test_a_spin_of_a_second_ends_soon(kind, now, turn):
    out = np.zeros(2, np.int64)
    body = f"""{kind} start = {now}, last; int turns = 0;
        while ((last = {now}) - start < 1500000000) {{ turns++; {turn}; }}
        out[0] = turns, out[1] = last - start;"""
    run(body, block=1, out=out)
    assert out[0] < 500 and 1.5e9 <= out[1] < 1.6e9


def test_a_wait_with_a_time_out_lets_the_other_threads_finish():
    body = """long long start = clock64();
        if (t == 32) { while (atomicAdd(y + 1, 1) < 300); atomicExch(x, 0); }
        if (t == 0) { while (atomicAdd(x, 0) && clock64() - start < 1000000) y[2] = 1; }
        if (t == 0) y[0] = clock64() - start;"""
    y = run_cpp(body)[1]
    assert y[2] == 1 and y[0] < 1_000_000


def test_reading_the_clock_hides_no_endless_loop():
    body = "volatile int* flag = x; while (*flag) clock64();"
    fault(wl.HangError, lambda: run_cpp(body), "never ends")


def test_blocks_take_the_sms_in_turn():
    use_gpu("T4")
    sm, sms = (inline_ptx(f"mov.u32 %0, %%{name};", "unsigned") for name in ("smid", "nsmid"))
    found = evaluate([sm, sms], np.uint32, block=1, a=np.zeros(50, np.int32))
    assert found[sm].tolist() == [*range(40), *range(10)] and (found[sms] == 40).all()


def test_the_prediction_for_a_spin_is_called_unreliable():
    kernel = cpp("for (long long start = clock64(); clock64() - start < 9999999;);", "")
    assert "clock" in wl.profile(lambda: kernel((1,), (1,), ())).predicted.caveat
