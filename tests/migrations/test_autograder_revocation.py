"""An upgrade revokes the autograder tokens whose maker has lost their authority since creating them."""

from datetime import timedelta

from alembic import command
from sqlalchemy import column, insert, literal_column, select, table

from app.core.database import UtcDateTime, get_current_time
from app.models.autograders import Autograder
from migrations.apply import create_alembic_config, migrate

EMPTY_LIST = literal_column("'[]'")
# Role, enrolment, an audited action, its offset in days from the token's creation, and the expected reason.
MAKERS = [
    ("staff", "active", "edit person", 1, None),
    ("staff", "active", "change role", -1, None),
    ("staff", "active", "change role", 1, "Its maker was made a student."),
    ("student", "active", "change role", 1, "Its maker was made a student."),
    ("staff", "dropped", "drop", 1, "Its maker was dropped."),
    ("staff", "active", "drop", 1, "Its maker was dropped."),
    ("staff", "merged", "edit person", 1, "Its maker was merged into another account."),
    ("staff", "active", "reset access", 1, "Its maker had their access reset."),
]


def insert_row(connection, table_name, **values):
    """Insert without the models, which have columns that revision 0004 lacks."""
    columns = (column(name, UtcDateTime if name.endswith("at") else None) for name in values)
    connection.execute(insert(table(table_name, *columns)).values(values))


def test_an_upgrade_revokes_only_tokens_without_authority(empty, tmp_path):
    created_at = get_current_time() - timedelta(days=2)
    with empty.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0004")
        term = {"name": "Autumn", "input_secret": b"", "time_zone": "UTC", "is_current": True}
        insert_row(connection, "terms", id=1, started_at=created_at, **term)
        for user_id, (role, enrolment, action, offset_days, _) in enumerate(MAKERS, 1):
            common = {"id": user_id, "created_at": created_at}
            user = {"alias": str(user_id), "name": "", "section": "", "role": role, "enrolment": enrolment}
            insert_row(connection, "users", **common, **user)
            token = {"label": "", "digest": str(user_id), "term_id": 1, "for_gradescope": True}
            insert_row(connection, "autograders", **common, **token, maker_id=user_id, assignments=EMPTY_LIST)
            audited_at = created_at + timedelta(days=offset_days)
            insert_row(connection, "audit_log", at=audited_at, action=action, detail="", subject_id=user_id)
    migrate(empty, tmp_path)
    with empty.connect() as connection:
        query = select(Autograder.revocation_reason, Autograder.revoked_at).order_by(Autograder.id)
        revocations = [(reason, revoked_at is not None) for reason, revoked_at in connection.execute(query)]
    assert revocations == [(reason, reason is not None) for *_, reason in MAKERS]
