"""Triggers that stamp a person in `changes` whenever a row of theirs is written.

SQLite drops a table's triggers when a migration rebuilds the table. Such a migration must make them again.
"""

import re

from alembic import op

revision = "0002"
down_revision = "0001"

LOCK = int.from_bytes(b"krchange")
OWNERS = {
    "users": "SELECT {row}.id AS user_id",
    "credentials": "SELECT {row}.user_id AS user_id",
    "submissions": "SELECT {row}.user_id AS user_id",
    "extensions": "SELECT {row}.user_id AS user_id",
    "adjustments": "SELECT {row}.user_id AS user_id",
    "runs": (
        "SELECT DISTINCT user_id FROM submissions WHERE run_id IN "
        "(SELECT id FROM runs WHERE submission_id = {row}.submission_id UNION SELECT {row}.id)"
    ),
}
ROWS = {"INSERT": ["NEW"], "UPDATE": ["OLD", "NEW"], "DELETE": ["OLD"]}
NEXT_STAMP = "(SELECT coalesce(max(stamp), 0) + 1 FROM changes)"
# PostgreSQL keeps a version of a row for each write, so a bulk change stamps each person only once.
OWN_STAMP = "current_setting('kernelrank.stamp', true)"


def stamping(owners: str, row: str, stamp: str) -> str:
    return (
        "INSERT INTO changes (user_id, stamp) "
        f"SELECT user_id, {stamp} "
        f"FROM ({owners.format(row=row)}) AS owners WHERE user_id IS NOT NULL "
        "ON CONFLICT (user_id) DO UPDATE SET stamp = excluded.stamp WHERE changes.stamp <> excluded.stamp;"
    )


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    for table, owners in OWNERS.items():
        for event, rows in ROWS.items():
            name = f"note_{table}_{event.lower()}"
            stamp = NEXT_STAMP if is_sqlite else f"{OWN_STAMP}::bigint"
            body = " ".join(stamping(owners, row, stamp) for row in rows)
            when = f"{name} AFTER {event} ON {table}"
            if is_sqlite:
                op.execute(f"CREATE TRIGGER {when} BEGIN {body} END")
                continue
            # The lock puts stamps in the order of commits. Deferred, it is the last that a transaction
            # takes, so it is held briefly and joins no deadlock.
            first = f"PERFORM pg_advisory_xact_lock({LOCK}); "
            first += f"PERFORM set_config('kernelrank.stamp', {NEXT_STAMP}::text, true);"
            body = f"BEGIN IF coalesce({OWN_STAMP}, '') = '' THEN {first} END IF; {body} RETURN NULL; END"
            # A function keeps its plans, and those made while the tables were small would read them whole.
            body = re.sub(r"IN (\(SELECT.*?\.id\))", r"= ANY(ARRAY\1)", body)
            header = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off"
            op.execute(f"{header} SET jit = off AS $$ {body} $$")
            op.execute(
                f"CREATE CONSTRAINT TRIGGER {when} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {name}()"
            )
