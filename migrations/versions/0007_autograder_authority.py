"""Students' own closing times, and revoking the autograder tokens of makers who lost their authority."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

AUDITED_SINCE_CREATION = """EXISTS (
    SELECT 1 FROM audit_log WHERE subject_id = autograders.maker_id AND at > autograders.created_at
    AND action = '{}'
)"""
MAKER_HAS = "maker_id IN (SELECT id FROM users WHERE {})"
REVOCATIONS = (
    ("was merged into another account", MAKER_HAS.format("enrolment = 'merged'")),
    ("was made a student", MAKER_HAS.format("role <> 'staff'")),
    ("was dropped", MAKER_HAS.format("enrolment <> 'active'")),
    ("was made a student", AUDITED_SINCE_CREATION.format("change role")),
    ("was dropped", AUDITED_SINCE_CREATION.format("drop")),
    ("had their access reset", AUDITED_SINCE_CREATION.format("reset access")),
)


def upgrade() -> None:
    op.add_column("autograders", sa.Column("revocation_reason", sa.String(), nullable=True))
    revoked_at = sa.bindparam("revoked_at", datetime.now(UTC), sa.DateTime(timezone=True))
    for event, condition in REVOCATIONS:
        statement = sa.text(
            "UPDATE autograders SET revoked_at = :revoked_at, revocation_reason = :reason "
            f"WHERE revoked_at IS NULL AND {condition}"
        )
        op.execute(statement.bindparams(revoked_at, reason=f"Its maker {event}."))
    op.create_table(
        "closing_times",
        sa.Column("assignment_id", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.Integer(), nullable=False),
        sa.Column("closes_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["assignment_id"], ["assignments.id"]),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"]),
        sa.PrimaryKeyConstraint("assignment_id", "user_id"),
    )
    for event in ("INSERT", "UPDATE", "DELETE"):
        create_change_trigger(event)


def create_change_trigger(event: str) -> None:
    """Copy the `event` trigger of `extensions`, which stamps the row's `user_id` in `changes`."""
    template, name = f"note_extensions_{event.lower()}", f"note_closing_times_{event.lower()}"
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        sql = connection.scalar(
            sa.text("SELECT sql FROM sqlite_master WHERE name = :name"), {"name": template}
        )
        op.execute(sql.replace("extensions", "closing_times"))
    else:
        op.execute(
            f"CREATE CONSTRAINT TRIGGER {name} AFTER {event} ON closing_times INITIALLY DEFERRED "
            f"FOR EACH ROW EXECUTE FUNCTION {template}()"
        )
