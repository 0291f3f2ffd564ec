from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, Text, select, text
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from app.core.database import Base, get_current_time
from app.models.accounts import User
from app.models.assignments import Assignment

IS_RUNNING = text("state = 'running'")


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"


class Job(Base):
    """The progress of a `JobHandler`. Each step commits with this row, and only one job runs at a time."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("uq_jobs_running", "state", unique=True, sqlite_where=IS_RUNNING, postgresql_where=IS_RUNNING),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    title: Mapped[str]
    arguments: Mapped[str | None] = mapped_column(Text, deferred=True)
    """The handler's fields as JSON. They may contain a roster, so they are cleared when the job ends."""
    actor_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    assignment_id: Mapped[int | None] = mapped_column(ForeignKey("assignments.id"))
    state: Mapped[JobState] = mapped_column(default=JobState.RUNNING)
    started_at: Mapped[datetime] = mapped_column(default=get_current_time)
    total: Mapped[int]
    done: Mapped[int]
    """The number of rows processed out of `total`. It is used only to display progress."""
    cursor: Mapped[int | None]
    """The key at which the next step begins. Its meaning depends on the handler."""
    changed: Mapped[int]
    """A counter that the handler reports in `message`."""
    message: Mapped[str | None]
    """The outcome, set after the last step or on cancellation."""
    fault: Mapped[str | None]
    """The error of the last attempt at a step. The step is retried."""

    actor: Mapped[User | None] = relationship()
    assignment: Mapped[Assignment | None] = relationship()


def find_running_job(db: Session) -> Job | None:
    return db.scalar(select(Job).where(IS_RUNNING).execution_options(populate_existing=True))
