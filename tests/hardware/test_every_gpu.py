import numpy as np
import pytest
from numba import cuda

import warplab as wl
from warplab.compiler import toolkit
from warplab.course.ladder import RUNGS
from warplab.hardware import GPUS, recognise_gpu
from warplab.runtime.compile_targets import choose_target
from warplab.runtime.timing.cublas import published_reference

CUDA_12_4 = [(7, 0), (7, 2), (7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0)]
CUDA_12_8 = [*CUDA_12_4, (10, 0), (10, 1), (12, 0)]
CUDA_13 = [*CUDA_12_4[2:], (10, 0), (10, 3), (11, 0), (12, 0), (12, 1)]

SCALE = """extern "C" __global__ void scale(float4* x) {
    float4 v = x[threadIdx.x];
    x[threadIdx.x] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}"""


def emulate(gpu):
    try:
        wl.setup(gpu=gpu, backend="emulator")
    except wl.CompileError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "gpu",
    [*GPUS.values(), recognise_gpu("Orin", (8, 7)), recognise_gpu("GB10", (12, 1))],
    ids=lambda gpu: gpu.name,
)
def test_both_languages_run_and_are_counted(gpu):
    @cuda.jit
    def increment(x):
        x[cuda.threadIdx.x] += 1

    def both(x):
        increment[1, 128](x)
        wl.RawKernel(SCALE, "scale")((1,), (32,), (x,))

    emulate(gpu)
    x = np.arange(128, dtype=np.float32)
    profile = wl.profile(both, x)
    assert x.tolist() == list(range(2, 258, 2))
    counters = profile.counters
    assert (counters["global_load_requests"], counters["global_load_sectors"]) == (4 + 1, 16 + 16)
    assert profile.predicted.gpu == gpu.name
    for dtype in ("float32", "float16"):
        reference = published_reference(wl.current_gpu(), dtype)
        assert reference.kind == ("published" if dtype in gpu.cublas else "peak")


@pytest.mark.parametrize("name", ["V100", "B200", "RTX5090"])
def test_the_oldest_and_newest_gpus_multiply_in_tiles_and_on_tensor_cores(name):
    emulate(name)
    tiled, wmma = (rung for rung in RUNGS if rung.name in ("tiled", "wmma"))
    assert tiled.is_correct() and wmma.is_correct()
    a = np.ones((128, 128), np.float32)
    merged = wl.profile(tiled.matmul, a, a, a.copy(), sample=True).counters
    # Of 32 + 32 loads from the tiles for 32 multiply-adds, one tile's merge into 8.
    assert merged["shared_load_requests"] == 128**3 / 32 * 40 / 32
    half = a.astype(np.float16)
    assert wl.profile(wmma.matmul, half, half, a).counters["tensor_flops"] == 2 * 128**3


def test_a_toolkit_that_cannot_serve_a_gpu_says_what_would():
    with pytest.raises(wl.CompileError, match=r"CUDA 13\.0 .* V100 .*dropped it.* CUDA 12's"):
        choose_target(GPUS["V100"], CUDA_13, (13, 0))
    with pytest.raises(wl.CompileError, match=r"CUDA 12\.4 .* B200 .*Install newer"):
        choose_target(GPUS["B200"], CUDA_12_4, (12, 4))


def test_a_gpu_runs_the_code_of_an_older_one_of_its_generation():
    spark = recognise_gpu("NVIDIA GB10", (12, 1))
    assert choose_target(spark, CUDA_12_8, (12, 8)) == (12, 0)
    assert choose_target(spark, CUDA_13, (13, 0)) == (12, 1)


def test_setup_refuses_a_gpu_that_no_compiler_knows_and_carries_on():
    with pytest.raises(wl.CompileError, match="older than that GPU"):
        wl.setup(gpu=recognise_gpu("Future", (19, 0)), backend="emulator")
    assert wl.current_gpu().name == "T4" and cuda.to_device(np.ones(1))[0] == 1


def test_setup_admits_when_the_v100s_own_machine_code_cannot_be_read(capsys):
    emulate("V100")
    assert ("sm_75" in capsys.readouterr().out) == (not toolkit.volta_program("nvdisasm"))
