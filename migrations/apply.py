"""Bringing a database up to date."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from app.core.database import disable_timeouts
from app.core.file_systems import require_local_file_system
from reference.errors import SetupError

ADVISORY_LOCK = int.from_bytes(b"kernelrk")


def create_alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def migrate(engine: Engine, data: Path) -> None:
    """Applies all missing migrations or none."""
    with begin_schema_change(engine, data) as connection:
        command.upgrade(create_alembic_config(connection), "head")


def describe_database(engine: Engine) -> str:
    """Returns the URL without its password or query options, which may contain a password."""
    return str(engine.url.set(query={}))


def create_database_error(engine: Engine, error: DBAPIError) -> SetupError:
    return SetupError(f"Cannot use the database {describe_database(engine)}: {error.orig}")


@contextmanager
def begin_schema_change(engine: Engine, data: Path) -> Iterator[Connection]:
    """Opens one transaction under a lock that excludes other migrating processes."""
    if engine.dialect.name == "sqlite" and engine.url.database:
        require_local_file_system(Path(engine.url.database))
    try:
        with (data / "migration.lock").open("w") as lock:
            # SQLite fails instead of waiting when two processes switch a new file to WAL.
            fcntl.flock(lock, fcntl.LOCK_EX)
            with engine.begin() as connection:
                begin_exclusive_transaction(connection)
                yield connection
    except DBAPIError as error:
        raise create_database_error(engine, error) from error
    except CommandError as error:
        raise SetupError(f"The database is from a newer kernelrank, so upgrade this one. {error}") from error
    finally:
        engine.dispose()  # no later user may get the connection whose foreign keys are off


def begin_exclusive_transaction(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        # Altering a table means copying and dropping it, and sqlite3 begins no transaction for DDL.
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        disable_timeouts(connection)
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({ADVISORY_LOCK})")
