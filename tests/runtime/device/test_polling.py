"""Asking whether work is done is no wait for it."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp


def copy_under_way():
    stream, event, host = cuda.stream(), cuda.event(), cuda.pinned_array(8, np.float32)
    cuda.to_device(np.ones(8, np.float32)).copy_to_host(host, stream=stream)
    event.record(stream)
    return stream, event, host


def test_an_ignored_query_leaves_the_copy_under_way():
    _, event, host = copy_under_way()
    assert not event.query()
    assert np.isnan(host).all()
    host[:] = 0
    with pytest.raises(wl.RaceError, match="host wrote to pinned memory"):
        cuda.synchronize()


def test_a_polling_loop_is_a_wait():
    _, event, host = copy_under_way()
    while not event.query():
        pass
    assert (host == 1).all()


def test_an_event_that_the_host_has_passed_is_done_at_once():
    stream, event, _ = copy_under_way()
    stream.synchronize()
    assert event.query() and cuda.event().query()


def test_an_ignored_query_gives_an_event_no_time():
    kernel, start, end = cpp("x[0] = 1;", "int* x"), cuda.event(), cuda.event()
    x = cuda.device_array(1, np.int32)
    for _ in range(2):
        start.record()
        kernel((1,), (1,), (x,))
        end.record()
        end.query()
        with pytest.raises(wl.LaunchError, match="has not reached the event"):
            start.elapsed_time(end)


@pytest.mark.parametrize("polls", [False, True])
@pytest.mark.parametrize("asked", ["stream", "event"])
def test_cupys_done(asked, polls):
    cp = pytest.importorskip("cupy")
    kernel, x = cpp("x[0] += 1;", "int* x"), cp.zeros(1, cp.int32)
    stream, event = cp.cuda.Stream(), cp.cuda.Event()
    kernel((1,), (1,), (x,), stream=stream)
    event.record(stream)
    while not {"stream": stream, "event": event}[asked].done and polls:
        pass
    if polls:
        kernel((1,), (1,), (x,), stream=cp.cuda.Stream())
        assert x.item() == 2
    else:
        with pytest.raises(wl.RaceError, match="two streams"):
            kernel((1,), (1,), (x,), stream=cp.cuda.Stream())
