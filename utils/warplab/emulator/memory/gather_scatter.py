"""Compiled loops that move each thread's element between memory and a register.

They take byte offsets that are already checked. A thread with -1 takes no part, or reads element 0.
Unsigned indices spare Numba its test for negative ones, which would keep a loop from vectorising.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from warplab.emulator.jit import cached_njit
from warplab.emulator.lanes import Lanes, Mask

_RUN = 8


@cached_njit()
def take_cells(cells: Lanes, offsets: Lanes, shift: int) -> Lanes:
    """From one row of `cells` that all share, or from one for each row of `offsets`."""
    result = np.empty(offsets.shape, cells.dtype)
    for block in range(len(offsets)):
        row, places, taken = cells[min(block, len(cells) - 1)], offsets[block], result[block]
        for thread in range(len(places)):
            taken[thread] = row[np.uint64(max(places[thread], 0) >> shift)]
    return result


@intrinsic
def _move_run(_: Any, target: Any, to: Any, source: Any, at: Any, repeats: Any) -> Any:
    """_RUN elements as one vector: those from `source[at]` on, or with `repeats` only that one."""
    if target.layout != "C" or source.layout != "C" or target.dtype != source.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        def address(position: int) -> Any:
            array = context.make_array(signature.args[position])(
                context, builder, operands[position]
            )
            return builder.gep(array.data, [operands[position + 1]])

        vector = ir.VectorType(context.get_data_type(source.dtype), _RUN)
        read, written = address(2), builder.bitcast(address(0), vector.as_pointer())
        with builder.if_else(operands[4]) as (one, several):
            with one:
                first = builder.insert_element(vector(None), builder.load(read), ir.IntType(32)(0))
                zeros = ir.VectorType(ir.IntType(32), _RUN)(None)
                builder.store(builder.shuffle_vector(first, first, zeros), written, align=1)
            with several:
                run = builder.load(builder.bitcast(read, vector.as_pointer()), align=1)
                builder.store(run, written, align=1)

    return types.void(target, to, source, at, types.boolean), generate


@cached_njit()
def _are_runs(columns: Lanes, step: int) -> bool:
    """Whether each _RUN neighbouring threads have columns that are `step` apart."""
    fits = len(columns) % _RUN == 0
    for thread in range(len(columns)):
        fits &= columns[thread] == columns[thread & -_RUN] + step * (thread % _RUN)
    return fits


@cached_njit()
def take_columns(cells: Lanes, offsets: Lanes, shift: int) -> Lanes:
    """The same places from every row of `cells`.

    Neighbouring threads mostly read one element, or consecutive ones, and are then served together.
    """
    columns = (np.maximum(offsets, 0) >> shift).astype(np.uint32)
    are_equal, are_consecutive = _are_runs(columns, 0), _are_runs(columns, 1)
    result = np.empty((len(cells), len(columns)), cells.dtype)
    for block in range(len(cells)):
        row, taken = cells[block], result[block]
        if are_equal or are_consecutive:
            for run in range(len(columns) // _RUN):
                _move_run(taken, run * _RUN, row, np.int64(columns[run * _RUN]), are_equal)
        else:
            for thread in range(len(columns)):
                taken[thread] = row[columns[thread]]
    return result


@cached_njit()
def put_columns(cells: Lanes, offsets: Lanes, shift: int, mask: Mask, values: Lanes) -> None:
    """To the same places in every row of `cells`. `values` has a row for each, or one for all."""
    columns = offsets >> shift
    are_consecutive = mask.all() and _are_runs(columns, 1)
    for block in range(len(cells)):
        row, given = cells[block], values[min(block, len(values) - 1)]
        if are_consecutive:
            for run in range(len(columns) // _RUN):
                _move_run(row, columns[run * _RUN], given, run * _RUN, False)
        else:
            for thread in range(len(columns)):
                if mask[thread]:
                    row[np.uint64(columns[thread])] = given[thread]
