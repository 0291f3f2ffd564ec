"""Reading the cells of an .xlsx workbook as text, with openpyxl in read-only mode."""

import io
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.xml.constants import ARC_ROOT_RELS, MAX_ROW, REL_NS, SHEET_MAIN_NS

from app.core.errors import InvalidInputError

MAX_UNPACKED_BYTES = 30 * 2**20
MAX_COLUMNS = 500
MAX_CELL_LENGTH = 1000
"""Longer text is truncated, because every cell could refer to one shared string of many megabytes."""
ESCAPED_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f])_")
"""Other sequences are not unescaped: openpyxl writes a login such as `li_x2024_a` without escaping it."""
STRICT_NAMESPACES = {
    b"http://purl.oclc.org/ooxml/spreadsheetml/main": SHEET_MAIN_NS.encode(),
    b"http://purl.oclc.org/ooxml/officeDocument/relationships": REL_NS.encode(),
}
"""The namespaces of Strict Open XML, each with the Transitional one that openpyxl requires."""

type Row = list[str]


def read_visible_sheets(content: bytes) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield the title and the rows of each visible worksheet. A formula yields its saved value."""
    archive = ZipFile(file := io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InvalidInputError(
            f"The workbook unpacks to over {MAX_UNPACKED_BYTES >> 20} MB. Save the roster alone as CSV."
        )
    if any(namespace in archive.read(ARC_ROOT_RELS) for namespace in STRICT_NAMESPACES):
        file = _convert_to_transitional(archive)
    for sheet in load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
        if sheet.sheet_state == "visible":
            yield sheet.title, _read_rows(sheet)


def _convert_to_transitional(archive: ZipFile) -> io.BytesIO:
    with ZipFile(file := io.BytesIO(), "w") as converted:
        for name in set(archive.namelist()):
            content = archive.read(name)
            for strict, transitional in STRICT_NAMESPACES.items():
                content = content.replace(strict, transitional)
            converted.writestr(name, content)
    return file


def _read_rows(sheet: Any) -> Iterator[Row]:
    """Yield the rows of the read-only `sheet`, from row 1 to the last one that has a value.

    Empty rows beyond Excel's MAX_ROW are yielded too, so that the caller's row limit ends the iteration.
    """
    sheet.reset_dimensions()  # some programs declare a range that omits cells
    last_row_number, previous_cells = 0, None
    for row_number, cells in enumerate(sheet.iter_rows(max_col=MAX_COLUMNS), 1):
        # openpyxl repeats one tuple for all rows that the file omits, which can be a million.
        row = [] if cells is previous_cells else _format_row(cells)
        previous_cells = cells
        if any(row) or row_number > MAX_ROW:
            yield from ([] for _ in range(last_row_number + 1, row_number))
            yield row
            last_row_number = row_number


def _format_row(cells: tuple[Any, ...]) -> Row:
    """Return the text of `cells`, up to the last cell that the file stores."""
    texts = {cell.column: _format_cell(cell) for cell in cells if cell is not EMPTY_CELL}
    return [texts.get(column, "") for column in range(1, max(texts, default=0) + 1)]


def _format_cell(cell: Any) -> str:
    """Return the text of `cell`. An integer keeps the leading zeros of a number format such as 00000000."""
    value = cell.value
    if isinstance(value, int | float) and value % 1 == 0:
        width = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(min(width, MAX_CELL_LENGTH))
    text = "" if value is None else str(value)[:MAX_CELL_LENGTH]
    return ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
