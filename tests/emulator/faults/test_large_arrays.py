"""Large arrays take little memory, and their faults are still found."""

import numpy as np
import pytest
from numba import cuda

import warplab as wl
from support.faults import cpp, fault, run_cpp
from warplab.emulator.happens_before import paged_table
from warplab.emulator.launch import BATCH_LOCAL_BYTES
from warplab.emulator.memory.regions import PAGE, DeviceMemory, Region

ELEMENTS = 2**21


def test_a_paged_table_keeps_what_was_written(monkeypatch):
    monkeypatch.setattr(paged_table, "RESIDENT_BYTES", 0)
    random, rows = np.random.default_rng(0), 12 * paged_table.PAGE_ROWS
    table, expected = paged_table.PagedTable(rows, 3), np.zeros((rows, 3), np.int64)
    for _ in range(60):
        chosen = random.integers(rows - 500) + np.arange(500)
        table.use(chosen)
        np.testing.assert_array_equal(table.values[chosen], expected[chosen])
        table.values[chosen] = expected[chosen] = random.integers(-(2**63), 2**63 - 1, (500, 3))
    assert not np.array_equal(table.values, expected), "nothing was packed away"
    table.use(np.arange(rows))
    np.testing.assert_array_equal(table.values, expected)


@pytest.mark.parametrize("last", ["x[{}] = 2;", "((char*)x)[4 * {}] = 2;", "atomicAdd(x + {}, 2);"])
def test_the_last_block_races_with_the_first(last):
    def launch(element):
        source = f"""extern "C" __global__ void fill(int* x) {{
            int i = blockIdx.x * 256 + threadIdx.x;
            x[i] = 1;
            if (i == {ELEMENTS - 1}) {last.format(element)}
        }}"""
        x = cuda.device_array(ELEMENTS, np.int32)
        wl.RawKernel(source, "fill")((ELEMENTS // 256,), (256,), (x,))
        return x

    assert launch("i")[ELEMENTS - 1] > 1
    with pytest.raises(wl.RaceError, match=r"(?s)x\[300\].*thread 44 of block 1 "):
        launch(300)


def test_only_the_pages_that_are_used_get_marks():
    memory = DeviceMemory()
    region = memory.allocate(2**30)
    with memory.scratch():
        memory.write(region.base + 2**29, np.ones(128, np.uint8))
        assert memory.unset(region.base + 2**29, 256).tolist() == [False] * 128 + [True] * 128
        assert np.count_nonzero(region.unset_marks(np.array([-1]))[0, 128::PAGE]) == 1


def test_unset_bytes_are_found_in_any_page():
    x = cuda.device_array(2**28, np.int32)
    write = cpp("x[at + threadIdx.x] = 1;", "int* x, int at")
    read = cpp("x[0] = x[at] + 1;", "int* x, int at")
    write((1,), (32,), (x, np.int32(2**27)))
    wl.bench(lambda: write((1,), (32,), (x, np.int32(2**26))))
    read((1,), (1,), (x, np.int32(2**27 + 31)))
    assert x[0] == 2
    for at in (2**27 + 32, 2**26, 2**28 - 1):
        with pytest.raises(wl.UninitializedError, match=str(at)):
            read((1,), (1,), (x, np.int32(at)))


def test_nested_scratches_restore_bytes_and_marks():
    random, memory, size = np.random.default_rng(0), DeviceMemory(), 9 * PAGE + 5
    region = memory.allocate(size)

    def change(expected, depth):
        for _ in range(3):
            start, length = random.integers(size - PAGE), random.integers(1, PAGE)
            expected[start : start + length] = data = random.integers(0, 255, length, np.uint8)
            memory.write(region.base + start, data)
            if depth:
                with memory.scratch():
                    change(expected.copy(), depth - 1)
            start = random.integers(size - PAGE)
            assert (memory.read(region.base + start, PAGE) == expected[start : start + PAGE]).all()

    change(expected := np.full(size, 0xFF, np.uint8), 3)
    assert (memory.read(region.base, size) == expected).all()


LOCAL_ARRAY = "int row[SIZE]; row[x[t]] = t; y[blockIdx.x * 256 + t] = row[x[t] + SLIP];"


def test_large_local_arrays_make_batches_smaller(monkeypatch):
    sizes, empty = [], Region.empty

    def noting_size(space, base, size, rows=1):
        sizes.append(size * rows)
        return empty(space, base, size, rows)

    monkeypatch.setattr(Region, "empty", noting_size)
    body = LOCAL_ARRAY.replace("SIZE", "4096")
    y = run_cpp(body.replace("SLIP", "x[0] - 1"), blocks=40, threads=256)[1]
    assert (y == np.arange(40 * 256) % 256).all()
    assert 2**24 < max(sizes) <= BATCH_LOCAL_BYTES
    with pytest.raises(wl.UninitializedError, match="block 39"):
        run_cpp(body.replace("SLIP", "blockIdx.x / 39"), blocks=40, threads=256)


def test_local_memory_past_the_limit_is_refused():
    body = LOCAL_ARRAY.replace("SLIP", "x[0] - 1")
    fault(wl.LaunchError, lambda: run_cpp(body.replace("SIZE", "131073")), "can have 524,288")
    fault(wl.LaunchError, lambda: run_cpp(body.replace("SIZE", "120000")), "reserves", "has 16")
    assert run_cpp(body.replace("SIZE", "30000"))[1].any()

    @cuda.jit
    def kernel(y):
        row = cuda.local.array(140_000, np.float32)
        row[y[0]] = 1
        y[1] = row[y[2]]

    fault(wl.LaunchError, lambda: kernel[1, 1](np.zeros(3, np.int32)), "560,000 bytes of local")
