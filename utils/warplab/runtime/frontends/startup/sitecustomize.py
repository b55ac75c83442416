"""Put the emulator behind numba.cuda, PyTorch and Triton in each process that a program starts.

Python imports this at start-up, because its folder is on PYTHONPATH. Nothing heavy is loaded
unless the process imports one of them.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _After:
    def __init__(self, library: str) -> None:
        self._library = library

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != self._library:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        # A process that imports warplab first sets itself up.
        if spec is None or ("warplab" in sys.modules and name != "torch"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_emulate(module: Any) -> None:
            execute(module)
            if name == "numba.cuda":
                # The import system does this only after we return.
                vars(sys.modules["numba"])["cuda"] = module
            sets_itself_up = "warplab" in sys.modules
            unmodified = importlib.import_module("warplab.runtime.frontends.unmodified")
            if sets_itself_up:
                unmodified.offer_cuda_until_exit()
            else:
                unmodified.emulate_until_exit(None)

        spec.loader.exec_module = execute_and_emulate
        return spec


def _run_shadowed_sitecustomize() -> None:
    """The environment may have a sitecustomize of its own."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path[:0] = map(_After, ("numba.cuda", "torch", "triton"))
    _run_shadowed_sitecustomize()
