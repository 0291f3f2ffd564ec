"""Each worker says which version of each assignment it has."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("workers", sa.Column("versions", sa.JSON(), nullable=False, server_default="{}"))
