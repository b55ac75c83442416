"""Which lane holds which element of a WMMA fragment, on Turing and later.

PTX leaves this unspecified, so a correct kernel cannot depend on it. It decides the memory requests
of a load or store, and those are what nvdisasm shows: the matrix is cut into tiles of eight lines,
and four neighbouring lanes share a line. For 16×16×16 float16, the order of the registers is the
one measured by wmmae/wmma_extension (include/wmma_extension/detail/sm_75.hpp and sm_80.hpp).

PTX does specify the fragments of mma.sync and of each warp in a wgmma. They follow the same rule.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from warplab.emulator.lanes import Lanes
from warplab.hardware import WARP_SIZE

BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "f16": 16, "bf16": 16, "f64": 64}
BITS |= dict.fromkeys(("e4m3", "e5m2"), 8)
BITS |= dict.fromkeys(("tf32", "f32", "s32"), 32)

_LINE, _PLACE = np.divmod(np.arange(WARP_SIZE), 4)


@dataclass(frozen=True, eq=False)
class Fragment:
    rows: int
    columns: int
    bits: int
    run: int
    """How many neighbouring elements of a line one lane holds."""
    lines_are_rows: bool
    tiles: tuple[tuple[int, int], ...]
    """The first row and column of each tile, in the order of the registers."""

    def tile_cells(self, tile: tuple[int, int], lines_are_rows: bool) -> Lanes:
        """[lane, element]: positions in the row-major matrix."""
        line, along = _LINE[:, None], _PLACE[:, None] * self.run + np.arange(self.run)
        row, column = (line, along) if lines_are_rows else (along, line)
        return (tile[0] + row) * self.columns + tile[1] + column

    @cached_property
    def cells(self) -> Lanes:
        return np.hstack([self.tile_cells(tile, self.lines_are_rows) for tile in self.tiles])

    @cached_property
    def holders(self) -> Lanes:
        """For each position in the matrix, where it is in the flattened [lane, element]."""
        return np.argsort(self.cells, axis=None)

    def requests(self, row_major: bool) -> list[Lanes]:
        """The cells that each memory instruction moves. A lane's cells are contiguous."""
        if self.lines_are_rows == row_major or self.bits == 16:
            # A square tile of 16-bit elements is moved as it lies, and transposed in registers.
            return [self.tile_cells(tile, row_major) for tile in self.tiles]
        return np.hsplit(self.cells, self.cells.shape[1])


@cache
def fragment(matrix: str, shape: tuple[int, int, int], type_: str, architecture: int) -> Fragment:
    """The layout of matrix a, b, c or d."""
    (m, n, k), bits = shape, BITS[type_]
    run = max(1, 32 // bits)
    if matrix == "a":
        tiles = [(row, column) for column in range(0, k, 4 * run) for row in range(0, m, 8)]
        return Fragment(m, k, bits, run, True, tuple(tiles))
    if matrix == "b":
        tiles = [(row, column) for column in range(0, n, 8) for row in range(0, k, 4 * run)]
        return Fragment(k, n, bits, run, False, tuple(tiles))
    tiles = [(row, column) for column in range(0, n, 8) for row in range(0, m, 8)]
    # The hardware computes an 8×32 product as its 32×8 transpose, but for Turing's integers.
    is_transposed = n > m and (type_ != "s32" or architecture >= 80)
    return Fragment(m, n, bits, 2, not is_transposed, tuple(tiles))


def accumulator(rows: int, columns: int, type_: str) -> Fragment:
    """The layout of one warp's part of a wgmma's D."""
    tiles = [(row, column) for column in range(0, columns, 8) for row in range(0, rows, 8)]
    return Fragment(rows, columns, BITS[type_], 2, True, tuple(tiles))
