"""The sign-in link that the server prints until a member of staff has signed in."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from app.features.accounts.credentials import BOOTSTRAP_LABEL, build_owner_filter, create_sign_in_link
from app.features.accounts.people import BOOTSTRAP_EMAIL, ensure_bootstrap_user
from app.models.accounts import Credential, CredentialKind


def create_bootstrap_link(db: Session, base_url: str) -> str | None:
    """Replace the bootstrap user's link. Return None if staff have signed in or the account is closed."""
    user = ensure_bootstrap_user(db)
    if user is None or user.email != BOOTSTRAP_EMAIL:  # after a merge, `user` is another person's account
        return None
    link = create_sign_in_link(db, user, base_url)
    db.execute(
        update(Credential).where(build_owner_filter(user, CredentialKind.LINK)).values(label=BOOTSTRAP_LABEL)
    )
    return link
