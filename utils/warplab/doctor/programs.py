"""nvcc and g++, which only whole C++ programs and PyTorch extensions need."""

import re
import shutil
import tempfile
from pathlib import Path

from warplab.compiler.programs import nvcc as tool
from warplab.doctor.findings import Finding
from warplab.errors import CompileError

_ONLY = "Only whole C++ programs, %%cuda cells and PyTorch extensions need it."
_INSTALLERS = {
    "apt": "sudo apt install g++",
    "dnf": "sudo dnf install gcc-c++",
    "zypper": "sudo zypper install gcc-c++",
    "pacman": "sudo pacman -S gcc",
}


def nvcc() -> list[Finding]:
    findings = []
    try:
        path = tool.nvcc_path()
    except CompileError as error:
        cause, _, _ = str(error).partition(" This adds it")
        command = "unset WARPLAB_NVCC" if "WARPLAB_NVCC" in cause else tool.INSTALL_COMMAND
        findings.append(Finding("WARN", "nvcc", f"{cause} {_ONLY}", "Run:", command))
    if not shutil.which("g++"):
        known = (command for name, command in _INSTALLERS.items() if shutil.which(name))
        cure = "Install it. With no right to use sudo, conda-forge has it as gxx."
        findings.append(Finding("WARN", "g++", f"g++ is missing. {_ONLY}", cure, next(known, "")))
    return findings or [_trial(path)]


def _trial(path: Path) -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "trial.cu")).write_text("__global__ void kernel() {}\n")
        try:
            tool.run_nvcc(["-c", source, "-o", source.with_suffix(".o")])
        except CompileError as error:
            cure = "Each nvcc takes only some versions of g++. NVCC_CCBIN can name another g++."
            return Finding("WARN", "nvcc", f"{path} cannot compile.", cure, details=str(error))
    version, host = re.findall(
        r"\bV([\d.]+)|^\S*\+\+ .* (\d[\d.]+)", tool.compiler_versions(), re.M
    )
    return Finding("ok", "nvcc", f"{version[0]} at {path}, with g++ {host[1]}")
