"""Matching the details that an autograder gives for an author against the roster. It is read-only.

Gradescope verifies an email, whereas students may type any name and student ID. So the email is matched
first, and a student ID is checked against the name.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from app.features.accounts.aliases import split_words
from app.features.accounts.details import Details
from app.features.accounts.people import list_users_by_identifier, resolve_merged_user
from app.models.accounts import RosterField, User


class NameMatch(Enum):
    UNKNOWN = auto()
    """The autograder or the roster has no name."""
    SAME = auto()
    PARTIAL = auto()
    DIFFERENT = auto()
    """The names have no word in common."""


@dataclass(frozen=True)
class AuthorMatch:
    user: User | None
    """None if the author needs a new account."""
    review_reason: str | None = None
    """Why staff should confirm the account."""
    is_disputed: bool = False
    """The details match an account but may describe another person, so its grade must not be used."""
    student_id_owner: User | None = None
    """Set if `user` is None because the author's student ID belongs to an account with another name."""
    unlisted_email: str | None = None
    """Set if the student ID and the name match an account that has no email to compare."""
    is_by_email: bool = False
    """`user` was matched by the verified email, not by the student ID."""


def match_author(db: Session, details: Details) -> AuthorMatch:
    email, student_id = details.get("email", ""), details.get("student_id", "")
    email_owner = _find_user(db, email, RosterField.EMAIL) or _find_user(db, email, RosterField.LOGIN)
    id_owner = _find_user(db, student_id, RosterField.STUDENT_ID)
    if email_owner:
        return replace(_match_by_email(db, details, email_owner, id_owner), is_by_email=True)
    if not email:
        id_owner = id_owner or _find_user(db, student_id, RosterField.LOGIN)
    return _match_by_student_id(db, details, id_owner) if id_owner else AuthorMatch(None)


def _find_user(db: Session, identifier: str, field: RosterField) -> User | None:
    users = list_users_by_identifier(db, identifier, [field])
    return resolve_merged_user(db, users[0]) if users else None


def _match_by_email(db: Session, details: Details, user: User, id_owner: User | None) -> AuthorMatch:
    if _compare_name(db, details, user) is NameMatch.DIFFERENT:
        has_other_id = "student_id" in details and id_owner is not user and bool(id_owner or user.student_id)
        return AuthorMatch(user, describe_mismatch("email", details), is_disputed=has_other_id)
    if id_owner and id_owner is not user:
        return AuthorMatch(user, _describe_id_conflict(details, id_owner))
    return AuthorMatch(user)


def _match_by_student_id(db: Session, details: Details, user: User) -> AuthorMatch:
    name_match, email = _compare_name(db, details, user), details.get("email")
    review_reason = describe_mismatch("student ID", details)
    if name_match in (NameMatch.PARTIAL, NameMatch.DIFFERENT):
        if email:
            return AuthorMatch(
                None, _describe_id_conflict(details, user), is_disputed=True, student_id_owner=user
            )
        return AuthorMatch(user, review_reason, is_disputed=name_match is NameMatch.DIFFERENT)
    if not email:
        return AuthorMatch(user)
    if name_match is NameMatch.SAME and not user.email:
        return AuthorMatch(user, unlisted_email=email)
    # Confirmed review reasons are looked up in the audit log by this text, so it must not change.
    return AuthorMatch(user, f"Matched by student ID, but submitted as {email}.")


def _compare_name(db: Session, details: Details, user: User) -> NameMatch:
    """Compare with `user` and the accounts merged into it, ignoring word order and middle names."""
    names = db.scalars(select(User.name).where(or_(User.id == user.id, User.merged_into_id == user.id)))
    roster_names = [words for name in names if (words := set(split_words(name)))]
    given_words = set(split_words(details.get("name", "")))
    if not given_words or not roster_names:
        return NameMatch.UNKNOWN
    for roster_words in roster_names:
        shorter, longer = sorted((given_words, roster_words), key=len)
        if shorter == longer or (len(shorter) > 1 and shorter <= longer):
            return NameMatch.SAME
    common_words = given_words & set[str]().union(*roster_names)
    return NameMatch.PARTIAL if any(len(word) > 1 for word in common_words) else NameMatch.DIFFERENT


def describe_mismatch(matched_field: str, details: Details) -> str:
    author = ", ".join(details[field] for field in ("name", "email", "student_id") if field in details)
    return f"Matched by {matched_field}, but submitted as {author}."


def _describe_id_conflict(details: Details, id_owner: User) -> str:
    return (
        f"Submitted with the student ID {details['student_id']}, which belongs to {id_owner.label}. "
        "Merge the two accounts if they are one person."
    )
