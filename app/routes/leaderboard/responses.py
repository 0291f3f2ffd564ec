"""Response bodies with ETags, and the JSON and CSV representations of the leaderboard."""

import time
from collections.abc import Mapping
from hashlib import sha256
from http import HTTPStatus

from fastapi import Request, Response
from sqlalchemy.orm import Session

from app.db.query_cache import get_or_compute
from app.features.leaderboard.public import Entry, Leaderboard, build_public_leaderboard
from app.models.assignments import Assignment
from app.web.spreadsheet import build_csv_response
from reference.spec import Spec


class CachedResponse:
    """The ETag depends only on `body`, so all web processes agree on it."""

    def __init__(self, body: bytes, headers: Mapping[str, str]) -> None:
        self.body, self.headers = body, headers
        self.etag = f'"{sha256(body).hexdigest()[:24]}"'

    def build_response(self, request: Request) -> Response:
        """Return the body, or 304 if the If-None-Match header of `request` matches."""
        # The countdown uses Server-Time. Date is up to two seconds behind, and would overstate the time left.
        headers = {"ETag": self.etag, "Vary": "Cookie", "Server-Time": f"{time.time():.3f}"}
        client_etags = request.headers.get("if-none-match", "")
        if client_etags == "*" or self.etag in client_etags:
            return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
        return Response(self.body, headers={**headers, **self.headers})


def _encode_json(board: Leaderboard) -> CachedResponse:
    return CachedResponse(board.model_dump_json().encode(), {"Content-Type": "application/json"})


def _encode_csv(slug: str, entries: list[Entry]) -> CachedResponse:
    rows = (tuple(entry.model_dump().values()) for entry in entries)
    response = build_csv_response(f"{slug}-leaderboard.csv", list(Entry.model_fields), rows)
    headers = {name: response.headers[name] for name in ("Content-Type", "Content-Disposition")}
    return CachedResponse(bytes(response.body), headers)


def load_json(db: Session, spec: Spec, assignment: Assignment, device: str | None) -> CachedResponse:
    return get_or_compute(
        db, ("json", assignment.id, device), _encode_json, build_public_leaderboard(db, assignment, device)
    )


def load_csv(db: Session, spec: Spec, assignment: Assignment, device: str | None) -> CachedResponse:
    entries = build_public_leaderboard(db, assignment, device).entries
    return get_or_compute(db, ("csv", assignment.id, device), _encode_csv, spec.slug, entries)
