"""`make matrix` runs the cell on the real packages. Here pip installs small stand-ins."""

import json
import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import warplab_setup
from support.colab_stand_in import pretend_to_be_colab
from warplab.colab import first_cell, installing
from warplab.colab.installing import untested_versions, what_is_missing
from warplab.colab.wheel import zipped

WANTED = [Requirement(line) for line in metadata.requires("warplab") if "extra ==" not in line]
OF_CUDA = ["cuda-bindings", "cuda-pathfinder", "cupy-cuda12x", "numba-cuda", "nvidia-cuda-nvdisasm"]
CPU_RUNTIME = {each.name: "1" for each in WANTED if each.name not in OF_CUDA}


def added(present, has_disassembler=False):
    lines = what_is_missing(WANTED, CPU_RUNTIME | present, has_disassembler)
    return [line.partition("<")[0].partition(">")[0] for line in lines]


def test_a_cpu_runtime_gets_the_cuda_12_packages_and_nothing_else():
    expected = [name.replace("numba-cuda", "numba-cuda[cu12]") for name in OF_CUDA]
    assert added({"nvidia-nccl-cu13": "2.32.3"}) == added({}, has_disassembler=True) == expected


@pytest.mark.parametrize("cupy", ["cupy-cuda12x", "cupy-cuda13x", "cupy"])
def test_a_gpu_runtime_gets_nothing_of_cudas(cupy):
    present = dict.fromkeys([cupy, "numba-cuda", "cuda-bindings", "cuda-pathfinder"], "1")
    assert added(present, has_disassembler=True) == []
    assert added(present) == ["nvidia-cuda-nvdisasm"]


def test_what_is_added_follows_the_cuda_that_is_there():
    assert {"cupy-cuda13x", "numba-cuda[cu13]"} < set(added({"cuda-bindings": "13.0.3"}))


def test_a_version_out_of_range_is_kept_and_named():
    (remark,) = untested_versions(WANTED, {"numpy": "1.26.4", "pandas": "2.2.3+local"})
    assert "numpy 1.26.4" in remark and "numpy" not in added({"numpy": "1.26.4"})


def wheel(name, version, requires=(), files=None):
    info = f"{name}-{version}.dist-info"
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: lab"]
    texts = {
        **(files or {f"{name}.py": f"VERSION = {version}"}),
        f"{info}/METADATA": "\n".join([*about, *(f"Requires-Dist: {line}" for line in requires)]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    return f"{name}-{version}-py3-none-any.whl", zipped({n: t.encode() for n, t in texts.items()})


KERNEL = """
import importlib.util, json, sys
import loaded
for cell in json.load(sys.stdin):
    try:
        exec(cell, {})
    except RuntimeError as error:
        print(*error._render_traceback_())
    print("present:", importlib.util.find_spec("warplab").origin is not None, end="\\f")
import warplab, loaded, helper
print(helper.VERSION, sys.hooked, *map(importlib.util.find_spec, ["torch", "newer"]))
"""


def test_it_stops_at_a_failure_installs_without_a_restart_and_then_does_nothing(
    tmp_path, monkeypatch
):
    venv.create(tmp_path / "machine", symlinks=True)
    (site,) = tmp_path.glob("machine/lib/*/site-packages")
    # Not by importing pip, after which setuptools, and so PyTorch's extensions, cannot load.
    for library in ("pip", "packaging"):
        (site / library).symlink_to(metadata.distribution(library).locate_file(library))
    (site / "loaded.py").touch()
    (site / "loaded-1.dist-info").mkdir()
    (site / "loaded-1.dist-info/METADATA").write_text("Name: loaded\nVersion: 1\n")
    (index := tmp_path / "index").mkdir()
    (tmp_path / "warplab").mkdir()
    hook = {"triton.pth": "import sys; sys.hooked = True\n"}
    for name, data in [
        wheel("loaded", 2, files={"newer.py": ""}),
        wheel("helper", 1, ["loaded"]),
        wheel("helper", 2, ["loaded>=2"]),
        wheel("torch", 1),
        wheel("triton", 1, files=hook),
        *(wheel(*pin.replace("-", "_").split("==")) for pin in warplab_setup.NVCC_WHEELS),
    ]:
        (index / name).write_bytes(data)
    files = {
        "warplab/__init__.py": "",
        "warplab_setup.py": Path(warplab_setup.__file__).read_text(),
        "warplab/colab/installing.py": Path(installing.__file__).read_text(),
    }
    monkeypatch.setattr(
        first_cell, "make_wheel", lambda *_: wheel("warplab", 1, ["helper>1"], files)
    )
    failing = first_cell.first_cell(first_cell.carried({}), []).text
    large = [f'{name}; extra == "lab"' for name in ("torch", "triton")]
    name, data = wheel("warplab", 1, ["helper", "loaded", *large], files)
    (tmp_path / name).write_bytes(data)
    package = first_cell.fetched((tmp_path / name).as_uri())
    working = first_cell.first_cell(package, ["nvcc", "triton"]).text

    run = subprocess.run(
        [tmp_path / "machine/bin/python", "-c", KERNEL],
        input=json.dumps([failing, working, failing]),
        env={"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
        | {"PATH": str(index)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    failed, installed, again, imported = run.stdout.split("\f")
    assert "cannot run yet" in failed and "conflict" in failed and failed.endswith("False")
    assert "Adding helper, triton.\nAdding nvcc.\nwarplab is ready" in installed
    assert (tmp_path / "machine/share/warplab/nvcc/nvidia_cuda_nvcc.py").exists()
    assert again == "present: True"
    assert imported == "1 True None None\n"


def run_cell(folder, ticked):
    text = first_cell.first_cell(first_cell.fetched("never used"), []).text
    text = text.replace("USE_DRIVE = False", f"USE_DRIVE = {ticked}")
    exec(text, {"get_ipython": lambda: SimpleNamespace(starting_dir=str(folder))})


def test_drive_is_asked_for_only_if_the_box_is_ticked(tmp_path, monkeypatch, capsys):
    mounted = pretend_to_be_colab(monkeypatch)
    run_cell(tmp_path, ticked=False)
    assert mounted == [] and capsys.readouterr().out == ""
    run_cell(tmp_path, ticked=True)
    assert mounted == [f"{tmp_path}/drive"]


@pytest.mark.parametrize("is_colab", [True, False])
def test_the_lab_goes_on_without_drive(tmp_path, monkeypatch, capsys, is_colab):
    pretend_to_be_colab(monkeypatch, refusal=Exception("credential propagation was unsuccessful"))
    if not is_colab:
        monkeypatch.setitem(sys.modules, "google.colab", None)
    run_cell(tmp_path, ticked=True)
    assert "Drive is not connected" in capsys.readouterr().out
