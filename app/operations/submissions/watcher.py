"""Polling the queue once on behalf of all clients that wait for a submission in this web process.

Workers may run on other machines, so only the database reliably shows a change. One thread polls a small
fingerprint of the queue, and reads the whole queue when the fingerprint changes. The thread runs only while
there are waiters.
"""

import asyncio
import heapq
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Text, cast, func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, aliased

from app.core.context import AppContext
from app.core.errors import ThrottledError
from app.features.queue.scheduling import IS_FOR_RANKING_DEVICE, QUEUE_ORDER
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunState
from app.models.submissions import Status, Submission
from reference.stages import format_progress

POLL_INTERVAL_S = 0.02
MAX_READ_INTERVAL_S = 1
"""The fingerprint misses a change of order, and a staff retry that finishes between two polls."""
MAX_POSITION_UPDATES_PER_POLL = 6
"""Each claim changes every queue position. Notifying all waiters at once would delay the preceding result."""
MAX_WAITERS = 4000

log = logging.getLogger(__name__)


class QueueStatus(NamedTuple):
    """The fields of a `Report` that change before it has a result."""

    status: Status
    queue_position: int | None = None
    stage: str | None = None
    parked: bool = False


def read_queue_fingerprint(db: Session) -> frozenset[object]:
    progress_json = cast(Run.progress, Text)  # PostgreSQL cannot group by a JSON column.
    query = select(Run.state, progress_json, func.count(), func.sum(Run.id)).where(
        Run.state.in_(OPEN_RUN_STATES), IS_FOR_RANKING_DEVICE
    )
    return frozenset(db.execute(query.group_by(Run.state, progress_json)))


def read_queue_statuses(db: Session) -> dict[int, QueueStatus]:
    """Return the status of each unfinished submission by ID. Positions match `get_queue_position`."""
    original = aliased(Submission)
    ranking_device = select(Assignment.device).join(original).where(original.id == Run.submission_id)
    query = (
        select(Run.id, Run.state, Run.progress, Submission.id, ranking_device.scalar_subquery())
        .outerjoin(Submission, Submission.run_id == Run.id)
        .where(Run.state.in_((*OPEN_RUN_STATES, RunState.PARKED)), IS_FOR_RANKING_DEVICE)
        .order_by(*QUEUE_ORDER)
    )
    positions_by_device: dict[str, dict[int, int]] = defaultdict(dict)
    statuses = {}
    for run_id, state, progress, submission_id, device in db.connection().execute(query).all():
        if state is RunState.QUEUED:
            positions = positions_by_device[device]
            status = QueueStatus("queued", positions.setdefault(run_id, len(positions) + 1))
        elif state is RunState.RUNNING:
            status = QueueStatus("running", stage=format_progress(progress) if progress else None)
        else:
            status = QueueStatus("queued", parked=True)
        if submission_id is not None:
            statuses[submission_id] = status
    return statuses


@dataclass(eq=False)
class Waiter:
    """A client that waits for one change of a submission's status."""

    submission_id: int
    status: QueueStatus | None
    """The latest known status, or None once the run has left the queue."""
    notify_on_progress: bool
    """If false, the waiter is notified only when the run leaves the queue."""
    created_at: float = field(default_factory=time.monotonic)
    changed_event: asyncio.Event = field(default_factory=asyncio.Event)
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def send_status(self, status: QueueStatus | None) -> None:
        self.status = status
        with suppress(RuntimeError):  # The client has disconnected, and its event loop is closed.
            self.loop.call_soon_threadsafe(self.changed_event.set)

    async def wait_for_change(self) -> QueueStatus | None:
        await self.changed_event.wait()
        return self.status


def notify_waiters(waiters: Sequence[Waiter], statuses: Mapping[int, QueueStatus]) -> None:
    """Notify the `waiters` whose entry in `statuses` has changed.

    Changes of position alone are rate-limited, favouring the front of the queue, and are postponed in a poll
    that delivers a result.
    """
    position_update_scores, has_result, poll_time = {}, False, time.monotonic()
    for waiter in waiters:
        old_status, new_status = waiter.status, statuses.get(waiter.submission_id)
        if new_status == old_status:
            continue
        if new_status and not waiter.notify_on_progress:
            waiter.status = new_status
        elif old_status and new_status and old_status.queue_position and new_status.queue_position:
            position_update_scores[waiter] = (poll_time - waiter.created_at) / new_status.queue_position
        else:
            waiter.send_status(new_status)
            has_result |= new_status is None
    limit = 0 if has_result else MAX_POSITION_UPDATES_PER_POLL
    for waiter in heapq.nlargest(limit, position_update_scores, key=position_update_scores.__getitem__):
        waiter.send_status(statuses[waiter.submission_id])


class QueueWatcher:
    def __init__(self, context: AppContext) -> None:
        self.context = context
        self.waiters: set[Waiter] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def require_capacity(self) -> None:
        if len(self.waiters) >= MAX_WAITERS:
            raise ThrottledError(
                f"{MAX_WAITERS:,} clients are waiting already. Retry later, or without waiting."
            )

    @contextmanager
    def register_waiter(self, waiter: Waiter) -> Iterator[Waiter]:
        with self._lock:
            self.waiters.add(waiter)
            if not self._is_running:
                threading.Thread(target=self._poll_queue, name="watcher", daemon=True).start()
                self._is_running = True
        try:
            yield waiter
        finally:
            with self._lock:
                self.waiters.discard(waiter)

    def _list_waiters(self) -> list[Waiter]:
        """If the list is empty, the thread is marked as stopped and must exit."""
        with self._lock:
            self._is_running = bool(self.waiters)
            return list(self.waiters)

    def _poll_queue(self) -> None:
        last_fingerprint: frozenset[object] | None = None
        statuses: dict[int, QueueStatus] = {}
        read_at = 0.0
        # Waiters are listed before the query, so none receives a status older than its initial one.
        while waiters := self._list_waiters():
            if self.context.stopping.is_set():
                for waiter in waiters:
                    waiter.send_status(waiter.status)
            else:
                try:
                    with self.context.open_session() as db:
                        fingerprint = read_queue_fingerprint(db)
                        # An identical resubmission shares an existing run, so the fingerprint misses it.
                        has_new_submission = any(
                            waiter.status and waiter.submission_id not in statuses for waiter in waiters
                        )
                        is_stale = time.monotonic() - read_at > MAX_READ_INTERVAL_S
                        if fingerprint != last_fingerprint or has_new_submission or is_stale:
                            statuses = read_queue_statuses(db)
                            last_fingerprint, read_at = fingerprint, time.monotonic()
                    notify_waiters(waiters, statuses)
                except SQLAlchemyError as error:
                    log.error("Could not poll the queue: %s", error)
                    self.context.stopping.wait(MAX_READ_INTERVAL_S)
            time.sleep(POLL_INTERVAL_S)
