"""What `import warplab` arranges at once. A hook runs when its library is, or has been, imported.

Nothing here may load such a library, or Numba, before then.
"""

import sys
from importlib import import_module

import wrapt


@wrapt.when_imported("numba")
def _prepare_for_numba_cuda(_: object) -> None:
    import_module("warplab.numba_bridge")


@wrapt.when_imported("cupy")
def _emulate_cupy(_: object) -> None:
    from warplab.runtime.frontends.cupy_shim.patching import install

    install()


@wrapt.when_imported("triton")
def _catch_triton_launches(_: object) -> None:
    from warplab.runtime.frontends.triton_launches import install

    install()


# The cells that run before the first use of a public name may define kernels too.
if "IPython" in sys.modules:
    from warplab.definitions.shell import notebook

    notebook()
