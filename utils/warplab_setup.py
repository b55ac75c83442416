"""Install what warplab needs on this machine, after `pip install --no-deps` of warplab itself.

pip cannot choose by itself between CUDA 12 and 13, or between PyTorch's builds. This module stands
outside the package and uses only the standard library, since nothing else is there yet.
"""

import argparse
import ctypes
import os
import platform
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

CPU_TORCH = "2.13.0+cpu"
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
# PyTorch 2.10 is the last whose build on PyPI uses CUDA 12.
TORCH_FOR_CUDA = {12: "torch<2.11", 13: "torch>=2.11"}
_OLDEST_TORCH = (2, 10)
_CUPY_BUILDS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
# Triton's version follows PyTorch's.
_PINNED_FOR_CUDA_12 = ("cuda-bindings=", "cuda-python=", "cuda-toolkit=", "triton=")
# pyproject.toml's group "nvcc". A wheel's metadata has no place for a group.
NVCC_WHEELS = (
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvvm==13.0.88",
)
NVCC_PROGRAM = "nvidia/cu13/bin/nvcc"


def requirements(declared: Iterable[str], extras: list[str], cuda: int) -> list[str]:
    """From the package's metadata, which names CUDA 12's packages."""
    chosen = []
    for line in declared:
        extra = re.search(r"""(;|\band)\s*extra == ["']([\w-]+)["']$""", line)
        if not extra or extra[2] in extras:
            line = line[: extra.start()].strip() if extra else line
            chosen.append(line.replace("cuda12x", f"cuda{cuda}x").replace("[cu12]", f"[cu{cuda}]"))
    # mma.h needs these headers, which numba-cuda brings with CUDA 12 but not with 13.
    return chosen + ["cuda-toolkit[crt]==13.*"] * (cuda == 13)


def pins(constraints: str, cuda: int) -> str:
    lines = constraints.splitlines(keepends=True)
    return "".join(line for line in lines if cuda == 12 or not line.startswith(_PINNED_FOR_CUDA_12))


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return ""


def _installed_cuda() -> int:
    if bindings := _version("cuda-bindings"):
        return 13 if bindings.startswith("13.") else 12
    return 13 if _version("cupy-cuda13x") else 12


def _has_gpu() -> bool:
    if Path("/dev/nvidiactl").exists():
        return True
    try:  # WSL2 has no such device
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


class Pip:
    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run

    def attempt(self, *arguments: str, quietly: bool = False) -> bool:
        if self.dry_run:
            print("pip", shlex.join(arguments))
            return True
        command = [sys.executable, "-m", "pip", *arguments]
        return subprocess.run(command, capture_output=quietly).returncode == 0

    def run(self, *arguments: str) -> None:
        if not self.attempt(*arguments):
            sys.exit("warplab: pip failed, as it says above. Once that is mended, run this again.")


def install_cpu_torch(pip: Pip) -> bool:
    """Alone, so that nothing but PyTorch comes from PyTorch's index."""
    install = ["install", "--no-compile", "--no-deps", f"torch=={CPU_TORCH}"]
    if pip.attempt(*install, quietly=True):
        return True
    index = os.environ.get("WARPLAB_TORCH_INDEX", CPU_TORCH_INDEX).strip()
    if index.lower() in ("", "off"):
        return False
    return pip.attempt(*install, "--index-url", index, "--retries=1", "--timeout=20")


def _installed_torch_will_do(cuda: int) -> bool:
    version = _version("torch")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TORCH:
        return False
    return not _has_gpu() if version.endswith("+cpu") else cuda == _installed_cuda()


def _choose_torch(pip: Pip, asked: str | None, cuda: int) -> list[str]:
    """Gives what to add to the requirements."""
    cuda_build = [f"{TORCH_FOR_CUDA[cuda]},!={CPU_TORCH}"]
    if not asked and _installed_torch_will_do(cuda):
        return []
    if asked == "cuda" or (not asked and _has_gpu()):
        _say(f"Installing PyTorch's build for CUDA {cuda}.")
        return cuda_build
    _say("Installing PyTorch's CPU build." + ("" if asked else " No NVIDIA GPU was found."))
    if install_cpu_torch(pip):
        return [f"torch=={CPU_TORCH}"]
    if platform.machine() == "aarch64":
        return ["torch<2.11"]  # Up to 2.10, PyPI's build for ARM has no CUDA in it.
    if asked:
        sys.exit(f"warplab: torch {CPU_TORCH} was not found. WARPLAB_TORCH_INDEX names its index.")
    _say("It was not found, so the CUDA build takes its place. That works, but is much larger.")
    return cuda_build


def _keep_one_cupy(pip: Pip, cuda: int) -> None:
    """Its builds share one folder, so removing one breaks any other, which must go too."""
    builds = [name for name in _CUPY_BUILDS if _version(name)]
    if set(builds) - {f"cupy-cuda{cuda}x"}:
        pip.run("uninstall", "--yes", *builds)


def nvcc_folders() -> list[Path]:
    """The environment's, then the user's. In site-packages, Numba would take nvcc's libraries."""
    homes = [sys.prefix, *[site.getuserbase()] * bool(site.ENABLE_USER_SITE)]
    return [Path(home, "share/warplab/nvcc") for home in homes]


def _has_nvcc(folder: Path) -> bool:
    found = {f"{each.name}=={each.version}" for each in metadata.distributions(path=[str(folder)])}
    return found == set(NVCC_WHEELS) and os.path.isfile(folder / NVCC_PROGRAM)


def install_nvcc(pip: Pip) -> None:
    """Beside its place and then renamed, so that a failed download leaves what was there."""
    folders = nvcc_folders()
    if present := next(filter(_has_nvcc, folders), None):
        return _say(f"nvcc is in {present} already.")
    folder = folders[0 if os.access(sys.prefix, os.W_OK) else -1]
    install = ["install", "--no-deps", "--no-compile", "--no-user", *NVCC_WHEELS, "--target"]
    if pip.dry_run:
        return pip.run(*install, str(folder))
    _say(f"Installing nvcc into {folder}.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        pip.run(*install, f"{scratch}/new")
        if folder.exists():
            folder.rename(f"{scratch}/old")
        os.rename(f"{scratch}/new", folder)


def _set_up_nvcc(pip: Pip) -> None:
    install_nvcc(pip)
    if not shutil.which("g++"):
        _say("Whole C++ programs also need g++, which is missing. `warplab doctor` has the cure.")


def _compile_bytecode() -> None:
    """pip would do it on one core, and for thousands of files that the course never imports."""
    folder = sysconfig.get_path("purelib")
    command = [sys.executable, "-W", "ignore", "-m", "compileall", "-qq", "-j0", folder]
    subprocess.run([*command, "-x", r"/(tests?|transformers/models)/"])


def _say(news: str) -> None:
    print(f"warplab: {news}", flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m warplab_setup", description="Install what warplab needs on this machine."
    )
    add = parser.add_argument
    add("--cuda", type=int, choices=(12, 13), help="by default the one installed, or else 12")
    add("--torch", choices=("cpu", "cuda"), help="PyTorch's build; by default cuda with a GPU")
    add("--extras", default="lab", help='such as lab,cluster, or "" for none; by default lab')
    add("--constraint", type=Path, metavar="FILE", help="pins, such as constraints.txt")
    add("--nvcc", action="store_true", help="install only nvcc, which builds whole C++ programs")
    add("--dry-run", action="store_true", help="only print pip's commands")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if sys.platform != "linux":
        parser.error("warplab needs Linux. Use WSL2 on Windows, and the container on macOS.")
    if options.nvcc:
        return _set_up_nvcc(Pip(options.dry_run))
    if not _version("warplab"):
        parser.error("install warplab first: pip install --no-deps CHECKOUT_OR_WHEEL")
    package = metadata.metadata("warplab")
    extras, known = options.extras.replace(",", " ").split(), package.get_all("Provides-Extra", [])
    if unknown := sorted(set(extras) - set(known)):
        parser.error(f"there is no extra called {unknown[0]}. There are: {', '.join(known)}")
    if options.constraint and not options.constraint.is_file():
        parser.error(f"{options.constraint} is not a file")

    pip, cuda = Pip(options.dry_run), options.cuda or _installed_cuda()
    wanted = requirements(package.get_all("Requires-Dist", []), extras, cuda)
    if any(line.startswith("torch") for line in wanted):
        wanted += _choose_torch(pip, options.torch, cuda)
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        if options.constraint:
            constraints.write(pins(options.constraint.read_text("utf-8-sig"), cuda))
            constraints.flush()
            wanted += ["--constraint", constraints.name]
        _keep_one_cupy(pip, cuda)
        pip.run("install", "--no-compile", *(["--no-warn-conflicts"] * (cuda == 13)), *wanted)
    _set_up_nvcc(pip)
    if not options.dry_run:
        _compile_bytecode()


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        sys.exit(f"warplab_setup could not go on: {error.strerror or error}{where}.")
