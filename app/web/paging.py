"""Cursor pagination for the API's lists: newest first, so new rows do not shift later pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from fastapi import Depends, Query
from pydantic import BaseModel, Field

from app.core.database import MAX_ID

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

Before = Annotated[int | None, Query(ge=0, le=MAX_ID, description="The `next_before` of the previous page.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The maximum number of items to return.")]


class HasId(Protocol):
    @property
    def id(self) -> int: ...


class Page[Item](BaseModel):
    items: list[Item]
    next_before: int | None = Field(
        description="Pass it as `before` for the next page. Null on the last page."
    )


@dataclass(frozen=True)
class PageRequest:
    limit: int = PAGE_SIZE
    before: int | None = None

    @property
    def rows_needed(self) -> int:
        """The extra row shows whether another page follows."""
        return self.limit + 1

    def build_page[R: HasId, Item](self, rows: Sequence[R], to_item: Callable[[R], Item]) -> Page[Item]:
        """`rows` is the whole list, or at least `rows_needed` of it from the cursor on."""
        older_rows = (row for row in rows if self.before is None or row.id < self.before)
        sorted_rows = sorted(older_rows, key=lambda row: -row.id)
        page_rows = sorted_rows[: self.limit]
        has_more = len(sorted_rows) > len(page_rows)
        return Page(
            items=[to_item(row) for row in page_rows], next_before=page_rows[-1].id if has_more else None
        )


async def get_page_request(limit: Limit = PAGE_SIZE, before: Before = None) -> PageRequest:
    return PageRequest(limit, before)


Paging = Annotated[PageRequest, Depends(get_page_request)]
