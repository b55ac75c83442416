"""The stop button, in a real notebook kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

SETUP = r'''
import numpy as np, warplab as wl
from numba import cuda
from warplab.runtime.device import emulation

wl.setup(backend="emulator")
emulation.PROGRESS_AFTER_SECONDS = 0.2
count = wl.RawKernel("""extern "C" __global__ void count(volatile int* x, int n) {
    while (x[threadIdx.x] < n) x[threadIdx.x] += 1; }""", "count")

@cuda.jit
def double(x):
    x[cuda.threadIdx.x] *= 2

untouched = cuda.to_device(np.arange(8))
'''
NEXT_CELL = """
reached = x.copy_to_host()
assert 0 < reached[0] < 10**9 and (reached == reached[0]).all()
count((1,), (8,), (x, int(reached[0]) + 5))
double[1, 8](untouched)
print((x.copy_to_host() - reached).tolist(), untouched.copy_to_host()[1])
untouched.copy_to_device(np.arange(8))
"""
PATIENCE = 120


@pytest.fixture(scope="module")
def notebook():
    manager, client = start_new_kernel()
    try:
        assert run(client, SETUP)[0]["status"] == "ok"
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run(client, code, on_text=lambda _: None):
    texts = []

    def collect(message):
        if message["msg_type"] == "stream":
            texts.append(message["content"]["text"])
            on_text(texts)

    options = {"timeout": PATIENCE, "output_hook": collect, "stop_on_error": False}
    return client.execute_interactive(code, **options)["content"], "".join(texts)


@pytest.mark.parametrize("cell", ["launch()", "wl.profile(launch)"])
def test_the_next_cell_works_after_an_interrupt(notebook, cell):
    manager, client = notebook
    prepare = "x = cuda.to_device(np.zeros(8, np.int32))\n"
    prepare += "def launch(): count((1,), (8,), (x, 10**9))\n"

    def stop_at_the_first_sign_of_progress(texts):
        if "Emulating" in texts[-1] and "Emulating" not in "".join(texts[:-1]):
            manager.interrupt_kernel()

    reply, _ = run(client, prepare + cell, stop_at_the_first_sign_of_progress)
    assert reply["ename"] == "KeyboardInterrupt"
    reply, printed = run(client, NEXT_CELL)
    assert reply["status"] == "ok", reply["traceback"]
    assert printed == f"{[5] * 8} 2\n"
