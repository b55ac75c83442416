"""Read the cells of an .xlsx workbook as the text that a teacher sees in them."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_CELLS = 2_000_000

Table = list[list[str]]


class WorkbookError(ValueError):
    """The message goes on from the file's name."""


def read_tables(data: bytes) -> dict[str, Table]:
    """The visible sheets, by name. The rows of each have one length."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise WorkbookError(f"unpacks to over {MAX_UNPACKED_BYTES >> 20} MB, the limit.")
        with warnings.catch_warnings(action="ignore"):  # They are about styles and drawings.
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            return {
                sheet.title: _rectangle(list(_rows(sheet, formulas[sheet.title])))
                for sheet in values.worksheets
                if sheet.sheet_state == "visible"
            }
    except WorkbookError:
        raise
    except Exception as error:  # openpyxl has no one error for a damaged file.
        raise WorkbookError(
            "is damaged, or is not an .xlsx workbook. Save it again, as .xlsx or CSV."
        ) from error


def _rows(values: Any, formulas: Any) -> Iterator[list[str]]:
    # Some programs state a wrong size, which would hide the rows past it.
    values.reset_dimensions()
    formulas.reset_dimensions()
    count = 0
    for cells, sources in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        count += len(cells) or 1
        _refuse_too_many(count)
        for cell, source in zip(cells, sources, strict=True):
            # A formula whose result is empty text has the type "str".
            if source.data_type == "f" and cell.value is None and cell.data_type != "str":
                raise WorkbookError(
                    f"has a formula with no saved result in cell {source.coordinate} of sheet"
                    f" {values.title!r}. Open it in a spreadsheet program, and save it."
                )
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        yield texts


def _rectangle(rows: Table) -> Table:
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    _refuse_too_many(width * len(rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _refuse_too_many(cells: int) -> None:
    if cells > MAX_CELLS:
        raise WorkbookError(f"has a sheet of over {MAX_CELLS:,} cells, the limit.")


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if type(value) not in (int, float):
        # Excel writes a carriage return in this way.
        return str(value).replace("_x000D_", "")
    # A sign that is quoted or escaped is only a label, and does not multiply by 100.
    shape = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    if "%" in shape:
        return f"{100 * value:.12g}%"
    # An id may owe its leading zeros to a format such as 00000.
    return f"{value:.15g}".zfill(len(shape) if set(shape) == {"0"} else 0)
