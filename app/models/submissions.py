from datetime import datetime
from enum import StrEnum
from typing import Literal

from sqlalchemy import Double, ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, get_current_time
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunState

Status = Literal["queued", "running", "done"]
COPY_NOTICE = "Much of it matches a public staff solution, so it does not count until staff accept it."


class Purpose(StrEnum):
    GRADE = "grade"
    CHECK = "check"
    """Tested and timed, but never ranked or graded."""
    SOLUTION = "solution"
    """A staff solution from the assignment's directory. It has a `label` and no user."""


class SourceFile(Base):
    __tablename__ = "source_files"

    submission_id: Mapped[int] = mapped_column(ForeignKey("submissions.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[bytes] = mapped_column(deferred=True)


class Submission(Base):
    __tablename__ = "submissions"
    __table_args__ = (Index(None, "assignment_id", "user_id"), Index(None, "assignment_id", "id"))

    id: Mapped[int] = mapped_column(primary_key=True)
    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"))
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    purpose: Mapped[Purpose] = mapped_column(default=Purpose.GRADE)
    label: Mapped[str | None]
    submitted_at: Mapped[datetime]
    """The effective submission time: `received_at`, unless staff or an autograder specified another."""
    received_at: Mapped[datetime] = mapped_column(default=get_current_time)
    """When the server had received the whole upload."""
    digest: Mapped[str]
    """The SHA-256 of the file names and contents."""
    uses_quota: Mapped[bool] = mapped_column(default=False)
    # No foreign key, since runs refer to submissions. It is null only while the two are being inserted.
    run_id: Mapped[int | None] = mapped_column(index=True)
    """The run that counts. Identical resubmissions share it, and so do the members of a group."""
    final_ms: Mapped[float | None] = mapped_column(Double)
    """The time measured by the re-timing at finalising. It overrides the run's time."""
    retiming_failure: Mapped[str | None]
    """The failure message of the re-timing. The submission does not count until staff accept or retry it."""
    disqualified: Mapped[str | None]
    """The reason for the disqualification, or null."""
    held: Mapped[str | None]
    """The reason that the submission needs staff review. It does not count until staff accept it."""
    is_copy_accepted: Mapped[bool] = mapped_column(server_default=false())
    """True if staff accepted the submission even though `run.is_copy` is set."""
    external_id: Mapped[str | None] = mapped_column(index=True)
    """The submission's id in the autograder that relayed it. The members of a group share it."""

    assignment: Mapped[Assignment] = relationship(lazy="joined", innerjoin=True)
    user: Mapped[User | None] = relationship(lazy="joined", foreign_keys=user_id)
    files: Mapped[list[SourceFile]] = relationship(order_by=SourceFile.name)
    run: Mapped[Run] = relationship(
        primaryjoin="foreign(Submission.run_id) == Run.id", lazy="joined", viewonly=True
    )

    @property
    def is_unaccepted_copy(self) -> bool:
        return self.run.is_copy and not self.is_copy_accepted

    @property
    def review_reason(self) -> str | None:
        """The reason that the submission needs staff review before it counts, or None."""
        return self.held or (COPY_NOTICE if self.is_unaccepted_copy else None)

    @property
    def late(self) -> bool:
        return self.assignment.is_late(self.submitted_at)

    @property
    def status(self) -> Status:
        if self.run.state is RunState.DONE:
            return "done"
        return "running" if self.run.state is RunState.RUNNING else "queued"

    @property
    def parked(self) -> bool:
        return self.run.state is RunState.PARKED


IS_UNACCEPTED_COPY = Run.is_copy & ~Submission.is_copy_accepted
"""A condition on a submission joined to its run."""
