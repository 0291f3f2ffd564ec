"""The starter kit's argparse front end, bound to the server and assignment that it was downloaded from."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from cli.client.commands import Client, ExitCode
from cli.client.logins import find_token
from cli.client.screen import PlainScreen


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kernelrank.pyz")
    command_names = "login", "logout", "submit", "status", "leaderboard"
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {name: subparsers.add_parser(name) for name in command_names}
    for command in commands.values():
        command.add_argument("--json", action="store_true", help="print JSON")
    commands["submit"].add_argument("paths", nargs="*", type=Path, help="a folder, an archive, or the files")
    commands["submit"].add_argument("--check", action="store_true", help="test and time, but never rank")
    commands["submit"].add_argument("--no-wait", action="store_true", help="exit after the upload")
    commands["status"].add_argument(
        "id", nargs="?", type=int, help="the submission ID; by default, the latest"
    )
    commands["status"].add_argument("--wait", action="store_true", help="wait for the result")
    commands["leaderboard"].add_argument("--top", type=int, default=20, help="rows to list; 0 for all")
    return parser


def main(server: str, assignment: str) -> None:
    arguments = _build_parser().parse_args()

    def dispatch_command(client: Client) -> ExitCode:
        if arguments.command in ("login", "logout"):
            return client.log_in() if arguments.command == "login" else client.log_out()
        if arguments.command == "leaderboard":
            return client.show_leaderboard(arguments.top)
        if sys.stdin.isatty() and not arguments.json and not find_token(server):
            client.log_in()
        if arguments.command == "status":
            return client.show_status(arguments.id, arguments.wait)
        return client.submit_files(arguments.paths, arguments.check, not arguments.no_wait)

    sys.exit(Client(PlainScreen, server, assignment, arguments.json).run_command(dispatch_command))
