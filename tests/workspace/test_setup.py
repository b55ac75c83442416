"""What warplab_setup asks of pip on described machines. `make matrix` installs for real."""

import os
import re
import tomllib
import zipfile
from pathlib import Path

import pytest

import warplab_setup
from warplab_setup import CPU_TORCH

ROOT = Path(__file__).parents[2]
CPU, CUDA_12, CUDA_13 = (
    f"torch=={CPU_TORCH}",
    f"torch<2.11,!={CPU_TORCH}",
    f"torch>=2.11,!={CPU_TORCH}",
)


@pytest.fixture
def commands(monkeypatch):
    def set_up(flags="", installed=(), gpu=False, cpu_build=True, machine="x86_64"):
        asked = []
        versions = {"warplab": "1", **dict(installed)}
        monkeypatch.setattr(warplab_setup, "_version", lambda name: versions.get(name, ""))
        monkeypatch.setattr(warplab_setup, "_has_gpu", lambda: gpu)
        monkeypatch.setattr(warplab_setup, "install_cpu_torch", lambda pip: cpu_build)
        monkeypatch.setattr(warplab_setup.platform, "machine", lambda: machine)
        monkeypatch.setattr(warplab_setup.Pip, "run", lambda pip, *words: asked.append(words))
        monkeypatch.setattr(warplab_setup, "install_nvcc", lambda pip: None)
        warplab_setup.main(["--dry-run", *flags.split()])
        return asked

    return set_up


@pytest.mark.parametrize(
    ("machine", "choice"),
    [
        ({}, [CPU]),
        ({"cpu_build": False}, [CUDA_12]),
        ({"cpu_build": False, "machine": "aarch64", "flags": "--torch cpu"}, ["torch<2.11"]),
        ({"flags": "--torch cuda"}, [CUDA_12]),
        ({"gpu": True}, [CUDA_12]),
        ({"gpu": True, "flags": "--cuda 13"}, [CUDA_13]),
        ({"gpu": True, "flags": "--torch cpu"}, [CPU]),
        ({"gpu": True, "installed": {"torch": CPU_TORCH}}, [CUDA_12]),
        ({"installed": {"torch": "2.10.0"}}, []),
        ({"installed": {"torch": "2.5.1"}}, [CPU]),
        ({"gpu": True, "installed": {"torch": "2.10.0"}, "flags": "--cuda 13"}, [CUDA_13]),
    ],
)
def test_pytorchs_build_suits_the_machine(commands, machine, choice):
    assert [word for word in commands(**machine)[-1] if word.startswith("torch")][1:] == choice


def test_the_cpu_build_is_never_replaced_by_a_large_one_when_it_was_asked_for(commands):
    with pytest.raises(SystemExit, match="WARPLAB_TORCH_INDEX"):
        commands("--torch cpu", cpu_build=False)


@pytest.mark.parametrize(
    ("flags", "installed", "removed", "cuda"),
    [
        ("", {}, [], 12),
        ("", {"cupy-cuda13x": "14"}, [], 13),
        ("", {"cuda-bindings": "13.0.3"}, [], 13),
        ("--cuda 13", {"cupy-cuda12x": "14"}, ["cupy-cuda12x"], 13),
        ("", {"cupy-cuda12x": "14", "cupy-cuda13x": "14"}, ["cupy-cuda12x", "cupy-cuda13x"], 13),
    ],
)
def test_there_is_only_ever_one_cupy(commands, flags, installed, removed, cuda):
    *removals, install = commands(flags, installed)
    assert removals == [("uninstall", "--yes", *removed)] * bool(removed)
    builds = re.findall(r"cupy-cuda(\d+)x|numba-cuda\[cu(\d+)", " ".join(install))
    assert builds == [(str(cuda), ""), ("", str(cuda))]
    assert ("cuda-toolkit[crt]==13.*" in install) == (cuda == 13)


def test_only_the_chosen_extras_are_installed_and_never_warplab_by_name(commands):
    def names(flags):
        return {re.split(r"[<>=\[]", word)[0] for word in commands(flags)[-1]}

    assert "numba" in names("--extras=") and names("--extras=").isdisjoint({"torch", "jupyterlab"})
    assert "jupyterlab" in names("") and names("").isdisjoint({"mypy", "playwright"})
    assert "mypy" in (everything := names("--extras lab,dev,cluster"))
    assert "warplab" not in everything
    with pytest.raises(SystemExit):
        commands("--extras labs")


def test_the_pins_admit_the_cpu_build_and_either_cuda():
    from packaging.requirements import Requirement

    def pinned(cuda):
        lines = warplab_setup.pins((ROOT / "constraints.txt").read_text(), cuda).splitlines()
        found = [Requirement(line) for line in lines if line and not line.startswith("#")]
        return {requirement.name: requirement.specifier for requirement in found}

    lab = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    [declared] = [Requirement(line) for line in lab["lab"] if line.startswith("torch")]
    assert CPU_TORCH in pinned(12)["torch"] and CPU_TORCH in declared.specifier
    assert "cuda-bindings" in pinned(12) and "cuda-bindings" not in pinned(13)


def test_the_cpu_build_comes_from_the_named_index_if_pip_lacks_it(tmp_path, monkeypatch):
    (folder := tmp_path / "index/torch").mkdir(parents=True)
    name, info = f"torch-{CPU_TORCH}-py3-none-any.whl", f"torch-{CPU_TORCH}.dist-info"
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(folder / name, "w") as wheel:
        about = f"Metadata-Version: 2.1\nName: torch\nVersion: {CPU_TORCH}\nRequires-Dist: absent"
        wheel.writestr(f"{info}/METADATA", about)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    for setting in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(setting)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "empty").as_uri())
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "installed"))
    monkeypatch.setenv("WARPLAB_TORCH_INDEX", folder.parent.as_uri())
    assert warplab_setup.install_cpu_torch(warplab_setup.Pip(dry_run=False))
    assert (tmp_path / "installed" / info).is_dir()


@pytest.mark.parametrize(("is_offered", "index"), [(True, "file:///unused"), (False, "off")])
def test_no_other_index_is_asked_needlessly(monkeypatch, is_offered, index):
    asked, pip = [], warplab_setup.Pip(dry_run=True)
    pip.attempt = lambda *words, quietly=False: asked.extend(words) or is_offered
    monkeypatch.setenv("WARPLAB_TORCH_INDEX", index)
    assert warplab_setup.install_cpu_torch(pip) == is_offered
    assert CPU in asked and "--index-url" not in asked


def test_nvcc_has_the_pins_that_the_project_declares():
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    assert tuple(groups["nvcc"]) == warplab_setup.NVCC_WHEELS


def test_nvcc_is_installed_apart_once_and_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(warplab_setup.sys, "prefix", str(tmp_path))
    monkeypatch.setattr(warplab_setup.site, "ENABLE_USER_SITE", False)
    (folder := tmp_path / "share/warplab/nvcc").mkdir(parents=True)
    (folder / "older").touch()
    outcomes = [False, True]

    def attempt(pip, *words):
        target = Path(words[words.index("--target") + 1])
        (target / warplab_setup.NVCC_PROGRAM).parent.mkdir(parents=True)
        (target / warplab_setup.NVCC_PROGRAM).touch()
        for name, version in (word.split("==") for word in words if "==" in word):
            (info := target / f"{name}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}")
        return outcomes.pop(0)

    monkeypatch.setattr(warplab_setup.Pip, "attempt", attempt)
    with pytest.raises(SystemExit, match="pip failed"):
        warplab_setup.main(["--nvcc"])
    assert os.listdir(folder) == ["older"] and os.listdir(folder.parent) == ["nvcc"]
    for _ in range(2):  # A third attempt would find no outcome.
        warplab_setup.main(["--nvcc"])
    assert (folder / warplab_setup.NVCC_PROGRAM).exists() and not (folder / "older").exists()


def test_set_up_brings_nvcc_by_default(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(warplab_setup, "nvcc_folders", lambda: [tmp_path])
    warplab_setup.main(["--dry-run", "--extras="])
    *others, last = (line for line in capsys.readouterr().out.split("\n") if line.startswith("pip"))
    assert "nvidia-cuda-nvcc==" in last and last.endswith(f"--target {tmp_path}")
    assert "nvidia-cuda-nvcc==" not in "".join(others)
