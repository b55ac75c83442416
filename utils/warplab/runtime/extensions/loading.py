"""Build an extension and load it. A later version with the same name takes its place."""

import ctypes
import importlib.util
import itertools
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from warplab.compiler.cpp_places import documents, locate
from warplab.compiler.extensions.building import (
    Extension,
    Unit,
    build,
    link_extension,
    plain_module,
)
from warplab.compiler.programs.kernels import own_source
from warplab.errors import CompileError, UnsupportedError, without_internals
from warplab.ptx.source import Place, quote_line
from warplab.runtime.backend import current_gpu
from warplab.runtime.cudart.loading import stand_in_path
from warplab.runtime.cudart.missing_functions import missing_functions
from warplab.runtime.extensions.calls import Calls
from warplab.runtime.extensions.device_arrays import accept_device_arrays
from warplab.runtime.extensions.tensors import is_on_device
from warplab.runtime.torch_cuda import placement
from warplab.runtime.torch_cuda.operators import tensors_in

_ENDS_THE_PROCESS = "-Wl,--wrap=exit,--wrap=abort,--wrap=__assert_fail"
_LISTS = ("extra_cflags", "extra_cuda_cflags", "extra_ldflags", "extra_include_paths")
_numbers = itertools.count()


@dataclass
class _Loaded:
    path: Path
    registrations: object
    """Its TORCH_LIBRARY blocks."""
    module: Any = None


@dataclass
class _Operators:
    """They are registered for as long as `libraries` holds anything."""

    owner: _Loaded
    libraries: list[Any] = field(default_factory=list)
    names: Sequence[str] = ()


class _Process:
    """A library cannot be unloaded safely, so each stays until the process ends."""

    def __init__(self) -> None:
        self._host_path = plain_module(Path(__file__).with_name("host.cpp"))
        self._calls, self._host = Calls(), _import("warplab_host", self._host_path)
        slot = ctypes.c_void_p.in_dll(self._calls.context.stand_in, "warplab_handler")
        self._host.start(self._calls, ctypes.addressof(slot))
        self._loaded: dict[Path, _Loaded] = {}
        self._operators: dict[str, _Operators] = {}
        self._placeholders: dict[str, Any] = {}

    def link(self, ldflags: Sequence[str], units: Sequence[Unit]) -> Path:
        objects = [unit.path for unit in units]
        objects += missing_functions(objects, stand_in_path())
        inputs = [*objects, stand_in_path(), self._host_path]
        return link_extension(inputs, [*ldflags, _ENDS_THE_PROCESS])

    def load(self, name: str, path: Path, units: Sequence[Unit]) -> _Loaded:
        if path not in self._loaded:
            self._calls.context.units += units
            self._calls.context.libraries[str(path)] = units
            for unit in units:
                own_source(unit)  # now, since the next version overwrites the file
            ctypes.CDLL(str(path))
            self._loaded[path] = _Loaded(path, self._host.take_registrations())
            self._calls.raise_fault()
        loaded, before = self._loaded[path], self._operators.get(name)
        if not before or before.owner is not loaded:
            if before:
                _withdraw(self._operators.pop(name))
            self._operators[name] = self._register(loaded)
        return loaded

    def _register(self, loaded: _Loaded) -> _Operators:
        for_cuda = partial(torch._C._dispatch_get_registrations_for_dispatch_key, "CUDA")
        had_cuda, had = set(for_cuda()), _defined()
        operators = _Operators(loaded, [self._host.register(loaded.registrations)])
        operators.names = sorted(_defined() - had)
        # An entry with no registration is freed, although Python may still hold its handle.
        for name in set(operators.names) - set(self._placeholders):
            self._placeholders[name] = library = _library(name)
            library.impl(name, torch.library.fallthrough_kernel, "FPGA")
        for name in set(for_cuda()) - had_cuda:
            has_own = torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")
            own = torch.library.get_kernel(_operator(name), "CPU") if has_own else None
            operators.libraries.append(library := _library(name))
            with warnings.catch_warnings(action="ignore"):  # that a CPU kernel is overridden
                library.impl(name, partial(_on_cpu_tensors, name, own), "CPU")
        return operators


def _defined() -> set[str]:
    return set(torch._C._dispatch_get_all_op_names())


def _library(operator: str) -> Any:
    return torch.library.Library(operator.partition("::")[0], "IMPL")


def _operator(qualified: str) -> Any:
    namespace, _, rest = qualified.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _on_cpu_tensors(name: str, own: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The CUDA kernel runs for those that stand for the GPU's. `own` is the CPU's kernel."""
    storages = map(placement.storage_of, tensors_in((args, kwargs)))
    keys, key = torch.DispatchKeySet, torch.DispatchKey
    with torch._C.DisableTorchFunction():
        if any(map(is_on_device, storages)):
            return _operator(name).redispatch(keys(key.CUDA), *args, **kwargs)
        if own:
            return own.call_boxed(keys(key.CPU), *args, **kwargs)
    raise NotImplementedError(f"{name} has no kernel for the CPU, and is given CPU tensors.")


def _withdraw(operators: _Operators) -> None:
    for library in operators.libraries[1:]:
        library._destroy()
    operators.libraries.clear()
    # torch.ops remembers each operator's schema.
    for operator in operators.names:
        namespace, _, rest = operator.partition("::")
        vars(getattr(torch.ops, namespace)).pop(rest.partition(".")[0], None)


def _import(name: str, path: Path) -> Any:
    # pybind11 would give the earlier module of the same name.
    spec = importlib.util.spec_from_file_location(
        f"warplab_extension_{next(_numbers)}.{name}", path
    )
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.__name__ = name
    return module


_process = cache(_Process)


def load(given: Mapping[str, Any]) -> Any:
    """`given` holds the arguments of PyTorch's _jit_compile. Gives the module, or else the path."""
    if given["is_standalone"] or given["with_sycl"]:
        raise UnsupportedError("the emulator builds no extension with is_standalone or with_sycl.")
    paths = [Path(source).absolute() for source in given["sources"]]
    sources = [(path, path.read_text("utf-8", "replace")) for path in paths]
    extension = Extension(given["name"], sources, *(list(given[key] or ()) for key in _LISTS))
    # Those that load_inline has joined from strings are quoted as the learner's editor has them.
    joined = [
        each for each in sources if each[0].parent == Path(given["build_directory"]).absolute()
    ]
    places = {path: locate(text, documents()) for path, text in joined}
    with without_internals():
        process = _process()
        try:
            path, units = build(extension, current_gpu(), partial(process.link, extension.ldflags))
        except CompileError as error:
            raise CompileError(_as_typed(str(error), places)) from None
        units = [replace(unit, places=places.get(unit.source, ())) for unit in units]
        units = [replace(u, is_one_of_several=not u.places) for u in units]
        if given["verbose"]:
            for warning in dict.fromkeys(warning for unit in units for warning in unit.warnings):
                print(_as_typed(warning, places), file=sys.stderr)
        loaded = process.load(extension.name, path, units)
    if not given["is_python_module"]:
        torch.ops.loaded_libraries.add(str(path))
        return str(path)
    if not loaded.module:
        loaded.module = _import(extension.name, path)
        accept_device_arrays(loaded.module)
    return loaded.module


def _as_typed(message: str, places: Mapping[Path, Sequence[Place]]) -> str:
    """A compiler's message, with the editor's numbers in place of those of the joined files."""
    by_name = {path.name: each for path, each in places.items() if each}

    def renumbered(line: re.Match[str]) -> str:
        if not 0 < int(line[1]) <= len(known := by_name.get(line[3], ())):
            return line[0]
        place = known[int(line[1]) - 1]
        return quote_line(place.number, line[2]) + f"  ({place.where})" * bool(place.where)

    message = re.sub(r"(?m)(?<=^  )line (\d+) +(.*)  \(([\w.]+)\)$", renumbered, message)
    return (
        re.sub(r"at the end of line \d+\?", "at the end of the first?", message)
        if by_name
        else message
    )
