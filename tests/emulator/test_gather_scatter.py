"""The compiled loads and stores agree with NumPy's indexing, on their quick paths too."""

import numpy as np
import pytest

from warplab.emulator.memory.gather_scatter import put_columns, take_cells, take_columns

THREADS = np.arange(64)
PATTERNS = {
    "consecutive": THREADS + 3,
    "runs in another order": THREADS ^ 24,
    "equal": THREADS // 8 * 5,
    "one thread out of line": THREADS + (THREADS == 63),
    "scattered": THREADS * 7 % 67,
    "some absent": np.where(THREADS % 9, THREADS, -1),
    "no whole runs": THREADS[:13],
}


@pytest.mark.parametrize("shift", [0, 2, 3])
@pytest.mark.parametrize("columns", PATTERNS.values(), ids=PATTERNS)
def test_elements_move_as_in_numpy(columns, shift):
    random, active = np.random.default_rng(0), columns >= 0
    cells = random.integers(0, 256, (3, 70 << shift), np.uint8).view(f"u{1 << shift}")
    offsets, expected = np.where(active, columns << shift, -1), cells[:, columns * active]
    assert (take_columns(cells, offsets, shift) == expected).all()
    assert (take_cells(cells, np.tile(offsets, (3, 1)), shift) == expected).all()

    values, written = np.ascontiguousarray(~expected), cells.copy()
    put_columns(written, offsets, shift, active, values)
    cells[:, columns[active]] = values[:, active]
    assert (written == cells).all()
