from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Double, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, get_current_time
from app.models.accounts import User


class Extension(Base):
    """A later deadline for one student."""

    __tablename__ = "extensions"

    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    until: Mapped[datetime]
    reason: Mapped[str]


class Adjustment(Base):
    """Points that staff added or deducted. To undo an adjustment, staff add the opposite one."""

    __tablename__ = "adjustments"

    id: Mapped[int] = mapped_column(primary_key=True)
    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"), index=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    points: Mapped[float] = mapped_column(Double)
    reason: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=get_current_time)


class Snapshot(Base):
    """One version of an assignment's final grades. A database trigger rejects updates and deletes."""

    __tablename__ = "snapshots"
    __table_args__ = (UniqueConstraint("assignment_id", "version"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"))
    version: Mapped[int]
    at: Mapped[datetime] = mapped_column(default=get_current_time)
    actor_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    settings: Mapped[dict[str, Any]] = mapped_column(JSON)
    """The assignment's settings when the snapshot was created."""

    actor: Mapped[User] = relationship()


class FinalGrade(Base):
    """A `rules.Grade` in a snapshot. A database trigger rejects updates and deletes."""

    __tablename__ = "final_grades"

    snapshot_id: Mapped[int] = mapped_column(ForeignKey("snapshots.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    board_submission_id: Mapped[int | None]
    board_time_ms: Mapped[float | None] = mapped_column(Double)
    board_rank: Mapped[int | None]
    submission_id: Mapped[int | None]
    time_ms: Mapped[float | None] = mapped_column(Double)
    rank: Mapped[int | None]
    late_submission_id: Mapped[int | None]
    late_time_ms: Mapped[float | None] = mapped_column(Double)
    tier_points: Mapped[float] = mapped_column(Double)
    bonus: Mapped[float] = mapped_column(Double)
    adjustment: Mapped[float] = mapped_column(Double)
    total: Mapped[float] = mapped_column(Double)
