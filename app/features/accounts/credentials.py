"""Sign-in links, sessions and API tokens.

Each secret is 256 random bits, so a plain SHA-256 digest is as safe to store as a slow password hash.
"""

import hmac
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, insert, or_, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError, InvalidInputError, NotFoundError
from app.core.secrets import compute_digest, generate_secret
from app.models.accounts import IS_ACTIVE, Credential, CredentialKind, Identity, Role, User

LIFETIMES = {CredentialKind.LINK: timedelta(days=30), CredentialKind.SESSION: timedelta(days=120)}
MAX_TOKENS = 20
MAX_LABEL_LENGTH = 60
BOOTSTRAP_LABEL = "bootstrap"
IS_BOOTSTRAP_LINK = and_(Credential.kind == CredentialKind.LINK, Credential.label == BOOTSTRAP_LABEL)
"""The link printed at startup. It is valid only until a member of staff has signed in."""
INVALID_LINK_MESSAGE = (
    "This sign-in link has been used, replaced or has expired. Ask the course staff for a new one."
)


def derive_secret(secret: str, purpose: str) -> str:
    """Return the HMAC of `purpose` keyed by `secret`. The result does not reveal `secret`."""
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def is_derived_secret(candidate: object, secret: str, purpose: str) -> bool:
    return (
        isinstance(candidate, str)
        and candidate.isascii()
        and hmac.compare_digest(candidate, derive_secret(secret, purpose))
    )


def build_secret_filter(kind: CredentialKind, secret: str) -> ColumnElement[bool]:
    """Return the condition for an unexpired credential of `kind` whose secret is `secret`."""
    return and_(
        Credential.kind == kind,
        Credential.digest == compute_digest(secret),
        or_(Credential.expires_at.is_(None), Credential.expires_at > get_current_time()),
    )


def build_owner_filter(user: User, kind: CredentialKind) -> ColumnElement[bool]:
    return and_(Credential.user_id == user.id, Credential.kind == kind)


def _require_active(user: User) -> None:
    if not user.is_active:
        raise ConflictError(
            f"{user.label} cannot sign in: the account is {user.enrolment}. Restore it first."
        )


def create_credential(db: Session, user: User, kind: CredentialKind, label: str = "") -> str:
    """Store a credential of `kind` for `user`, and return its secret."""
    _require_active(user)
    secret, expires_at = (
        generate_secret(),
        get_current_time() + LIFETIMES[kind] if kind in LIFETIMES else None,
    )
    db.add(
        Credential(
            user_id=user.id, kind=kind, digest=compute_digest(secret), label=label, expires_at=expires_at
        )
    )
    return secret


def find_credential_owner(db: Session, kind: CredentialKind, secret: str) -> User | None:
    return db.scalar(select(User).join(Credential).where(build_secret_filter(kind, secret), IS_ACTIVE))


def _build_creator_label(creator: User) -> str:
    """Return the `Credential.label` that identifies the links of `creator`."""
    return f"creator:{creator.id}"


def revoke_links_created_by(db: Session, creator: User) -> None:
    db.execute(delete(Credential).filter_by(kind=CredentialKind.LINK, label=_build_creator_label(creator)))


def create_links(
    db: Session, user_ids: Sequence[int], base_url: str, *, creator: User | None = None
) -> list[str]:
    """Return a new sign-in URL for each active user in `user_ids`, and delete their unused links."""
    if not user_ids:
        return []
    secrets = [generate_secret() for _ in user_ids]
    shared_values = {
        "kind": CredentialKind.LINK,
        "label": _build_creator_label(creator) if creator else "",
        "expires_at": get_current_time() + LIFETIMES[CredentialKind.LINK],
    }
    rows = [
        {"user_id": user_id, "digest": compute_digest(secret), **shared_values}
        for user_id, secret in zip(user_ids, secrets, strict=True)
    ]
    db.execute(
        delete(Credential).where(Credential.user_id.in_(user_ids), Credential.kind == CredentialKind.LINK)
    )
    db.execute(insert(Credential), rows)
    return [f"{base_url}/sign-in/{secret}" for secret in secrets]


def create_sign_in_link(db: Session, user: User, base_url: str, *, creator: User | None = None) -> str:
    _require_active(user)
    return create_links(db, [user.id], base_url, creator=creator)[0]


def is_obsolete_bootstrap_link(db: Session, link_secret: str) -> bool:
    """Return True if `link_secret` is the bootstrap link and a member of staff has signed in.

    This covers staff who never ran `start_session` in that role, such as a promoted student.
    """
    signed_in_staff = select(User.id).where(User.role == Role.STAFF, User.signed_in_at.is_not(None))
    query = select(Credential.id).where(
        build_secret_filter(CredentialKind.LINK, link_secret), IS_BOOTSTRAP_LINK, signed_in_staff.exists()
    )
    return db.scalar(query) is not None


def get_invited_user(db: Session, link_secret: str) -> User:
    if (
        user := find_credential_owner(db, CredentialKind.LINK, link_secret)
    ) and not is_obsolete_bootstrap_link(db, link_secret):
        return user
    raise NotFoundError(INVALID_LINK_MESSAGE)


def redeem_link(db: Session, link_secret: str) -> User:
    """Delete the link and return its user. Of concurrent calls, only the one that deletes it succeeds."""
    user = get_invited_user(db, link_secret)
    if (
        db.scalar(
            delete(Credential)
            .where(build_secret_filter(CredentialKind.LINK, link_secret))
            .returning(Credential.id)
        )
        is None
    ):
        raise NotFoundError(INVALID_LINK_MESSAGE)
    return user


def start_session(db: Session, user: User) -> str:
    user.signed_in_at = get_current_time()
    db.execute(
        delete(Credential).where(
            build_owner_filter(user, CredentialKind.SESSION), Credential.expires_at <= get_current_time()
        )
    )
    if user.is_staff:
        db.execute(delete(Credential).where(IS_BOOTSTRAP_LINK))
    return create_credential(db, user, CredentialKind.SESSION)


def revoke_all_credentials(db: Session, user: User) -> None:
    user.password_hash = None
    db.execute(delete(Credential).where(Credential.user_id == user.id))
    db.execute(delete(Identity).where(Identity.user_id == user.id))


def end_session(db: Session, session_secret: str) -> None:
    db.execute(delete(Credential).where(build_secret_filter(CredentialKind.SESSION, session_secret)))


def list_api_tokens(db: Session, user: User) -> Sequence[Credential]:
    return db.scalars(
        select(Credential).where(build_owner_filter(user, CredentialKind.TOKEN)).order_by(Credential.id)
    ).all()


def create_api_token(db: Session, user: User, label: str) -> str:
    label = label.strip() or "Unnamed"
    if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
        raise InvalidInputError(f"A token's name is one line of at most {MAX_LABEL_LENGTH} characters.")
    if len(list_api_tokens(db, user)) >= MAX_TOKENS:
        raise ConflictError(f"You have {MAX_TOKENS} tokens, which is the limit. Revoke one first.")
    return create_credential(db, user, CredentialKind.TOKEN, label)


def revoke_token(db: Session, user: User, token_id: int) -> None:
    db.execute(
        delete(Credential).where(build_owner_filter(user, CredentialKind.TOKEN), Credential.id == token_id)
    )
