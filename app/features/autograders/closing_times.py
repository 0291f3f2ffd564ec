"""Students' own closing times, which admit late work for longer and leave the deadline unchanged."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, joinedload

from app.core.errors import NotFoundError
from app.core.times import format_time_with_zone
from app.db.audit_log import record_audit_entry
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.autograders import ClosingTime
from app.models.course import Term


def get_closing_time(db: Session, assignment: Assignment, user_id: int) -> datetime | None:
    """Return the later of the assignment's closing time and the student's, or None if it never closes."""
    closing_time = db.get(ClosingTime, (assignment.id, user_id))
    return (
        max(assignment.closes_at, closing_time.closes_at)
        if closing_time and assignment.closes_at
        else assignment.closes_at
    )


def get_later_closing_times(db: Session, assignment: Assignment) -> dict[int, datetime]:
    """Return the closing times that are later than the assignment's, by user id."""
    if assignment.closes_at is None:
        return {}
    query = select(ClosingTime.user_id, ClosingTime.closes_at).filter_by(assignment_id=assignment.id)
    return dict(db.execute(query.where(ClosingTime.closes_at > assignment.closes_at)).all())


def list_closing_times(db: Session) -> Sequence[ClosingTime]:
    """Return the closing times of the current term."""
    query = select(ClosingTime).join(Assignment).join(Term).where(Term.is_current)
    query = query.options(contains_eager(ClosingTime.assignment), joinedload(ClosingTime.user))
    return db.scalars(query.order_by(Assignment.slug, ClosingTime.user_id)).all()


def postpone_closing_time(db: Session, assignment: Assignment, user: User, closes_at: datetime) -> None:
    """Store `closes_at` for `user`, unless their own closing time is already as late."""
    closing_time = db.get(ClosingTime, (assignment.id, user.id))
    if closing_time and closes_at <= closing_time.closes_at:
        return
    db.merge(ClosingTime(assignment_id=assignment.id, user_id=user.id, closes_at=closes_at))
    formatted_time = format_time_with_zone(closes_at, assignment.term.zone)
    detail = f"Late work is taken until {formatted_time}, as the autograder gave it."
    record_audit_entry(db, None, "closing time", detail, assignment=assignment, subject_id=user.id)


def delete_closing_time(db: Session, assignment: Assignment, user: User) -> None:
    closing_time = db.get(ClosingTime, (assignment.id, user.id))
    if closing_time is None:
        raise NotFoundError(f"{user.label} has no closing time of their own for {assignment.slug}.")
    db.delete(closing_time)


def move_closing_times(db: Session, kept_user: User, duplicate: User) -> None:
    """Give `kept_user` the later closing time of the two accounts, for each assignment."""
    for moved in db.scalars(select(ClosingTime).filter_by(user_id=duplicate.id)).all():
        closing_time = db.get(ClosingTime, (moved.assignment_id, kept_user.id))
        closes_at = max(closing_time.closes_at, moved.closes_at) if closing_time else moved.closes_at
        db.merge(ClosingTime(assignment_id=moved.assignment_id, user_id=kept_user.id, closes_at=closes_at))
        db.delete(moved)
