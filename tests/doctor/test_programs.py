import shutil

import pytest

from warplab.compiler.programs import nvcc
from warplab.doctor import programs


@pytest.fixture(autouse=True)
def looked_for_again():
    nvcc.nvcc_path.cache_clear()
    yield
    nvcc.nvcc_path.cache_clear()


@pytest.mark.slow
def test_a_working_nvcc():
    (finding,) = programs.nvcc()
    assert finding.status == "ok" and "g++" in finding.text


def test_each_missing_compiler_has_its_cure(monkeypatch):
    monkeypatch.delenv("WARPLAB_NVCC", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: name if name == "dnf" else None)
    first, second = programs.nvcc()
    assert first.status == second.status == "WARN"
    assert first.command.endswith("-m warplab_setup --nvcc")
    assert second.command == "sudo dnf install gcc-c++"
