"""Counts of runs and submissions for the metrics."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.models.grading import Priority, Run, RunState
from app.models.submissions import Submission


class QueueStatus(NamedTuple):
    run_count: int
    oldest_due_at: datetime


class Totals(NamedTuple):
    """The counts that scan whole tables, and so get slower with every term."""

    run_counts: dict[RunState, int]
    submission_count: int
    background_queues: dict[int, QueueStatus]


def count_queued_runs(db: Session, condition: ColumnElement[bool]) -> dict[int, QueueStatus]:
    """Return the status of the queued runs that match `condition`, by priority."""
    query = (
        select(Run.priority, func.count(), func.min(Run.due_at))
        .where(Run.state == RunState.QUEUED, condition)
        .group_by(Run.priority)
    )
    return {priority: QueueStatus(run_count, due_at) for priority, run_count, due_at in db.execute(query)}


def count_totals(db: Session) -> Totals:
    run_counts = dict(db.execute(select(Run.state, func.count()).group_by(Run.state)).all())
    submission_count = db.scalars(select(func.count(Submission.id))).one()
    return Totals(run_counts, submission_count, count_queued_runs(db, Run.priority == Priority.BACKGROUND))
