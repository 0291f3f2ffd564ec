"""Store a run's progress as JSON instead of as display text.

The text is not converted. It was shown only while a run was in progress, and workers write the progress again
each time they renew a lease.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", sa.Column("progress", sa.JSON(), nullable=True))
    # Batch mode would rebuild the table on SQLite, which drops its triggers.
    op.drop_column("runs", "stage")
