"""Shared by the tests of faults and bad input."""

import numpy as np
import pytest

import warplab as wl


def cpp(body, parameters="int* x, int* y", before=""):
    return wl.RawKernel(f'{before}\nextern "C" __global__ void k({parameters}) {{\n{body}\n}}', "k")


def run_cpp(body, blocks=1, threads=64, before="", size=None, **options):
    """Run `body` with t, the thread's number; x, counting from 1; and y, zeros. Gives x and y."""
    x = np.arange(1, 1 + (size or blocks * threads), dtype=np.int32)
    y = np.zeros_like(x)
    kernel = cpp(f"int t = threadIdx.x;\n{body}", before=before)
    kernel((blocks,), (threads,), (x, y), **options)
    return x, y


def fault(kind, launch, *expected):
    """`launch` raises `kind`, briefly, without our internals, and says each of `expected`."""
    with pytest.raises(kind) as caught:
        launch()
    message = str(caught.value)
    print(f"{kind.__name__}: {message}")
    for part in expected:
        assert part in message
    assert len(message.splitlines()) <= 6 and "PTX" not in message
    assert sum("warplab" in entry.path.parts for entry in caught.traceback) <= 1
    return message
