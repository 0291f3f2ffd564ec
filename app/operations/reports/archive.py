"""The zip download of the source files of every submission that counts."""

import re
from collections.abc import Iterator, Mapping
from itertools import batched

from app.core.context import AppContext
from app.features.submissions.bulk import iter_sources
from app.operations.reports.sheet import Sheet
from app.operations.reports.zips import stream_zip

MAX_LABEL_BYTES = 80
SUBMISSIONS_PER_QUERY = 100
UNSAFE_CHARACTERS = re.compile(r"[^\w.-]+")


def sanitize_name(name: str) -> str:
    """Return `name` as one path component that is not hidden, not an option and not a path traversal."""
    return UNSAFE_CHARACTERS.sub("_", name).strip("._-") or "_"


def _build_directory_names(sheet: Sheet) -> dict[int, str]:
    """Return the directory in the zip of each counted submission, by submission id."""
    directories = {}
    for row in sheet.rows:
        if row.grade is None:
            continue
        label = sanitize_name(row.student.label.replace(".", "_")).encode()[:MAX_LABEL_BYTES]
        student_directory = f"{label.decode(errors='ignore')}-{row.student.id}"
        submission_ids = {"ranked": row.grade.submission_id, "late": row.grade.late_submission_id}
        for kind, submission_id in submission_ids.items():
            if submission_id is not None:
                directories[submission_id] = f"{student_directory}/{kind}-{submission_id}"
    return directories


def _read_source_files(site: AppContext, directories: Mapping[int, str]) -> Iterator[tuple[str, bytes]]:
    for submission_ids in batched(sorted(directories), SUBMISSIONS_PER_QUERY):
        # The session closes before the yield, so that a slow download holds no database connection.
        with site.open_session() as db:
            submissions = list(iter_sources(db, submission_ids))
        for submission_id, sources in submissions:
            for name, content in sources.items():
                yield f"{directories[submission_id]}/{sanitize_name(name)}", content


def stream_sources_zip(site: AppContext, sheet: Sheet) -> Iterator[bytes]:
    return stream_zip(_read_source_files(site, _build_directory_names(sheet)))
