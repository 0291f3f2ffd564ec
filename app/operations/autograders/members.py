"""Enrolling the students whom an autograder names, and applying their own dates."""

from collections.abc import Collection
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError
from app.core.times import format_time_with_zone, parse_time
from app.db.audit_log import record_audit_entry
from app.features.accounts.aliases import AliasRegistry, replace_revealing_aliases
from app.features.accounts.details import Details, validate_detail
from app.features.accounts.management import set_user_details
from app.features.accounts.people import flush_accounts
from app.features.autograders.closing_times import postpone_closing_time
from app.models.accounts import NOT_ON_ROSTER, Enrolment, Role, User
from app.models.assignments import Assignment
from app.models.audit import AuditEntry
from app.models.grades import Extension
from app.operations.autograders.matching import AuthorMatch, describe_mismatch, match_author

MAX_MEMBERS = 50
Text = Annotated[str, StringConstraints(max_length=1000)]


class Member(BaseModel):
    """One author of a submission, known by an email, a student ID or both."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    email: Text | None = Field(default=None, examples=["student1@example.edu"])
    student_id: Text | None = None
    name: Text | None = None
    due_at: Text | None = Field(default=None, description="Their own due date, in ISO 8601: an extension.")
    closes_at: Text | None = Field(default=None, description="Their own closing time, in ISO 8601.")

    def get_valid_details(self) -> Details:
        """Return the valid details.

        A mistyped student ID must not reject a submission whose email is valid.
        """
        details = {}
        for field in ("email", "student_id", "name"):
            with suppress(InvalidInputError):
                if text := validate_detail(field, getattr(self, field) or ""):
                    details[field] = text
        if not details.keys() - {"name"}:
            identifier = self.email or self.student_id or ""
            raise InvalidInputError(
                f"Each student needs an email or a student ID, and {identifier[:80]!r} is neither."
            )
        return details


Members = Annotated[list[Member], Field(min_length=1, max_length=MAX_MEMBERS)]


def parse_member(text: str) -> Member:
    return Member(email=text) if "@" in text else Member(student_id=text)


def enrol_member(
    db: Session, member: Member, previous_author_ids: Collection[int]
) -> tuple[User, AuthorMatch]:
    """Return the account of `member`, created if necessary, and the match with that account.

    An uncertain match is marked for staff to confirm. `previous_author_ids` are the accounts that an earlier
    delivery of the same upload was attributed to: a rerun does not move it to a new account.
    """
    details = member.get_valid_details()
    match = match_author(db, details)
    if match.student_id_owner and match.student_id_owner.id in previous_author_ids:
        match = AuthorMatch(match.student_id_owner, describe_mismatch("student ID", details))
    if match.user is None:
        student = _create_student(db, details, match)
        return student, AuthorMatch(student)
    user = match.user
    if user.enrolment is Enrolment.FORMER:
        user.enrolment, user.alias = Enrolment.ACTIVE, AliasRegistry(db).generate_alias()
        _mark_for_confirmation(db, user, NOT_ON_ROSTER, force=True)
    elif user.enrolment is Enrolment.DROPPED:
        _mark_for_confirmation(
            db, user, "Dropped, but still submitting. The work is kept, and counts if you restore them."
        )
    if match.review_reason:
        _mark_for_confirmation(db, user, match.review_reason)
    if match.unlisted_email:
        _check_unlisted_email(db, user, match.unlisted_email)
    return user, match


def _create_student(db: Session, details: Details, match: AuthorMatch) -> User:
    user = User(role=Role.STUDENT, alias=AliasRegistry(db).generate_alias())
    set_user_details(user, details | {"student_id": ""} if match.student_id_owner else details)
    db.add(user)
    flush_accounts(db)
    replace_revealing_aliases(db)
    _mark_for_confirmation(db, user, match.review_reason or NOT_ON_ROSTER)
    return user


def _check_unlisted_email(db: Session, user: User, email: str) -> None:
    """Log the first email that submits as `user`, and mark any other.

    It is not stored on the account, where it would let its owner sign in.
    """
    action, detail = "autograder match", f"Matched by student ID and name, as {email}."
    first_detail = db.scalar(select(AuditEntry.detail).filter_by(subject_id=user.id, action=action).limit(1))
    if first_detail is None:
        record_audit_entry(db, None, action, detail, subject_id=user.id)
    elif first_detail != detail:
        _mark_for_confirmation(
            db, user, f"Submitted as {email}, after another email. Earlier: {first_detail}"
        )


def _mark_for_confirmation(db: Session, user: User, reason: str, *, force: bool = False) -> None:
    """Ask staff to confirm `user`. Each `reason` is raised only once, unless `force` is set."""
    if force or not db.scalar(select(AuditEntry.id).filter_by(subject_id=user.id, detail=reason).limit(1)):
        user.to_confirm = reason
        record_audit_entry(db, None, "autograder", reason, subject_id=user.id)


def apply_due_date(db: Session, assignment: Assignment, user: User, member: Member) -> None:
    """Store `member.due_at` as an extension. An existing extension is never shortened."""
    if not member.due_at or user.is_staff:
        return
    until = parse_time(member.due_at, assignment.term.zone, label="The student's due date")
    extension = db.get(Extension, (assignment.id, user.id))
    if (extension and until <= extension.until) or (assignment.deadline and until <= assignment.deadline):
        return
    reason = "The student's own due date, as the autograder gave it."
    db.merge(Extension(assignment_id=assignment.id, user_id=user.id, until=until, reason=reason))
    detail = f"Until {format_time_with_zone(until, assignment.term.zone)}: {reason}"
    record_audit_entry(db, None, "extension", detail, assignment=assignment, subject_id=user.id)


def apply_closing_time(db: Session, assignment: Assignment, user: User, member: Member) -> None:
    if member.closes_at and not user.is_staff:
        closes_at = parse_time(member.closes_at, assignment.term.zone, label="The student's closing time")
        postpone_closing_time(db, assignment, user, closes_at)
