from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from app.core.database import Base, get_current_time


class BatchKind(StrEnum):
    REGRADE = "regrade"
    RETIMING = "retiming"


class BatchState(StrEnum):
    OPEN = "open"
    APPLIED = "applied"
    DISCARDED = "discarded"


IS_OPEN = text("state = 'open'")


class Batch(Base):
    """The background runs of a regrade or re-timing. Their results count only once the batch is applied."""

    __tablename__ = "batches"
    __table_args__ = (
        Index(
            "uq_batches_open", "assignment_id", unique=True, sqlite_where=IS_OPEN, postgresql_where=IS_OPEN
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"))
    kind: Mapped[BatchKind]
    state: Mapped[BatchState] = mapped_column(default=BatchState.OPEN)
    actor_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    submission_id: Mapped[int | None]
    """The submission to regrade, or None if the batch covers the whole assignment."""
    slot: Mapped[str | None]
    """The physical device that a re-timing is pinned to: the first that claimed one of its runs."""
    seen_run_id: Mapped[int] = mapped_column(default=0)
    """The last run that a re-timing has checked for failure, so that it never overrides a staff decision."""
    started_at: Mapped[datetime] = mapped_column(default=get_current_time)


class Acceptance(Base):
    """Records that staff reviewed the flags of a run and accepted its submission."""

    __tablename__ = "acceptances"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), primary_key=True)
