"""Grading submissions again in the background. Nothing changes until staff apply the results."""

from typing import Any

from sqlalchemy import ColumnElement, Select, select
from sqlalchemy.orm import Session, aliased

from app.core.errors import ConflictError
from app.db.job_handlers import SubmissionBatchJob, get_job_assignment, record_job_outcome, start_job
from app.features.queue.batches import find_open_batch, get_batch_progress, has_open_runs
from app.features.queue.runs import enqueue_background_runs, reassign_submissions
from app.features.queue.unranked import enqueue_unranked_runs
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunReason, RunState, build_state_filter
from app.models.jobs import Job
from app.models.review import Batch, BatchKind, BatchState
from app.models.submissions import Submission

OLD_RUN = aliased(Run, name="old_run")


def _select_graded_ids(condition: ColumnElement[bool]) -> Select[int]:
    """Select the original submission's id for each graded submission that matches `condition`."""
    query = select(Run.submission_id).select_from(Submission).join(Run, Run.id == Submission.run_id)
    return query.where(condition, build_state_filter(Run.state, RunState.DONE))


def select_replacements(
    batch_id: int, condition: ColumnElement[bool], *columns: Any
) -> Select[*tuple[Any, ...]]:
    """Select `columns` from the submissions that match `condition` and have a new result in the batch.

    Each is joined to its current run as `OLD_RUN`, and to the batch's run as `Run`.
    """
    query = select(*columns).select_from(Submission).join(OLD_RUN, OLD_RUN.id == Submission.run_id)
    query = query.join(Run, Run.submission_id == OLD_RUN.submission_id)
    # Adding 0 keeps the query planner from starting at the index on batch_id. A current run that is newer
    # than the batch's run, such as a staff retry, is not replaced.
    finished_conditions = (
        Run.batch_id + 0 == batch_id,
        build_state_filter(Run.state, RunState.DONE),
        build_state_filter(OLD_RUN.state, RunState.DONE),
    )
    return query.where(condition, *finished_conditions, OLD_RUN.id < Run.id)


class QueueRegrade(SubmissionBatchJob):
    kind = "queue regrade"
    title = "Queueing the regrade"

    batch_id: int

    def process_submissions(self, db: Session, job: Job, condition: ColumnElement[bool]) -> int:
        original_ids = _select_graded_ids(condition).where(Run.submission_id + 0 == Submission.id)
        return enqueue_background_runs(
            db, original_ids, RunReason.REGRADE, batch_id=self.batch_id, in_line_since=job.started_at
        )

    def complete_job(self, db: Session, job: Job) -> str:
        return f"Submissions queued for the regrade: {job.changed:,}."


class ApplyRegrade(SubmissionBatchJob):
    """Make the batch's runs current. A submission whose regrade hit a server error keeps its old result."""

    kind = "apply regrade"
    title = "Applying the regrade"
    by_student = True

    batch_id: int

    def process_submissions(self, db: Session, job: Job, condition: ColumnElement[bool]) -> int:
        pairs = (
            select_replacements(self.batch_id, condition, OLD_RUN.id.label("old_id"), Run.id)
            .distinct()
            .subquery()
        )
        replaced_count = reassign_submissions(db, pairs.c.old_id, pairs.c.id)
        enqueue_unranked_runs(db, get_job_assignment(job), condition, in_line_since=job.started_at)
        return replaced_count

    def complete_job(self, db: Session, job: Job) -> str:
        noun = "submission" if job.changed == 1 else "submissions"
        return record_job_outcome(db, job, "regrade", f"Applied to {job.changed:,} {noun}.")


def find_open_regrade(db: Session, assignment: Assignment) -> Batch | None:
    batch = find_open_batch(db, assignment)
    return batch if batch and batch.kind is BatchKind.REGRADE else None


def start_regrade(db: Session, assignment: Assignment, actor: User, submission_id: int | None) -> Job | None:
    """Start a regrade of `submission_id`, or of all graded submissions if it is None.

    Return None if the same regrade is already open.
    """
    if batch := find_open_batch(db, assignment):
        if (batch.kind, batch.submission_id) == (BatchKind.REGRADE, submission_id):
            return None
        raise ConflictError(f"Another {batch.kind} is open. Apply or discard it first.")
    graded_ids = _select_graded_ids(Submission.assignment_id == assignment.id)
    if submission_id is not None:
        graded_ids = graded_ids.where(Submission.id == submission_id)
    if (first_id := db.scalar(graded_ids.order_by(Submission.id).limit(1))) is None:
        raise ConflictError("There is no graded submission to regrade.")
    batch_fields = {"assignment_id": assignment.id, "actor_id": actor.id, "submission_id": submission_id}
    db.add(batch := Batch(kind=BatchKind.REGRADE, **batch_fields))
    db.flush()
    return start_job(db, QueueRegrade(batch_id=batch.id, only=submission_id and first_id), actor, assignment)


def apply_regrade(db: Session, assignment: Assignment, actor: User) -> Job:
    if (batch := find_open_regrade(db, assignment)) is None:
        raise ConflictError("No regrade is open.")
    if has_open_runs(db, batch):
        raise ConflictError(
            "The regrade has not finished. "
            f"Submissions still waiting: {get_batch_progress(db, batch).waiting:,}."
        )
    batch.state = BatchState.APPLIED
    return start_job(db, ApplyRegrade(batch_id=batch.id, only=batch.submission_id), actor, assignment)
