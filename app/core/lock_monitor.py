"""Keeping PostgreSQL's connection pool available while an idle transaction holds a lock.

`lock_timeout` bounds one wait, but enough waiting requests would still occupy every connection and thread.
"""

import logging
import threading
import time
from typing import Any

from sqlalchemy import Engine, event, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry

POLL_INTERVAL_S = 0.05
RETRY_INTERVAL_S = 1
MIN_IDLE_S = 2
# PostgreSQL hides the state of another role's session, so such a session is assumed to be idle.
CANCEL_BLOCKED_STATEMENTS = text("""
    WITH RECURSIVE waits (waiter, blocker) AS (
        SELECT pid, unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
        WHERE pid = ANY(:backend_ids) AND wait_event_type = 'Lock' AND datname = current_database()
        UNION SELECT waiter, unnest(pg_blocking_pids(blocker)) FROM waits
    )
    SELECT blocker, pg_cancel_backend(waiter) FROM (
        SELECT waiter, min(blocker) AS blocker FROM waits JOIN pg_stat_activity ON pid = blocker
        WHERE state IS NULL
        OR (state = 'idle in transaction' AND state_change < now() - make_interval(secs => :min_idle_s))
        GROUP BY waiter
    ) AS blocked
""")

log = logging.getLogger(__name__)


class LockMonitor:
    """While `threshold` connections are in use, cancel their statements that an idle transaction blocks.

    A statement that waits for an active transaction is never cancelled.
    """

    def __init__(self, monitor_engine: Engine, threshold: int) -> None:
        """`monitor_engine` must not share the monitored pool."""
        self.monitor_engine, self.threshold = monitor_engine, threshold
        self._backend_ids: dict[ConnectionPoolEntry, int] = {}
        self._thread_lock = threading.Lock()

    def attach(self, engine: Engine) -> None:
        event.listen(engine, "checkout", self._record_checkout)
        event.listen(engine, "checkin", self._record_checkin)

    def _record_checkout(self, connection: Any, entry: ConnectionPoolEntry, _proxy: object) -> None:
        self._backend_ids[entry] = connection.info.backend_pid
        self._start_if_saturated()

    def _record_checkin(self, _connection: object, entry: ConnectionPoolEntry) -> None:
        self._backend_ids.pop(entry, None)

    def _is_saturated(self) -> bool:
        return len(self._backend_ids) >= self.threshold

    def _start_if_saturated(self) -> None:
        if self._is_saturated() and self._thread_lock.acquire(blocking=False):
            threading.Thread(target=self._run_monitor_loop, name="lock-monitor", daemon=True).start()

    def _run_monitor_loop(self) -> None:
        try:
            time.sleep(POLL_INTERVAL_S)
            while self._is_saturated():
                self._cancel_blocked_statements()
                time.sleep(POLL_INTERVAL_S)
        finally:
            self.monitor_engine.dispose()
            self._thread_lock.release()
        self._start_if_saturated()  # A checkout may have followed the last check.

    def _cancel_blocked_statements(self) -> None:
        parameters = {"backend_ids": list(self._backend_ids.copy().values()), "min_idle_s": MIN_IDLE_S}
        try:
            with self.monitor_engine.connect() as connection:
                blocker_ids = connection.scalars(CANCEL_BLOCKED_STATEMENTS, parameters).all()
        except SQLAlchemyError as error:
            log.warning("Could not check for blocked statements: %s", getattr(error, "orig", error))
            time.sleep(RETRY_INTERVAL_S)
            return
        if blocker_ids:
            log.warning(
                "Cancelled %d statements that waited for the locks of PostgreSQL processes %s.",
                len(blocker_ids),
                sorted(set(blocker_ids)),
            )
