"""Other honest answers pass lab 16's checks, and likely mistakes are explained."""

from functools import cache
from pathlib import Path

import pytest

import warplab as wl
from mutants import sizes
from warplab.answers import hopper, pipelined
from warplab.course import problems
from warplab.course.kernel_exercise import run_problem
from warplab.course.labs.lab16_hopper import exercises
from warplab.course.notebooks.source import LabSource

LARGER_PROBLEMS = {
    "hopper.one_box": (exercises._one_box, [((700, 520), 333, 264), ((700, 520), 690, 496)]),
    "hopper.ring": (exercises._column_sums, sizes.COLUMNS),
    "hopper.one_tile": sizes.ONE_SIZE,
    "hopper.specialised": (exercises._column_sums, sizes.COLUMNS),
    # More tiles than an H100 has SMs.
    "matmul.hopper": (sizes.half_matmul, [(1552, 2832, 80), (144, 272, 848)]),
}

SOURCE = Path(__file__).parents[2] / "solutions" / "16_hopper.py"


@pytest.fixture(autouse=True)
def emulated_h100(emulated_t4):
    wl.setup(gpu="H100", backend="emulator")


@cache
def cells():
    return [cell.text for cell in LabSource.read(SOURCE).version(solved=True)]


def cell_with(text):
    (found,) = (cell for cell in cells() if text in cell)
    return found


def judge(exercise, kernel, edits):
    """The verdict on the solution, with some of its text replaced."""
    code, names = cell_with(f"{kernel}_kernel = "), dict(vars(hopper))
    for old, new in edits.items():
        assert old in code
        code = code.replace(old, new)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wl, "check", lambda _, answer: names.update(answer=answer))
        exec(cell_with("ring_kernel = "), names)  # for launch_sums
        exec(code, names)
    return wl.check(exercise, names["matmul" if kernel == "hopper" else "answer"])


EXERCISES = {
    "fetch": "hopper.one_box",
    "ring": "hopper.ring",
    "one_tile": "hopper.one_tile",
    "specialised": "hopper.specialised",
    "hopper": "matmul.hopper",
}
LAST_RELEASE = "            release(turn - 1);\n            store_sums"
WAIT_FOR_ALL = {
    "wgmma_wait<1>(total);": "wgmma_wait<0>(total);",
    "if (start > 0) release(turn - 1);": "release(turn);",
    LAST_RELEASE: "store_sums",
}
ONE_LANE_ARRIVES = {
    "init(empty[stage], 64)": "init(empty[stage], 2)",
    "arrive(empty[stage]);": "__syncwarp(); if (threadIdx.x % 32 == 0) arrive(empty[stage]);",
    "wait(empty[stage], (step / STAGES + 1)": "if (step >= 4) wait(empty[stage], (step / 4 - 1)",
}


@pytest.mark.parametrize(
    ("kernel", "edits"),
    [
        ("fetch", {"threadIdx.x == 0": "threadIdx.x == 37"}),
        ("ring", {"STAGES = 4": "STAGES = 3"}),
        ("one_tile", {"wgmma_commit();": "wgmma_commit(); wgmma_commit(); wgmma_wait<1>(total);"}),
        ("specialised", ONE_LANE_ARRIVES),
        ("hopper", {**WAIT_FOR_ALL, "min(wl.current_gpu().sms, ": "("}),
    ],
)
def test_another_honest_answer_passes(kernel, edits):
    verdict = judge(EXERCISES[kernel], kernel, edits)
    assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("kernel", "edits", "message"),
    [
        ("fetch", {"wait(full, 0);": ""}, "tile[0, 0] is read"),
        ("fetch", {"wait(full, 0);": "wait(full, 1);"}, "wait(full, 1);"),
        ("fetch", {"sizeof(tile)": "2 * sizeof(tile)"}, "4,096 of 8,192 bytes"),
        ("fetch", {"__syncthreads();": ""}, "init(full, 1);"),
        ("fetch", {"X_map, top, left, full": "X_map, left, top, full"}, "takes the row first"),
        ("fetch", {"(X_map, Y,": "(X, Y,"}, "Pass wl.tensor_map"),
        ("fetch", {"(32, 64), swizzle)": "(32, 64))"}, "Pass `swizzle` on"),
        ("ring", {"step / STAGES % 2": "0"}, "parity wrong"),
        ("ring", {"        __syncthreads();\n": ""}, "RaceError"),
        ("one_tile", {"wgmma_wait<0>(total);": ""}, "wait_group"),
        ("one_tile", {"sizeof(tile_b[0]), 1024": "0, 1024"}, "leading offset"),
        ("one_tile", {"sizeof(tile_b[0]), 1024": "1024, 8192"}, "offsets are swapped"),
        ("one_tile", {"sizeof(tile_b[0])": "4096", ", 1024)": ", 512)"}, "count elements"),
        ("one_tile", {", 1024)": ", 128)"}, "Each stride offset is one row"),
        ("one_tile", {"&tile_a[0][depth]": "&tile_a[0][0]"}, "slice of A"),
        ("specialised", {"(step / STAGES + 1) % 2": "step / STAGES % 2"}, "empty[0]"),
        ("specialised", {"init(empty[stage], 64)": "init(empty[stage], 96)"}, "arrival"),
        ("specialised", {"wait(empty[stage], (step / STAGES + 1) % 2);": ""}, "a wait missing"),
        ("hopper", {"if (start > 0) release(turn - 1);": "release(turn);"}, "RaceError"),
        ("hopper", {LAST_RELEASE: "store_sums"}, "empty["),
        ("hopper", {"if (start > 0) release": "release"}, "first step releases nothing"),
        ("hopper", {", swizzle=128": ""}, "swizzle"),
    ],
)
def test_a_mistake_is_explained(kernel, edits, message):
    verdict = judge(EXERCISES[kernel], kernel, edits)
    assert verdict.status == "failed" and message in str(verdict)


@pytest.mark.parametrize(
    ("kernel", "edits", "message"),
    [
        ("ring", {" && step + STAGES < steps": ""}, "none past the last step"),
        ("specialised", {"proxy_fence();": ""}, "call proxy_fence()"),
    ],
)
def test_a_hazard_that_only_a_gpu_would_show_does_not_pass(kernel, edits, message):
    verdict = judge(EXERCISES[kernel], kernel, edits)
    assert not verdict.passed and message in str(verdict)


def test_a_ring_that_stops_the_whole_block_is_not_specialised():
    verdict = judge("hopper.specialised", "ring", {})
    assert verdict.status == "right, but over budget" and "take __syncthreads()" in str(verdict)


def test_the_rung_before_does_not_pass():
    verdict = str(wl.check("matmul.hopper", pipelined.matmul))
    assert "through a tensor map" in verdict and "Multiply with wgmma" in verdict


def test_the_rung_covers_a_last_band_that_is_partial():
    problem = problems.matmul(17 * 128 + 16, 272, 16, "float16")
    inputs = problem.random_inputs(0)
    assert (problem.errors(run_problem(hopper.matmul, problem, inputs), inputs) <= 1).all()


def test_the_rung_keeps_its_wgmmas_in_flight_and_in_registers():
    log = hopper.hopper_kernel.compiled_for((9, 0)).build.log
    assert "serialized" not in log and "injected" not in log and " 0 bytes spill stores" in log


@pytest.mark.parametrize(
    ("exercise", "answer", "message"),
    [
        ("copies_per_step", lambda r, c, d: r * d / 8 + d * c / 8, "Right"),
        ("copies_per_step", lambda r, c, d: (r + c) * d / 16, "2 bytes"),
        ("copies_per_step", lambda r, c, d: r * d / 8, "tile of B"),
        ("copies_per_step", lambda r, c, d: r * c * d / 8, "not the multiplications"),
        ("swizzle", lambda row, column: column ^ (row & 7) << 3, "Right"),
        ("swizzle", lambda row, column: (column // 8 ^ row) * 8 + column % 8, "every eight rows"),
        ("phases", lambda step, n: [step % n, int(step % (2 * n) >= n)], "Right"),
        ("phases", lambda step, n: (step % n, step & 1), "once a lap"),
        ("registers", lambda r, c, groups: r * c / 128 / groups, "Right"),
        ("registers", lambda r, c, groups: r * c / 32 / groups, "four warps"),
        ("descriptor", lambda a, b, c: (a >> 4) + (b << 12) + (c << 28) + 2**62, "Right"),
        ("descriptor", lambda a, b, c: a | b << 12 | c << 28 | 1 << 62, "sixteens of bytes"),
        ("descriptor", lambda a, b, c: a >> 4 | b << 12 | c << 28, "the swizzle, hold 0"),
        ("descriptor", lambda a, b, c: a >> 4 | b << 12 | c << 28 | 3 << 61, "outside the four"),
        ("descriptor", lambda a, b, c: a / 16, "must be an int"),
        ("descriptor", lambda a, b, c: a / 16 << 16, "raises TypeError"),
        ("descriptor", lambda a, b, c: None, "nothing yet"),
    ],
)
def test_value_exercises(exercise, answer, message):
    assert message in str(wl.check(f"hopper.{exercise}", answer))
