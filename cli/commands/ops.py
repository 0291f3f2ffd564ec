"""`kernelrank backup` and `kernelrank restore`. Imports are lazy, for startup time."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from reference.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Engine

STANDARD_STREAM = Path("-")

commands = typer.Typer()


@commands.command("backup")
def create_backup(
    file: Annotated[Path, typer.Argument(help="A new file, or - for standard output.")],
) -> None:
    """Copy the whole course to one private file. The service may keep running."""
    from migrations.backup import back_up

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary file is deleted
    with connect_without_migrating("back up") as (engine, _), create_private_file(file) as output:
        row_counts = back_up(engine, output)
    typer.echo(
        f"Backed up {format_row_counts(row_counts)}. The backup holds grades and secrets: keep it private.",
        err=True,
    )


@commands.command("restore")
def restore_backup(file: Annotated[Path, typer.Argument(help="A backup, or - for standard input.")]) -> None:
    """Fill an empty SQLite or PostgreSQL database from a backup of either."""
    from migrations import backup
    from migrations.apply import describe_database

    with (
        connect_without_migrating("restore") as (engine, data_directory),
        nullcontext(require_non_terminal(sys.stdin.buffer))
        if file == STANDARD_STREAM
        else file.open("rb") as source,
    ):
        row_counts = backup.restore(engine, data_directory, source)
    typer.echo(f"Restored {format_row_counts(row_counts)} into {describe_database(engine)}.")


def format_row_counts(row_counts: dict[str, int]) -> str:
    detail = f"accounts: {row_counts['users']:,}, submissions: {row_counts['submissions']:,}"
    return f"{sum(row_counts.values()):,} rows ({detail})"


@contextmanager
def connect_without_migrating(action: str) -> Iterator[tuple["Engine", Path]]:
    """Yield the engine and the data directory. A backup taken before an upgrade must not migrate."""
    from app.core.database import build_database_url, create_database_engine
    from app.core.settings import load_settings
    from reference.installation import get_data_directory

    data_directory = get_data_directory()
    try:
        yield create_database_engine(build_database_url(load_settings(), data_directory)), data_directory
    except OSError as error:
        raise SetupError(f"Cannot {action}: {error}.") from error


def require_non_terminal(stream: IO[bytes]) -> IO[bytes]:
    if stream.isatty():
        raise SetupError(
            "A backup cannot be read from or written to a terminal. Name a file, or redirect this command."
        )
    return stream


@contextmanager
def create_private_file(file: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file with mode 600, and rename it to `file` once it is complete and synced."""
    if file == STANDARD_STREAM:
        yield require_non_terminal(sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    if os.path.lexists(file):
        raise SetupError(f"{file} exists already. Name a new file.")
    if not file.parent.is_dir():
        raise SetupError(f"There is no directory {file.parent}.")
    descriptor, temporary_path = tempfile.mkstemp(dir=file.parent, prefix=".kernelrank-", suffix=".partial")
    try:
        with os.fdopen(descriptor, "wb") as output:
            yield output
            output.flush()
            os.fsync(descriptor)
        Path(temporary_path).rename(file)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
