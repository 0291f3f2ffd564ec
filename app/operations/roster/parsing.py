"""Parsing a roster file from Canvas, Gradescope or a spreadsheet program."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import chardet

from app.core.errors import InvalidInputError
from app.features.accounts.details import (
    FIELD_LABELS,
    IDENTIFIER_FIELDS,
    MAX_DETAIL_LENGTH,
    Details,
    normalize_text,
)
from app.operations.roster.workbook import Row, read_visible_sheets

MAX_PEOPLE = 5000
MAX_FILE_BYTES = 2 * 2**20
MAX_ROWS = 20_000
HEADER_SEARCH_ROWS = 30
ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1252",
    "mac_roman",
    "gb18030",
    "cp932",
)
"""GB 18030 includes GBK, and CP932 includes Shift-JIS. More candidates cause more wrong detections."""
HEADINGS = {
    "name": "name student studentname fullname",
    "first": "firstname first givenname forename",
    "last": "lastname last surname familyname",
    "email": "email emailaddress mail studentemail",
    "student_id": "sid studentid sisuserid sisid studentnumber studentno idnumber pid uid uin",
    "login": "login loginid sisloginid username netid",
    "canvas_id": "canvasid canvasuserid",
    "section": "section sections",
    "role": "role",
    "id": "id",
}
FIELDS_BY_HEADING = {heading: field for field, headings in HEADINGS.items() for heading in headings.split()}
PLACEHOLDERS = {"n/a", "#n/a", "none", "null", "tbd", "unknown", "?", "-", "--", "\u2013", "\u2014", "0"}
WRAPPED_IDENTIFIER = re.compile(r"""="(.*)"|'(.*)|(\d+)[.,]0+|mailto:(.*)|[^<>]*+<([^<>]*)>""")
CANVAS_METADATA = re.compile(r"Points Possible|Muted|Manual Posting.*")
"""The cells that mark the rows of assignment settings below the header of a Canvas gradebook."""
CANVAS_TEST_STUDENT_NAMES = ("Student, Test", "Test Student")
NO_HEADER_MESSAGE = (
    "No header row was found. The file needs a column headed Email, Student ID, SID, Login or SIS Login ID. "
    "Upload a Canvas gradebook export, a Gradescope roster, or a CSV or .xlsx file with such a header."
)


@dataclass(slots=True)
class RosterEntry:
    """One row of the file, before validation."""

    row: int
    details: Details
    role: str = ""
    fault: str = ""
    """The parse error, if any. Jobs store this field by name."""


def normalize_heading(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def find_header(rows: Iterable[Row]) -> tuple[int, int] | None:
    """Return (recognised field count, index) for the row with the most fields, or None.

    Only a row with an identifier column can be the header.
    """
    headers = []
    for index, row in enumerate(islice(rows, HEADER_SEARCH_ROWS)):
        fields = {
            FIELDS_BY_HEADING[heading]
            for heading in map(normalize_heading, row)
            if heading in FIELDS_BY_HEADING
        }
        if fields & {*IDENTIFIER_FIELDS, "id"}:
            headers.append((len(fields), index))
    return max(headers, key=lambda header: header[0], default=None)


def limit_rows(rows: Iterator[Row]) -> Iterator[Row]:
    yield from islice(rows, MAX_ROWS)
    if next(rows, None) is not None:
        raise InvalidInputError(
            f"The file has over {MAX_ROWS:,} rows, counting empty ones. Remove those not needed."
        )


def decode_roster(content: bytes) -> str:
    """Decode `content`. The detection can be wrong, so the preview lists the non-ASCII names first."""
    detected = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=MAX_FILE_BYTES)
    return content.decode(detected["encoding"] or "utf-8", errors="replace")


def read_csv_rows(content: bytes) -> Iterator[Row]:
    lines = io.StringIO(decode_roster(content), newline="")

    def split_rows(delimiter: str, strict: bool = False) -> Iterator[Row]:
        lines.seek(0)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    try:
        delimiter = max(",;\t|", key=lambda delimiter: (find_header(split_rows(delimiter)) or (0, 0))[0])
        yield from limit_rows(split_rows(delimiter, strict=True))
    except csv.Error as error:
        raise InvalidInputError(
            f"The file is not readable as CSV ({error}). Look for an unclosed quote."
        ) from error


def find_roster_sheets(content: bytes) -> Iterator[tuple[str, list[Row]]]:
    """Yield the title and the rows of each visible sheet that has a roster header."""
    for title, rows in read_visible_sheets(content):
        if find_header(first_rows := list(islice(rows, HEADER_SEARCH_ROWS))):
            yield title, list(limit_rows(chain(first_rows, rows)))


def read_workbook_rows(content: bytes) -> list[Row]:
    try:
        rosters = dict(find_roster_sheets(content))
    except InvalidInputError:
        raise
    except Exception as error:  # openpyxl has no common exception for a bad zip, bad XML or a missing part
        raise InvalidInputError(
            "The file is not a readable .xlsx workbook. Save it again as .xlsx or CSV."
        ) from error
    if len(rosters) > 1:
        raise InvalidInputError(
            f"Several sheets look like a roster: {', '.join(rosters)}. Save the right one as CSV."
        )
    return next(iter(rosters.values()), [])


def map_columns(header: Row, first_rows: list[Row]) -> dict[str, int]:
    """Return the column index of each field in `header`.

    "ID" is the Canvas ID if `header` or `first_rows` come from Canvas, and otherwise the student ID.
    """
    columns: dict[str, int] = {}
    headings = [normalize_heading(heading) for heading in header]
    for index, heading in enumerate(headings):
        if (field := FIELDS_BY_HEADING.get(heading)) in columns and field in (*IDENTIFIER_FIELDS, "id"):
            raise InvalidInputError(
                f"The columns {header[columns[field]]!r} and {header[index]!r} both look like the "
                f"{FIELD_LABELS.get(field, 'ID')}. Remove or rename one."
            )
        if field:
            columns.setdefault(field, index)
    if "id" in columns:
        is_from_canvas = {"sisuserid", "sisloginid"} & set(headings) or has_canvas_metadata(
            chain(*first_rows)
        )
        columns.setdefault("canvas_id" if is_from_canvas else "student_id", columns.pop("id"))
    return columns


def has_canvas_metadata(cells: Iterable[str]) -> bool:
    return any(map(CANVAS_METADATA.fullmatch, cells))


def unwrap_identifier(cell: str) -> str:
    """Remove wrappers such as `="0012"` or `Name <email>` from `cell`. Return "" for a placeholder."""
    if match := WRAPPED_IDENTIFIER.fullmatch(cell):
        cell = match[match.lastindex or 0]
    return "" if cell.lower() in PLACEHOLDERS else cell


def join_name(first: str, name: str, last: str) -> str:
    if first and last:
        return f"{first} {last}"
    return name if first in name and last in name else normalize_text(f"{first} {name} {last}")


def normalize_cells(cells: Iterable[str]) -> list[str]:
    return [normalize_text(cell.rstrip("\x1a")) for cell in cells]


def is_person_row(row: Row, cells: dict[str, str], headings: dict[str, str]) -> bool:
    """Return False if `row` is empty, repeats the header or contains Canvas metadata.

    `cells` and `headings` are the recognised columns by field. If `row` has an identifier, its other
    columns are ignored, because they contain grades.
    """
    if any(cells.get(field) for field in IDENTIFIER_FIELDS):
        return cells != headings and not has_canvas_metadata(cells.values())
    all_cells = normalize_cells(row)
    return any(all_cells) and not has_canvas_metadata(all_cells)


def select_cells(row: Row, columns: dict[str, int]) -> dict[str, str]:
    """Return the normalised cells of `row` by field.

    A long cell is truncated to a length that still fails validation, even if it then ends with a space.
    """
    cells = normalize_cells(row[index] if index < len(row) else "" for index in columns.values())
    return {field: cell[: MAX_DETAIL_LENGTH + 2] for field, cell in zip(columns, cells, strict=True)}


def extract_details(cells: dict[str, str]) -> Details:
    name = join_name(cells.get("first", ""), cells.get("name", ""), cells.get("last", ""))
    return {
        field: unwrap_identifier(cell) if field in IDENTIFIER_FIELDS else cell
        for field in FIELD_LABELS
        if (cell := name if field == "name" else cells.get(field))
    }


def parse_entries(rows: list[Row]) -> Iterator[RosterEntry]:
    """Yield an entry for each row below the header that describes a person."""
    if (best_header := find_header(rows)) is None:
        raise InvalidInputError(NO_HEADER_MESSAGE)
    _, header_index = best_header
    header, body = normalize_cells(rows[header_index]), rows[header_index + 1 :]
    columns = map_columns(header, [normalize_cells(row) for row in body[:2]])
    headings = select_cells(header, columns)
    for row_number, row in enumerate(body, header_index + 2):
        cells = select_cells(row, columns)
        if not is_person_row(row, cells, headings):
            continue
        entry = RosterEntry(row_number, extract_details(cells), cells.get("role", ""))
        if any(normalize_cells(row[len(header) :])):
            entry.fault = (
                "The row has more cells than the header. A name with a comma needs quotes around it."
            )
        elif "canvas_id" in columns and entry.details.get("name") in CANVAS_TEST_STUDENT_NAMES:
            entry.role = "Canvas's test student"
        yield entry


def read_roster(content: bytes) -> list[RosterEntry]:
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInputError(
            f"A roster can be up to {MAX_FILE_BYTES >> 20} MB. Remove the columns of grades."
        )
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInputError(
            "This is an old .xls or a password-protected workbook. Save it as plain .xlsx or CSV."
        )
    rows = read_workbook_rows(content) if content.startswith(b"PK\x03\x04") else read_csv_rows(content)
    entries = list(parse_entries(list(rows)))
    if not 0 < len(entries) <= MAX_PEOPLE:
        raise InvalidInputError(f"The file lists {len(entries):,} people. A roster has 1 to {MAX_PEOPLE:,}.")
    return entries
