"""OpenID Connect identities, and a label on the bootstrap account's unused sign-in link."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# Signing in consumes the printed link, so a link of an account that has signed in was requested explicitly.
LABEL_BOOTSTRAP_LINK = """
    UPDATE credentials SET label = 'bootstrap' WHERE kind = 'link'
    AND user_id IN (SELECT id FROM users WHERE email = 'staff@localhost' AND signed_in_at IS NULL)
"""


def upgrade() -> None:
    op.create_table(
        "identities",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("issuer", sa.String(), nullable=False),
        sa.Column("client_id", sa.String(), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("claim", sa.String(), nullable=False),
        sa.Column("claim_value", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"]),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("issuer", "client_id", "subject"),
    )
    op.create_index("ix_identities_user_id", "identities", ["user_id"])
    op.execute(LABEL_BOOTSTRAP_LINK)
