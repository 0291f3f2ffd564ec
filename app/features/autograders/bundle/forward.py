"""Forwards a Gradescope submission to kernelrank, and writes results.json.

This runs in Gradescope's container, from /autograder, on the standard library of Python 3.8 or later.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import sys
import time
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

REQUEST_TIMEOUT_S = 30
MAX_POLL_WAIT_S = 20
MAX_RETRY_DELAY_S = 30
MAX_LISTED_FILES = 200
SYMLINK_MEDIA_TYPE = "inode/symlink"
RESULTS_PATH = Path("results", "results.json")
RERUN_MESSAGE = "The score is not known, so none was written. A rerun keeps the original submission time."


class RequestRejectedError(Exception):
    """The service rejected the request, and a retry would be rejected too."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.is_submission_error = status not in (401, 403, 404)


class ServiceUnreachableError(Exception):
    """The service did not respond before the timeout."""


class NoRedirectHandler(HTTPRedirectHandler):
    """Disables redirects, because urllib would send the token to the new URL."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class ServiceClient:
    def __init__(self, config: dict[str, Any]) -> None:
        self.url, self.token = config["url"], config["token"]
        self.deadline: float = time.monotonic() + config["patience_s"]

    @property
    def remaining_s(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def send_request(self, path: str, body: bytes | None = None, media_type: str = "application/json") -> Any:
        """Send a request and return the JSON response. Try at least once, and retry until `deadline`."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        request = Request(f"{self.url}/api/v1{path}", body, headers)
        delay_s = 0.5
        while True:
            try:
                with build_opener(NoRedirectHandler).open(
                    request, timeout=min(REQUEST_TIMEOUT_S, self.remaining_s + 10)
                ) as response:
                    return json.load(response)
            except (OSError, HTTPException, ValueError) as error:
                if (
                    isinstance(error, HTTPError)
                    and is_permanent_error(error)
                    and (message := read_error_message(error))
                ):
                    raise RequestRejectedError(error.code, message) from error
                print(f"{path}: {error}", flush=True)
                if not self.remaining_s:
                    raise ServiceUnreachableError from error
            time.sleep(min(delay_s, self.remaining_s))
            delay_s = min(2 * delay_s, MAX_RETRY_DELAY_S)


def is_permanent_error(error: HTTPError) -> bool:
    return error.code < 500 and error.code != 408


def read_error_message(error: HTTPError) -> str | None:
    """Return the service's error message, or None if the response came from a proxy."""
    try:
        return str(json.load(error)["error"]["message"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return None


def read_upload_parts(directory: Path, layout: dict[str, Any]) -> list[tuple[str, str, bytes]]:
    """Return the path, media type and content of the files to upload, using the patterns in `layout`.

    Irrelevant files are sent empty, so that the service's error message can list what was uploaded.
    """

    def filter_paths(pattern_name: str, paths: list[Path]) -> list[Path]:
        return [
            path for path in paths if re.search(layout["patterns"][pattern_name], str(path), re.IGNORECASE)
        ]

    def read_part(path: Path, size: int) -> tuple[str, str, bytes]:
        if path.is_symlink():  # it could point to the token, which a compiler error would then quote
            return str(path), SYMLINK_MEDIA_TYPE, os.readlink(bytes(path))
        with path.open("rb") as file:
            return str(path), "application/octet-stream", file.read(size)

    all_paths = [Path(parent, name) for parent, _, names in os.walk(directory) for name in names]
    relevant_paths = {path for path in all_paths if path.is_symlink() or path.is_file()} - set(
        filter_paths("litter", all_paths)
    )
    paths = sorted(relevant_paths, key=lambda path: (len(path.parts), path))
    sources, limit_bytes = filter_paths("source", paths), layout["upload_mb"] * 2**20
    sizes = dict.fromkeys(sources, layout["file_kb"] * 1024 + 1)
    sizes = sizes or dict.fromkeys(filter_paths("archive", paths), limit_bytes)
    # The service would close the connection on a larger body before its error could be read.
    if sum(min(path.lstat().st_size, size) for path, size in sizes.items()) > limit_bytes - 2**18:
        raise RequestRejectedError(
            413, f"It is over the limit of {layout['upload_mb']} MB. Send only the source files."
        )
    return [
        read_part(path, size)
        for path, size in {**dict.fromkeys(paths[:MAX_LISTED_FILES], 0), **sizes}.items()
    ]


def parse_timestamp(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def get_later_date(own_date: str | None, class_date: str | None) -> str | None:
    """Return `own_date` if it is later than `class_date`, or if the class has no such date."""
    return (
        own_date
        if own_date and (not class_date or parse_timestamp(own_date) > parse_timestamp(class_date))
        else None
    )


def extract_members(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the authors. A due date or late due date is included only if it is later than the class's."""
    class_dates = metadata.get("assignment") or {}
    class_due_at = class_dates.get("due_date")
    class_closes_at = class_dates.get("late_due_date") or class_due_at
    members = []
    for user in metadata.get("users") or []:
        own_dates = user.get("assignment") or {}
        members.append(
            {
                "email": user.get("email"),
                "student_id": user.get("sid"),
                "name": user.get("name"),
                "due_at": get_later_date(own_dates.get("due_date"), class_due_at),
                "closes_at": get_later_date(own_dates.get("late_due_date"), class_closes_at),
            }
        )
    return members


def encode_multipart(fields: dict[str, str], files: list[tuple[str, str, bytes]]) -> tuple[bytes, str]:
    boundary = secrets.token_hex(24)
    parts = [(f'name="{name}"', value.encode()) for name, value in fields.items()]
    for path, media_type, content in files:
        name = re.sub(r'["\r\n]', "?", path.replace("\\", "/").encode(errors="replace").decode())[-1000:]
        parts.append((f'name="files"; filename="{name}"\r\nContent-Type: {media_type}', content))
    body = b"".join(
        f"--{boundary}\r\nContent-Disposition: form-data; {headers}\r\n\r\n".encode() + content + b"\r\n"
        for headers, content in parts
    )
    return body + f"--{boundary}--\r\n".encode(), f"multipart/form-data; boundary={boundary}"


def write_results(results: dict[str, Any]) -> None:
    temporary_path = RESULTS_PATH.with_name("draft.json")
    temporary_path.parent.mkdir(exist_ok=True)
    temporary_path.write_text(json.dumps(results), encoding="utf-8")
    temporary_path.replace(RESULTS_PATH)


def upload_submission(service: ServiceClient, assignment_path: str, metadata: dict[str, Any]) -> int:
    """Upload the submission to the assignment at `assignment_path`, and return its id."""
    fields = {"check": "true"}  # staff's "Test Autograder" may have no users
    if members := extract_members(metadata):
        fields = {
            "members": json.dumps(members),
            "submitted_at": metadata["created_at"],
            "external_id": f"gradescope-{metadata['id']}",
        }
    upload = encode_multipart(
        fields, read_upload_parts(Path("submission"), service.send_request(f"{assignment_path}/layout"))
    )
    return int(service.send_request(f"{assignment_path}/submissions", *upload)["id"])


def wait_for_results(service: ServiceClient, submission_id: int) -> dict[str, Any]:
    path = f"/submissions/{submission_id}"
    while service.remaining_s:
        report = service.send_request(f"{path}?wait={min(MAX_POLL_WAIT_S, service.remaining_s):.1f}")
        if report["status"] == "done" or report["parked"]:
            break
        time.sleep(0.1)
    return dict(service.send_request(f"{path}/gradescope?unfinished=true"))


def fetch_results(service: ServiceClient, slug: str, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the results of the submission or, if its files are refused, the grade so far and the cause."""
    assignment_path = f"/assignments/{slug}"
    try:
        submission_id = upload_submission(service, assignment_path, metadata)
    except RequestRejectedError as error:
        if not error.is_submission_error:
            raise
        message = f"This submission was not accepted. {error}"
    else:
        print(f"The submission arrived: {service.url}/submissions/{submission_id}", flush=True)
        return wait_for_results(service, submission_id)
    print(message, flush=True)
    if not (members := extract_members(metadata)):  # a staff test has no student to grade
        return {"score": 0, "output": message, "output_format": "text", "extra_data": {"score_known": True}}
    standing = service.send_request(
        f"{assignment_path}/gradescope/standing", json.dumps({"members": members}).encode()
    )
    return {**standing, "output": f"{message}\n\n{standing['output']}"}


def main() -> int:
    """Write results.json only with a score that the service has just given as known. Return the exit status.

    Gradescope's format requires a score, and the metadata lacks the one that a rerun replaces. Without the
    file, Gradescope reports a failure of the autograder, and shows standard output to staff.
    """
    config = json.loads(Path("source", "config.json").read_bytes())
    metadata = json.loads(Path("submission_metadata.json").read_bytes())
    RESULTS_PATH.unlink(missing_ok=True)
    try:
        results = fetch_results(ServiceClient(config), config["assignment"], metadata)
    except RequestRejectedError as error:
        cause = f"The grading service refused this autograder's request. {error}"
    except ServiceUnreachableError:
        cause = "The grading service could not be reached before the timeout."
    else:
        if results["extra_data"]["score_known"]:
            write_results(results)
            return 0
        cause = results["output"]
    print(f"{cause}\n\n{RERUN_MESSAGE}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
