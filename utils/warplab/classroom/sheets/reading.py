"""Read a teacher's CSV or .xlsx file, and change cells without moving the rest."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import charset_normalizer

from warplab.classroom.sheets.workbooks import Table, WorkbookError, read_tables

MAX_SHEET_BYTES = 32 * 2**20
_DELIMITERS = ",;\t|:"  # Moodle offers the colon.
_HEADER_WITHIN_ROWS = 100
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
# What spreadsheets save in. A few accented names cannot tell these from their rarer relatives.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "cp932", "gb18030"]


class SheetError(ValueError):
    """The message names the file and the cause."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: Sequence[str]
    """Without quotes or surrounding space."""
    spans: Sequence[tuple[int, int]]
    """Where each cell lies in the file's text."""

    def __getitem__(self, column: int | None) -> str:
        """Blank for a column that the sheet lacks, or that the row stops short of."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: Row
    rows: Sequence[Row]
    """Those below the header that are not blank."""
    delimiter: str
    encoding: str
    text: str
    """The whole file, with its byte-order mark. For a workbook, its sheet as CSV."""

    def column(self, *names: str) -> int | None:
        """The first of these headings that the sheet has, in any case, accents or spacing."""
        headings = [folded(cell) for cell in self.header.cells]
        return next((headings.index(n) for n in map(folded, names) if n in headings), None)

    def number(self, row: Row, column: int | None) -> float | None:
        """None for a blank cell."""
        cell = row[column]
        if not cell:
            return None
        where = f"{self.path}, line {row.line}, column {self.header[column]!r}"
        number = parse_number(cell)
        if number is None:
            raise SheetError(f"{where}: {cell!r} is not a number.")
        if self.delimiter == "," and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            raise SheetError(
                f"{where}: the comma in {cell!r} may mark decimals or thousands. "
                f"Write {number:g} or {cell.replace(',', '')}."
            )
        return number

    def with_cells(self, values: Mapping[tuple[int, int], str]) -> bytes:
        """The file's bytes with new values, given by a row's line and a column."""
        rows = {row.line: row for row in self.rows}
        pieces, position = [], 0
        reached = {line: len(row.spans) - 1 for line, row in rows.items()}
        for (line, column), value in sorted(values.items()):
            spans = rows[line].spans
            start, end = spans[column] if column < len(spans) else (spans[-1][1],) * 2
            padding = self.delimiter * max(column - reached[line], 0)
            reached[line] = max(column, reached[line])
            was_quoted = self.text[start:end].startswith('"')
            if was_quoted or any(character in value for character in f'{self.delimiter}"\r\n'):
                value = '"' + value.replace('"', '""') + '"'
            pieces += [self.text[position:start], padding, value]
            position = end
        return "".join([*pieces, self.text[position:]]).encode(self.encoding)


def read_sheet(
    path: Path,
    is_header: Callable[[Sequence[str]], bool],
    expected: str,
    encoding: str | None = None,
) -> Sheet:
    """The table under the first row that `is_header` accepts. It is given `folded` cells.

    `expected` ends the sentence "It should have ..." when no row is accepted.
    """
    data = _read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        sheet = _from_workbook(path, data, is_header)
    else:
        sheet = _from_csv(path, data, is_header, encoding)
    if sheet is None:
        raise SheetError(f"{path} has no row of headings that fits. It should have {expected}.")
    rows = [row for row in sheet.rows if row.line > sheet.header.line and any(row.cells)]
    return replace(sheet, rows=rows)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name or a message as a formula."""
    is_formula = cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, and the `="..."` with which Canvas does the same."""
    if cell.startswith("'") and as_text(cell[1:]) == cell:
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def folded(text: str) -> str:
    """The words alone, without case or accents, for comparing what people type."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    # Only Latin, Greek and Cyrillic accents: in other scripts a mark makes another letter.
    bare = re.sub("[\u0300-\u036f]", "", letters)
    return " ".join(
        "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in bare).split()
    )


def parse_number(cell: str) -> float | None:
    """With a decimal point or a decimal comma. None for anything else."""
    cell = cell.strip().replace("−", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _from_csv(
    path: Path, data: bytes, is_header: Callable[[Sequence[str]], bool], encoding: str | None
) -> Sheet | None:
    text, encoding = _decoded(path, data, encoding)
    headers = [
        (row, delimiter)
        for delimiter in _DELIMITERS
        if (row := _find_header(_rows(text, delimiter), is_header))
    ]
    if not headers:
        return None
    header, delimiter = max(headers, key=lambda found: len(found[0].cells))
    return Sheet(path, header, list(_rows(text, delimiter)), delimiter, encoding, text)


def _from_workbook(
    path: Path, data: bytes, is_header: Callable[[Sequence[str]], bool]
) -> Sheet | None:
    try:
        tables = read_tables(data)
    except WorkbookError as error:
        raise SheetError(f"{path} {error}") from None
    sheets = {}
    for name, table in tables.items():
        text = _as_csv(table)
        # A message gives the row's number in the workbook, though a cell may hold several lines.
        rows = [replace(row, line=line) for line, row in enumerate(_rows(text, ","), 1)]
        if header := _find_header(rows, is_header):
            sheets[name] = Sheet(path, header, rows, ",", "utf-8", text)
    if len(sheets) > 1:
        raise SheetError(
            f"{path} has {len(sheets)} sheets that could be meant: {', '.join(map(repr, sheets))}."
            " Hide the others, or save the right one by itself."
        )
    return next(iter(sheets.values()), None)


def _as_csv(table: Table) -> str:
    def cell(text: str) -> str:
        # Moodle writes a dash for no grade.
        return text if text == "-" or parse_number(text) is not None else as_text(text)

    file = io.StringIO()
    csv.writer(file).writerows(map(cell, row) for row in table)
    return file.getvalue()


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SHEET_BYTES + 1)
    except OSError as error:
        raise SheetError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_SHEET_BYTES:
        raise SheetError(f"{path} is over the limit of {MAX_SHEET_BYTES >> 20} MB.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise SheetError(
            f"{path} is an old .xls workbook, or has a password. Save it as plain .xlsx or CSV."
        )
    return data


def _decoded(path: Path, data: bytes, encoding: str | None) -> tuple[str, str]:
    # Among so many, charset_normalizer takes a few names in valid UTF-8 for Japanese. Told
    # to prefer UTF-8, it takes a few Western accents for Chinese. UTF-16 has many zero bytes.
    is_utf_8 = data.count(0) <= len(data) // 8 and data.decode(errors="ignore").encode() == data
    if is_utf_8 and not encoding:
        encoding = "utf-8"
    if not encoding:
        match = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
        if match is None:
            raise SheetError(f'{path} is not text in a known encoding. Save it as "CSV UTF-8".')
        encoding = match.encoding
    try:
        # These codecs keep the mark as a character, so it is written back as it came.
        utf_16 = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
        encoding = codecs.lookup(encoding).name
        encoding = {"utf-16": utf_16, "utf-8-sig": "utf-8"}.get(encoding, encoding)
        return data.decode(encoding), encoding
    except (LookupError, UnicodeError) as error:
        raise SheetError(f"{path} cannot be read as {encoding}: {error}.") from None


def _find_header(rows: Iterable[Row], is_header: Callable[[Sequence[str]], bool]) -> Row | None:
    rows = islice(rows, _HEADER_WITHIN_ROWS)
    return next((row for row in rows if is_header([folded(cell) for cell in row.cells])), None)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    # The csv module does not say where a cell lies, which an exact copy needs.
    mark = re.escape(delimiter)
    field = re.compile(rf'( *"((?:[^"]++|"")*+)" *|[^{mark}\r\n]*+)({mark}|\r*\n|\r|\Z)')
    line, cells, spans = 1, [], []
    for match in field.finditer(text, int(text.startswith("\ufeff"))):
        value = match[1] if match[2] is None else match[2].replace('""', '"')
        cells.append(from_text(value.strip()))
        spans.append(match.span(1))
        if match[3] != delimiter:
            yield Row(line, cells, spans)
            line += 1 + text.count("\n", spans[0][0], spans[-1][1])
            cells, spans = [], []
