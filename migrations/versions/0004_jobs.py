"""Jobs, indexes for a queue that holds a whole course, and no stamps for links and tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ROWS = {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}
ORIGINAL = """(
    SELECT counting.submission_id FROM submissions JOIN runs AS counting ON counting.id = submissions.run_id
    WHERE submissions.id = runs.submission_id
)"""
# An open regrade's run could name an identical resubmission. No trigger stamps its author for such a run.
TO_THE_ORIGINALS = f"""
    UPDATE runs SET submission_id = {ORIGINAL}
    WHERE batch_id IN (SELECT id FROM batches WHERE kind = 'regrade' AND state = 'open')
    AND submission_id <> {ORIGINAL}
"""
IS_RUNNING = sa.text("state = 'running'")


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("arguments", sa.Text(), nullable=True),
        sa.Column("actor_id", sa.Integer(), nullable=True),
        sa.Column("assignment_id", sa.Integer(), nullable=True),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("cursor", sa.Integer(), nullable=True),
        sa.Column("changed", sa.Integer(), nullable=False),
        sa.Column("message", sa.String(), nullable=True),
        sa.Column("fault", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["actor_id"], ["users.id"]),
        sa.ForeignKeyConstraint(["assignment_id"], ["assignments.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "uq_jobs_running",
        "jobs",
        ["state"],
        unique=True,
        sqlite_where=IS_RUNNING,
        postgresql_where=IS_RUNNING,
    )
    op.drop_index("ix_runs_batch_id", "runs")
    op.create_index("ix_runs_batch_id_state", "runs", ["batch_id", "state"])
    op.drop_index("ix_runs_state", "runs")
    op.create_index("ix_runs_state_priority_due_at", "runs", ["state", "priority", "due_at"])
    for event, rows in ROWS.items():
        stamp_only_sessions(event, " OR ".join(f"{row}.kind = 'session'" for row in rows))
    op.execute(TO_THE_ORIGINALS)
    if op.get_bind().dialect.name != "sqlite":
        # A later migration could not alter a table whose triggers are pending.
        op.execute("SET CONSTRAINTS ALL IMMEDIATE")


def stamp_only_sessions(event: str, condition: str) -> None:
    """No other credential is remembered."""
    name, connection = f"note_credentials_{event.lower()}", op.get_bind()
    if connection.dialect.name == "sqlite":
        made = connection.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = :name"), {"name": name})
        op.execute(f"DROP TRIGGER {name}")
        op.execute(made.replace(" BEGIN ", f" WHEN {condition} BEGIN ", 1))
    else:
        op.execute(f"DROP TRIGGER {name} ON credentials")
        op.execute(
            f"CREATE CONSTRAINT TRIGGER {name} AFTER {event} ON credentials INITIALLY DEFERRED "
            f"FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {name}()"
        )
