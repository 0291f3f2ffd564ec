"""Creating and finding users."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, InvalidInputError, NotFoundError
from app.features.accounts.aliases import AliasRegistry
from app.features.accounts.details import MAX_DETAIL_LENGTH, build_match_key, normalize_text, validate_email
from app.models.accounts import Credential, CredentialKind, Enrolment, Role, RosterField, User

BOOTSTRAP_EMAIL = "staff@localhost"


def get_user(db: Session, user_id: int) -> User:
    if user := db.get(User, user_id):
        return user
    raise NotFoundError(f"User {user_id} does not exist.")


def resolve_merged_user(db: Session, user: User) -> User:
    """Return the account that `user` was merged into, or `user` if it was not merged."""
    return db.get_one(User, user.merged_into_id) if user.merged_into_id else user


def find_user_by_email(db: Session, email: str) -> User | None:
    user = db.scalar(select(User).where(User.email == validate_email(email)))
    return user and resolve_merged_user(db, user)


def list_users_by_identifier(
    db: Session, identifier: str, fields: Iterable[RosterField] = RosterField
) -> list[User]:
    """Return the accounts, in any enrolment state, that have `identifier` in one of `fields`."""
    identifier = normalize_text(identifier)
    if not identifier or len(identifier) > MAX_DETAIL_LENGTH or not identifier.isprintable():
        return []
    columns = {
        RosterField.EMAIL: User.email,
        RosterField.LOGIN: User.login,
        RosterField.STUDENT_ID: func.ltrim(func.lower(User.student_id), "0"),
    }
    conditions = (columns[field] == build_match_key(field, identifier).partition(":")[2] for field in fields)
    return list(db.scalars(select(User).where(or_(*conditions))))


def get_user_by_identifier(db: Session, identifier: str) -> User:
    """Return the user whose email, login, student ID or "#<user ID>" is `identifier`, even if dropped."""
    if re.fullmatch(r"#[0-9]{1,9}", identifier):
        return resolve_merged_user(db, get_user(db, int(identifier[1:])))
    matches = {resolve_merged_user(db, user) for user in list_users_by_identifier(db, identifier)}
    if not matches:
        raise NotFoundError(f"Nobody has the email, login or student ID {identifier[:80]!r}.")
    if len(matches) > 1:
        names = " and ".join(sorted(user.label for user in matches))
        raise InvalidInputError(
            f"{identifier[:80]!r} could be {names}. Use another of their email, login or student ID."
        )
    return matches.pop()


def list_users_to_confirm(db: Session) -> list[User]:
    """Return this term's users whom an autograder has marked for staff review."""
    is_current_term = User.enrolment.in_((Enrolment.ACTIVE, Enrolment.DROPPED))
    return list(
        db.scalars(select(User).where(User.to_confirm.is_not(None), is_current_term).order_by(User.id))
    )


@contextmanager
def flush_or_conflict(db: Session) -> Iterator[None]:
    """Flush `db` after the block. Report a constraint violation as a concurrent change to the roster."""
    try:
        yield
        db.flush()
    except IntegrityError as error:
        raise ConflictError(
            "Someone changed the roster at the same time, so nothing was saved. Try again."
        ) from error


def flush_accounts(db: Session) -> None:
    with flush_or_conflict(db):
        pass


def add_person(db: Session, email: str, role: Role) -> User:
    if existing_user := find_user_by_email(db, email):
        raise ConflictError(f"{existing_user.label} already has a {existing_user.role} account.")
    user = User(email=validate_email(email), role=role, alias=AliasRegistry(db).generate_alias())
    db.add(user)
    flush_accounts(db)
    return user


def ensure_bootstrap_user(db: Session) -> User | None:
    """Return the initial staff account, creating it if needed. Return None once staff have signed in."""
    if db.scalar(select(User.id).where(User.role == Role.STAFF, User.signed_in_at.is_not(None)).limit(1)):
        return None
    user = find_user_by_email(db, BOOTSTRAP_EMAIL) or add_person(db, BOOTSTRAP_EMAIL, Role.STAFF)
    return user if user.is_staff and user.is_active else None


def end_term(db: Session) -> None:
    """Make all students former students, and revoke their credentials and every API token.

    Staff keep their sessions.
    """
    is_student = (User.role == Role.STUDENT) & (User.enrolment != Enrolment.MERGED)
    student_ids = select(User.id).where(is_student)
    db.execute(
        delete(Credential).where(
            or_(Credential.kind == CredentialKind.TOKEN, Credential.user_id.in_(student_ids))
        )
    )
    db.execute(
        update(User)
        .where(is_student)
        .values(enrolment=Enrolment.FORMER, password_hash=None, signed_in_at=None, to_confirm=None)
    )
