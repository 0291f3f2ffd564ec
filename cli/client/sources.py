"""Selecting the assignment to submit to and the files to upload."""

from __future__ import annotations

from pathlib import Path

from cli.client.connection import ClientError, Connection, build_assignment_path
from reference.uploads.entries import InvalidSubmissionError, list_entries
from reference.uploads.names import RequiredFiles
from reference.uploads.selection import Source, SourceSelector


def fetch_required_files(connection: Connection, slug: str) -> RequiredFiles:
    layout = connection.get_json(f"{build_assignment_path(slug)}/layout")
    return RequiredFiles(layout["files"], layout["file_kb"])


def choose_assignment(connection: Connection, requested_slug: str | None, paths: list[Path]) -> str:
    """Return `requested_slug`, or the only open assignment, or the only one whose files are in `paths`."""
    if requested_slug:
        return requested_slug
    slugs: list[str] = [item["slug"] for item in connection.get_json("/assignments")["items"]]

    def has_required_files(slug: str) -> bool:
        required_files = fetch_required_files(connection, slug)
        try:
            return len(SourceSelector(required_files, list_entries(paths)).versions) == len(
                required_files.names
            )
        except InvalidSubmissionError:
            return False

    matching_slugs = slugs if len(slugs) == 1 else [slug for slug in slugs if has_required_files(slug)]
    if len(matching_slugs) != 1:
        raise ClientError(f"Choose an assignment with --assignment. Open now: {', '.join(slugs) or 'none'}.")
    return matching_slugs[0]


def read_files(paths: list[Path], required_files: RequiredFiles) -> dict[str, Source]:
    """Select the files in `paths` by the server's rules, so that no other file is uploaded."""
    try:
        return SourceSelector(required_files, list_entries(paths)).select_sources()
    except InvalidSubmissionError as error:
        raise ClientError(str(error), "invalid") from None
