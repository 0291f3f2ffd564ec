"""The base classes of job handlers, and starting a job."""

from typing import ClassVar

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.core.database import MAX_ID, get_current_time
from app.core.errors import ConflictError
from app.db.audit_log import record_audit_entry
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.jobs import Job, find_running_job
from app.models.submissions import Submission

ROWS_PER_STEP = 500
"""Writing this many rows takes 10 to 40 ms."""


class JobHandler(BaseModel):
    """The arguments and the steps of one kind of job. Register each in `app.operations.jobs.steps`.

    `kind` and the fields are stored in the database, so later releases must still be able to parse them.
    """

    kind: ClassVar[str]
    title: ClassVar[str]

    @classmethod
    def is_running_for(cls, db: Session, assignment: Assignment) -> bool:
        job = find_running_job(db)
        return job is not None and (job.kind, job.assignment_id) == (cls.kind, assignment.id)

    def estimate_row_count(self, db: Session, job: Job) -> int:
        """Return approximately how many rows `job` reads or writes."""
        raise NotImplementedError

    def prepare_step(self, db: Session, job: Job) -> None:
        """Do the slow reads of the next step before the course lock is acquired."""

    def run_step(self, db: Session, job: Job) -> str | None:
        """Run the next step of `job`. Return its outcome after the last step, and None before that.

        The request has already been accepted, so a step must not raise `RequestError`.
        """
        raise NotImplementedError


class SubmissionBatchJob(JobHandler):
    """Processes the submissions of an assignment, about `ROWS_PER_STEP` in each step."""

    by_student: ClassVar[bool] = False
    """Process all of a student's submissions in one step. This is slower: they are not adjacent on disk."""

    only: int | None = None
    """The ID of the only submission to process, or None to process all."""

    def process_submissions(self, db: Session, job: Job, condition: ColumnElement[bool]) -> int:
        """Process the submissions that match `condition`. The returned count is added to `job.changed`."""
        raise NotImplementedError

    def complete_job(self, db: Session, job: Job) -> str:
        """Return the outcome of `job`. This is called once, after the last submission is processed."""
        raise NotImplementedError

    def estimate_row_count(self, db: Session, job: Job) -> int:
        return 1 if self.only else count_submissions(db, job.assignment_id)

    def run_step(self, db: Session, job: Job) -> str | None:
        last_key = None
        if self.only:
            conditions = [Submission.id == self.only]
        else:
            in_assignment = Submission.assignment_id == job.assignment_id
            key, first_key = Submission.user_id if self.by_student else Submission.id, job.cursor or 0
            remaining_keys = select(key).where(in_assignment, key >= first_key).order_by(key)
            last_key = db.scalar(remaining_keys.offset(ROWS_PER_STEP).limit(1))
            conditions = [in_assignment & key.between(first_key, last_key or MAX_ID)]
            if self.by_student and job.cursor is None:  # Staff solutions have no `user_id`.
                conditions.append(in_assignment & key.is_(None))
        job.changed += sum(self.process_submissions(db, job, condition) for condition in conditions)
        if last_key is None:
            return self.complete_job(db, job)
        job.cursor, job.done = last_key + 1, job.done + ROWS_PER_STEP
        return None


def count_submissions(db: Session, assignment_id: int | None) -> int:
    return db.scalars(select(func.count()).where(Submission.assignment_id == assignment_id)).one()


def get_job_assignment(job: Job) -> Assignment:
    assert job.assignment
    return job.assignment


def get_job_actor(job: Job) -> User:
    """`job` must be of a kind that only staff start."""
    assert job.actor
    return job.actor


def record_job_outcome(db: Session, job: Job, action: str, detail: str) -> str:
    """Add an audit entry for the actor and assignment of `job`, and return `detail`."""
    record_audit_entry(db, job.actor, action, detail, assignment=job.assignment)
    return detail


def require_no_job(db: Session) -> None:
    if job := find_running_job(db):
        raise ConflictError(f"Another change is still under way: {job.title}. Try again once it has ended.")


def start_job(
    db: Session, handler: JobHandler, actor: User | None, assignment: Assignment | None = None
) -> Job:
    """Store a job for `handler`. The caller must hold the course lock.

    A job of at most `ROWS_PER_STEP` rows is run to completion in this transaction instead, and is not stored.
    """
    require_no_job(db)
    job = Job(kind=handler.kind, title=handler.title, started_at=get_current_time(), done=0, changed=0)
    job.actor, job.assignment = actor and db.get_one(User, actor.id), assignment
    job.assignment_id = assignment.id if assignment else None
    job.total = handler.estimate_row_count(db, job)
    if job.total > ROWS_PER_STEP:
        job.arguments = handler.model_dump_json(exclude_defaults=True)
        db.add(job)
        db.flush()
        db.info["job"] = job
    else:
        while job.message is None:
            job.message = handler.run_step(db, job)
    return job
