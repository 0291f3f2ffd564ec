"""CSV downloads that a spreadsheet opens safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from fastapi import Response

from app.web.rendering import build_download_response

CSV = {"content": {"text/csv": {"schema": {"type": "string"}}}}
"""The response of `build_csv_response`, for the API's schema."""
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if FORMULA.match(text) and not NEGATIVE_NUMBER.fullmatch(text) else text


def build_csv_response(filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    """None is an empty cell. Without the byte-order mark, Excel would not read the file as UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            escape_formula(cell) if isinstance(cell, str) and cell and not cell[0].isalnum() else cell
            for cell in row
        ]
        for row in chain([header], rows)
    )
    response = build_download_response(filename, text.getvalue().encode("utf-8-sig"))
    response.headers["Content-Type"] = "text/csv; charset=utf-8"
    return response
