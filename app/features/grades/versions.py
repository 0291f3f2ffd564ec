"""The server's version of an assignment, and the results that an earlier version produced."""

from sqlalchemy import ColumnElement, false, func
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, get_or_load_per_user
from app.features.grades.gradebook import build_author_filter, select_with_runs
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.submissions import Purpose, Submission
from reference.directories import compute_version
from reference.spec import Spec


def publish_version(assignment: Assignment, spec: Spec) -> None:
    """Store the version of `spec` on `assignment`. Workers with another version claim none of its runs."""
    assignment.tests_version, assignment.judging_version = compute_version(spec)


def build_outdated_filter(assignment: Assignment) -> ColumnElement[bool]:
    """Match the runs whose result comes from an earlier version of the tests."""
    if assignment.tests_version is None:
        return false()
    return Run.tests_version.is_not(None) & (Run.tests_version != assignment.tests_version)


def count_outdated_submissions(db: Session, assignment: Assignment) -> int:
    def load_counts(user_ids: UserIds) -> dict[int, int]:
        conditions = (Submission.assignment_id == assignment.id, Submission.purpose == Purpose.GRADE)
        query = select_with_runs(User.id, func.count()).where(
            *conditions, build_outdated_filter(assignment), build_author_filter(user_ids)
        )
        return dict(db.execute(query.group_by(User.id)).all())

    return sum(
        get_or_load_per_user(db, ("outdated", assignment.id), load_counts, assignment.tests_version).values()
    )
