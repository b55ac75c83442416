"""Put the emulator behind numba.cuda in each Python process that an emulated program starts.

Python imports this at start-up, because its folder is on PYTHONPATH. Nothing heavy is loaded
unless the process imports numba.cuda.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterNumbaCuda:
    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != "numba.cuda":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        # A process that imports warplab first sets itself up.
        if spec is None or "warplab" in sys.modules:
            return spec
        execute = spec.loader.exec_module

        def execute_and_emulate(module: Any) -> None:
            execute(module)
            # The import system does this only after we return.
            vars(sys.modules["numba"])["cuda"] = module
            importlib.import_module("warplab.runtime.frontends.unmodified").emulate_until_exit(None)

        spec.loader.exec_module = execute_and_emulate
        return spec


def _run_shadowed_sitecustomize() -> None:
    """The environment may have a sitecustomize of its own."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterNumbaCuda())
    _run_shadowed_sitecustomize()
