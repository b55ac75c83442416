import os
import re
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from jupyter_client.manager import start_new_kernel

import warplab as wl
from support.notebooks import ROOT


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def survivors(folder):
    processes = [int(path.name) for path in folder.glob("[0-9]*")]
    assert len(processes) == 5
    deadline = time.monotonic() + 30
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_running, processes))


def failure(function, **options):
    with pytest.raises(wl.WorkerError) as caught:
        wl.run_workers(function, **{"workers": 3, "backend": "gloo", **options})
    return caught.value


@pytest.fixture(scope="class")
def session():
    with wl.worker_session():
        yield


@pytest.mark.usefixtures("session")
class TestInOneSession:
    @pytest.mark.parametrize("name", ["__main__", None])
    def test_the_documented_example_runs_as_a_script(self, name, tmp_path):
        manual = (ROOT / "docs/reference/libraries.md").read_text().split("## Worker processes")[1]
        example = re.search(r"```python\n(.*?)```", manual, re.S)[1]
        (script := tmp_path / "example.py").write_text(example)
        assert len(runpy.run_path(str(script), run_name=name)["run"].results) == 3

    def test_each_rank_is_a_process_that_returns_and_prints(self, capsys):
        def greet(word):
            print(word, dist.get_rank(), end="!" if dist.get_rank() else "\n")
            return os.getpid()

        processes = wl.run_workers(greet, "hello", workers=3).results
        assert len({*processes, os.getpid()}) == 4
        assert not any(map(is_running, processes))
        assert capsys.readouterr().out == "[rank 0] hello 0\n[rank 1] hello 1!\n[rank 2] hello 2!\n"

    def test_the_notebook_may_have_used_threads_and_autograd(self):
        def gradient(model, x):
            loss = model(x).sum()
            loss.backward()
            return model.weight.grad, loss

        model, x = torch.nn.Linear(300, 200), torch.randn(400, 300)
        expected, _ = gradient(model, x)
        model.zero_grad()
        for found, _ in wl.run_workers(gradient, model, x, workers=2, backend="gloo").results:
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)

    def test_bytes_are_counted_at_the_call_and_at_the_socket(self):
        def talk(x):
            if dist.get_rank():
                dist.recv(x[:50_000], 0)
            else:
                dist.send(x[:50_000], 1)
            dist.all_reduce(x)

        run = wl.run_workers(talk, torch.ones(100_000), workers=2, backend="gloo")
        assert run.sent_bytes == [200_000, 0]
        assert [operation.kind for operation in run.operations[1]] == ["recv", "all_reduce"]
        if run.socket_bytes is None:
            pytest.skip("this system does not count a socket's bytes")
        assert run.socket_bytes == pytest.approx([600_000, 400_000], rel=0.01)

    def test_an_exception_has_its_rank_and_line(self, capsys):
        def divide():
            print("so far")
            share = 1 / (dist.get_rank() - 2)
            dist.barrier()
            return share

        error = failure(divide)
        assert (error.cause, error.rank) == ("raised", 2)
        assert "ZeroDivisionError" in str(error) and "share = 1 / (dist" in str(error)
        assert "[rank 2] so far" in capsys.readouterr().out

    def test_a_death_is_blamed_on_the_dead(self):
        def die():
            if dist.get_rank() == 1:
                signal.raise_signal(signal.SIGKILL)
            dist.all_reduce(torch.ones(9))

        error = failure(die)
        assert (error.cause, error.rank) == ("died", 1) and "SIGKILL" in str(error)

    @pytest.mark.parametrize(
        ("function", "cause", "words"),
        [
            (lambda: dist.send(torch.ones(1), (dist.get_rank() + 1) % 3), "deadlock", "dist.send("),
            (lambda: dist.get_rank() or dist.recv(torch.ones(1), 2), "deadlock", "2 has returned"),
            (lambda: dist.get_rank() and dist.barrier(), "deadlock", "same collectives"),
            (lambda: dist.all_reduce(torch.ones(dist.get_rank() + 1)), "mismatch", "8 bytes"),
            (lambda: dist.get_rank() or bool(dist.isend(torch.ones(1), 1)), "dropped", "wait()"),
            (lambda: dist.send(torch.ones(1), 3), "raised", "no rank 3"),
            (lambda: os._exit(7), "died", "status 7"),
            (lambda: sys.exit(0), "raised", "SystemExit"),
            (threading.Lock, "raised", "pickle"),
        ],
    )
    def test_failures_are_named(self, function, cause, words):
        error = failure(function)
        assert error.cause == cause and words in str(error)

    def test_a_slow_worker_is_no_deadlock(self):
        def dawdle():
            time.sleep(0.7 * dist.get_rank())
            dist.barrier()
            return "done"

        assert wl.run_workers(dawdle, workers=2).results == ["done"] * 2

    def test_an_endless_worker_runs_out_of_time(self):
        assert failure(lambda: time.sleep(600), timeout=0.5).cause == "timeout"


CELL = """
import os, pathlib, subprocess, time
import torch.distributed as dist
import warplab as wl

def work(folder, fails):
    for process in (os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid):
        pathlib.Path(folder, str(process)).touch()
    dist.barrier()
    print("all here")
    assert not (fails and dist.get_rank() == 1)
    time.sleep(600)

wl.run_workers(work, {folder!r}, {fails}, workers=2, backend="gloo")
"""


def next_message(client, kind):
    while (message := client.get_iopub_msg(timeout=200))["msg_type"] != kind:
        assert message["msg_type"] != "error", message["content"]
    return message["content"]


def test_no_process_outlives_a_cell_that_fails_or_is_interrupted_or_killed(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    kernel, client = start_new_kernel(startup_timeout=200, env=environment)
    try:
        for ending in ("error", "interrupt", "kill"):
            (folder := tmp_path / ending).mkdir()
            cell = CELL.format(folder=str(folder), fails=ending == "error")
            client.execute(cell, stop_on_error=False)
            while "all here" not in next_message(client, "stream")["text"]:
                pass
            if ending == "error":
                (shown,) = next_message(client, "error")["traceback"]
                assert "rank 1 raised AssertionError" in shown and "assert not (fails" in shown
            elif ending == "interrupt":
                kernel.interrupt_kernel()
                assert next_message(client, "error")["ename"] == "KeyboardInterrupt"
            else:
                os.kill(kernel.provisioner.pid, signal.SIGKILL)
            assert survivors(folder) == []
            assert list(tmp_path.glob("warplab-workers-*")) == []
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (3, {}, "function itself"),
        (print, {"workers": 0}, "from 1 to 32"),
        (print, {"workers": 2.0}, "whole number"),
        (print, {"timeout": 0}, "positive"),
        (print, {"backend": "mpi"}, "Unknown backend"),
        (print, {"backend": "nccl", "workers": 32}, "a GPU for each"),
        (threading.Lock().acquire, {}, "cannot be copied"),
    ],
)
def test_bad_input_is_refused(function, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        wl.run_workers(function, **options)
