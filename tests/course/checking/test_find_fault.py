import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.runtime.backend import current
from warplab.runtime.launch_modes import RunOnGPU


@cuda.jit
def shift_kernel(x, y, by):
    y[cuda.threadIdx.x] = x[cuda.threadIdx.x + by]


def shift(x, y, by):
    shift_kernel[1, 8](x, y, by)


@pytest.mark.parametrize("place", [np.array, cuda.to_device])
def test_it_gives_the_fault_and_leaves_the_arrays_alone(place):
    x, y = place(np.arange(8.0)), place(np.zeros(8))
    finding = wl.find_fault(shift, x, y, 1)
    assert isinstance(finding.error, wl.OutOfBoundsError)
    assert "x[8]" in repr(finding) and "x[8]" in finding._repr_html_()
    finding = wl.find_fault(shift, x, y, 0)
    assert finding.error is None and "not been checked" in repr(finding)
    assert not np.asarray(y).any()


def test_an_array_that_is_passed_twice_stays_one():
    x = np.arange(9.0)
    assert isinstance(wl.find_fault(shift, x, x, 1).error, wl.RaceError)


def test_it_brings_its_own_emulator(monkeypatch):
    monkeypatch.setattr(current(), "mode", RunOnGPU(wl.current_gpu()))
    assert isinstance(wl.find_fault(shift, np.ones(8), np.ones(8), 1).error, wl.OutOfBoundsError)
    assert not current().is_emulated


def test_it_wants_a_function():
    with pytest.raises(TypeError, match="a function that launches kernels"):
        wl.find_fault(None)
