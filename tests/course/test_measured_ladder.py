"""The ladder's route on a real GPU, with kernels that only take up time on a made-up clock."""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import warplab as wl
from support.simulated_timeline import Timeline
from support.stubbed_gpu import stubbed_gpu
from warplab.cli import main
from warplab.course import ladder
from warplab.course.ladder_times import measured, measurement_store
from warplab.runtime.launch_modes import CannotMeasure
from warplab.runtime.real_gpu import nvml
from warplab.runtime.timing import cublas, timer

SIZE = 4096
SECONDS = {"naive": 2.0, "coalesced": 0.8, "cpp": 0.3, "tiled": 0.15, "cuBLAS": 0.03}


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    timeline = Timeline()

    def kernel(name):
        def matmul(a, *_):
            seconds = SECONDS.get(name, 0.02) * (a.size / SIZE) ** 3
            timeline.launch(seconds, name=name if a.size == SIZE else "compiling")

        return matmul

    def matrices(size, dtype):
        return (SimpleNamespace(size=size, dtype=dtype),) * 3

    timeline.kernel = kernel
    monkeypatch.setenv("WARPLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(measurement_store, "_kept", {})
    monkeypatch.setattr(timer, "Instruments", lambda: timeline)
    monkeypatch.setattr(nvml, "gpu_uuid", lambda: "GPU-a")
    monkeypatch.setattr(ladder.Rung, "matmul", property(lambda rung: kernel(rung.name)))
    monkeypatch.setattr(ladder, "matrices", matrices)
    monkeypatch.setattr(ladder, "passes", lambda *_: True)
    monkeypatch.setattr(ladder, "why_wrong", lambda *_: [])
    monkeypatch.setattr(measured, "code_behind", name_of)
    monkeypatch.setattr(cublas, "cublas_product", lambda a, b: lambda: kernel("cuBLAS")(a))
    with stubbed_gpu(None):
        yield timeline


def name_of(function):
    return [cell.cell_contents for cell in function.__closure__ if type(cell.cell_contents) is str]


def timed(gpu):
    """The kernels that have run at the full size since the last call."""
    names = [name for name, *_ in gpu.work if name not in ("flush", "delay", "compiling")]
    gpu.work.clear()
    return names


def test_the_learners_kernel_goes_first_in_turn_with_cublas_and_the_slowest_last(gpu, capsys):
    result = wl.ladder("tiled", yours=gpu.kernel("mine"))
    assert sum(gpu.seconds_of("naive")) == pytest.approx(SECONDS["naive"])
    names = timed(gpu)
    assert names[:11] == ["mine", "cuBLAS", *["mine", "tiled", "cuBLAS"] * 3]
    assert list(dict.fromkeys(names))[3:] == ["cpp", "coalesced", "naive"]
    seconds = [each.timing.seconds for each in result.results]
    assert seconds == pytest.approx([2, 0.8, 0.3, 0.15, 0.02]) and result.results[-1].is_yours
    assert result.references["float32"].tflops == pytest.approx(2 * SIZE**3 / 0.03 / 1e12)
    assert set(result.table["when"]) == {"now"} and "Earlier" not in repr(result)
    progress = capsys.readouterr().out
    assert "your kernel, tiled, cuBLAS (rung 1 of 4" in progress and "naive (rung 4" in progress


def test_lower_rungs_are_timed_once_and_never_pass_for_fresh(gpu):
    first = wl.ladder("cpp")
    timed(gpu)
    measurement_store._kept.clear()  # as in another lab
    again = wl.ladder("cpp")
    assert not timed(gpu)
    assert again.table["measured seconds"].equals(first.table["measured seconds"])
    assert set(again.table["when"]) == {"1 min ago"}
    assert "measured on the T4 1 min ago" in repr(again.results[0].timing)
    for shown in (repr(again), again._repr_html_(), again.plot().alt):
        assert "arlier" in shown

    later = wl.ladder("tiled", yours=gpu.kernel("mine"))
    assert set(timed(gpu)) == {"mine", "tiled", "cuBLAS"}
    assert list(later.table["when"]) == ["1 min ago"] * 3 + ["now"] * 2
    wl.ladder("tiled", yours=gpu.kernel("mine"))
    assert set(timed(gpu)) == {"mine", "tiled", "cuBLAS"}


@pytest.mark.parametrize("change", ["fresh", "card", "day", "code", "damage"])
def test_what_makes_the_gpu_measure_again(gpu, monkeypatch, tmp_path, change):
    wl.ladder("naive")
    timed(gpu)
    if change == "card":
        monkeypatch.setattr(nvml, "gpu_uuid", lambda: "GPU-b")
    elif change == "day":
        tomorrow = time.time() + measurement_store.KEEP_SECONDS
        monkeypatch.setattr(measurement_store, "time", SimpleNamespace(time=lambda: tomorrow))
    elif change == "code":
        monkeypatch.setattr(measured, "code_behind", lambda f: ["new", *name_of(f)])
    elif change == "damage":
        for path in (tmp_path / "cache").iterdir():
            path.write_text("[1")
    assert set(wl.ladder("naive", fresh=change == "fresh").table["when"]) == {"now"}
    assert set(timed(gpu)) == {"naive", "cuBLAS"}


def test_a_cache_that_cannot_be_written_still_spares_the_second_call(gpu, tmp_path):
    (tmp_path / "cache").write_text("")
    wl.ladder("naive")
    assert timed(gpu)
    wl.ladder("naive")
    assert not timed(gpu)


def test_the_clock_and_throttling_are_shown(gpu):
    result = wl.ladder("naive", yours=gpu.kernel("mine"))
    course, mine = (each.timing for each in result.results)
    assert repr(course).endswith("(too few runs for a spread; 900 MHz, throttled by power)")
    assert repr(mine).endswith("; 1,590 MHz)")
    assert "900 MHz, power" in repr(result) and "what throttled the GPU" in repr(result)


def test_a_kernel_that_synchronises_is_timed_and_marked(gpu):
    def mine(*arrays):
        gpu.kernel("mine")(*arrays)
        gpu.synchronize()

    assert "(yours) includes Python's: the function waits" in repr(wl.ladder("naive", yours=mine))
    assert "Python's time is included" in repr(wl.bench(mine, SimpleNamespace(size=SIZE)))


def test_a_kernel_that_only_the_emulator_can_run_gets_no_row(gpu):
    def mine(*_):
        raise CannotMeasure("Triton needs a newer GPU")

    result = wl.ladder("naive", yours=mine)
    assert [each.is_yours for each in result.results] == [False]
    assert "not timed, because Triton needs a newer GPU." in repr(result)


def test_without_cublas_a_published_figure_stands_in(gpu, monkeypatch):
    def refuse(a, b):
        raise RuntimeError(f"no room for {gpu and a.size}\nmore")

    monkeypatch.setattr(cublas, "cublas_product", refuse)
    reference = wl.ladder("naive").references["float32"]
    assert reference.kind != "measured" and reference.note.endswith("because no room for 4096")


def test_the_commands_json_has_the_conditions_and_no_progress(gpu, monkeypatch, capsys):
    monkeypatch.setattr("warplab.cli.ladder.start", lambda _: "")
    monkeypatch.setattr(ladder.Rung, "is_correct", lambda _: True)
    for flags, is_kept in ([], False), ([], True), (["--fresh"], False):
        assert main(["ladder", "--json", *flags]) == 0
        row = json.loads(capsys.readouterr().out)[0]
        assert (row["clock_mhz"], bool(row["measured_at"])) == (900, is_kept)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_cublas_gets_our_arrays_and_a_float32_result(monkeypatch, dtype):
    torch = pytest.importorskip("torch")
    settings, calls = torch.backends.cuda.matmul, []

    def mm(left, right, out, out_dtype=None):
        is_exact = not (settings.allow_tf32 or settings.allow_fp16_reduced_precision_reduction)
        calls.append((left.data_ptr(), right.data_ptr(), out_dtype or left.dtype, is_exact))
        return out

    cuda = SimpleNamespace(
        is_available=lambda: True, default_stream=lambda: None, stream=torch.cpu.stream
    )
    stand_in = SimpleNamespace(cuda=cuda, mm=mm, float32=torch.float32, backends=torch.backends)
    stand_in.as_tensor = lambda array, device: torch.as_tensor(array)
    monkeypatch.setitem(sys.modules, "torch", stand_in)
    a, b = np.ones((2, 3), dtype), np.ones((3, 4), dtype)
    result = cublas.cublas_product(a, b)()
    assert (result.shape, result.dtype) == ((2, 4), torch.float32)
    assert set(calls) == {(a.ctypes.data, b.ctypes.data, torch.float32, True)}
    assert settings.allow_fp16_reduced_precision_reduction
