"""The commands that students run on their own machines, against a course's site."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cli.options import AsJson

if TYPE_CHECKING:
    from cli.client.commands import Client
    from cli.client.screen import Screen

commands = typer.Typer()

SITE_HELP = "The URL of the course's site; by default, that of the latest login."
ServerArgument = Annotated[str | None, typer.Argument(envvar="KERNELRANK_SERVER", help=SITE_HELP)]
ServerOption = Annotated[str | None, typer.Option(envvar="KERNELRANK_SERVER", help=SITE_HELP)]
AssignmentOption = Annotated[
    str | None, typer.Option(help="Needed only if the files do not identify the assignment.")
]


def _create_screen() -> "Screen":
    from cli.report import RichScreen

    return RichScreen()


def _run_client_command(
    command: Callable[["Client"], int], server: str | None, assignment: str | None, as_json: bool
) -> None:
    from cli.client.commands import Client

    raise typer.Exit(Client(_create_screen, server, assignment, as_json).run_command(command))


@commands.command("login")
def log_in(address: ServerArgument = None, as_json: AsJson = False) -> None:
    """Save your API token for a site. It is read from a prompt, or from standard input."""
    _run_client_command(lambda client: client.log_in(), address, None, as_json)


@commands.command("logout")
def log_out(address: ServerArgument = None, as_json: AsJson = False) -> None:
    """Remove the saved token for a site."""
    _run_client_command(lambda client: client.log_out(), address, None, as_json)


@commands.command("submit")
def submit_files(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="A folder, an archive or the files; by default, the current folder."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Test and time, but never rank or grade.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait for the result.")] = True,
    assignment: AssignmentOption = None,
    server: ServerOption = None,
    as_json: AsJson = False,
) -> None:
    """Submit your files and show the result. Exit status: 1 not correct, 2 not judged, 3 not ranked."""
    _run_client_command(
        lambda client: client.submit_files(paths or [], check, wait), server, assignment, as_json
    )


@commands.command("status")
def show_status(
    submission: Annotated[
        int | None, typer.Argument(min=0, help="The submission ID; by default, the latest.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the result.")] = False,
    assignment: AssignmentOption = None,
    server: ServerOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a submission. Exit status: as for submit, and 4 while there is no result."""
    _run_client_command(lambda client: client.show_status(submission, wait), server, assignment, as_json)


@commands.command("leaderboard")
def show_leaderboard(
    top: Annotated[int, typer.Option(min=0, help="Rows to list besides yours; 0 for all.")] = 20,
    assignment: AssignmentOption = None,
    server: ServerOption = None,
    as_json: AsJson = False,
) -> None:
    """Show the leaderboard."""
    _run_client_command(lambda client: client.show_leaderboard(top), server, assignment, as_json)
