"""PyTorch's headers as an extension on the emulator sees them, and their precompiled form.

The emulated device's tensors are CPU tensors. Copies of a few headers are edited so that C++ code
takes them for CUDA tensors. The device that it calls cuda is `cpu:0` to PyTorch's libraries, and
the CPU is plain `cpu`. The copies go in the cache, and PyTorch's installation is never changed.
"""

import fcntl
import hashlib
import os
import re
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from warplab.compiler.cache import cache_folder
from warplab.compiler.programs.nvcc import compiler_versions, nvcc_path
from warplab.errors import CompileError, UnsupportedError

OWN_HEADERS = Path(__file__).with_name("include")
STANDARD = "-std=c++20"
_UNUSED_SECONDS = 14 * 24 * 3600

_TYPED_POINTER = r"""
  template <typename T> \1T* \2data_ptr() const {
    constexpr ScalarType type = c10::CppTypeToScalarType<std::remove_const_t<T>>::value;
    TORCH_CHECK(scalar_type() == type, "expected scalar type ", type, " but found ", scalar_type());
    return static_cast<\1T*>(\2data_ptr());
  }"""
_MOVE = r"""\g<0>
    if (\1.has_device() && is_cuda()) {
      if (\1.device().is_cpu())
        return warplab::on_host(to(\1.device(std::optional<Device>()), non_blocking, true, memory_format));
      if (\1.device().is_cuda())
        return to(\1.device(std::optional<Device>()), non_blocking, copy, memory_format);
    }"""  # noqa: E501
_GUARDED = r"warplab::guarded([&]() -> decltype(auto) { return \g<0>; })"

# For each header, patterns and what takes their place.
_EDITS: dict[str, list[tuple[str, str]]] = {
    "c10/core/Device.h": [
        (
            r": type_\(type\), index_\(index\) \{",
            ": type_(type == DeviceType::CUDA ? DeviceType::CPU : type),"
            " index_(type == DeviceType::CUDA ? 0 : type == DeviceType::CPU ? -1 : index) {"
            ' TORCH_CHECK(type != DeviceType::CUDA || index <= 0, "invalid device ordinal");',
        ),
        (
            r"Device\(const std::string& device_string\);",
            'Device(const std::string& name) : Device(name == "cpu" ? DeviceType::CPU :'
            ' name == "meta" ? DeviceType::Meta : DeviceType::CUDA) {'
            ' TORCH_CHECK(!is_cuda() || name == "cuda" || name == "cuda:0",'
            ' "the emulator has no device ", name); }',
        ),
        (r"return type_ == DeviceType::CPU;", "return type_ == DeviceType::CPU && index_ < 0;"),
        (r"return type_ == DeviceType::CUDA;", "return type_ == DeviceType::CPU && index_ == 0;"),
        (r"return type_;", "return is_cuda() ? DeviceType::CUDA : type_;"),
    ],
    "c10/core/impl/DeviceGuardImplInterface.h": [
        (
            r"getDeviceGuardImpl\(DeviceType type\) \{",
            r"\g<0> if (type == DeviceType::CUDA) type = DeviceType::CPU;",
        )
    ],
    "ATen/core/TensorBase.h": [
        (r"return impl_->is_cuda\(\);", "return warplab::is_on_device(*this);"),
        (r"return impl_->is_cpu\(\);", "return impl_->is_cpu() && !is_cuda();"),
        (r"return impl_->device\(\);", "return is_cuda() ? Device(kCUDA) : impl_->device();"),
        (r"return impl_->get_device\(\);", "return device().index();"),
        (r"this->unsafeGetTensorImpl\(\)->(mutable_)?data\(\)", r"warplab::noted(*this, \g<0>)"),
        (r"template <typename T[^;{}]*>\s+(const |)T\* (\w*)data_ptr\(\) const;", _TYPED_POINTER),
    ],
    "ATen/core/TensorBody.h": [
        (r"inline at::Tensor Tensor::to\(at::TensorOptions (options),.*\{", _MOVE),
        (
            r"at::_ops::to_device::call\(.*\)",
            "to(TensorOptions(device).dtype(dtype), non_blocking, copy, memory_format)",
        ),
    ],
    "ATen/core/DeprecatedTypeProperties.h": [
        (r"(backendToDeviceType\(backend_\) == )kCUDA", r"\1kCPU")
    ],
    "ATen/core/boxing/impl/make_boxed_from_unboxed_functor.h": [
        (r"\(\*functor_\)\([^;]*\)(?=;)", _GUARDED)
    ],
    "pybind11/pybind11.h": [(r"(call\.)?func\.impl\(call\)", _GUARDED)],
    "torch/library.h": [
        (
            r"Library lib_;([^{}]*): lib_\(kind, ns, k, file, line\) \{\s*fn\(lib_\);",
            r"\1{ warplab::defer([=] { auto made = std::make_shared<Library>(kind, ns, k, file,"
            r" line); fn(*made); return made; });",
        )
    ],
}
# Even when it is precompiled, g++ instantiates every template that a header's functions use. So
# these stand for the whole C++ frontend (torch::nn and so on), unless a source needs more.
_FRONTEND = ("torch/extension.h", "torch/torch.h", "torch/all.h")
_LIGHT = """#define WARPLAB_LIGHT
#include <torch/csrc/Exceptions.h>
#include <torch/cuda.h>
#include <torch/types.h>
#include <torch/version.h>
#include <iostream>
"""
_WITH_RESTRICT_TRAITS = ("ATen/core/TensorAccessor.h", "torch/headeronly/core/TensorAccessor.h")
_REPLACED = {
    "c10/cuda": "CUDAException CUDAFunctions CUDAGuard CUDAStream",
    "ATen/cuda": "CUDAContext CUDAContextLight Exceptions",
}


def torch_folder() -> Path:
    spec = find_spec("torch")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def folder() -> Path:
    """Its name changes with all that decides the precompiled header."""
    hooks = (OWN_HEADERS / "warplab_hooks.h").read_text("utf-8")
    torch = version("torch"), torch_folder(), (torch_folder() / "version.py").stat().st_mtime_ns
    key = torch, sys.version, compiler_versions(), _EDITS, _REPLACED, _LIGHT, hooks
    root = cache_folder().absolute() / "torch_headers"
    home = root / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    with made_once(home / "include") as new:
        if new:
            _write_edited(new, hooks)
            # Each takes half a gigabyte.
            for other in root.iterdir():
                if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)
    os.utime(home)
    return home


@contextmanager
def made_once(path: Path) -> Iterator[Path | None]:
    """Where to make it, or None if it exists. Other processes wait, and none sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            yield None
        else:
            yield (new := Path(f"{path}.new"))
            new.rename(path)


def include_folders() -> list[str]:
    python = Path(sysconfig.get_path("include", scheme="posix_prefix"))
    if not (python / "Python.h").exists():
        raise CompileError(
            f"an extension needs Python's headers, and {python} lacks Python.h. On Debian and"
            " Ubuntu, this adds them: sudo apt install python3-dev"
        )
    torch, cuda = torch_folder() / "include", nvcc_path().parents[1] / "include"
    own = folder() / "include", OWN_HEADERS
    folders = map(str, (*own, torch, torch / "torch/csrc/api/include", python, cuda))
    # Debian's toolkit is there. To name it again would hide C's headers from C++'s.
    return [each for each in folders if each != "/usr/include"]


def _write_edited(target: Path, hooks: str) -> None:
    source = torch_folder() / "include"
    # Its headers include each other by relative paths, which would lead to the original.
    shutil.copytree(source / "pybind11", target / "pybind11", dirs_exist_ok=True)
    files = {"warplab_hooks.h": hooks, "c10/cuda/impl/cuda_cmake_macros.h": ""}
    files["warplab_light.h"] = _LIGHT
    files |= {
        name: f"#ifndef WARPLAB_LIGHT\n#include_next <{name}>\n#endif\n" for name in _FRONTEND
    }
    for parent, names in _REPLACED.items():
        files |= {f"{parent}/{n}.h": "#include <warplab_torch_cuda.h>\n" for n in names.split()}
    for name in filter(lambda name: (source / name).exists(), _WITH_RESTRICT_TRAITS):
        text = (source / name).read_text("utf-8")
        files[name] = text.replace("defined(__CUDACC__) || defined(__HIPCC__)", "1")
    for name, edits in _EDITS.items():
        text = (source / name).read_text("utf-8")
        for pattern, replacement in edits:
            text, count = re.subn(pattern, replacement, text)
            if not count:
                raise UnsupportedError(
                    f"warplab cannot build extensions for PyTorch {version('torch')}, whose {name}"
                    " it does not know. `warplab doctor` names the versions that it supports."
                )
        files[name] = f"#include <warplab_hooks.h>\n{text}"
    for name, text in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text, "utf-8")
