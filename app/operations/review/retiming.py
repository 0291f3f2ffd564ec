"""Re-timing each student's best submission before the grades are recorded."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, bindparam, func, insert, select, update
from sqlalchemy.orm import Session, aliased

from app.core.database import get_current_time
from app.db.audit_log import record_audit_entry
from app.db.course_lock import acquire_course_lock
from app.db.job_handlers import SubmissionBatchJob, get_job_assignment, start_job
from app.features.assignments.life_cycle import Event, apply_event
from app.features.grades.gradebook import compute_selections, get_selections
from app.features.grades.rules import SelectedAttempts
from app.features.queue.batches import discard_open_batch, has_open_runs
from app.features.queue.runs import cancel_runs
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Priority, Run, RunReason, RunState
from app.models.jobs import Job, find_running_job
from app.models.review import Batch, BatchKind, BatchState
from app.models.submissions import Submission
from app.operations.review.checklist import build_checklist
from app.operations.review.finalising import finalise_grades

ROUND_COUNT = 3
ENDED_STATES = (RunState.DONE, RunState.PARKED)
STALL_TIMEOUT = timedelta(minutes=10)


def _collect_counted_ids(selections: Mapping[int, SelectedAttempts]) -> set[int]:
    return {
        attempt.original_submission_id
        for selection in selections.values()
        for attempt in selection
        if attempt
    }


def _enqueue_rounds(db: Session, batch: Batch, submission_ids: Collection[int]) -> None:
    common_fields = {"batch_id": batch.id, "reason": RunReason.RETIMING, "priority": Priority.BACKGROUND}
    common_fields["in_line_since"] = batch.started_at
    if rows := [
        {"submission_id": submission_id, "round": round_index + 1, **common_fields}
        for round_index in range(ROUND_COUNT)
        for submission_id in sorted(submission_ids)
    ]:
        db.execute(insert(Run), rows)


class QueueRetiming(SubmissionBatchJob):
    kind = "queue re-timing"
    title = "Queueing the re-timing"
    by_student = True

    batch_id: int

    def run_step(self, db: Session, job: Job) -> str | None:
        if db.get_one(Batch, self.batch_id).state is not BatchState.OPEN:
            return "The re-timing was cancelled."
        return super().run_step(db, job)

    def process_submissions(self, db: Session, job: Job, condition: ColumnElement[bool]) -> int:
        author_ids = db.scalars(select(Submission.user_id).where(condition).distinct()).all()
        submission_ids = _collect_counted_ids(
            compute_selections(db, get_job_assignment(job), {}, list(filter(None, author_ids)))
        )
        # An earlier step may have queued the same submission for another member of the group.
        queued_ids = select(Run.submission_id).where(
            Run.submission_id.in_(submission_ids), Run.batch_id + 0 == self.batch_id
        )
        submission_ids -= set(db.scalars(queued_ids))
        _enqueue_rounds(db, db.get_one(Batch, self.batch_id), submission_ids)
        return len(submission_ids)

    def complete_job(self, db: Session, job: Job) -> str:
        if not job.changed:
            _advance_retiming(db, db.get_one(Batch, self.batch_id))
        return f"Submissions queued for re-timing: {job.changed:,}."


def start_retiming(db: Session, assignment: Assignment, actor: User) -> Job:
    apply_event(db, assignment, Event.START_RETIMING)
    db.add(batch := Batch(assignment_id=assignment.id, kind=BatchKind.RETIMING, actor_id=actor.id))
    db.flush()
    return start_job(db, QueueRetiming(batch_id=batch.id), actor, assignment)


def advance_retimings(db: Session) -> None:
    def is_idle(batch: Batch) -> bool:
        """Return whether `batch` is open and no job is running. A job may add runs or change what counts."""
        return batch.state is BatchState.OPEN and not find_running_job(db)

    for batch in db.scalars(select(Batch).filter_by(kind=BatchKind.RETIMING, state=BatchState.OPEN)).all():
        if is_idle(batch) and (_is_stalled if has_open_runs(db, batch) else _can_advance)(db, batch):
            acquire_course_lock(db)
            db.expire_all()
            if is_idle(batch) and not has_open_runs(db, batch):
                _advance_retiming(db, batch)
            elif is_idle(batch) and _is_stalled(db, batch):
                _restart_retiming(db, batch)


def _can_advance(db: Session, batch: Batch) -> bool:
    """Return whether `_advance_retiming` would write. This only reads, so it needs no lock."""
    assignment = db.get_one(Assignment, batch.assignment_id)
    ended_runs = select(Run.submission_id).where(Run.batch_id == batch.id, Run.state.in_(ENDED_STATES))
    return bool(
        db.scalar(ended_runs.where(Run.id > batch.seen_run_id).limit(1))
        or not build_checklist(db, assignment, is_retiming=True).problems
        or _collect_counted_ids(get_selections(db, assignment)) - set(db.scalars(ended_runs.distinct()))
    )


def _is_stalled(db: Session, batch: Batch) -> bool:
    """Return whether `batch` is pinned to a device that is unavailable, while another worker could run it.

    The last lease of the batch must have expired more than `STALL_TIMEOUT` ago.
    """
    if batch.slot is None:
        return False
    assignment = db.get_one(Assignment, batch.assignment_id)
    available_slots = [worker.slot for worker in assignment.workers if worker.can_grade(assignment)]
    if not available_slots or batch.slot in available_slots:
        return False
    last_lease_end = db.scalar(select(func.max(Run.leased_until)).filter_by(batch_id=batch.id))
    return last_lease_end is not None and get_current_time() - last_lease_end > STALL_TIMEOUT


def _restart_retiming(db: Session, batch: Batch) -> None:
    assignment, actor = db.get_one(Assignment, batch.assignment_id), db.get_one(User, batch.actor_id)
    cancel_runs(db, Run.batch_id == discard_open_batch(db, assignment))
    record_audit_entry(
        db,
        None,
        "re-timing",
        f"Restarted, because worker {batch.slot} is unavailable.",
        assignment=assignment,
    )
    start_retiming(db, assignment, actor)


def _advance_retiming(db: Session, batch: Batch) -> None:
    """Queue the counted submissions that have not been re-timed, or record the grades if there are none.

    No run of `batch` may be queued or running.
    """
    assignment, actor = db.get_one(Assignment, batch.assignment_id), db.get_one(User, batch.actor_id)
    ended_runs = select(Run.id, Run.submission_id, Run.verdict, Run.time_ms).order_by(Run.id)
    runs: dict[int, list[Row[Any, Any, Any, Any]]] = defaultdict(list)
    for run in db.execute(ended_runs.where(Run.batch_id == batch.id, Run.state.in_(ENDED_STATES))):
        runs[run.submission_id].append(run)
    for submission_id, submission_runs in runs.items():
        failed_run = next((run for run in submission_runs if run.verdict and run.time_ms is None), None)
        if failed_run and failed_run.id > batch.seen_run_id:
            _record_retiming_failure(
                db, db.get_one(Submission, submission_id), db.get_one(Run, failed_run.id), actor
            )
    batch.seen_run_id = max(
        (run.id for submission_runs in runs.values() for run in submission_runs), default=0
    )

    if untimed_ids := _collect_counted_ids(get_selections(db, assignment)) - runs.keys():
        _enqueue_rounds(db, batch, untimed_ids)
    elif not build_checklist(db, assignment, is_retiming=True).problems:
        # A submission whose every round hit a server error keeps the time that it was graded with.
        medians = [
            {"retimed_id": submission_id, "final_ms": statistics.median(times_ms)}
            for submission_id, submission_runs in runs.items()
            if (times_ms := [run.time_ms for run in submission_runs if run.time_ms is not None])
        ]
        if medians:
            retimed = aliased(Submission)
            run_id_query = (
                select(retimed.run_id).where(retimed.id == bindparam("retimed_id")).scalar_subquery()
            )
            db.connection().execute(update(Submission).where(Submission.run_id == run_id_query), medians)
        finalise_grades(db, assignment, actor)


def _record_retiming_failure(db: Session, submission: Submission, run: Run, actor: User) -> None:
    message = (run.result or {}).get("message", "")[:500]
    db.execute(
        update(Submission)
        .filter_by(run_id=submission.run_id)
        .values(retiming_failure=message or "The re-timing run failed.")
    )
    detail = f"Submission {submission.id} gave {run.verdict}, so the student's next best submission counts."
    record_audit_entry(
        db, actor, "re-timing", detail, assignment=submission.assignment, subject_id=submission.user_id
    )
