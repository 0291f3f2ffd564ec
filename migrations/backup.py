"""Backups: a whole database as gzipped JSON lines, which either kind of database can take back.

The first line is a `Header`. Then, for each table with those it refers to first, come its rows as arrays and
a line with their count. gzip's checksum covers it all.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from alembic import command
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, Engine, MetaData, Table, literal, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from app.core.database import disable_timeouts, get_current_time
from app.db.rows import Row, read_rows, write_rows
from app.models import metadata
from migrations.apply import (
    begin_schema_change,
    create_alembic_config,
    create_database_error,
    describe_database,
)
from reference.errors import SetupError

VERSION_TABLE = "alembic_version"
MAX_HEADER_BYTES = 1 << 20
TRIGGER_FUNCTIONS = """
    SELECT DISTINCT tgfoid::regprocedure::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
    WHERE NOT tgisinternal AND relnamespace = current_schema()::regnamespace
"""


class Header(BaseModel):
    format: Literal["kernelrank backup 1"]
    revision: str
    made_at: datetime
    tables: dict[str, list[str]]
    """Column names by table name."""


def reflect_tables(connection: Connection) -> dict[str, Table]:
    reflected = MetaData()
    reflected.reflect(connection)
    return {table.name: table for table in reflected.sorted_tables if table.name != VERSION_TABLE}


def get_revision(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def back_up(engine: Engine, output: IO[bytes]) -> dict[str, int]:
    """Copies a snapshot of the database without blocking writers. Returns each table's row count."""
    try:
        with engine.connect() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # sqlite3 begins no transaction for reads
            else:
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
                disable_timeouts(connection)
            return write_backup(connection, output)
    except DBAPIError as error:
        raise create_database_error(engine, error) from error


def write_backup(connection: Connection, output: IO[bytes]) -> dict[str, int]:
    revision, tables = get_revision(connection), reflect_tables(connection)
    if revision is None:
        raise SetupError(
            f"There is no course in {describe_database(connection.engine)}. "
            "Give this command the service's KERNELRANK_DATA or KERNELRANK_DATABASE_URL."
        )
    columns = {name: table.c.keys() for name, table in tables.items()}
    header = Header(
        format="kernelrank backup 1", revision=revision, made_at=get_current_time(), tables=columns
    )
    row_counts = dict.fromkeys(tables, 0)
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=output) as gzip_file:
        gzip_file.write(f"{header.model_dump_json()}\n".encode())
        for name, table in tables.items():
            for row in read_rows(connection, table):
                gzip_file.write(f"{json.dumps(row)}\n".encode())
                row_counts[name] += 1
            gzip_file.write(f"{row_counts[name]}\n".encode())
    return row_counts


def restore(engine: Engine, data: Path, source: IO[bytes]) -> dict[str, int]:
    """Fills an empty database and brings it up to date, all or nothing. Returns each table's row count."""
    with gzip.GzipFile(mode="rb", fileobj=source) as gzip_file:
        header = read_header(gzip_file)
        with begin_schema_change(engine, data) as connection:
            build_schema(connection, header)
            try:
                row_counts = load_tables(connection, header, gzip_file)
            except (EOFError, gzip.BadGzipFile, zlib.error, ValueError, LookupError, TypeError) as error:
                raise SetupError("The backup is truncated or damaged. Nothing was restored.") from error
            except (IntegrityError, DataError) as error:
                raise SetupError(f"Nothing was restored, because a row does not fit: {error.orig}") from error
            command.upgrade(create_alembic_config(connection), "head")
    return row_counts


def read_header(gzip_file: gzip.GzipFile) -> Header:
    try:
        return Header.model_validate_json(gzip_file.readline(MAX_HEADER_BYTES))
    except (EOFError, gzip.BadGzipFile, zlib.error, ValidationError) as error:
        raise SetupError(
            "This is not a file as `kernelrank backup` writes it, or it is damaged. If it was unpacked, gzip "
            "it again. If it went through a terminal or a text editor, use the original."
        ) from error


def build_schema(connection: Connection, header: Header) -> None:
    """Creates the schema at `header.revision`, replacing empty tables left by `kernelrank migrate`."""
    config = create_alembic_config(connection)
    known_revisions = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if header.revision not in known_revisions:
        raise SetupError("The backup is from a newer kernelrank, so upgrade this one.")
    tables, revision = reflect_tables(connection), get_revision(connection)
    for name, table in tables.items():
        is_own_table = revision in known_revisions and (name in metadata.tables or name in header.tables)
        if not is_own_table or connection.scalar(select(literal(1)).select_from(table).limit(1)):
            raise SetupError(
                f"The database {describe_database(connection.engine)} is not empty: see its table '{name}'. "
                "Restore into a new database or data directory, before the site or a worker starts on it."
            )
    if tables and revision != header.revision:
        drop_schema(connection, tables)
    command.upgrade(config, header.revision)


def drop_schema(connection: Connection, tables: dict[str, Table]) -> None:
    if connection.dialect.name == "postgresql":
        for function in connection.exec_driver_sql(TRIGGER_FUNCTIONS).scalars().all():
            connection.exec_driver_sql(f"DROP FUNCTION {function} CASCADE")
    for table in reversed(tables.values()):
        table.drop(connection)
    connection.exec_driver_sql(f"DROP TABLE {VERSION_TABLE}")


@contextmanager
def disable_triggers(connection: Connection, tables: dict[str, Table]) -> Iterator[None]:
    """The backup already contains the rows that triggers wrote. On failure, the rollback re-enables them."""
    quote = connection.dialect.identifier_preparer.quote
    if connection.dialect.name == "sqlite":
        triggers = connection.exec_driver_sql(
            "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
        ).all()
        disable_sql = [f"DROP TRIGGER {quote(name)}" for name, _ in triggers]
        enable_sql = [sql for _, sql in triggers]
    else:
        disable_sql = [f"ALTER TABLE {quote(name)} DISABLE TRIGGER USER" for name in tables]
        enable_sql = [f"ALTER TABLE {quote(name)} ENABLE TRIGGER USER" for name in tables]
    for statement in disable_sql:
        connection.exec_driver_sql(statement)
    yield
    for statement in enable_sql:
        connection.exec_driver_sql(statement)


def load_tables(connection: Connection, header: Header, gzip_file: gzip.GzipFile) -> dict[str, int]:
    tables, row_counts = reflect_tables(connection), dict.fromkeys(header.tables, 0)
    for name, columns in header.tables.items():
        if name not in tables or not set(columns) <= set(tables[name].c.keys()):
            raise SetupError(f"The backup's table '{name}' is not as kernelrank makes it.")

    def read_table_rows(name: str) -> Iterator[Row]:
        while isinstance(line := json.loads(gzip_file.readline()), list):
            row_counts[name] += 1
            yield line
        if line != row_counts[name]:
            raise EOFError

    with disable_triggers(connection, tables):
        for name, columns in header.tables.items():
            write_rows(connection, tables[name], columns, read_table_rows(name))
    if gzip_file.read(1):  # reaching the end is what checks the checksum
        raise ValueError
    if connection.dialect.name == "sqlite" and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise LookupError
    return row_counts
