"""Cancelling a failing job, and leaving the course in a state from which staff can continue.

Nothing here parses the job's arguments or runs its steps, because either may be what fails.
"""

import logging
from collections.abc import Callable

from sqlalchemy import ColumnElement, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from app.db.audit_log import record_audit_entry
from app.db.job_handlers import get_job_assignment
from app.features.assignments.devices import DeviceChangeJob
from app.features.queue.batches import CancelRuns, discard_open_batch
from app.features.queue.runs import cancel_runs
from app.features.queue.scheduling import build_run_assignment_filter
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.audit import AuditEntry
from app.models.course import Term
from app.models.grading import Run, RunReason
from app.models.jobs import Job, JobState
from app.models.review import Batch, BatchKind, BatchState
from app.operations.review.decisions import ROWS_PER_DECISION, ApplyDecision
from app.operations.review.finalising import RecordGrades
from app.operations.review.regrade import ApplyRegrade, QueueRegrade
from app.operations.review.retiming import QueueRetiming
from app.operations.roster.importing import ImportRoster
from app.operations.terms.archiving import StartTerm

type CancelHandler = Callable[[Session, Job], str]
"""Repairs what the job left incomplete, and returns what was and was not done."""

log = logging.getLogger(__name__)


def cancel_obsolete_runs(db: Session, condition: ColumnElement[bool]) -> str:
    """Return a sentence for the job's message. These runs never count, so a failure here is not fatal."""
    try:
        with db.begin_nested():
            cancel_runs(db, condition)
    except DBAPIError as error:
        log.error("Could not cancel the obsolete runs of a cancelled job: %s", error.orig)
        return "Obsolete runs could not be removed from the queue, but their results will not count."
    return "Obsolete runs were removed from the queue."


def build_discarded_run_filter(job: Job) -> ColumnElement[bool]:
    batch_ids = select(Batch.id).filter_by(assignment_id=job.assignment_id, state=BatchState.DISCARDED)
    return Run.batch_id.in_(batch_ids)


def discard_batch(db: Session, job: Job) -> str:
    discard_open_batch(db, get_job_assignment(job))
    return cancel_obsolete_runs(db, build_discarded_run_filter(job))


def cancel_regrade_queueing(db: Session, job: Job) -> str:
    return f"The regrade was discarded, and no result changed. {discard_batch(db, job)}"


def cancel_retiming_queueing(db: Session, job: Job) -> str:
    return f"The re-timing was discarded, and no final grades were recorded. {discard_batch(db, job)}"


def cancel_run_removal(db: Session, job: Job) -> str:
    queue_outcome = cancel_obsolete_runs(db, build_discarded_run_filter(job))
    return f"The regrade or re-timing remains discarded, and no result changed. {queue_outcome}"


def cancel_regrade_application(db: Session, job: Job) -> str:
    """Reopen the regrade. An open regrade blocks finalising, and applying it again skips what is done."""
    regrades = select(Batch).filter_by(assignment_id=job.assignment_id, kind=BatchKind.REGRADE)
    db.scalars(regrades.order_by(Batch.id.desc()).limit(1)).one().state = BatchState.OPEN
    if not job.changed:
        return "No result changed. The regrade is open again, so you can apply or discard it."
    return (
        f"Submissions that have their new result: {job.changed:,}. The others keep their earlier result. "
        "The regrade is open again: apply it to change the others. Discarding it restores no earlier result."
    )


def cancel_device_change(db: Session, job: Job) -> str:
    assignment = get_job_assignment(job)
    has_no_leaderboard = (
        (Run.reason == RunReason.OTHER_DEVICE)
        & Run.device.not_in(assignment.other_devices)
        & build_run_assignment_filter([assignment.id])
    )
    queue_outcome = cancel_obsolete_runs(db, build_discarded_run_filter(job) | has_no_leaderboard)
    return (
        f"The device settings were saved, and the ranking device is {assignment.device}. "
        f"Submissions queued to be graded again on it: {job.changed:,}. Any other result from an earlier "
        "device does not count, and unranked boards may be incomplete. Regrade all submissions and apply "
        f"the regrade to complete both. {queue_outcome}"
    )


def cancel_decisions(db: Session, job: Job) -> str:
    decided_count, total_count = job.cursor or 0, job.total // ROWS_PER_DECISION
    return (
        f"Decisions made: {decided_count:,} of {total_count:,}. "
        "They remain valid, and the audit log lists them. "
        "The other submissions are unchanged."
    )


def cancel_term_start(db: Session, job: Job) -> str:
    """The first step switches the term and writes its audit entry in one transaction."""
    switches = select(AuditEntry.id).where(AuditEntry.action == "new term", AuditEntry.at >= job.started_at)
    if db.scalar(switches.limit(1)) is None:
        return "The new term was not started, and the current term is unchanged."
    archived_ids = list(db.scalars(select(Assignment.id).join(Term).where(~Term.is_current)))
    queue_outcome = cancel_obsolete_runs(db, build_run_assignment_filter(archived_ids))
    return f"The new term had already begun, and the previous term remains archived. {queue_outcome}"


CANCEL_HANDLERS: dict[str, CancelHandler] = {
    ApplyRegrade.kind: cancel_regrade_application,
    CancelRuns.kind: cancel_run_removal,
    DeviceChangeJob.kind: cancel_device_change,
    ImportRoster.kind: lambda _db, _job: "No row was imported, and nobody was dropped.",
    QueueRegrade.kind: cancel_regrade_queueing,
    QueueRetiming.kind: cancel_retiming_queueing,
    RecordGrades.kind: lambda _db, _job: "No version of the final grades was recorded.",
    ApplyDecision.kind: cancel_decisions,
    StartTerm.kind: cancel_term_start,
}


def cancel_job(db: Session, job: Job, actor: User) -> None:
    """End the running `job`. The caller holds the course lock, so no step is in progress."""
    if job.message is None:
        job.state, job.message = JobState.CANCELLED, CANCEL_HANDLERS[job.kind](db, job)
        outcome = job.message
    else:
        job.state, job.done = JobState.DONE, job.total
        outcome = f"It had already made all its changes. {job.message}"
    job.arguments = job.fault = None
    record_audit_entry(
        db, actor, "cancel job", f"Job {job.id}, {job.title}. {outcome}", assignment=job.assignment
    )
