"""Where a launch goes in each mode. The real GPU is a stub that notes what it is asked to run."""

import numpy as np
import pytest

import warplab as wl
from support.stubbed_gpu import stubbed_gpu
from warplab.runtime.backend import current, guarding_launches
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.launch_modes import RunOnGPU

NOTHING = 'extern "C" __global__ void nothing(int n) {}'


@pytest.fixture
def run():
    kernel = wl.RawKernel(NOTHING, "nothing")
    return lambda: kernel((2,), (32,), (np.int32(1),))


@pytest.fixture
def on_gpu():
    launches = []
    with stubbed_gpu(lambda *arguments, **_: launches.append(arguments[:2])):
        yield launches


@pytest.mark.parametrize(("sample", "more"), [(False, 1), (True, 0)])
def test_a_profile_runs_the_launch_on_the_gpu_unless_it_is_a_sample(run, on_gpu, sample, more):
    run()
    result = wl.profile(run, sample=sample)
    assert (len(result.launches), result.estimated, len(on_gpu)) == (1, True, 1 + more)
    run()
    assert len(on_gpu) == 2 + more


def test_another_device_takes_launches_away_from_the_gpu_until_an_error_ends_that(run, on_gpu):
    run()
    session = current()
    with pytest.raises(ZeroDivisionError), session.using(EmulatedDevice(session.gpu)):
        run()
        assert wl.current_backend() == "emulator" and not wl.profile(run).estimated
        raise ZeroDivisionError
    assert len(on_gpu) == 1 and session.mode == RunOnGPU(session.gpu)


def test_a_profile_inside_another_keeps_its_launches_to_itself(run):
    def outer():
        run()
        assert len(wl.profile(run).launches) == 1
        run()

    assert len(wl.profile(outer).launches) == 2
    assert current().profiler is current().device.profiler is None


def test_a_guard_outlasts_a_new_session(run):
    calls = []
    with guarding_launches(lambda: calls.append(wl.current_gpu().name)):
        wl.setup("A100")
        run()
    run()
    assert calls == ["A100"]
