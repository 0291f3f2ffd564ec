"""Caching each assignment's latest comparison, and computing the next in a background thread."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

from sqlalchemy import Engine

from app.core.context import AppContext
from app.core.database import get_current_time
from app.features.similarity.records import ComparisonResult
from app.features.similarity.selection import Entrant, iter_compared_submissions
from app.features.similarity.subprocess_runner import run_class_comparison
from reference.spec import Spec


@dataclass(frozen=True)
class Comparison:
    compared_at: datetime
    entrants: dict[int, Entrant]
    findings: ComparisonResult


class ComparisonRunner:
    """Runs at most one comparison at a time, regardless of the number of requests."""

    def __init__(self) -> None:
        self.latest: Comparison | None = None
        self._pending: Future[None] | None = None
        self._lock = threading.Lock()

    def clear_finished(self) -> None:
        """Clear the pending comparison if it has ended, and raise its exception if it failed."""
        with self._lock:
            if self._pending and self._pending.done():
                future, self._pending = self._pending, None
                future.result()

    def refresh_comparison(
        self, site: AppContext, spec: Spec, entrants: dict[int, Entrant]
    ) -> Future[None] | None:
        """Start a comparison unless one is running.

        Return its future, or None if `latest` covers `entrants`.
        """
        self.clear_finished()
        with self._lock:
            if not self._pending and not (self.latest and self.latest.entrants == entrants):
                self._pending = Future()
                self._pending.set_running_or_notify_cancel()
                # A daemon thread, unlike an executor's thread, does not delay shutdown.
                threading.Thread(
                    target=self._run_comparison, args=(site, spec, entrants, self._pending), daemon=True
                ).start()
            return self._pending

    def _run_comparison(
        self, site: AppContext, spec: Spec, entrants: dict[int, Entrant], future: Future[None]
    ) -> None:
        try:
            self.latest = Comparison(
                get_current_time(),
                entrants,
                run_class_comparison(spec, iter_compared_submissions(site, entrants)),
            )
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)


_runners: WeakKeyDictionary[Engine, dict[int, ComparisonRunner]] = WeakKeyDictionary()


def get_comparison_runner(site: AppContext, assignment_id: int) -> ComparisonRunner:
    return _runners.setdefault(site.engine, {}).setdefault(assignment_id, ComparisonRunner())
