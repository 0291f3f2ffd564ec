"""The state of the queue and the workers, for an assignment's dashboard."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.features.submissions.authors import get_or_compute_per_author
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunState, Worker, build_state_filter
from app.models.submissions import Submission


class WorkerState(BaseModel):
    slot: str
    device: str
    alive: bool
    fault: str | None
    """The error that took the worker's device out of service, if any."""
    mismatch: str | None = None
    """How the worker's version of this assignment differs from the server's. If set, it claims no runs."""
    seen_at: datetime
    submission_id: int | None
    """The submission that the worker is grading, in any assignment."""
    stage: str | None


class Workload(BaseModel):
    queued: int
    running: int
    parked: int
    waiting_since: datetime | None
    served: bool
    """Whether a live worker has the assignment's ranking device and the server's version of the assignment.
    """
    workers: list[WorkerState]


class RunCount(NamedTuple):
    state: RunState
    run_count: int
    earliest_due_at: datetime


def _count_runs(db: Session, condition: ColumnElement[bool]) -> dict[int, list[RunCount]]:
    """Count the unfinished runs that match `condition`, by user id. Staff solutions have user id 0."""
    still_counts = (Submission.run_id == Run.id) & Submission.disqualified.is_(None)
    is_unfinished = build_state_filter(Run.state, *OPEN_RUN_STATES) | (
        build_state_filter(Run.state, RunState.PARKED) & still_counts
    )
    query = select(Submission.user_id, Run.state, func.count(), func.min(Run.due_at))
    query = query.join(Run, Run.submission_id == Submission.id).where(condition, is_unfinished)
    by_user = defaultdict(list)
    for user_id, *fields in db.execute(query.group_by(Submission.user_id, Run.state)):
        by_user[user_id or 0].append(RunCount._make(fields))
    return dict(by_user)


def build_workload(db: Session, assignment: Assignment) -> Workload:
    by_user = get_or_compute_per_author(db, ("workload", assignment.id), assignment, partial(_count_runs, db))
    run_counts = [count for user_counts in by_user.values() for count in user_counts]
    totals = {
        state: sum(count.run_count for count in run_counts if count.state is state)
        for state in (*OPEN_RUN_STATES, RunState.PARKED)
    }
    runs_by_worker = {run.worker: run for run in db.scalars(select(Run).filter_by(state=RunState.RUNNING))}
    workers = db.scalars(select(Worker).order_by(Worker.slot)).all()
    worker_states = [
        WorkerState(
            slot=worker.slot,
            device=worker.device,
            alive=worker.alive,
            fault=worker.fault,
            mismatch=worker.find_mismatch(assignment),
            seen_at=worker.seen_at,
            submission_id=run.submission_id if (run := runs_by_worker.get(worker.name)) else None,
            stage=run.stage if run else None,
        )
        for worker in workers
    ]
    return Workload(
        queued=totals[RunState.QUEUED],
        running=totals[RunState.RUNNING],
        parked=totals[RunState.PARKED],
        waiting_since=min(
            (count.earliest_due_at for count in run_counts if count.state is RunState.QUEUED), default=None
        ),
        served=any(worker.can_grade(assignment) for worker in workers),
        workers=worker_states,
    )
