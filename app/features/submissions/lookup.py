"""Querying submissions. A student can access only their own."""

from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import func, select
from sqlalchemy.orm import Session, object_session

from app.core.errors import NotFoundError
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunState
from app.models.submissions import SourceFile, Submission

NEEDS_STAFF_REVIEW = Run.flagged | (Run.state == RunState.PARKED) | Submission.retiming_failure.is_not(None)
"""A condition on a submission joined to its run: staff should review it, and may retry it."""


class Viewer(Protocol):
    """A user or an autograder."""

    @property
    def is_staff(self) -> bool: ...

    def can_see(self, submission: Submission) -> bool: ...


def get_visible_submission(db: Session, viewer: Viewer, submission_id: int) -> Submission:
    submission = db.get(Submission, submission_id)
    if submission is None or not viewer.can_see(submission):
        raise NotFoundError(f"You have no submission {submission_id}.")
    return submission


def list_recent_submissions(
    db: Session,
    assignment: Assignment,
    author: User | None,
    *,
    limit: int,
    before: int | None = None,
    needs_review: bool = False,
) -> Sequence[Submission]:
    """Return the submissions of `author`, or of all users if it is None, newest first."""
    query = select(Submission).where(Submission.assignment_id == assignment.id)
    if author:
        query = query.where(Submission.user_id == author.id)
    if before is not None:
        query = query.where(Submission.id < before)
    if needs_review:
        query = query.join(Run, Run.id == Submission.run_id).where(NEEDS_STAFF_REVIEW)
    return db.scalars(query.order_by(Submission.id.desc()).limit(limit)).all()


def list_runs(db: Session, submission: Submission) -> Sequence[Run]:
    """Return the runs, oldest first. Those of an identical resubmission include the original's."""
    condition = Run.submission_id.in_((submission.id, submission.run.submission_id))
    return db.scalars(select(Run).where(condition).order_by(Run.id)).all()


def get_source_file(submission: Submission, name: str) -> SourceFile:
    for file in submission.files:
        if file.name == name:
            return file
    raise NotFoundError(f"Submission {submission.id} has no file '{name}'.")


def find_previous_submission_id(submission: Submission) -> int | None:
    """Return the id of the same author's previous submission to the same assignment."""
    db = object_session(submission)
    if db is None or submission.user_id is None:
        return None
    return db.scalar(
        select(func.max(Submission.id)).where(
            Submission.assignment_id == submission.assignment_id,
            Submission.user_id == submission.user_id,
            Submission.id < submission.id,
        )
    )
