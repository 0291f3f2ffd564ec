"""The entry point of the `kernelrank` command."""

import platform
import sys

import typer

from cli.client.screen import print_notice
from cli.commands import authoring, client, demo, grade, ops, service, setup
from reference.errors import SetupError

commands = typer.Typer(
    help="Grading and leaderboards for GPU courses.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (client, grade, service, demo, ops, setup):
    commands.add_typer(group.commands)
commands.add_typer(authoring.commands, name="assignment")


@commands.callback()
def require_linux(context: typer.Context) -> None:
    portable_commands = [command.name for command in client.commands.registered_commands if command.name]
    if context.invoked_subcommand not in portable_commands and platform.system() != "Linux":
        raise SetupError(
            f"`{context.invoked_subcommand}` needs Linux, as the judge and the service do. "
            f"These work here: {', '.join(portable_commands)}. "
            "`submit --check` tests your code on the course's site."
        )


def main() -> None:
    try:
        commands()
    except SetupError as error:
        print_notice(f"kernelrank: {error}")
        sys.exit(2)
