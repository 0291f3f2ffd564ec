from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, get_current_time
from app.models.accounts import User
from app.models.assignments import Assignment

if TYPE_CHECKING:
    from app.models.submissions import Submission


class Autograder(Base):
    """A token that submits on behalf of students. It is revoked when its creator loses staff access."""

    __tablename__ = "autograders"

    id: Mapped[int] = mapped_column(primary_key=True)
    label: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    term_id: Mapped[int] = mapped_column(ForeignKey("terms.id"))
    """The token is valid only while this is the current term."""
    assignments: Mapped[list[str]] = mapped_column(JSON)
    """The slugs of the assignments in the token's scope."""
    for_gradescope: Mapped[bool] = mapped_column(default=False)
    maker_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    revoked_at: Mapped[datetime | None]
    revocation_reason: Mapped[str | None]

    maker: Mapped[User] = relationship(lazy="joined", innerjoin=True)

    @property
    def maker_label(self) -> str:
        return self.maker.label

    @property
    def is_staff(self) -> bool:
        return False

    def can_see(self, submission: "Submission") -> bool:
        assignment = submission.assignment
        in_scope = assignment.term_id == self.term_id and assignment.slug in self.assignments
        return in_scope and submission.user_id is not None


class RerunConfirmation(Base):
    """When staff last confirmed that Gradescope has resent all submissions."""

    __tablename__ = "reruns"

    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"), primary_key=True)
    confirmed_at: Mapped[datetime]


class ClosingTime(Base):
    """The time until which one student's late work is accepted, if that is later than the assignment's."""

    __tablename__ = "closing_times"

    assignment_id: Mapped[int] = mapped_column(ForeignKey("assignments.id"), primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), primary_key=True)
    closes_at: Mapped[datetime]

    assignment: Mapped[Assignment] = relationship()
    user: Mapped[User] = relationship()
