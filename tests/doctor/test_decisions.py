"""The doctor's decisions, on described facts. No GPU, other system or other CUDA is involved."""

import json
import re

import pytest

from warplab.course.progress import saving
from warplab.doctor import diagnoses, imports, jupyter, packages, storage, system
from warplab.doctor.findings import Finding
from warplab.doctor.isolation import Outcome
from warplab.doctor.report import as_report, redacted
from warplab.model.timing import Timing
from warplab.runtime.real_gpu.why_unusable import Machine, Reason, explain

DECLARED = [
    "numpy>=2.0,<2.5",
    "cupy-cuda12x>=14",
    "nvidia-cuda-nvdisasm>=13",
    'torch>=2.10; extra == "lab"',
    'ruff>=0.6; extra == "dev"',
]


@pytest.fixture(autouse=True)
def outside_colab(monkeypatch):
    monkeypatch.delenv("COLAB_RELEASE_TAG", raising=False)


def says(finding, status, *words):
    whole = " ".join([finding.text, finding.cure, finding.command])
    assert finding.status == status and [each for each in words if each not in whole] == [], whole
    assert not re.search(r"install [^\n]*\bwarplab\b(?!_)", finding.command)


def test_systems_and_pythons():
    says(system.judge_system("Darwin", "arm64", "Darwin 24"), "FAIL", "macOS", "container")
    says(system.judge_system("Windows", "AMD64", "Windows 11"), "FAIL", "wsl --install")
    says(system.judge_system("Linux", "armv7l", "Linux"), "FAIL", "aarch64")
    says(system.judge_system("Linux", "aarch64", "Linux"), "ok")
    says(system.judge_python((3, 14, 0), "python"), "FAIL", "3.11 to 3.13")
    says(system.judge_python((3, 13, 1), "python"), "ok", "3.13.1")
    says(system.judge_memory(2.0, 4), "WARN", "2.0 GB")


def test_only_a_variable_that_is_on_does_harm():
    harmful, shown = system.variables({"NUMBA_ENABLE_CUDASIM": "1", "HF_TOKEN": "private"})
    says(harmful, "FAIL", "unset NUMBA_ENABLE_CUDASIM")
    assert shown.text == "NUMBA_ENABLE_CUDASIM=1"
    assert [each.status for each in system.variables({"NUMBA_DISABLE_JIT": "0"})] == ["note"]


@pytest.mark.parametrize(
    ("path", "parameters", "expected"),
    [
        (None, "", "not installed"),
        ("ncu", "RmProfilingAdminOnly: 1", "only administrators"),
        ("ncu", "RmProfilingAdminOnly: 0", "anyone may"),
        ("ncu", "", "No driver says"),
    ],
)
def test_nsight_never_stops_the_course(path, parameters, expected):
    finding = system.judge_nsight(path, parameters, is_root=False)
    says(finding, "ok" if "anyone" in expected else "note", expected, "No lab needs it")


def test_requirements():
    def judged(**versions):
        present = {name.replace("_", "-"): version for name, version in versions.items()}
        return packages.judge_requirements(DECLARED, present)[0]

    says(judged(numpy="2.4", cupy_cuda13x="14.1", ruff="0.1"), "ok")
    says(judged(numpy="2.4", cupy="14.1", torch="2.13.0+cpu"), "ok")
    says(judged(numpy="2.5.0", torch="2.1"), "WARN", "numpy is 2.5.0", "12x is missing", "torch is")


def test_cupy_builds(monkeypatch):
    def judged(bindings, *builds):
        return packages.judge_cuda_packages(
            {"cuda-bindings": bindings} | dict.fromkeys(builds, "14")
        )[0]

    says(judged("12.9", "cupy-cuda12x", "nvidia-cuda-nvrtc"), "ok")
    says(judged("13.0", "cupy"), "ok")
    says(judged("13.0", "cupy-cuda12x"), "WARN", "another CUDA", "install cupy-cuda13x")
    says(judged("12.9", "cupy", "cupy-cuda12x"), "WARN", "--yes cupy cupy-cuda12x")
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    says(on_colab := judged("12.9", "cupy-cuda12x", "cupy-cuda13x"), "WARN", "delete runtime")
    assert not on_colab.command


def test_an_absent_library_names_its_labs(monkeypatch):
    monkeypatch.setattr(imports, "_owners", lambda package: [])
    outcomes = [Outcome(name, error="absent", missing=name) for name in ("triton", "pandas")]
    says(imports.libraries(outcomes[:1], set())[0], "WARN", "triton (for lab 24)")
    says(imports.libraries(outcomes, set())[0], "FAIL", "triton", "pandas")
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    says(imports.libraries(outcomes[:1], set())[0], "note", "first cell")


def test_compilers():
    def judged(linker, outside):
        return diagnoses.judge_compilers((12, 8), linker, [(5, 0), (12, 0)], outside)

    says(judged((12, 9), {}), "ok", "sm_50 to sm_120")
    says(judged((12, 4), {}), "WARN", "nvJitLink 12.4")
    says(judged((13, 0), {}), "WARN", "nvJitLink 13.0")
    says(judged((12, 8), {"nvvm": "/opt/cuda/libnvvm.so"}), "note", "/opt/cuda/libnvvm.so")


def test_the_driver_row_repeats_the_reason_that_setup_gives():
    machine = Machine((13, 0), (12, 4))
    reason = explain("CUDA_ERROR_UNSUPPORTED_PTX_VERSION", machine)
    says(diagnoses.judge_driver(machine, reason), "WARN", reason.cause[1:], reason.cure[1:])
    says(diagnoses.judge_driver(Machine((12, 8), (12, 4)), None), "note", "test launch worked")
    says(diagnoses.judge_driver(Machine((12, 8), (13, 0)), None), "ok", "13.0")


def test_the_backend_row():
    machine = Machine((12, 8), has_card=True)
    absent = explain("CUDA driver library cannot be found", machine)
    says(diagnoses.judge_backend("emulating", "", machine, absent), "note", "no driver")
    says(diagnoses.judge_backend("emulating", "gpu", machine, absent), "WARN", "asks for a GPU")
    says(diagnoses.judge_backend("using", "", machine, None), "ok")
    assert not diagnoses.judge_backend("emulating", "", machine, Reason("the K80 is old")).cure


def test_results_and_timers():
    def timed(backend, kind, short, long):
        return diagnoses.judge_timer(backend, Timing(short, kind, "T4"), Timing(long, kind, "T4"))

    says(diagnoses.judge_result("Numba", 100, None, (7, 5)), "FAIL", "100 values wrong")
    says(diagnoses.judge_result("CUDA C++", 0, 52, (7, 5)), "WARN", "sm_52", "sm_75")
    says(diagnoses.judge_result("CUDA C++", 0, 100, (10, 3)), "ok")
    says(timed("gpu", "measured", 1e-4, 2e-3), "ok", "waits")
    says(timed("gpu", "measured", 1e-4, 1.1e-4), "WARN", "does not follow")
    says(timed("emulator", "measured", 1e-4, 2e-3), "FAIL", "not predicted")
    torch, triton = diagnoses.judge_later_labs(torch_lacks_gpu=True, has_c_compiler=False)
    says(torch, "WARN", "--torch cuda")
    says(triton, "WARN", "gcc")


@pytest.mark.parametrize(
    ("program", "status"),
    [("python", "ok"), ("/env/bin/python3", "ok"), ("/other/bin/python", "WARN"), (None, "WARN")],
)
def test_a_kernel_of_another_python(tmp_path, program, status):
    (file := tmp_path / "kernel.json").write_text(
        json.dumps({"argv": [program] if program else []})
    )
    says(jupyter.judge_kernel(file, "/env/bin/python"), status)


@pytest.mark.parametrize(
    ("contents", "status", "expected"),
    [
        (b'{"version": 1, "exercises": {"a": "passed"}, "times": []}', "ok", "passed: 1"),
        (b'{"version": 1, "exer', "WARN", "damaged"),
        (b"\xff\x00", "WARN", "damaged"),
        (b'{"version": 99}', "WARN", "newer"),
    ],
)
def test_a_progress_file_is_only_read(tmp_path, monkeypatch, contents, status, expected):
    monkeypatch.setenv("WARPLAB_PROGRESS", str(tmp_path))
    (file := tmp_path / "warplab-progress.json").write_bytes(contents)
    says(*storage.progress(), status, expected)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == contents


def test_folders_that_cannot_be_written_to(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    says(storage.judge_cache(tmp_path / "file/cache"), "WARN", "not a folder", "WARPLAB_CACHE")
    says(storage.judge_progress(tmp_path / "file/progress.json"), "WARN", "WARPLAB_PROGRESS")
    monkeypatch.setattr(storage, "ENOUGH_DISK_GB", 1e9)
    says(storage.judge_cache(tmp_path / "new"), "WARN", "GB free")


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("/home/ada/venv/bin/python", "~/venv/bin/python"),
        (
            "/scratch/ada/venv and /tmp/pytest-of-ada",
            "/scratch/${USER}/venv and /tmp/pytest-of-${USER}",
        ),
        ("/mnt/c/Users/Ada L/labs:/home/adam/x", "/mnt/c/Users/${USER}/labs:/home/${USER}/x"),
        ("metadata readable", "metadata readable"),
        ("https://me:p@ss@example.invalid/simple", "https://***@example.invalid/simple"),
        ("x.whl?token=abc&X-Signature=def&a=1", "x.whl?token=***&X-Signature=***&a=1"),
        ("bad key open-sesame", "bad key ***"),
        ("hf_" + "a" * 30, "***"),
        ("\x1b[31mred\x1b[0m \udcff", "red \\udcff"),
    ],
)
def test_nothing_private_is_shown(private, public):
    assert redacted(private, "/home/ada", "ada", {"MY_API_KEY": "open-sesame"}) == public


def test_every_part_of_a_row_is_redacted(monkeypatch):
    monkeypatch.setenv("HOME", "/data/grace")
    monkeypatch.setenv("LOGNAME", "grace")
    report = as_report([Finding("FAIL", "Imports", *["/data/grace/x"] * 4)])
    assert report.count("~/x") == 4 and "grace" not in report and "cannot run" in report


def test_numba_is_not_blamed_for_the_want_of_numba_cuda(monkeypatch):
    monkeypatch.setattr(imports, "_owners", lambda package: ["numba"] * (package == "numba"))
    (finding,) = imports.core(
        [Outcome(imports.CORE[-1], error="absent", missing="numba.cuda.core")]
    )
    says(finding, "FAIL", "Install what is needed")


def test_a_colab_notebook_is_told_of_drive_and_nothing_is_carried_there(tmp_path, monkeypatch):
    monkeypatch.delenv("WARPLAB_PROGRESS", raising=False)
    monkeypatch.setattr(storage, "in_notebook", lambda: True)
    monkeypatch.setattr(saving, "_notebook_folder", lambda: tmp_path)
    monkeypatch.setattr(saving, "_is_stopped", False)
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    saved = '{"version": 1, "exercises": {"a": "passed"}, "times": []}'
    (tmp_path / "warplab-progress.json").write_text(saved)
    says(storage.progress()[-1], "note", "vanish", "USE_DRIVE")
    (drive := tmp_path / "drive/MyDrive").mkdir(parents=True)
    says(*storage.progress(), "ok", "MyDrive")
    assert list(drive.iterdir()) == []
