"""The SQLite or PostgreSQL engine, and the base class and column types of all tables."""

import json
import sqlite3
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    DateTime,
    Dialect,
    Engine,
    Enum,
    MetaData,
    TypeDecorator,
    create_engine,
    event,
    literal,
)
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import DeclarativeBase

from app.core.lock_monitor import LockMonitor
from app.core.settings import Settings
from reference.errors import SetupError

MAX_ID = 2**31 - 1
TRANSIENT_DATABASE_ERRORS = (OperationalError, PoolTimeout)
"""The database is down, full or busy, or every connection is in use. A later retry may succeed."""
SATURATED_CONNECTION_COUNT = 15
"""`LockMonitor` starts when this many of the pool's 20 connections are in use."""
TIMEOUT_SQLSTATES = ("55P03", "57014", "25P03")
"""A lock timeout, a statement that timed out or was cancelled, and an idle transaction that timed out."""


def get_current_time() -> datetime:
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """A timezone-aware datetime. SQLite drops the offset, so only UTC is stored."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class PydanticJson(TypeDecorator[Any]):
    """A JSON column that pydantic serialises from, and validates as, `value_type`."""

    impl = JSON
    cache_ok = True

    def __init__(self, value_type: Any) -> None:
        super().__init__()
        self.value_type, self._adapter = value_type, TypeAdapter(value_type)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        datetime: UtcDateTime,
        StrEnum: Enum(
            StrEnum, native_enum=False, length=32, values_callable=lambda members: list(map(str, members))
        ),
    }


def build_literals(model: type[Base], values: Mapping[str, object]) -> list[ColumnElement[Any]]:
    """Return `values` as literals for INSERT ... SELECT, each typed like its column of `model`."""
    return [literal(value, getattr(model, name).type) for name, value in values.items()]


def build_database_url(settings: Settings, data_directory: Path) -> URL:
    if settings.database_url is None:
        path = data_directory / "kernelrank.sqlite3"
        if not path.exists():
            path.touch(mode=0o600)
        return URL.create("sqlite", database=str(path))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    # After an unescaped @, the rest of the password is parsed as the host, which error messages include.
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise SetupError(
        "KERNELRANK_DATABASE_URL must look like postgresql://user:password@host/name or "
        "sqlite:////path/file. Write any @ in the password as %40."
    )


def dump_strict_json(value: object) -> str:
    """Serialise `value` without NaN, which PostgreSQL rejects, or lone surrogates, which UTF-8 cannot encode.

    NaN becomes the string "NaN", which pydantic parses as the number. A surrogate becomes a question mark.
    """
    lenient_json = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return json.dumps(json.loads(lenient_json, parse_constant=str))


def create_database_engine(url: URL) -> Engine:
    """Statement parameters are hidden from error messages, because they contain digests and source files."""
    build_engine = partial(
        create_engine, url, hide_parameters=True, pool_size=10, json_serializer=dump_strict_json
    )
    if url.get_backend_name() != "sqlite":
        from app.core.postgresql import DEFAULT_CONNECT_OPTIONS, configure_postgresql, convert_idle_timeout

        options = {name: value for name, value in DEFAULT_CONNECT_OPTIONS.items() if name not in url.query}
        engine = build_engine(pool_pre_ping=True, connect_args=options)
        event.listen(engine, "connect", configure_postgresql)
        event.listen(engine, "handle_error", convert_idle_timeout)
        LockMonitor(build_engine(connect_args=options), SATURATED_CONNECTION_COUNT).attach(engine)
        return engine
    engine = build_engine(connect_args={"timeout": 30})
    event.listen(engine, "connect", configure_sqlite)
    return engine


def disable_timeouts(connection: Connection) -> None:
    """Disable timeouts in the current transaction, for a migration, backup or restore of any duration."""
    if connection.dialect.name == "postgresql":
        from app.core.postgresql import TIMEOUTS_MS

        for name in TIMEOUTS_MS:
            connection.exec_driver_sql(f"SET LOCAL {name} = 0")


def is_database_busy(error: Exception) -> bool:
    """Return whether `error` is a timeout of a reachable database."""
    driver_error = getattr(error, "orig", None)
    return (
        isinstance(error, PoolTimeout)
        or getattr(driver_error, "sqlstate", None) in TIMEOUT_SQLSTATES
        or getattr(driver_error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
    )


def configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
