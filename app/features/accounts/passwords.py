"""Setting and checking passwords."""

import secrets
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete
from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError, UnauthenticatedError
from app.features.accounts.credentials import build_owner_filter, derive_secret, is_derived_secret
from app.features.accounts.details import normalize_text
from app.features.accounts.people import list_users_by_identifier
from app.features.accounts.throttle import RateLimit, delete_attempts, record_attempts
from app.models.accounts import Credential, CredentialKind, User

MIN_LENGTH = 10
MAX_LENGTH = 200
MAX_ATTEMPTS_PER_CLIENT = 5
MAX_ATTEMPTS_PER_ACCOUNT = 25
MAX_ATTEMPTS_PER_IP = 500
"""High, because a whole lecture hall may share one IP address."""

# A third of the default memory cost: a whole class may sign in at once on the machine that times kernels.
hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


@cache
def get_dummy_hash() -> str:
    return hasher.hash(secrets.token_bytes())


def verify_password(user: User | None, password: str) -> bool:
    """Return True if `password` is that of `user`. A dummy hash makes the time equal if `user` has none."""
    try:
        return hasher.verify(
            (user and user.password_hash) or get_dummy_hash(), unicodedata.normalize("NFKC", password)
        )
    except VerificationError:
        return False


def set_password(db: Session, user: User, password: str) -> None:
    """Set the password of `user`, and delete their sessions and their unused link."""
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise InvalidInputError(f"A password has {MIN_LENGTH} to {MAX_LENGTH} characters.")
    own_details = (user.email, user.login, user.student_id, user.name)
    if len(set(password)) < 4 or password.lower() in [text.lower() for text in own_details if text]:
        raise InvalidInputError("That password is too easy to guess. A few unrelated words make a good one.")
    user.password_hash = hasher.hash(unicodedata.normalize("NFKC", password))
    db.execute(
        delete(Credential).where(
            build_owner_filter(user, CredentialKind.SESSION) | build_owner_filter(user, CredentialKind.LINK)
        )
    )


def change_password(db: Session, user: User, current_password: str, password: str) -> None:
    if user.password_hash:
        attempts = record_attempts(db, RateLimit(f"change {user.id}", MAX_ATTEMPTS_PER_CLIENT))
        if not verify_password(user, current_password):
            raise InvalidInputError(
                "Your current password is incorrect. If you forgot it, ask the staff for a link."
            )
        delete_attempts(db, attempts)
    set_password(db, user, password)


def derive_browser_token(user: User) -> str | None:
    """Return the cookie value that proves that a browser has signed in as `user` before."""
    return user.password_hash and derive_secret(user.password_hash, "browser")


def authenticate_user(
    db: Session, identifier: str, password: str, client_ip: str, browser_token: str | None
) -> User:
    """Return the active user with `identifier` and `password`, subject to rate limits.

    A browser with a valid `browser_token` has a separate limit, so other clients cannot lock it out.
    """
    matches = [
        user for user in list_users_by_identifier(db, identifier) if user.is_active and user.password_hash
    ]
    user = matches[0] if len(matches) == 1 else None
    account_key = f"user {user.id}" if user else f"text {normalize_text(identifier).lower()}"
    if user and user.password_hash and is_derived_secret(browser_token, user.password_hash, "browser"):
        attempts = record_attempts(db, RateLimit(f"marked {account_key}", MAX_ATTEMPTS_PER_CLIENT))
    else:
        attempts = record_attempts(
            db,
            RateLimit(f"from {client_ip} {account_key}", MAX_ATTEMPTS_PER_CLIENT),
            RateLimit(account_key, MAX_ATTEMPTS_PER_ACCOUNT),
            RateLimit(f"address {client_ip}", MAX_ATTEMPTS_PER_IP),
        )
    if not verify_password(user, password) or user is None:
        raise UnauthenticatedError("That password and account do not match anyone now in the course.")
    delete_attempts(db, attempts)
    return user
