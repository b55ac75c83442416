import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.runtime.backend import current
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.program_launches import reuse
from warplab.runtime.program_launches.runner import ProgramRunner

SOURCE = r"""
#define KERNEL extern "C" __global__ void
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__constant__ float factor = 2;
__device__ int calls;
KERNEL twice(const float* x, float* y) { y[I] = factor * x[I]; }
KERNEL add(const float* x, float* y) { y[I] += x[I]; }
KERNEL sum(const float* x, float* y) { atomicAdd(y, x[I]); }
KERNEL evens(const float* x, float* y) { if (I % 2 == 0) y[I] = x[I]; }
KERNEL odds(const float* x, float* y) { if (I % 2) y[I] = x[I - 1] + 1; }
KERNEL reverse(const float* x, float* y) {
    float other = y[blockIdx.x * blockDim.x + 63 - threadIdx.x];
    __syncthreads();
    y[I] = other;
}
KERNEL count(const float* x, float* y) { if (I == 0) y[0] = ++calls; }
KERNEL greet(const float* x, float* y) { if (I == 0) printf("hello\n"); }
KERNEL repeat(const float* x, float* y) {
    float total = 0;
    for (int turn = 0; turn < x[0]; turn++) total += x[turn % 128];
    y[I] = total;
}
KERNEL heavy(const float* x, float* y) {
    float total = x[I % 128];
    for (int turn = 0; turn < 4000; turn++) total = total * 0.5f + 1;
    if (I < 128) y[I] = total; else if (total < 0) y[0] = 0;
}
"""
X = np.arange(128, dtype=np.float32)


@pytest.fixture
def run(monkeypatch):
    """Launches a kernel of SOURCE under a runner. `emulated` lists those that really ran."""
    wl.setup("T4", backend="emulator")
    kernels, in_full = {}, reuse.run_in_full

    def launch(name, x, y, blocks=2, **options):
        kernel = kernels.get(name) or kernels.setdefault(name, wl.RawKernel(SOURCE, name))
        kernel((blocks,), (64,), (x, y), **options)

    def spy(call, memory):
        launch.emulated.append(call.kernel.name)
        in_full(call, memory)

    launch.emulated, launch.device = [], EmulatedDevice(current().gpu)
    launch.device.runner = ProgramRunner()
    monkeypatch.setattr(reuse, "run_in_full", spy)
    with current().using(launch.device):
        yield launch


def arrays():
    return cuda.to_device(X), cuda.device_array_like(X)


def test_a_launch_runs_again_only_when_its_input_changes(run):
    x, y = arrays()
    for _ in range(5):
        run("twice", x, y)
        assert (y.copy_to_host() == 2 * X).all()
        y.copy_to_device(-X)
    assert run.emulated == ["twice"]
    x[127] = 5
    run("twice", x, y)
    assert y[127] == 10


def test_a_constant_is_an_input(run):
    x, y = arrays()
    run("twice", x, y)
    (constant,) = (r for r in run.device.memory.regions.values() if r.space == "const")
    run.device.memory.write(constant.base, np.float32([3]).view(np.uint8))
    run("twice", x, y)
    assert (y.copy_to_host() == 3 * X).all()


def test_what_has_an_effect_each_time_is_not_skipped(run, capsys):
    x, y = arrays()
    for name, first in ("add", 0), ("sum", 6 * X.sum()), ("count", 6), ("greet", 0):
        y.copy_to_device(0 * X)
        for _ in range(6):
            run(name, x, y)
        assert y[0] == first
        assert y[1] == 6 * (name == "add")
    assert capsys.readouterr().out.count("hello") == 6


def test_a_loop_that_clears_its_output_and_alternates_runs_each_kernel_once(run):
    x, y = arrays()
    total = cuda.device_array(1, np.float32)
    for _ in range(5):
        total.copy_to_device(np.zeros(1, np.float32))
        run("twice", x, y)
        run("sum", y, total)
        assert total[0] == 2 * X.sum()
    assert run.emulated == ["twice", "sum"]


@pytest.mark.parametrize("version", [None, 0])
def test_any_order_of_launches_and_writes_gives_what_numpy_gives(run, version):
    random, held = np.random.default_rng(0), [X.copy(), 0 * X]
    on_device = [cuda.to_device(each) for each in held]
    for region in run.device.memory.regions.values():
        region.version = version
    for _ in range(200):
        source = random.integers(2)
        x, y = held[source], held[1 - source]
        name = random.choice(["twice", "add", "evens", "odds", "reverse", "reset", "reset"])
        match name:
            case "twice":
                y[:] = 2 * x
            case "add":
                y += x
            case "evens":
                y[::2] = x[::2]
            case "odds":
                y[1::2] = x[::2] + 1
            case "reverse":
                y[:] = y.reshape(2, 64)[:, ::-1].ravel()
            case _:
                y[:] = X
                on_device[1 - source].copy_to_device(X)
        if name != "reset":
            run(str(name), on_device[source], on_device[1 - source])
        assert (on_device[1 - source].copy_to_host() == y).all()
    assert len(run.emulated) < 120


def test_unset_bytes_stay_unset_and_count_as_a_change(run):
    x, y = arrays()
    for _ in range(2):
        run("evens", x, y)
    with pytest.raises(wl.UninitializedError):
        run("twice", y, x)
    run("twice", x, y)
    region = run.device.memory.find(x.__cuda_array_interface__["data"][0])
    run.device.memory.write(region.base, X[:1].view(np.uint8), np.full(4, 255, np.uint8))
    with pytest.raises(wl.UninitializedError):
        run("twice", x, y)


def test_a_repeated_launch_still_races_with_another_stream(run):
    x, y = arrays()
    run("twice", x, y, stream=cuda.stream())
    with pytest.raises(wl.RaceError, match="two streams"):
        run("twice", x, y, stream=cuda.stream())


def test_events_advance_as_they_do_without_reuse(run):
    def times():
        x, y = arrays()
        found = []
        for name, turns in [("twice", 0)] * 3 + [("repeat", 9), ("repeat", 900)] * 2:
            if turns:
                x.copy_to_device(X + turns)
            start, stop = cuda.event(), cuda.event()
            start.record()
            run(name, x, y)
            stop.record()
            stop.synchronize()
            found.append(start.elapsed_time(stop))
        return found

    reused = times()
    assert run.emulated == ["twice", "repeat", "repeat"]
    run.device.runner = None
    assert reused == times()
    assert reused[-1] > 2 * reused[-2]


def test_the_profile_has_each_configuration_once(run, capsys):
    runner = run.device.runner = ProgramRunner(profile=True)
    x, y = arrays()
    for blocks in 1, 2, 2, 2:
        run("twice", x, y, blocks)
    assert (y.copy_to_host() == 2 * X).all()
    assert runner.finish(0) == 0
    report = capsys.readouterr().err
    assert "twice: 1 launch," in report and "twice: 3 launches," in report
    assert report.count("y[I] = factor * x[I]") == report.count("predicted for the T4") == 2


def test_a_huge_launch_is_refused_with_its_estimate(run):
    with pytest.raises(wl.TimeLimitError, match=r"(?s)about \d+ minutes.*--sample"):
        run("heavy", *arrays(), 10**6)


def test_a_sampled_launch_leaves_nothing_that_passes_for_a_result(run, capsys):
    runner = run.device.runner = ProgramRunner(sample=True)
    x, y = arrays()
    run("heavy", x, y)
    assert y[0] == 2 and runner.finish(0) == 0
    run("heavy", x, y, 10**6)
    assert (y.copy_to_host() > 1e38).all() and (x.copy_to_host() == X).all()
    assert runner.finish(0) == 3
    said = capsys.readouterr().err
    assert "ONLY SAMPLED" in said and "own checks mean nothing" in said
