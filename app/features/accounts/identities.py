"""Binding accounts to OpenID Connect subjects.

A subject's first sign-in finds the account by a roster identifier. From then on the subject identifies the
account, and no other subject is accepted for it. A binding is valid only while that identifier still resolves
to the account, so every way of correcting the roster also invalidates a binding to the wrong person.
"""

from sqlalchemy import ColumnElement, and_, delete, select, update
from sqlalchemy.orm import Session

from app.core.errors import ForbiddenError
from app.features.accounts.oidc_claims import Claims, get_subject, get_trusted_identifier
from app.features.accounts.people import (
    BOOTSTRAP_EMAIL,
    flush_accounts,
    list_users_by_identifier,
    resolve_merged_user,
)
from app.models.accounts import Identity, Provider, RosterField, User


def list_matching_users(db: Session, provider: Provider, identifier: str) -> list[User]:
    """Return the accounts, in any enrolment state, that `identifier` matches on the roster."""
    is_student_id = provider.matches is RosterField.STUDENT_ID
    fields = (
        [provider.matches]
        if is_student_id or "@" not in identifier
        else [RosterField.EMAIL, RosterField.LOGIN]
    )
    # The bootstrap account's email is a placeholder that no provider can verify.
    users = [] if identifier.lower() == BOOTSTRAP_EMAIL else list_users_by_identifier(db, identifier, fields)
    login, _, domain = identifier.rpartition("@")
    if provider.login_domain and domain.lower() == provider.login_domain:
        users += list_users_by_identifier(db, login, [RosterField.LOGIN])
    return users


def get_roster_user(db: Session, provider: Provider, identifier: str) -> User:
    active_users = {user for user in list_matching_users(db, provider, identifier) if user.is_active}
    if len(active_users) > 1:
        raise ForbiddenError(f"{identifier} matches two accounts. Ask the course staff to merge them.")
    if not active_users:
        raise ForbiddenError(f"{identifier} is not on this course's roster. Ask the course staff to add you.")
    return active_users.pop()


def build_client_filter(provider: Provider) -> ColumnElement[bool]:
    return and_(Identity.issuer == provider.issuer, Identity.client_id == provider.client_id)


def list_valid_identities(db: Session, provider: Provider, condition: ColumnElement[bool]) -> list[Identity]:
    query = select(Identity).where(build_client_filter(provider), Identity.claim == provider.claim, condition)
    return [
        identity
        for identity in db.scalars(query).all()
        if any(
            resolve_merged_user(db, user).id == identity.user_id
            for user in list_matching_users(db, provider, identity.claim_value)
        )
    ]


def bind_subject(db: Session, provider: Provider, user: User, subject: str, identifier: str) -> None:
    """Bind `user` to `subject`. Raise Forbidden if `user` is bound to a different subject."""
    # This no-op update serialises first sign-ins to one account. SQLite ignores SELECT FOR UPDATE.
    db.execute(update(User).where(User.id == user.id).values(signed_in_at=User.signed_in_at))
    identities = list_valid_identities(db, provider, Identity.user_id == user.id)
    if any(identity.subject == subject for identity in identities):
        return
    if identities:
        raise ForbiddenError(
            f"The account of {identifier} is bound to a different account at the provider. "
            "If it is yours, ask the course staff to reset your access."
        )
    is_superseded = (Identity.user_id == user.id) | (Identity.subject == subject)
    db.execute(delete(Identity).where(build_client_filter(provider), is_superseded))
    db.add(
        Identity(
            user_id=user.id,
            issuer=provider.issuer,
            client_id=provider.client_id,
            subject=subject,
            claim=provider.claim,
            claim_value=identifier,
        )
    )
    flush_accounts(db)


def authenticate_subject(db: Session, provider: Provider, claims: Claims) -> User:
    """Return the active account that `claims` identify, and bind it if this is its first sign-in."""
    subject = get_subject(provider, claims)
    for identity in list_valid_identities(db, provider, Identity.subject == subject):
        if identity.user.is_active:
            return identity.user
    identifier = get_trusted_identifier(provider, claims)
    user = get_roster_user(db, provider, identifier)
    bind_subject(db, provider, user, subject, identifier)
    return user


def move_identities(db: Session, source: User, target: User) -> None:
    """Rebind the subjects of `source` to `target`, which keeps its own too."""
    db.execute(update(Identity).where(Identity.user_id == source.id).values(user_id=target.id))
