"""A pytest plugin that makes nbval run cells as Jupyter does, and compare plain text only."""

from nbval.kernel import RunningKernel


def pytest_configure():
    # Messages find a C++ line's cell in the history, which nbval turns off.
    def execute(kernel, code, allow_stdin=None):
        return kernel.kc.execute(code, allow_stdin=allow_stdin, stop_on_error=False)

    RunningKernel.execute_cell_input = execute


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml", "stderr")
