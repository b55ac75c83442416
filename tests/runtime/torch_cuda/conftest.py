from contextlib import ExitStack

import pytest

from warplab.runtime.backend import start
from warplab.runtime.frontends.unmodified import offer_devices


@pytest.fixture(autouse=True)
def cuda_device():
    start("A100", "emulator")
    with ExitStack() as stack:
        offer_devices(stack)
        yield
