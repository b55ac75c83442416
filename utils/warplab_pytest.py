"""`pytest --warplab` runs the tests' Numba CUDA kernels on the emulator.

pytest imports this in every project of the environment. So it lies outside the package, whose
import puts hooks into CuPy and Triton.
"""

from contextlib import ExitStack

import pytest

_SET_UP_LINE = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("warplab")
    group.addoption("--warplab", action="store_true", help="run CUDA kernels on the emulator")
    group.addoption("--warplab-gpu", metavar="GPU", help="the GPU to emulate; implies --warplab")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # This early, because a conftest.py may import kernels that compile at once.
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    # Where a conftest.py names this plugin, the earlier hook has gone by.
    _start(config, config.option)


def _start(config: pytest.Config, options: object) -> None:
    gpu = vars(options).get("warplab_gpu")
    if _SET_UP_LINE in config.stash or not (gpu or vars(options).get("warplab")):
        return
    from warplab.runtime.frontends.unmodified import emulating

    stack = ExitStack()
    config.add_cleanup(stack.close)
    try:
        config.stash[_SET_UP_LINE] = stack.enter_context(emulating(gpu))
    except ValueError as error:
        raise pytest.UsageError(f"warplab: {error}") from None


def pytest_report_header(config: pytest.Config) -> str | None:
    return config.stash.get(_SET_UP_LINE, None)
