"""Submissions that could count, but have no result yet."""

from bisect import bisect_right
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, get_or_load_per_user
from app.features.grades.gradebook import (
    build_author_filter,
    build_eligibility_filter,
    load_extensions,
    select_with_runs,
)
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunState, build_state_filter
from app.models.submissions import Submission

MAX_DATETIME = datetime.max.replace(tzinfo=UTC)


class UnfinishedSubmissions(NamedTuple):
    """The submission times of one student's unfinished submissions, earliest first."""

    queued: list[datetime]
    retries_exhausted: list[datetime]


def _get_unfinished_submissions(db: Session, assignment: Assignment) -> dict[int, UnfinishedSubmissions]:
    def load_unfinished(user_ids: UserIds) -> dict[int, UnfinishedSubmissions]:
        query = select_with_runs(User.id, Submission.submitted_at, Run.state == RunState.PARKED)
        query = query.where(
            build_eligibility_filter(assignment),
            build_author_filter(user_ids),
            build_state_filter(Run.state, *OPEN_RUN_STATES, RunState.PARKED),
        )
        by_user: dict[int, UnfinishedSubmissions] = {}
        for user_id, submitted_at, retries_exhausted in db.execute(query.order_by(Submission.submitted_at)):
            unfinished = by_user.setdefault(user_id, UnfinishedSubmissions([], []))
            (unfinished.retries_exhausted if retries_exhausted else unfinished.queued).append(submitted_at)
        return by_user

    return get_or_load_per_user(db, ("unfinished", assignment.id), load_unfinished)


def has_unfinished_on_time_submissions(db: Session, assignment: Assignment) -> bool:
    """Return whether any on-time submission has no result yet."""
    deadline = assignment.deadline or MAX_DATETIME
    by_user = _get_unfinished_submissions(db, assignment)
    return any(times[0] <= deadline for unfinished in by_user.values() for times in unfinished if times)


def count_ungraded_submissions(db: Session, assignment: Assignment) -> int:
    """Count the queued or running submissions that were submitted on time or within an extension."""
    deadline, extensions = assignment.deadline or MAX_DATETIME, load_extensions(db, assignment)
    return sum(
        bisect_right(unfinished.queued, max(deadline, extensions.get(user_id, deadline)))
        for user_id, unfinished in _get_unfinished_submissions(db, assignment).items()
    )
