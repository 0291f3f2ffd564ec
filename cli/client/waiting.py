"""Waiting for a submission's result, and reconnecting after a dropped connection or a server restart."""

from __future__ import annotations

import time
from collections.abc import Iterator

from cli.client.connection import Connection, Json, ServerUnavailableError
from cli.client.reports import format_status
from cli.client.screen import open_progress_line, print_notice

RECONNECT_TIMEOUT_S = 600
INITIAL_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 10


def _stream_reports(connection: Connection, path: str) -> Iterator[Json]:
    # Start with a plain GET, which returns the result even through a proxy that buffers event streams.
    yield connection.get_json(path)
    yield from connection.stream_events(f"{path}/events")


def _follow_submission(connection: Connection, submission_id: int) -> Json:
    retry_delay_s, disconnected_at = INITIAL_RETRY_DELAY_S, None
    with open_progress_line() as progress:
        while True:
            try:
                for report in _stream_reports(connection, f"/submissions/{submission_id}"):
                    if report["status"] == "done" or report["parked"]:
                        return report
                    progress.show_status(format_status(report))
                    disconnected_at = None
            except ServerUnavailableError as error:
                disconnected_at = disconnected_at or time.monotonic()
                if time.monotonic() - disconnected_at >= RECONNECT_TIMEOUT_S:
                    raise ServerUnavailableError(f"{error} {_format_resume_hint(submission_id)}") from None
            progress.show_status("The connection dropped. Your submission is safe; reconnecting")
            time.sleep(retry_delay_s)
            retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)


def _format_resume_hint(submission_id: int) -> str:
    return f"Submission {submission_id} will still be graded; `status --wait` resumes waiting."


def wait_for_result(connection: Connection, submission_id: int) -> Json:
    try:
        return _follow_submission(connection, submission_id)
    except KeyboardInterrupt:
        print_notice(f"Stopped waiting. {_format_resume_hint(submission_id)}")
        raise
