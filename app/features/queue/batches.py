"""Batches of runs, which regrades and re-timings both use. An assignment has at most one open batch."""

from pydantic import BaseModel
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.db import job_handlers
from app.features.queue.runs import cancel_next_runs, get_first_open_run_id
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunState
from app.models.jobs import Job
from app.models.review import Batch, BatchState


class Progress(BaseModel):
    done: int
    waiting: int
    parked: int


def find_open_batch(db: Session, assignment: Assignment) -> Batch | None:
    return db.scalar(select(Batch).filter_by(assignment_id=assignment.id, state=BatchState.OPEN))


def get_batch_progress(db: Session, batch: Batch) -> Progress:
    rows = db.execute(select(Run.state, func.count()).filter_by(batch_id=batch.id).group_by(Run.state))
    counts = dict(rows.all())
    return Progress(
        done=counts.get(RunState.DONE, 0),
        waiting=sum(counts.get(state, 0) for state in OPEN_RUN_STATES),
        parked=counts.get(RunState.PARKED, 0),
    )


def has_open_runs(db: Session, batch: Batch) -> bool:
    open_run_ids = select(Run.id).where(Run.batch_id == batch.id, Run.state.in_(OPEN_RUN_STATES))
    return bool(db.scalar(open_run_ids.limit(1)))


def discard_open_batch(db: Session, assignment: Assignment) -> int | None:
    """Return the ID of the discarded batch, or None if none was open. The caller must cancel its runs."""
    if batch := find_open_batch(db, assignment):
        batch.state = BatchState.DISCARDED
    return batch.id if batch else None


class CancelRuns(job_handlers.JobHandler):
    """Cancels the open runs of a discarded batch."""

    kind = "cancel runs"
    title = "Removing the runs from the queue"

    batch_id: int

    def estimate_row_count(self, db: Session, job: Job) -> int:
        return get_batch_progress(db, db.get_one(Batch, self.batch_id)).waiting

    def run_step(self, db: Session, job: Job) -> str | None:
        first_id = job.cursor or get_first_open_run_id(db, Run.batch_id == self.batch_id)
        in_batch = Run.batch_id + 0 == self.batch_id  # Adding 0 makes the planner use the primary key.
        job.cursor = cancel_next_runs(db, in_batch, first_id, job_handlers.ROWS_PER_STEP)
        job.done += job_handlers.ROWS_PER_STEP
        return None if job.cursor else "Discarded."
