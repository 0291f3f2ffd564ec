"""Which final version stands, copies of staff solutions, and idempotency keys of forms."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

from app.core.database import UtcDateTime

revision = "0005"
down_revision = "0004"

# Before this revision, the newest version stood whenever the deadline had passed or the term had ended.
KEEP_FINAL_VERSIONS = """
    UPDATE assignments
    SET final_snapshot_id = (SELECT max(id) FROM snapshots WHERE assignment_id = assignments.id)
    WHERE deadline < :now OR term_id IN (SELECT id FROM terms WHERE NOT is_current)
"""
REOPENED_RETIMINGS = """
    SELECT id FROM batches WHERE kind = 'retiming' AND state = 'open'
    AND assignment_id IN (SELECT id FROM assignments WHERE deadline IS NULL OR deadline >= :now)
"""
CANCEL_RUNS = f"""
    UPDATE runs SET state = 'cancelled', ended_at = :now
    WHERE state IN ('queued', 'running') AND batch_id IN ({REOPENED_RETIMINGS})
"""
DISCARD_BATCHES = f"UPDATE batches SET state = 'discarded' WHERE id IN ({REOPENED_RETIMINGS})"


def upgrade() -> None:
    op.add_column("assignments", sa.Column("final_snapshot_id", sa.Integer()))
    op.add_column("runs", sa.Column("is_copy", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column(
        "submissions", sa.Column("is_copy_accepted", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "form_requests",
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("encrypted_response", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("digest", name="pk_form_requests"),
    )
    op.create_index("ix_form_requests_expires_at", "form_requests", ["expires_at"])
    now = sa.bindparam("now", datetime.now(UTC), UtcDateTime())
    for statement in (KEEP_FINAL_VERSIONS, CANCEL_RUNS, DISCARD_BATCHES):
        op.execute(sa.text(statement).bindparams(now))
