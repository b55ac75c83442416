"""Pickle what another process could not import: the functions and classes of a cell or script."""

import io
import sys
from importlib.machinery import PathFinder
from types import FunctionType, ModuleType
from typing import Any

import torch
from numba import cloudpickle


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, libraries: tuple[str, ...]) -> None:
        super().__init__(file)
        self._libraries = libraries
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
            # Detached, because a graph cannot travel, and copied, or a view takes its whole base.
            copy = value.detach().to("cpu", copy=True).requires_grad_(value.requires_grad)
            return copy.__reduce_ex__(self.proto)
        if isinstance(value, FunctionType | type):
            self._send_by_value(sys.modules.get(value.__module__))
        return super().reducer_override(value)

    def _send_by_value(self, module: ModuleType | None) -> None:
        file = getattr(module, "__file__", None)
        if not module or not file or file.startswith(self._libraries):
            return
        if module not in self.registered and not _can_be_imported(module):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


def _can_be_imported(module: ModuleType) -> bool:
    """Being in sys.modules is not enough: runpy and pytest put scripts there."""
    package = module.__name__.partition(".")[0]
    return module.__spec__ is not None and PathFinder.find_spec(package) is not None


def pack(value: Any, libraries: tuple[str, ...]) -> bytes:
    """Tensors arrive on the CPU."""
    packer = _Packer(file := io.BytesIO(), libraries)
    try:
        packer.dump(value)
    finally:
        for module in packer.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
