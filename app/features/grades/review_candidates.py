"""Finding the submissions that may need staff review, without loading all the others."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, get_or_load_per_user
from app.features.grades.gradebook import build_author_filter, select_with_runs
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunState
from app.models.submissions import IS_UNACCEPTED_COPY, Submission


class ReviewCandidate(NamedTuple):
    run_id: int
    is_flagged: bool
    is_blocked: bool
    """Whether its retries are exhausted, it awaits review, it failed re-timing or it is an unaccepted copy.
    """


def get_review_candidates(db: Session, assignment: Assignment) -> dict[int, ReviewCandidate]:
    """Return the candidates by submission id, including those that do not count or are already decided."""
    is_blocked = (
        (Run.state == RunState.PARKED)
        | Submission.retiming_failure.is_not(None)
        | Submission.held.is_not(None)
        | IS_UNACCEPTED_COPY
    )

    def load_candidates(user_ids: UserIds) -> dict[int, dict[int, ReviewCandidate]]:
        query = select_with_runs(User.id, Submission.id, Run.id, Run.flagged, is_blocked).where(
            Submission.assignment_id == assignment.id, Run.flagged | is_blocked, build_author_filter(user_ids)
        )
        candidates: dict[int, dict[int, ReviewCandidate]] = defaultdict(dict)
        for user_id, submission_id, *fields in db.execute(query):
            candidates[user_id][submission_id] = ReviewCandidate(*fields)
        return dict(candidates)

    by_user = get_or_load_per_user(db, ("review candidates", assignment.id), load_candidates)
    return {
        submission_id: candidate
        for user_candidates in by_user.values()
        for submission_id, candidate in user_candidates.items()
    }
