"""Numbered pages of a long table."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

from app.core.database import MAX_ID

ROWS_PER_PAGE = 500

PageNumber = Annotated[int, Query(ge=1, le=MAX_ID)]


@dataclass(frozen=True)
class PageRange:
    page: int
    pages: int
    start: int
    stop: int
    total: int


def compute_page_range(total: int, page: int) -> PageRange:
    """Return the rows of `page`, or of the last page if the table has shrunk since the link was made."""
    pages = max(1, -(-total // ROWS_PER_PAGE))
    page = min(page, pages)
    return PageRange(page, pages, (page - 1) * ROWS_PER_PAGE, min(total, page * ROWS_PER_PAGE), total)
