"""The doctor on environments that are really broken, and on this one."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import warplab as wl
from warplab.doctor import imports, probes
from warplab.doctor import run as examination
from warplab.doctor.isolation import started

SOURCE = str(Path(wl.__file__).parents[1])


@pytest.fixture
def bare(tmp_path):
    """Runs a Python that has warplab, and whatever is in `bare.packages`."""
    venv.create(tmp_path / "env", symlinks=True)

    def python(*arguments):
        command = [tmp_path / "env/bin/python", *arguments]
        environment = {"PYTHONPATH": SOURCE, "HOME": str(tmp_path)}
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    (python.packages,) = tmp_path.glob("env/lib/*/site-packages")
    return python


def words(text):
    return " ".join(text.split())


def test_with_no_library_at_all(bare, tmp_path):
    ran = bare("-m", "warplab", "doctor")
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "No module named 'numpy'" in ran.stdout and "cannot run" in ran.stdout
    assert "~/env/bin/python" in ran.stdout and str(tmp_path) not in ran.stdout
    assert bare("-m", "warplab", "--version").stdout.startswith("warplab ")
    ladder = bare("-m", "warplab", "ladder")
    assert "warplab doctor" in ladder.stderr and "Traceback" not in ladder.stderr
    assert bare("-c", "import warplab; warplab.setup()").stderr.endswith("-m warplab doctor\n")


def record(packages, name, version, module):
    (info := packages / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "top_level.txt").write_text(module)


def test_with_damaged_and_doubled_libraries(bare):
    (bare.packages / "numpy.py").write_text("raise OSError('first line\\nhttps://me:pw@host/last')")
    (bare.packages / "scipy.py").write_text("import numpy")
    (bare.packages / "interrupted-1.0.dist-info").mkdir()
    record(bare.packages, "numpy", "2.2.0", "numpy")
    for build in ("cupy-cuda12x", "cupy-cuda13x"):
        record(bare.packages, build, "14.0", "cupy")
    report = words(bare("-m", "warplab", "doctor").stdout)
    assert (
        "--force-reinstall --no-deps numpy==2.2.0" in report and "https://***@host/last" in report
    )
    assert "cupy-cuda12x and cupy-cuda13x have overwritten" in report
    assert "import scipy" not in report and "me:pw" not in report


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import os; os.kill(os.getpid(), 11)", "crashed: Segmentation fault"),
        ("import os; os.kill(os.getpid(), 9)", "memory"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import re; re.match('(a*)*b', 'a' * 99)", "not finished after 1 s"),
        ("input()", "EOFError"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
def test_a_step_may_end_in_any_way(tmp_path, monkeypatch, source, expected):
    (tmp_path / "unwell.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with started(["json", "unwell"], 1 if "finished" in expected else 60, {}) as child:
        fine, unwell = child.outcomes()
    assert not fine.error and expected in unwell.error
    assert [path.name for path in tmp_path.iterdir()] == ["unwell.py"]


def test_a_learners_file_that_hides_a_library(tmp_path):
    for name in ("cuda", "triton", "mine"):
        (tmp_path / f"{name}.py").touch()
    assert [each.status for each in imports.shadowed_modules(str(tmp_path))] == ["FAIL", "WARN"]


def test_this_environment_can_run_the_course_and_is_left_as_it_was(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_CACHE_HOME", "WARPLAB_CACHE", "WARPLAB_PROGRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WARPLAB_BACKEND", "emulator")
    monkeypatch.setenv("WARPLAB_GPU", "A100")
    # Other tests import these, and they would double the time of this one.
    monkeypatch.setattr(examination, "LARGE_LIBRARIES", ())
    monkeypatch.setattr(imports, "EVERY_LAB", ("matplotlib",))
    wl.doctor()
    report = words(capsys.readouterr().out)
    for topic in ("Imports", "Numba", "CUDA C++", "Bad launch", "Counters", "Timer"):
        assert f"ok {topic} " in report, report
    assert "compiled for sm_80" in report and "predictions for the A100" in report
    assert "The course can run" in report and os.listdir() == []


def test_the_probes_notice_launches_that_do_nothing(monkeypatch):
    monkeypatch.setattr(sys.modules["warplab.runtime.session"].Session, "launch", lambda *_: None)
    findings = probes.numba_kernel() + probes.cpp_kernel() + probes.bad_launch()
    assert [finding.status for finding in findings] == ["FAIL"] * 3


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("WARPLAB_GPU", "abacus")
    _, backend = probes.backend()
    assert backend.status == "FAIL" and "abacus" in backend.text and "WARPLAB_GPU" in backend.cure


def test_on_a_real_gpu(real_gpu):
    findings = {finding.topic: finding for finding in examination.examine()}
    for topic in ("Backend", "Numba", "CUDA C++", "Bad launch", "Counters", "Timer"):
        assert findings[topic].status == "ok", findings[topic]
    assert "waits for the GPU" in findings["Timer"].text
