from contextlib import ExitStack

import pytest

from warplab.runtime.backend import start
from warplab.runtime.torch_cuda.offering import offer_cuda


@pytest.fixture(autouse=True)
def cuda_device():
    start("A100", "emulator")
    with ExitStack() as stack:
        offer_cuda(stack)
        yield
