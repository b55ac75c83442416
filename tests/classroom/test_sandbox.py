"""The limits and the isolation, on small programs that do not import warplab."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path
from threading import Event

import psutil
import pytest

from warplab.classroom.records import Limits
from warplab.classroom.sandbox import bubblewrap, caches, installation
from warplab.classroom.sandbox.models import share_models
from warplab.classroom.sandbox.scratch import open_sandbox
from warplab.course.language_models import FILES

ROOT = Path(__file__).parents[2]
SMALL = Limits(seconds=60, memory_mb=100, processes=4, output_mb=2)
LEAVES_A_DAEMON = """
import os, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open("started", "w").close()
        time.sleep(60)
    os._exit(0)
while not os.path.exists("started"):
    time.sleep(0.01)
"""


def skip_without_bubblewrap():
    if why_not := bubblewrap.find_isolation().why_not:
        pytest.skip(why_not)


@pytest.fixture
def isolated():
    skip_without_bubblewrap()
    with open_sandbox() as sandbox:
        yield sandbox


@pytest.fixture(params=["in bubblewrap", "in the open"])
def sandbox(request, monkeypatch):
    if request.param == "in the open":
        monkeypatch.setenv("WARPLAB_SANDBOX", "off")
    else:
        skip_without_bubblewrap()
    with open_sandbox() as sandbox:
        yield sandbox


def run(sandbox, code, limits=SMALL, **options):
    return sandbox.run(["-c", code], sandbox.new_scratch(), limits, **options)


def alive_with(word):

    return {p.pid for p in psutil.process_iter() if word in " ".join(_command(p))}


def _command(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("held = b'x' * 150_000_000", "out of memory"),
        ("os.fork(); held = b'x' * 70_000_000", "out of memory"),
        ("[os.fork() or time.sleep(30) for _ in range(6)]", "too many processes"),
        ("[Thread(target=time.sleep, args=[30]).start() for _ in range(40)]", "too many processes"),
        ("print('x' * 3_000_000)", "too much output"),
        ("[open(str(n), 'w').write('x' * 1_000_000) for n in range(3)]", "too much output"),
        ("[open(str(n), 'w') for n in range(600)]", "too much output"),
        ("kept = tempfile.TemporaryFile(); kept.write(b'x' * 2_500_000)", "too much output"),
    ],
)
def test_a_program_is_stopped_at_the_limit_that_it_passes(sandbox, code, limit):
    program = f"import os, tempfile, time\nfrom threading import Thread\n{code}\ntime.sleep(30)"
    assert run(sandbox, program).limit == limit


def test_time_runs_out_for_a_program_that_ignores_signals(sandbox):
    code = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(30)"
    assert run(sandbox, code, Limits(seconds=0.3)).limit == "timeout"


def test_memory_that_is_only_reserved_or_is_shared_by_forks_is_within_the_limit(sandbox):
    code = """
import mmap, os, time
sparse = mmap.mmap(-1, 2**30, flags=mmap.MAP_PRIVATE)
sparse[2**29] = 1
held = b"x" * 55_000_000
os.fork()
time.sleep(0.4)
"""
    ending = run(sandbox, code)
    assert (ending.limit, ending.status) == (None, 0)


def test_the_kernel_refuses_processes_between_the_supervisors_counts_even_for_root(isolated):
    if os.getuid() == 0 and not isolated.user:
        pytest.skip("no other user can run this installation")
    code = """
import os, resource
most, _ = resource.getrlimit(resource.RLIMIT_NPROC)
print(most != resource.RLIM_INFINITY, flush=True)
resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
os.fork()
"""
    tail = run(isolated, code).tail
    assert tail.startswith("True")
    assert "BlockingIOError" in tail


def test_no_process_outlives_its_job(sandbox):
    word = str(sandbox.folder)
    assert run(sandbox, f"{LEAVES_A_DAEMON}# {word}").status == 0
    assert not alive_with(word)


def test_a_job_that_is_told_to_stop_leaves_no_folder():
    stop = Event()
    stop.set()
    with pytest.raises(CancelledError), open_sandbox(stop) as sandbox:
        run(sandbox, "import time; time.sleep(30)")
    assert not sandbox.folder.exists()


def test_a_killed_grader_leaves_no_process_and_no_folder(tmp_path):
    script = f"""
from warplab.classroom.records import Limits
from warplab.classroom.sandbox.scratch import open_sandbox
with open_sandbox() as sandbox:
    code = {LEAVES_A_DAEMON!r} + "time.sleep(60)  # {tmp_path}"
    sandbox.run(["-c", code], sandbox.new_scratch(), Limits())
"""
    variables = {"TMPDIR": str(tmp_path), "PYTHONPATH": str(installation.PACKAGE.parent)}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables) as grader:
        try:
            eventually(lambda: list(tmp_path.glob("warplab-job-*/*/home/started")))
            assert len(alive_with(str(tmp_path))) >= 3
        finally:
            grader.kill()
    eventually(lambda: not alive_with(str(tmp_path)) and not list(tmp_path.iterdir()))


def test_the_teachers_variables_are_not_passed_on(sandbox, monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "made-up")
    ending = run(sandbox, "import os; print(*os.environ)")
    assert "HOME" in ending.tail
    assert "COURSE_TOKEN" not in ending.tail


def test_only_bubblewrap_hides_the_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()}, timeout=10)"
        ending = run(sandbox, code)
    if sandbox.isolation.program:
        assert "ConnectionRefusedError" in ending.tail
    else:
        assert ending.status == 0


def test_only_bubblewrap_hides_solutions_and_other_peoples_files(sandbox, tmp_path):
    settings, others = tmp_path / "assignment.toml", sandbox.new_scratch() / "orders.json"
    settings.touch()
    others.touch()
    paths = [ROOT / "solutions", ROOT / "tests", installation.PACKAGE / "answers/tiled.py"]
    paths += [settings, others, installation.PACKAGE / "errors.py"]
    code = f"import os; print([os.path.exists(path) for path in {list(map(str, paths))}])"
    ending = run(sandbox, code, hidden=installation.answer_folders())
    assert ending.tail.strip() == str([not sandbox.isolation.program] * 5 + [True])


def test_a_teachers_file_is_hidden_even_among_what_is_shown(isolated, tmp_path):
    for name in ("shown", "secret"):
        (tmp_path / name).write_text(name)
    tmp_path.chmod(0o755)
    code = f"for name in 'shown', 'secret': print(open(f'{tmp_path}/{{name}}').read().upper())"
    ending = run(isolated, code, readable=[tmp_path], hidden=[tmp_path / "secret"])
    assert "SHOWN" in ending.tail
    assert "SECRET" not in ending.tail


def test_models_are_shared_read_only_and_nothing_beside_them(isolated, tmp_path, monkeypatch):
    (tmp_path / "gpt2").mkdir()
    for name in (*FILES, "token"):
        (tmp_path / "gpt2" / name).write_text("weights")
        (tmp_path / "gpt2" / name).chmod(0o666)
    monkeypatch.setenv("WARPLAB_MODELS", str(tmp_path))
    variables, files = share_models(isolated.folder / "models")
    code = f"""
import os
path = os.environ["WARPLAB_MODELS"] + "/gpt2/model.safetensors"
print(open(path).read(), os.path.exists("{tmp_path}/gpt2/token"), flush=True)
open(path, "w")
"""
    ending = run(isolated, code, variables=variables, readable=files)
    assert ending.tail.startswith("weights False")
    assert "Read-only file system" in ending.tail


def test_a_bubblewrap_that_fails_is_not_used_and_its_complaint_is_kept(tmp_path, monkeypatch):
    program = tmp_path / "bwrap"
    program.write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.delenv("WARPLAB_SANDBOX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    isolation = bubblewrap.find_isolation()
    assert isolation.program is None
    assert "bwrap: no namespaces" in isolation.why_not


def test_caches_start_from_what_was_kept_and_share_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path / "teacher"))

    def entry_for(name):
        folder = Path(caches.private_caches(tmp_path / name)["NUMBA_CACHE_DIR"])
        folder.mkdir(parents=True, exist_ok=True)
        return folder / "entry"

    entry_for("trusted").write_text("sound")
    caches.keep_caches(tmp_path / "trusted")
    entry_for("student-01").write_text("changed")
    assert entry_for("student-02").read_text() == "sound"
