from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, PydanticJson, get_current_time
from app.models.course import Term
from app.models.grading import Worker
from reference.spec import BonusBand, Tier


class Counts(StrEnum):
    """Which of a student's correct submissions counts."""

    BEST = "best"
    LATEST = "latest"


class StoredAssignment(Base):
    """The newest version of an assignment that staff added, with its private files."""

    __tablename__ = "stored_folders"

    slug: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    archive: Mapped[bytes] = mapped_column(deferred=True)


class Assignment(Base):
    """An assignment's settings in one term. Its other rules are in its spec."""

    __tablename__ = "assignments"
    __table_args__ = (UniqueConstraint("term_id", "slug"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    term_id: Mapped[int] = mapped_column(ForeignKey("terms.id"))
    slug: Mapped[str]
    device: Mapped[str]
    """The one device model that grades and ranks it. Empty until a worker offers one, or staff choose."""
    other_devices: Mapped[list[str]] = mapped_column(PydanticJson(list[str]), default=list)
    """The device models that have an unranked leaderboard."""
    device_is_stopgap: Mapped[bool] = mapped_column(default=False)
    """True if `device` is a non-GPU that a worker offered. A GPU replaces it until a student submits."""
    tests_version: Mapped[str | None]
    judging_version: Mapped[str | None]
    """Both are the versions that the web server last started with, and null before its first start."""
    opens_at: Mapped[datetime | None]
    deadline: Mapped[datetime | None]
    closes_at: Mapped[datetime | None]
    """Late submissions are accepted until this time, or indefinitely if it is null."""
    tiers: Mapped[list[Tier]] = mapped_column(PydanticJson(list[Tier]))
    bonus: Mapped[list[BonusBand]] = mapped_column(PydanticJson(list[BonusBand]))
    """`tiers` and `bonus` are initialised from the spec."""
    tiers_confirmed: Mapped[bool] = mapped_column(default=False)
    counts: Mapped[Counts] = mapped_column(default=Counts.BEST)
    quota: Mapped[int | None]
    quota_hours: Mapped[int | None]
    """The length of the sliding window that `quota` applies to. If null, `quota` is a total."""
    cooldown_minutes: Mapped[int] = mapped_column(default=0)
    # No foreign key, since snapshots refer to assignments.
    final_snapshot_id: Mapped[int | None]
    """The snapshot of the final grades in effect. `life_cycle.py` sets and clears it."""
    archived_board: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """The public leaderboard as it was when the term ended."""

    term: Mapped[Term] = relationship(lazy="joined", innerjoin=True)
    workers: Mapped[list[Worker]] = relationship(
        primaryjoin="Assignment.device == foreign(Worker.device)", viewonly=True, order_by=Worker.slot
    )
    """The workers that have the ranking device, whether or not they are alive."""

    def is_late(self, timestamp: datetime) -> bool:
        return self.deadline is not None and timestamp > self.deadline

    @property
    def is_draft(self) -> bool:
        return self.opens_at is not None and get_current_time() < self.opens_at

    @property
    def frozen(self) -> bool:
        return self.is_late(get_current_time())
