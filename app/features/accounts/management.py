"""Staff operations on accounts. Each one is recorded in the audit log."""

import re
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError, InvalidInputError
from app.db.audit_log import record_audit_entry
from app.features.accounts import credentials, people
from app.features.accounts.aliases import AliasRegistry, replace_revealing_aliases
from app.features.accounts.details import (
    FIELD_LABELS,
    IDENTIFIER_FIELDS,
    Details,
    build_match_key,
    validate_details,
    validate_email,
)
from app.features.accounts.directory import build_account_index
from app.features.accounts.listing import is_enrolled, list_people_by_name
from app.features.accounts.schemas import Person
from app.features.accounts.staff_uploads import ROLE_CHANGE_ACTION, convert_staff_uploads_to_checks
from app.features.accounts.stale_credentials import (
    list_sign_in_fields,
    revoke_credentials_created_by,
    revoke_stale_credentials,
)
from app.models.accounts import Credential, CredentialKind, Enrolment, Role, User

MAX_PASTED_EMAILS = 500


def add_people(db: Session, actor: User, pasted_text: str, role: Role) -> tuple[list[User], list[Person]]:
    """Create an account for each new email in `pasted_text`. Return the new and the existing accounts."""
    emails = dict.fromkeys(map(validate_email, re.findall(r"[^\s,;]+", pasted_text)))
    if not 0 < len(emails) <= MAX_PASTED_EMAILS:
        raise InvalidInputError(
            f"Enter 1 to {MAX_PASTED_EMAILS} email addresses. Import a longer list as a roster."
        )
    account_index, aliases, added, existing = build_account_index(db), AliasRegistry(db), [], []
    for email in emails:
        if matches := account_index.list_matches({"email": email}):
            existing += matches
        else:
            added.append(User(email=email, role=role, alias=aliases.generate_alias()))
    db.add_all(added)
    people.flush_accounts(db)
    for user in added:
        record_audit_entry(db, actor, "add person", f"Added {user.email} as {role}.", subject_id=user.id)
    replace_revealing_aliases(db)
    return added, existing


def get_unmerged_user(db: Session, user_id: int) -> User:
    user = people.get_user(db, user_id)
    if user.merged_into_id:
        raise ConflictError(
            f"That account was merged into {people.resolve_merged_user(db, user).label}'s. Use that one."
        )
    return user


def describe_changes(user: User | Person, changes: Details) -> str:
    return "; ".join(
        f"{FIELD_LABELS[field]}: {getattr(user, field) or 'none'} to {value or 'none'}"
        for field, value in changes.items()
    )


def set_user_details(user: User, changes: Details) -> None:
    for field, value in changes.items():
        setattr(user, field, (value or None) if field in IDENTIFIER_FIELDS else value)


def edit_user(db: Session, actor: User, user_id: int, details: Mapping[str, str], role: Role | None) -> User:
    user, account_index = get_unmerged_user(db, user_id), build_account_index(db)
    changes = {
        field: text
        for field, text in validate_details(details).items()
        if text != (getattr(user, field) or "")
    }
    for field in filter(changes.get, IDENTIFIER_FIELDS):
        for match in account_index.list_owners(build_match_key(field, changes[field])):
            owner = db.get_one(User, match.id)
            if owner.merged_into_id == user.id:
                set_user_details(owner, {field: ""})
            elif owner is not user:
                kept_owner = people.resolve_merged_user(db, owner)
                raise ConflictError(
                    f"{kept_owner.label} has the {FIELD_LABELS[field]} {changes[field]}. "
                    "If they are the same person, merge the accounts."
                )
    people.flush_accounts(db)
    if role and role is not user.role:
        if user.id == actor.id:
            raise ConflictError("You cannot change your own role. Ask another member of staff.")
        convert_staff_uploads_to_checks(db, user)
        record_audit_entry(db, actor, ROLE_CHANGE_ACTION, f"From {user.role} to {role}.", subject_id=user.id)
        revoke_credentials_created_by(db, actor, user, "was made a student")
        user.role = role
    if changes:
        record_audit_entry(db, actor, "edit person", describe_changes(user, changes), subject_id=user.id)
        revoke_stale_credentials(db, actor, user, changes, list_sign_in_fields(db))
        set_user_details(user, changes)
        if not any(getattr(user, field) for field in IDENTIFIER_FIELDS):
            raise InvalidInputError("A person needs an email, a login or an ID.")
        people.flush_accounts(db)
        if changes.keys() - {"section"}:
            replace_revealing_aliases(db)
    return user


def drop_user(db: Session, actor: User, user_id: int) -> User:
    """Drop the user and revoke their autograder tokens.

    Their submissions, password and API tokens are kept for `restore_user`.
    """
    user = get_unmerged_user(db, user_id)
    if user.id == actor.id:
        raise ConflictError("You cannot drop yourself. Ask another member of staff.")
    if user.is_active:
        user.enrolment, user.to_confirm = Enrolment.DROPPED, None
        revoke_credentials_created_by(db, actor, user, "was dropped")
        record_audit_entry(db, actor, "drop", f"Dropped {user.label}.", subject_id=user.id)
    return user


def restore_user(db: Session, actor: User, user_id: int, aliases: AliasRegistry | None = None) -> User:
    user = get_unmerged_user(db, user_id)
    if user.enrolment is Enrolment.FORMER:
        user.alias = (aliases or AliasRegistry(db)).generate_alias()
    if not user.is_active:
        record_audit_entry(
            db, actor, "restore", f"Restored {user.label}, who was {user.enrolment}.", subject_id=user.id
        )
        user.enrolment = Enrolment.ACTIVE
    return user


def reset_alias(db: Session, actor: User, user_id: int) -> User:
    user, alias = get_unmerged_user(db, user_id), AliasRegistry(db).generate_alias()
    record_audit_entry(db, actor, "reset alias", f"From {user.alias} to {alias}.", subject_id=user.id)
    user.alias = alias
    return user


def invite_user(db: Session, actor: User, user_id: int, base_url: str) -> str:
    user = get_unmerged_user(db, user_id)
    record_audit_entry(db, actor, "new link", f"Made a sign-in link for {user.label}.", subject_id=user.id)
    return credentials.create_sign_in_link(db, user, base_url, creator=actor)


def reset_access(db: Session, actor: User, user_id: int, base_url: str) -> str:
    user = get_unmerged_user(db, user_id)
    credentials.revoke_all_credentials(db, user)
    detail = "Revoked the password, sessions, tokens, link and single sign-on binding."
    record_audit_entry(db, actor, "reset access", detail, subject_id=user.id)
    revoke_credentials_created_by(db, actor, user, "had their access reset")
    return credentials.create_sign_in_link(db, user, base_url, creator=actor)


def prepare_link_export(db: Session, actor: User, *, replace: bool) -> list[Person]:
    """Return the students who have never signed in, and record the export in the audit log.

    Unless `replace` is set, students with an unexpired link are omitted, so that it stays valid.
    """
    link_owners = select(Credential.user_id).where(
        Credential.kind == CredentialKind.LINK, Credential.expires_at > get_current_time()
    )
    linked_user_ids = set() if replace else set(db.scalars(link_owners))
    invitees = [
        person
        for person in list_people_by_name(db)
        if not person.signed_in_at and person.id not in linked_user_ids and is_enrolled(person)
    ]
    if not invitees:
        advice = "" if replace else " or has a link. To get those links again, choose to replace them"
        raise ConflictError(f"There is nobody to invite: every student has signed in{advice}.")
    record_audit_entry(db, actor, "export links", f"Made and exported sign-in links: {len(invitees)}.")
    return invitees
