"""Reporting a full disk, whether it stops an upload in the spool file or in the database."""

import errno
import logging
import sqlite3
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

DISK_FULL_MESSAGE = (
    "The server's disk is full, so your upload was not saved. Tell the staff, and send it again later."
)
POSTGRES_DISK_FULL = "53100"

log = logging.getLogger(__name__)


def is_disk_full(error: BaseException | None) -> bool:
    """FastAPI and SQLAlchemy both wrap the cause. SQLite reports an exceeded quota as a write error."""
    if error is None:
        return False
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
        or getattr(error, "sqlstate", None) == POSTGRES_DISK_FULL
        or is_disk_full(error.__cause__)
    )


@contextmanager
def translate_disk_full_error() -> Iterator[None]:
    """Convert an error that a full disk caused into a 503 response."""
    try:
        yield
    except Exception as error:
        if not is_disk_full(error):
            raise
        log.error("An upload was refused, because the disk is full: %s", error.__cause__ or error)
        raise HTTPException(503, DISK_FULL_MESSAGE) from error


class DiskAwareRoute(APIRoute):
    """FastAPI spools the body before any dependency runs, and would report a failure there as a 400."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_with_disk_check(request: Request) -> Response:
            with translate_disk_full_error() if request.method == "POST" else nullcontext():
                return await handle_request(request)

        return handle_with_disk_check
