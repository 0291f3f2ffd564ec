"""The client commands. The Typer and argparse front ends only parse arguments and choose a `Screen`."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from urllib.parse import urlsplit

from cli.client import logins, reports
from cli.client.connection import ClientError, Connection, Json, ServerUnavailableError, build_assignment_path
from cli.client.screen import Screen, print_notice
from cli.client.sources import choose_assignment, fetch_required_files, read_files
from cli.client.waiting import wait_for_result

RECENT_SUBMISSION_COUNT = 5


class ExitCode(IntEnum):
    OK = 0
    NOT_CORRECT = 1
    NOT_JUDGED = 2
    NOT_RANKED = 3
    UNFINISHED = 4
    INTERRUPTED = 130


def get_exit_status(report: Json) -> tuple[ExitCode, str]:
    """Return the exit code for a submission's `report`, and a message that explains a non-zero code."""
    if report["parked"]:
        return ExitCode.NOT_JUDGED, "Grading failed because of a server error. Staff can retry it."
    if not report["result"]:
        return ExitCode.UNFINISHED, "No result yet. `status --wait` waits for it."
    if report["result"]["verdict"] != "correct":
        return ExitCode.NOT_CORRECT, f"Not correct: {report['result']['verdict'].replace('_', ' ')}."
    if report["not_ranked"] and not report["check"]:
        extension_notice = " Your extension covers it." if report.get("within_extension") else ""
        return ExitCode.NOT_RANKED, f"Not ranked. {report['not_ranked']}{extension_notice}"
    return ExitCode.OK, ""


class Client:
    def __init__(
        self, create_screen: Callable[[], Screen], server: str | None, assignment: str | None, as_json: bool
    ) -> None:
        """`create_screen` is called only when there is a report to show, because importing Rich is slow."""
        self.create_screen, self.server, self.assignment, self.as_json = (
            create_screen,
            server,
            assignment,
            as_json,
        )

    def run_command(self, command: Callable[[Client], int]) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # a pipe on Windows is not UTF-8
        try:
            return command(self)
        except ClientError as error:
            self._print_json({"error": {"code": error.code, "message": str(error)}})
            print_notice(f"kernelrank: {error}")
            return ExitCode.NOT_JUDGED
        except KeyboardInterrupt:
            return ExitCode.INTERRUPTED

    def log_in(self) -> ExitCode:
        server = logins.resolve_server_url(self.server)
        url_parts = urlsplit(server)
        if url_parts.scheme == "http" and url_parts.hostname not in ("localhost", "127.0.0.1", "::1"):
            print_notice(f"Warning: {server} is not https, so others on the network could read your token.")
        token = logins.prompt_for_token(server)
        user = Connection(server, token).get_json("/me")
        login_details = {"server": server, "alias": user["alias"], "role": user["role"]}
        logins.save_token(server, token)
        print_notice(f"Logged in to {server} as {login_details['alias']} ({login_details['role']}).")
        self._print_json(login_details)
        return ExitCode.OK

    def log_out(self) -> ExitCode:
        server = logins.resolve_server_url(self.server)
        logins.save_token(server, None)
        print_notice(
            f"Removed the saved token for {server}. It is valid until you revoke it at {server}/account."
        )
        self._print_json({"server": server})
        return ExitCode.OK

    def submit_files(self, paths: list[Path], check: bool, wait: bool) -> ExitCode:
        connection, paths = logins.create_connection(self.server), paths or [Path()]
        slug = choose_assignment(connection, self.assignment, paths)
        files = read_files(paths, fetch_required_files(connection, slug))
        try:
            receipt = connection.upload_files(
                f"{build_assignment_path(slug)}/submissions",
                [(name, source.content) for name, source in files.items()],
                {"check": "true"} if check else {},
            )
        except ServerUnavailableError as error:
            raise ServerUnavailableError(
                f"{error} The files may not have arrived: check with `status`."
            ) from None
        kind = "check" if check else "late submission" if receipt["late"] else "submission"
        sent_paths = " and ".join(source.path for source in files.values())
        print_notice(f"Sent {sent_paths} to {slug} as {kind} {receipt['id']}.")
        if not wait:
            self._print_json(receipt)
            return ExitCode.OK
        return self._report_submission(wait_for_result(connection, receipt["id"]), [])

    def show_status(self, submission_id: int | None, wait: bool) -> ExitCode:
        connection, recent_submissions = logins.create_connection(self.server), []
        if submission_id is None:
            slug = choose_assignment(connection, self.assignment, [Path()])
            path = f"{build_assignment_path(slug)}/submissions?limit={RECENT_SUBMISSION_COUNT}"
            recent_submissions = connection.get_json(path)["items"]
            if not recent_submissions:
                raise ClientError(f"You have submitted nothing to {slug} yet.", "not_found")
            submission_id = recent_submissions[0]["id"]
        report = (
            wait_for_result(connection, submission_id)
            if wait
            else connection.get_json(f"/submissions/{submission_id}")
        )
        return self._report_submission(report, recent_submissions[1:])

    def show_leaderboard(self, top: int) -> ExitCode:
        anonymous_connection = Connection(logins.resolve_server_url(self.server))
        slug = choose_assignment(anonymous_connection, self.assignment, [Path()])
        leaderboard = anonymous_connection.get_json(f"{build_assignment_path(slug)}/leaderboard")
        self._print_json(leaderboard)
        if not self.as_json:
            alias = None
            with suppress(ClientError):  # a login is optional: it only marks the user's row
                alias = logins.create_connection(self.server).get_json("/me")["alias"]
            reports.show_leaderboard(self.create_screen(), slug, leaderboard, alias, top)
        return ExitCode.OK

    def _print_json(self, payload: Json) -> None:
        if self.as_json:
            print(json.dumps(payload, indent=2))

    def _report_submission(self, report: Json, earlier_submissions: list[Json]) -> ExitCode:
        self._print_json(report)
        if not self.as_json:
            screen = self.create_screen()
            reports.show_submission(screen, report)
            if earlier_submissions:
                screen.print_line("\nEarlier", "bold")
                reports.show_history(screen, earlier_submissions)
        exit_code, reason = get_exit_status(report)
        if reason:
            print_notice(reason)
        return exit_code
