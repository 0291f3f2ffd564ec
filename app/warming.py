"""Fills the query cache in the background, for the pages that would miss their latency target when cold."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.periodic import run_and_log_errors, run_periodically
from app.db.query_cache import get_latest_revision
from app.features.assignments.catalogue import get_assignment
from app.features.grades.gradebook import list_snapshots
from app.features.leaderboard.public import build_public_leaderboard
from app.features.similarity.selection import get_entrants
from app.models.changes import Change
from app.models.jobs import find_running_job
from app.operations.assignments.settings import get_assignment_settings
from app.operations.reports.dashboard import build_dashboard
from app.operations.review.preview import build_preview
from app.operations.review.regrade import find_open_regrade

CHECK_INTERVAL_S = 1
MAX_STALE_USERS = 20
"""A request reloads this many users quickly. Warming after every result would disturb timings on a CPU."""


class CacheWarmer:
    def __init__(self, site: AppContext) -> None:
        self.site = site
        self._warmed_revision = 0
        self._warmed_settings: object = None
        self._last_seen_settings: object = None
        self._lock = threading.Lock()

    def _read_settings(self, db: Session) -> object:
        """Return everything that the cached values depend on, apart from the users' own rows."""
        values = []
        for spec in self.site.specs.values():
            assignment = get_assignment(db, spec)
            batch, snapshot_count = find_open_regrade(db, assignment), len(list_snapshots(db, assignment))
            batch_id = batch.id if batch else None
            values.append(
                (
                    assignment.id,
                    get_assignment_settings(assignment),
                    assignment.frozen,
                    snapshot_count,
                    batch_id,
                )
            )
        return values

    def warm_caches(self) -> None:
        """Load the public leaderboards first, and then the slowest staff pages."""
        with self._lock, self.site.open_session() as db:
            revision, current_settings = get_latest_revision(db), self._read_settings(db)
            assignments = [get_assignment(db, spec) for spec in self.site.specs.values()]
            for assignment in assignments:
                for device in (None, *assignment.other_devices):
                    build_public_leaderboard(db, assignment, device)
            for assignment in assignments:
                build_dashboard(db, assignment)
                get_entrants(db, assignment.slug)
                if batch := find_open_regrade(db, assignment):
                    build_preview(db, assignment, batch)
            self._warmed_revision, self._warmed_settings = revision or 0, current_settings

    def warm_if_stale(self) -> None:
        """Warm the caches if the settings or more than `MAX_STALE_USERS` users have changed."""
        with self.site.open_session() as db:
            count_query = select(func.count()).where(Change.stamp > self._warmed_revision)
            stale_user_count, current_settings = db.scalars(count_query).one(), self._read_settings(db)
            is_stale = stale_user_count > MAX_STALE_USERS or current_settings != self._warmed_settings
            # Staff often change several settings in a row. Wait, so as not to slow down their requests.
            is_stable = current_settings == self._last_seen_settings
            self._last_seen_settings = current_settings
            if not (is_stale and is_stable) or find_running_job(db):  # A job warms the caches when it ends.
                return
        self.warm_caches()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        threading.Thread(target=run_and_log_errors, args=[self.warm_caches], daemon=True).start()
        with run_periodically(self.warm_if_stale, CHECK_INTERVAL_S):
            yield
