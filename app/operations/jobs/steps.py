"""Running the next step of the current job. Any process may, because each step holds the course lock."""

import time
from collections.abc import Callable

from sqlalchemy import Engine, update
from sqlalchemy.orm import Session

from app.core.database import TRANSIENT_DATABASE_ERRORS
from app.db.course_lock import acquire_course_lock
from app.db.job_handlers import JobHandler
from app.features.assignments.devices import DeviceChangeJob
from app.features.queue.batches import CancelRuns
from app.models.grading import MAX_ERROR_LENGTH
from app.models.jobs import Job, JobState, find_running_job
from app.operations.review.decisions import ApplyDecision
from app.operations.review.finalising import RecordGrades
from app.operations.review.regrade import ApplyRegrade, QueueRegrade
from app.operations.review.retiming import QueueRetiming
from app.operations.roster.importing import ImportRoster
from app.operations.terms.archiving import StartTerm

HANDLER_CLASSES: tuple[type[JobHandler], ...] = (
    ApplyRegrade,
    CancelRuns,
    DeviceChangeJob,
    ImportRoster,
    QueueRegrade,
    QueueRetiming,
    RecordGrades,
    ApplyDecision,
    StartTerm,
)
HANDLERS_BY_KIND = {handler_class.kind: handler_class for handler_class in HANDLER_CLASSES}


def _run_locked_step(db: Session, job: Job, before_done: Callable[[], None]) -> float:
    """Return the number of seconds for which the course lock was held."""
    job_id, handler = job.id, HANDLERS_BY_KIND[job.kind].model_validate_json(job.arguments or "{}")
    if is_complete := job.message is not None:
        db.rollback()  # `before_done` uses another session, and may exceed the idle transaction timeout.
        before_done()
    else:
        handler.prepare_step(db, job)
    db.rollback()
    acquire_course_lock(db)
    locked_job, locked_at = find_running_job(db), time.monotonic()
    # Another process may have run this step, or ended the job.
    if locked_job and locked_job.id == job_id:
        if is_complete:
            locked_job.state, locked_job.done, locked_job.arguments = JobState.DONE, locked_job.total, None
        elif locked_job.message is None:
            locked_job.message = handler.run_step(db, locked_job)
            locked_job.done = min(locked_job.done, locked_job.total)
        locked_job.fault = None
    db.commit()
    return time.monotonic() - locked_at


def format_job_error(error: Exception) -> str:
    return repr(getattr(error, "orig", error))[:MAX_ERROR_LENGTH]


def advance_job(engine: Engine, before_done: Callable[[], None] = lambda: None) -> bool:
    """Run one step of the running job. Return False if no job is running.

    `before_done` is called after the last step, before the job is marked as done. If a step fails, it is
    rolled back, and its error is stored in `Job.fault` and raised.
    """
    with Session(engine, expire_on_commit=False) as db:
        if (job := find_running_job(db)) is None:
            return False
        job_id = job.id
        try:
            lock_duration_s = _run_locked_step(db, job, before_done)
        except Exception as error:
            db.rollback()
            if not isinstance(error, TRANSIENT_DATABASE_ERRORS):
                statement = update(Job).filter_by(id=job_id, state=JobState.RUNNING)
                db.execute(statement.values(fault=format_job_error(error)))
                db.commit()
            raise
    if engine.dialect.name == "sqlite":
        # SQLite's writers poll for the write lock instead of queueing, so leave it free half of the time.
        time.sleep(lock_duration_s)
    return True
