from datetime import datetime, timedelta
from enum import IntEnum, StrEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy import JSON, ColumnElement, Double, ForeignKey, Index, false
from sqlalchemy.orm import InstrumentedAttribute, Mapped, mapped_column

from app.core.database import Base, PydanticJson, get_current_time
from reference.result import Verdict
from reference.stages import Progress, format_progress

if TYPE_CHECKING:
    from app.models.assignments import Assignment

HEARTBEAT_INTERVAL_S = 5
MAX_ERROR_LENGTH = 2000


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    INTERRUPTED = "interrupted"
    """Its worker stopped, its device failed or it was preempted. It is requeued with the same `attempt`."""
    FAULTED = "faulted"
    """A server error occurred. It is retried with the next `attempt`."""
    PARKED = "parked"
    """Retries are exhausted. The submission has no verdict until staff retry it."""
    CANCELLED = "cancelled"
    """Its batch was discarded, or its term ended."""


class RunReason(StrEnum):
    SUBMITTED = "submitted"
    STAFF_RETRY = "staff_retry"
    DEVICE_CHANGED = "device_changed"
    REGRADE = "regrade"
    RETIMING = "retiming"
    OTHER_DEVICE = "other_device"
    """For the unranked leaderboard of `Run.device`. It never becomes a submission's result."""


class Priority(IntEnum):
    """Runs with a lower value are graded first."""

    ON_TIME = 0
    LATE = 1
    CHECK = 2
    BACKGROUND = 3


OPEN_RUN_STATES = (RunState.QUEUED, RunState.RUNNING)


def build_state_filter(state: InstrumentedAttribute[RunState], *states: RunState) -> ColumnElement[bool]:
    """Return `state IN states` in a form that uses no index, so the planner starts from other conditions."""
    return state.concat("").in_(list(map(str, states)))


class Run(Base):
    """One attempt to judge a submission. Once it has ended it never changes: a retry is a new row."""

    __tablename__ = "runs"
    __table_args__ = (
        Index("ix_runs_turn", "state", "device", "priority", "round", "in_line_since", "submission_id"),
        Index(None, "owner_id", "state", "priority"),
        Index(None, "batch_id", "state"),
        Index(None, "state", "priority", "due_at"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    submission_id: Mapped[int] = mapped_column(ForeignKey("submissions.id"), index=True)
    reason: Mapped[RunReason]
    priority: Mapped[int]
    batch_id: Mapped[int | None] = mapped_column(ForeignKey("batches.id"))
    round: Mapped[int] = mapped_column(default=0)
    """Runs with a lower round are graded first. It is the round of a re-timing, or the number of runs with
    the same owner that are ahead of this one."""
    owner_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    """The student it belongs to for round-robin scheduling. Background runs have none."""
    in_line_since: Mapped[datetime] = mapped_column(default=get_current_time)
    attempt: Mapped[int] = mapped_column(default=1)
    state: Mapped[RunState] = mapped_column(default=RunState.QUEUED)
    due_at: Mapped[datetime] = mapped_column(default=get_current_time)
    """No worker claims it before this time."""
    started_at: Mapped[datetime | None]
    leased_until: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]
    worker: Mapped[str | None]
    progress: Mapped[Progress | None] = mapped_column(PydanticJson(Progress))
    """The judge's progress at the last renewal of the lease."""
    fault: Mapped[str | None]
    """The server or device error that ended it."""
    tests_version: Mapped[str | None]
    """The version of the tests that produced `result`."""

    # Copied from `result`, so that leaderboards and lists need not load it.
    device: Mapped[str | None]
    verdict: Mapped[Verdict | None]
    time_ms: Mapped[float | None] = mapped_column(Double)
    flagged: Mapped[bool] = mapped_column(default=False)
    is_copy: Mapped[bool] = mapped_column(server_default=false())
    """It is correct, and flagged as a near-copy of a staff solution."""
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)

    @property
    def is_retry(self) -> bool:
        return self.attempt > 1

    @property
    def stage(self) -> str | None:
        """`progress` as display text, for the API's `stage` field."""
        return format_progress(self.progress) if self.progress else None


class Worker(Base):
    """The latest heartbeat of a worker."""

    __tablename__ = "workers"

    slot: Mapped[str] = mapped_column(primary_key=True)
    """Identifies the host and the physical device."""
    device: Mapped[str]
    name: Mapped[str]
    """Identifies the process and device, as in `Run.worker`."""
    versions: Mapped[dict[str, str]] = mapped_column(JSON, server_default="{}")
    """The judging version of each assignment that it has, by slug."""
    seen_at: Mapped[datetime]
    fault: Mapped[str | None]
    """The error of its device, while the device is out of service."""

    @property
    def alive(self) -> bool:
        """Whether it has sent a recent heartbeat, and its device works."""
        return not self.fault and get_current_time() - self.seen_at < timedelta(
            seconds=3 * HEARTBEAT_INTERVAL_S
        )

    def find_mismatch(self, assignment: "Assignment") -> str | None:
        """Return why it cannot grade `assignment` on any device, or None if it has the right version."""
        if assignment.slug not in self.versions:
            return f"It was started without {assignment.slug}. Restart it with the site's assignments."
        if assignment.judging_version not in (None, self.versions[assignment.slug]):
            return f"It has another version of {assignment.slug} than the site. Restart whichever is older."
        return None

    def can_grade(self, assignment: "Assignment") -> bool:
        """Return whether it claims the ranked runs of `assignment`."""
        return self.alive and self.device == assignment.device and not self.find_mismatch(assignment)
