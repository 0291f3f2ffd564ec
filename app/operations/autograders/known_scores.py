"""Whether a student's grade so far may replace the score that an autograder's platform has stored."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session, aliased

from app.features.grades.gradebook import build_eligibility_filter, find_final_snapshot, select_with_runs
from app.models.accounts import Role, User
from app.models.assignments import Assignment
from app.models.grading import Run, RunState
from app.models.submissions import Submission


def is_score_known(
    db: Session, assignment: Assignment, user_ids: Collection[int], points: float | None
) -> bool:
    """Return False if `points` only reflects a missing result or enrolment.

    `points` is None if none of `user_ids` has a grade. A pending submission does not affect points that
    earlier work has earned, unless it is itself earlier work that is being graded again. A run on a device
    other than `assignment.device` counts as pending.
    """
    if points is None:
        return not db.scalar(select(User.id).where(User.id.in_(user_ids), User.role == Role.STUDENT).limit(1))
    earlier_run = aliased(Run)
    had_result = (
        select(earlier_run.id).filter_by(submission_id=Run.submission_id, state=RunState.DONE).exists()
    )
    is_pending = (Run.state != RunState.DONE) | (Run.device != assignment.device)
    query = select_with_runs(had_result).where(
        build_eligibility_filter(assignment), Submission.user_id.in_(user_ids), is_pending
    )
    pending_had_result = db.scalars(query).all()
    if points == 0:
        return not pending_had_result
    return not any(pending_had_result) or find_final_snapshot(db, assignment) is not None
