import gzip
import io
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from app.core.database import PydanticJson, UtcDateTime
from app.models import metadata
from app.models.accounts import User
from migrations import apply
from migrations.apply import migrate
from migrations.backup import back_up, restore
from reference.errors import SetupError

ROWS = 3
LATER_MIGRATION = """
from alembic import op

revision, down_revision = "later", "{head}"

def upgrade():
    op.alter_column("users", "section", new_column_name="cohort")
"""


def make_sample_value(column, row_number):
    """Made from the column's type alone, so that a new table is covered too. Row 2 has every NULL."""
    if column.nullable and row_number == 2:
        return sa.null()
    match column.type:
        case sa.Integer():
            refers_to_own_table = any(key.column.table is column.table for key in column.foreign_keys)
            return 10 * (ROWS + 1 - row_number if refers_to_own_table else row_number)
        case sa.Enum():
            return column.type.enums[row_number % len(column.type.enums)]
        case sa.String():
            return f'{row_number} Ünï 漢 🙂 "quoted" \\ \r\n\u2028 {column.name}'
        case sa.Boolean():
            return row_number == 1
        case sa.Float():
            return row_number / 3 * 1e-7
        case sa.LargeBinary():
            return bytes(range(256)) * (row_number - 1)
        case UtcDateTime():
            return datetime(2024, 3, row_number, 23, 59, 59, 999_999, tzinfo=UTC)
        case sa.JSON() | PydanticJson():
            return sa.type_coerce([{"z": 0.1, "a": ["\0é"]}, [], None][row_number - 1], sa.JSON)
    raise AssertionError(f"No sample for {column}")


def read_contents(engine):
    """Every value of every table, read through the models' types. JSON is compared as its text."""
    with engine.connect() as connection:
        return {
            table.name: connection.execute(
                sa.select(
                    *(
                        sa.cast(c, sa.Text) if isinstance(c.type, sa.JSON | PydanticJson) else c
                        for c in table.c
                    )
                ).order_by(*table.primary_key)
            ).all()
            for table in metadata.sorted_tables
        }


def create_backup(engine):
    back_up(engine, output := io.BytesIO())
    return output.getvalue()


def populate_database(engine, data_directory):
    migrate(engine, data_directory)
    with engine.begin() as connection:
        for table in metadata.sorted_tables:
            rows = [
                {c.name: make_sample_value(c, row_number) for c in table.c}
                for row_number in range(1, ROWS + 1)
            ]
            connection.execute(table.insert().values(rows))
    return engine


@pytest.fixture
def populated_engine(backend, create_test_engine, tmp_path):
    return populate_database(create_test_engine(backend), tmp_path)


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_every_value_of_every_table_is_restored(populated_engine, target, create_test_engine, tmp_path):
    engine = create_test_engine(target)
    counts = restore(engine, tmp_path, io.BytesIO(create_backup(populated_engine)))
    assert counts == dict.fromkeys(metadata.tables, ROWS)
    assert read_contents(engine) == read_contents(populated_engine)

    with engine.begin() as connection:
        for table in metadata.sorted_tables:
            if table.autoincrement_column is not None and target == "postgresql":
                sequence = sa.func.pg_get_serial_sequence(table.name, table.autoincrement_column.name)
                assert connection.scalar(sa.select(sa.func.nextval(sequence))) == 10 * ROWS + 1
        added = sa.insert(User).values(alias="Another", role="student").returning(User.id)
        assert connection.scalar(added) > 10 * ROWS
    with pytest.raises(IntegrityError, match="never change"), engine.begin() as connection:
        connection.execute(sa.text("DELETE FROM audit_log"))


def test_backup_is_a_snapshot_and_blocks_no_writer(populated_engine, empty, tmp_path):
    before = read_contents(populated_engine)

    class Interfering(io.BytesIO):
        def write(self, chunk):
            with populated_engine.begin() as connection:
                connection.execute(sa.text("UPDATE runs SET attempt = attempt + 1"))
            return super().write(chunk)

    back_up(populated_engine, output := Interfering())
    assert read_contents(populated_engine) != before
    restore(empty, tmp_path, io.BytesIO(output.getvalue()))
    assert read_contents(empty) == before


def test_restore_refuses_a_nonempty_database(populated_engine, empty, tmp_path):
    backup, before = create_backup(populated_engine), read_contents(populated_engine)
    with empty.begin() as connection:
        connection.execute(sa.text("CREATE TABLE of_another_program (id INTEGER)"))
    for engine in populated_engine, empty:
        with pytest.raises(SetupError, match="is not empty"):
            restore(engine, tmp_path, io.BytesIO(backup))
    assert read_contents(populated_engine) == before
    assert sa.inspect(empty).get_table_names() == ["of_another_program"]


@pytest.mark.parametrize("migrated_first", [False, True])
def test_an_older_backup_goes_through_the_later_migrations(
    populated_engine, empty, migrated_first, tmp_path, monkeypatch
):
    backup = create_backup(populated_engine)
    with populated_engine.connect() as connection:
        head = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    scripts = shutil.copytree(Path(apply.__file__).parent, tmp_path / "migrations")
    (scripts / "versions" / "later.py").write_text(LATER_MIGRATION.format(head=head))
    monkeypatch.setattr(apply, "__file__", str(scripts / "apply.py"))
    if migrated_first:
        migrate(empty, tmp_path)

    restore(empty, tmp_path, io.BytesIO(backup))
    with empty.connect() as connection:
        assert connection.scalar(sa.text("SELECT version_num FROM alembic_version")) == "later"
        cohort = connection.scalar(sa.text("SELECT cohort FROM users WHERE id = 10"))
    assert cohort == make_sample_value(User.__table__.c.section, 1)

    monkeypatch.undo()
    with pytest.raises(SetupError, match="backup is from a newer kernelrank"):
        restore(populated_engine, tmp_path, io.BytesIO(create_backup(empty)))


def test_a_damaged_backup_restores_nothing(populated_engine, empty, tmp_path):
    backup = create_backup(populated_engine)
    lines = gzip.decompress(backup).splitlines(keepends=True)
    damaged = [b"", b"notes", gzip.compress(b"notes"), b"".join(lines), backup[: len(backup) // 2]]
    damaged += [
        backup[:-1],
        backup[:-8] + bytes(8),
        backup + backup,
        backup.replace(b"\n", b"\r\n") + b"\r\n",
    ]
    damaged += [gzip.compress(b"".join(lines[:-1])), gzip.compress(b"".join(lines[:1] + lines[2:]))]
    for content in damaged:
        with pytest.raises(SetupError, match="damaged"):
            restore(empty, tmp_path, io.BytesIO(content))
        assert sa.inspect(empty).get_table_names() == []


def test_a_nul_in_sqlites_text_does_not_stop_the_move(create_test_engine, tmp_path):
    source, target = (
        populate_database(create_test_engine("sqlite"), tmp_path),
        create_test_engine("postgresql"),
    )
    with source.begin() as connection:
        connection.execute(sa.update(User).values(name="a\0b"))
    restore(target, tmp_path, io.BytesIO(create_backup(source)))
    with target.connect() as connection:
        assert set(connection.scalars(sa.select(User.name))) == {"a\ufffdb"}


def test_backing_up_an_empty_database_is_an_error(empty):
    with pytest.raises(SetupError, match="There is no course"):
        create_backup(empty)
