"""numba.cuda's host calls, with the emulator behind them."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import fault


@cuda.jit
def double(x):
    i = cuda.grid(1)
    if i < len(x):
        x[i] *= 2


def test_slices_share_their_arrays_memory():
    host = np.arange(24.0).reshape(4, 6)
    device = cuda.to_device(host)
    for index in (np.s_[1], np.s_[:, 2], np.s_[3, 1:5:2]):
        double[1, 8](device[index])
        host[index] *= 2
    device[0, 0] = host[0, 0] = 7
    device[2, :] = host[2, :] = -1
    assert (device.copy_to_host() == host).all()
    assert (device.reshape(6, 4).ravel()[5:9].copy_to_host() == host.ravel()[5:9]).all()


def test_a_column_major_array_is_copied_back():
    @cuda.jit
    def number(A):
        row, column = cuda.grid(2)
        A[row, column] = 3 * row + column

    number[1, (2, 3)](A := np.zeros((2, 3), order="F"))
    assert (np.arange(6).reshape(2, 3) == A).all()


def test_what_nothing_wrote_comes_back_as_nan():
    assert np.isnan(cuda.device_array(4).copy_to_host()).all()


def test_an_empty_array():
    double[1, 1](empty := cuda.to_device(np.zeros(0)))
    assert empty.copy_to_host().shape == (0,)


def test_forall():
    double.forall(1000)(x := np.ones(1000))
    double.forall(0)(x)
    assert (x == 2).all()
    fault(wl.CompileError, lambda: double.forall(1)(3), "len(x)")


def test_an_eager_signature_converts_scalars_and_refuses_other_arrays():
    @cuda.jit("void(float32[:], float32)")
    def fill(x, value):
        x[cuda.grid(1)] = value

    fill[1, 2](x := np.zeros(2, np.float32), 3)
    assert (x == 3).all()
    fault(wl.LaunchError, lambda: fill[1, 2](np.zeros(2), 3), "float32", "float64")


def test_events_read_the_predicted_clock(capsys):
    x, start, end = cuda.to_device(np.ones(4096)), cuda.event(), cuda.event()
    start.record()
    double[16, 256](x)
    end.record()
    end.synchronize()
    predicted = wl.bench(lambda: double[16, 256](x)).seconds
    assert cuda.event_elapsed_time(start, end) / 1000 == pytest.approx(predicted)
    assert "predicted" in capsys.readouterr().err
    assert (x.copy_to_host() == 2).all()


def test_an_event_has_no_time_until_it_is_recorded_and_reached():
    x, start, end = cuda.to_device(np.ones(4096)), cuda.event(), cuda.event()
    start.record()
    double[16, 256](x)
    fault(wl.LaunchError, lambda: start.elapsed_time(end), ".record()")
    end.record()
    fault(wl.LaunchError, lambda: start.elapsed_time(end), ".synchronize()")
    x.copy_to_host()
    assert start.elapsed_time(end) > 0


def test_streams_carry_copies_and_launches():
    streams, host = [cuda.stream(), cuda.stream()], cuda.pinned_array((2, 64))
    host[:] = 1
    for stream, row in zip(streams, host, strict=True):
        with stream.auto_synchronize():
            device = cuda.to_device(row, stream=stream)
            double[1, 64, stream](device)
            device.copy_to_host(row, stream=stream)
    assert (host == 2).all()


def test_what_the_emulator_lacks_says_so():
    with pytest.raises(wl.UnsupportedError, match="real GPU"):
        cuda.device_array(4).get_ipc_handle()
    with pytest.raises(wl.LaunchError, match="does not fit"):
        cuda.device_array(2**40, np.uint8)
