"""PostgreSQL connection settings. This is a separate module so that SQLite does not import psycopg."""

from typing import Any

from psycopg import Connection
from psycopg.abc import Buffer
from psycopg.errors import IdleInTransactionSessionTimeout
from psycopg.types.string import StrDumperUnknown
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError

KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
TCP_USER_TIMEOUT_MS = 25_000
# Without these options, an unreachable server blocks its clients for many minutes.
DEFAULT_CONNECT_OPTIONS = {
    "application_name": "kernelrank",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "tcp_user_timeout": TCP_USER_TIMEOUT_MS,
    **KEEPALIVES,
}
# Without these settings, the server keeps the locks of an unreachable worker for two hours.
SERVER_TCP_SETTINGS = {"user_timeout": TCP_USER_TIMEOUT_MS, **KEEPALIVES}
TIMEOUTS_MS = {
    "lock_timeout": 10_000,
    "statement_timeout": 60_000,
    "idle_in_transaction_session_timeout": 60_000,
}
# A value that the operator set in the URL, or for the role, database or server, has another source.
SET_UNLESS_CONFIGURED = (
    "SELECT set_config(name, %s, false) FROM pg_settings WHERE name = %s AND source = 'default'"
)


class NulReplacingDumper(StrDumperUnknown):
    """PostgreSQL's text cannot store NUL, which form fields and program output may contain."""

    def dump(self, obj: str) -> Buffer | None:
        return super().dump(obj.replace("\0", "\N{REPLACEMENT CHARACTER}") if "\0" in obj else obj)


def configure_postgresql(connection: Connection[Any], _record: object) -> None:
    connection.adapters.register_dumper(str, NulReplacingDumper)
    connection.execute("; ".join(f"SET tcp_{name} = {value}" for name, value in SERVER_TCP_SETTINGS.items()))
    for name, timeout_ms in TIMEOUTS_MS.items():
        connection.execute(SET_UNLESS_CONFIGURED, [str(timeout_ms), name])
    connection.commit()  # A rollback would undo the settings.


def convert_idle_timeout(context: ExceptionContext) -> OperationalError | None:
    """psycopg classifies this timeout as an internal error, but callers must retry it like any outage."""
    if isinstance(error := context.original_exception, IdleInTransactionSessionTimeout):
        return OperationalError(context.statement, None, error, connection_invalidated=context.is_disconnect)
    return None
