"""Reading the files of many submissions."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.models.submissions import SourceFile
from reference.sources import Sources

SUBMISSIONS_PER_QUERY = 500
FILES_IN_MEMORY = 20


def iter_sources(db: Session, submission_ids: Iterable[int]) -> Iterator[tuple[int, Sources]]:
    """Yield each submission's id and files, in ascending order of id."""
    sorted_ids = sorted(submission_ids)
    query = select(SourceFile.submission_id, SourceFile.name, SourceFile.content)
    query = query.order_by(SourceFile.submission_id, SourceFile.name).execution_options(
        yield_per=FILES_IN_MEMORY
    )
    for start in range(0, len(sorted_ids), SUBMISSIONS_PER_QUERY):
        condition = SourceFile.submission_id.in_(sorted_ids[start : start + SUBMISSIONS_PER_QUERY])
        for submission_id, files in groupby(db.execute(query.where(condition)), key=lambda file: file[0]):
            yield submission_id, {name: content for _, name, content in files}
