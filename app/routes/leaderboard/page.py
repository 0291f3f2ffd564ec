"""The HTML representation of the leaderboard, which highlights the viewer's own row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo

from cachetools import LRUCache
from markupsafe import Markup
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.secrets import compute_digest
from app.core.times import format_time_remaining
from app.db.query_cache import get_or_compute
from app.features.accounts.sessions import SessionRecord, get_sessions_by_digest
from app.features.leaderboard.board import build_leaderboard, list_comparable_solutions
from app.features.leaderboard.record import compute_record_history
from app.models.accounts import Role
from app.models.assignments import Assignment
from app.routes.leaderboard.figures import render_charts
from app.routes.leaderboard.responses import CachedResponse
from app.routes.leaderboard.table import MAX_SEARCH_LENGTH, LeaderboardTable
from app.web.pager import compute_page_range
from app.web.rendering import render_template
from reference.spec import Spec

MAX_CACHED_PAGE_BYTES = 64 * 1024 * 1024
"""For each leaderboard. A page of 500 rows has about 100 kB."""


@dataclass(frozen=True)
class PageHeading:
    """All that the page shows of the assignment. A change to any field invalidates the rendered pages."""

    spec: Spec
    counts: str
    ranking_device: str
    other_devices: list[str]
    deadline: datetime | None
    remaining_time: str | None
    frozen: bool
    time_zone: tzinfo


class PageRenderer:
    """Renders one state of a leaderboard, and caches the result for each viewer and page number."""

    def __init__(self, heading: PageHeading, table: LeaderboardTable, charts: Markup) -> None:
        self.heading, self.table, self.charts = heading, table, charts
        self._pages: LRUCache[object, CachedResponse] = LRUCache(
            MAX_CACHED_PAGE_BYTES, getsizeof=lambda response: len(response.body)
        )

    def get_page(
        self, specs: Mapping[str, Spec], viewer: SessionRecord | None, page_number: int, search: str
    ) -> CachedResponse:
        if search:  # Not cached, so that searches cannot evict the ordinary pages.
            return self._render_page(specs, viewer, page_number, search)
        key = (viewer, page_number)
        if (response := self._pages.get(key)) is None:
            response = self._pages[key] = self._render_page(specs, viewer, page_number, search)
        return response

    def _render_page(
        self, specs: Mapping[str, Spec], viewer: SessionRecord | None, page_number: int, search: str
    ) -> CachedResponse:
        table, spec, user_id = self.table, self.heading.spec, viewer.user_id if viewer else None
        page_range = compute_page_range(len(table.board.entries), page_number)
        matches = table.search_aliases(search) if search else []
        html = render_template(
            "leaderboard/page.html",
            self.heading.time_zone,
            path=f"/assignments/{spec.slug}/leaderboard",
            specs=specs,
            spec=spec,
            viewer=viewer and {"is_staff": viewer.role is Role.STAFF},
            heading=self.heading,
            table=table,
            charts=self.charts,
            page_range=page_range,
            search=search,
            max_search_length=MAX_SEARCH_LENGTH,
            match_count=len(matches),
            rows=table.render_matches(matches, user_id) if search else table.render_page(page_range, user_id),
            own_position=table.find_position(user_id),
        )
        return CachedResponse(html.encode(), {"Content-Type": "text/html; charset=utf-8"})


@dataclass(frozen=True)
class LeaderboardPage:
    renderer: PageRenderer
    sessions: Mapping[str, SessionRecord]
    """By the digest of the cookie, so that identifying a viewer needs no query."""

    def find_viewer(self, session_cookie: str | None) -> SessionRecord | None:
        viewer = self.sessions.get(compute_digest(session_cookie)) if session_cookie else None
        return None if viewer and viewer.expires_at and viewer.expires_at <= get_current_time() else viewer


def _format_remaining_minutes(deadline: datetime) -> str:
    """Omit the seconds, which would change the ETag at every poll. leaderboard.js displays them."""
    text = re.sub(r" \d+ s$", "", format_time_remaining(deadline))
    return "under a minute" if text == "0 min" else text


def load_page(db: Session, spec: Spec, assignment: Assignment, device: str | None) -> LeaderboardPage:
    board, deadline = build_leaderboard(db, assignment, device), assignment.deadline
    heading = PageHeading(
        spec=spec,
        counts=assignment.counts,
        ranking_device=assignment.device,
        other_devices=list(assignment.other_devices),
        deadline=deadline,
        remaining_time=_format_remaining_minutes(deadline) if deadline else None,
        frozen=assignment.frozen,
        time_zone=assignment.term.zone,
    )
    is_ranked = not device or device == assignment.device
    key = (assignment.id, None if is_ranked else device)
    solutions, records = (
        list_comparable_solutions(db, assignment, board),
        compute_record_history(db, assignment, board),
    )
    table = get_or_compute(db, ("table", *key), LeaderboardTable, board, solutions, is_ranked)
    frozen_at = deadline if heading.frozen else None
    chart_inputs = (board.entries, records, board.tiers, solutions, frozen_at, heading.time_zone)
    charts = get_or_compute(db, ("charts", *key), render_charts, *chart_inputs)
    renderer = get_or_compute(db, ("page renderer", *key), PageRenderer, heading, table, charts)
    return LeaderboardPage(renderer, get_sessions_by_digest(db))
