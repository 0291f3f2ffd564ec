"""Revoking the credentials that depended on a corrected email, login or student ID, or on staff access."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.db.audit_log import record_audit_entry
from app.features.accounts import credentials
from app.features.accounts.details import Details, build_match_key
from app.features.accounts.schemas import Person
from app.features.autograders.tokens import AuthorityLoss, revoke_tokens_created_by
from app.models.accounts import Credential, CredentialKind, Provider, RosterField, User


def list_sign_in_fields(db: Session) -> list[str]:
    """Return the fields that grant access: links are sent to them, or single sign-on matches them."""
    matches_student_id = db.scalar(select(Provider.matches)) is RosterField.STUDENT_ID
    return ["email", "login", "student_id"] if matches_student_id else ["email", "login"]


def removes_sign_in_identifier(user: User | Person, changes: Details, sign_in_fields: list[str]) -> bool:
    """Return True if `changes` replaces or clears a value of `user` in one of `sign_in_fields`."""
    old_values = {field: getattr(user, field) or "" for field in sign_in_fields}
    new_keys = {build_match_key(field, changes.get(field, value)) for field, value in old_values.items()}
    return any(value and build_match_key(field, value) not in new_keys for field, value in old_values.items())


def revoke_stale_credentials(
    db: Session, actor: User, user: User, changes: Details, sign_in_fields: list[str]
) -> None:
    """Revoke what the owner of a removed identifier could hold. Call it before writing `changes`.

    A sign-in link yields a password, sessions and tokens, so revoking only the link is insufficient.
    """
    if not removes_sign_in_identifier(user, changes, sign_in_fields):
        return
    if user.id == actor.id:  # the request proves that `actor` controls the account
        db.execute(delete(Credential).where(credentials.build_owner_filter(user, CredentialKind.LINK)))
        return
    credentials.revoke_all_credentials(db, user)
    revoke_credentials_created_by(db, actor, user, "had their access reset")
    if not user.is_staff:
        user.signed_in_at = None  # includes the student in the next export of links
    detail = "Revoked the password, sessions, tokens and link, because a sign-in identifier changed."
    record_audit_entry(db, actor, "reset access", detail, subject_id=user.id)


def revoke_credentials_created_by(
    db: Session, actor: User | None, creator: User, event: AuthorityLoss
) -> None:
    """Revoke the autograder tokens and unused sign-in links of `creator`, before `creator.role` changes."""
    if creator.is_staff:
        revoke_tokens_created_by(db, actor, creator, event)
        credentials.revoke_links_created_by(db, creator)
