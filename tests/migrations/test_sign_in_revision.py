import pytest
from alembic import command
from sqlalchemy import insert
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import NotFoundError
from app.core.secrets import compute_digest
from app.features.accounts.credentials import get_invited_user
from app.features.accounts.people import BOOTSTRAP_EMAIL
from app.models.accounts import Credential, CredentialKind, Role, User
from migrations.apply import create_alembic_config, migrate


def upgrade_with_links(engine, directory, signed_in_emails):
    """Store two staff accounts at revision 0004, each with its email as its link's secret, then upgrade."""
    with engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0004")
        for user_id, email in enumerate((BOOTSTRAP_EMAIL, "staff1@example.edu"), 1):
            user = {"id": user_id, "email": email, "alias": email, "role": Role.STAFF}
            signed_in_at = get_current_time() if email in signed_in_emails else None
            connection.execute(insert(User).values(**user, signed_in_at=signed_in_at))
            link = {
                "user_id": user_id,
                "kind": CredentialKind.LINK,
                "digest": compute_digest(email),
                "label": "",
            }
            connection.execute(insert(Credential).values(link))
    migrate(engine, directory)


def test_a_stored_bootstrap_link_is_invalid_if_other_staff_have_signed_in(empty, tmp_path):
    upgrade_with_links(empty, tmp_path, ["staff1@example.edu"])
    with Session(empty) as db:
        assert get_invited_user(db, "staff1@example.edu").id == 2
        with pytest.raises(NotFoundError):
            get_invited_user(db, BOOTSTRAP_EMAIL)


@pytest.mark.parametrize(
    "signed_in_emails", [[], [BOOTSTRAP_EMAIL, "staff1@example.edu"]], ids=["new", "in use"]
)
def test_a_stored_link_stays_valid_on_a_new_site_or_an_account_in_use(empty, tmp_path, signed_in_emails):
    upgrade_with_links(empty, tmp_path, signed_in_emails)
    with Session(empty) as db:
        assert get_invited_user(db, BOOTSTRAP_EMAIL).id == 1
