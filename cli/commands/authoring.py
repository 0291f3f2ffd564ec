"""`kernelrank assignment`: create, check, add and remove assignments. Imports are lazy, for startup time."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import reference
from cli.bootstrap import get_database_name, open_transaction
from cli.options import Device
from reference.errors import SetupError

TEMPLATE = Path(reference.__file__).parent / "template"
RESTART_NOTICE = "This takes effect when the site and each worker next start, so restart them all."

commands = typer.Typer(help="Write, check and install your own assignments.", no_args_is_help=True)

# Typer derives the argument's public name from the parameter's, so the commands call it `folder`.
AssignmentDirectory = Annotated[
    Path, typer.Argument(help="The assignment's folder. Its name is used in URLs.")
]


@commands.command("new")
def create_assignment(folder: AssignmentDirectory) -> None:
    """Create a small working assignment to use as a template."""
    from app.features.assignments.catalogue import validate_slug

    validate_slug(folder.resolve())
    if folder.exists():
        raise SetupError(f"{folder} exists already. Name a new folder.")
    with explain_file_errors():
        shutil.copytree(TEMPLATE, folder, ignore=shutil.ignore_patterns("__pycache__"))
    typer.echo(f"Wrote {folder}, a matrix addition. Edit it, then run `kernelrank assignment check` on it.")


@commands.command("check")
def check_assignment(folder: AssignmentDirectory, device: Device = None) -> None:
    """Check that every solution passes and the starter fails. Exit status: 0 yes, 1 no, 2 not judged."""
    from cli.validation import check_solutions_and_starter, validate_assignment_directory

    with explain_file_errors():
        raise typer.Exit(
            0 if check_solutions_and_starter(validate_assignment_directory(folder), device) else 1
        )


@commands.command("add")
def add_assignment(
    folder: AssignmentDirectory,
    check: Annotated[bool, typer.Option(help="Judge its solutions and starter first.")] = True,
    device: Device = None,
) -> None:
    """Install an assignment, or a new version of it, in the service's database."""
    from app.db.audit_log import record_audit_entry
    from app.features.assignments.library import pack_assignment, unpack_assignment
    from app.models.assignments import StoredAssignment
    from cli.validation import check_solutions_and_starter, validate_assignment_directory
    from reference.installation import get_data_directory

    with explain_file_errors(), tempfile.TemporaryDirectory(dir=get_data_directory()) as temporary_directory:
        stored_version = pack_assignment(validate_assignment_directory(folder).folder)
        # Validate the unpacked copy, as workers get it, to catch references to files outside the directory.
        spec = validate_assignment_directory(unpack_assignment(stored_version, Path(temporary_directory)))
        if check and not check_solutions_and_starter(spec, device):
            typer.echo("Nothing was added.")
            raise typer.Exit(1)
        with open_transaction() as db:
            previous_version = db.get(StoredAssignment, spec.slug)
            if previous_version and previous_version.digest == stored_version.digest:
                typer.echo(f"This version of {spec.slug} has been added already.")
                return
            db.merge(stored_version)
            message = f"{'Replaced' if previous_version else 'Added'} {spec.slug}."
            record_audit_entry(db, None, "add assignment", message)
    typer.echo(f"{message} It is in {get_database_name(db)}.\n{RESTART_NOTICE}")
    typer.echo("If its tests have changed, earlier results will then need a regrade.")


@commands.command("remove")
def remove_assignment(
    slug: Annotated[str, typer.Argument(help="The name of an assignment that was added.")],
) -> None:
    """Take an added assignment off the site. Its submissions and grades return if it is added again."""
    from app.db.audit_log import record_audit_entry
    from app.models.assignments import StoredAssignment

    with open_transaction() as db:
        if (stored_version := db.get(StoredAssignment, slug)) is None:
            raise SetupError(f"No assignment called '{slug}' has been added to {get_database_name(db)}.")
        db.delete(stored_version)
        record_audit_entry(db, None, "remove assignment", f"Removed {slug}.")
    typer.echo(f"Removed {slug}. {RESTART_NOTICE}")


@contextmanager
def explain_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(str(error)) from error
