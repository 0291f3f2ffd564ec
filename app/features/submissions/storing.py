"""Storing a submission and queueing its run."""

import hashlib

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.features.grades.versions import build_outdated_filter
from app.features.queue.scheduling import enqueue_run
from app.models.grading import Priority, Run, RunReason, RunState
from app.models.submissions import Purpose, SourceFile, Submission
from reference.sources import Sources


def compute_sources_digest(sources: Sources) -> str:
    return hashlib.sha256(
        b"\0".join(name.encode() + b"\0" + sources[name] for name in sorted(sources))
    ).hexdigest()


def find_original(db: Session, submission: Submission, sources: Sources) -> Submission | None:
    """Return the author's latest submission with the same `sources`.

    One whose retries are exhausted, or that was graded with outdated tests, does not qualify.
    """
    filters = {
        "assignment_id": submission.assignment.id,
        "user_id": submission.user_id,
        "purpose": submission.purpose,
        "held": None,
    }
    query = (
        select(Submission)
        .filter_by(**filters, digest=compute_sources_digest(sources))
        .join(Run, Run.id == Submission.run_id)
    )
    # The row lock stops a retry from replacing the run before the new submission refers to it.
    query = query.where(
        Run.state != RunState.PARKED, ~build_outdated_filter(submission.assignment)
    ).with_for_update(of=Submission)
    return db.scalar(query.order_by(Submission.id.desc()).limit(1))


def store_submission(
    db: Session, submission: Submission, sources: Sources, original: Submission | None = None
) -> None:
    """Insert `submission` and queue a run for it or, given `original`, share its run and review status."""
    submission.digest = compute_sources_digest(sources)
    submission.files = [SourceFile(name=name, content=content) for name, content in sources.items()]
    db.add(submission)
    db.flush()
    if original:
        for name in ("run_id", "final_ms", "retiming_failure", "disqualified", "is_copy_accepted"):
            setattr(submission, name, getattr(original, name))
    else:
        run = Run(submission_id=submission.id, reason=RunReason.SUBMITTED, owner_id=submission.user_id)
        run.priority = get_run_priority(submission)
        enqueue_run(db, run)
        submission.run_id = run.id
    db.flush()
    db.refresh(submission, ["run"])


def get_run_priority(submission: Submission) -> Priority:
    if submission.purpose is Purpose.SOLUTION:
        return Priority.BACKGROUND
    if submission.purpose is Purpose.CHECK:
        return Priority.CHECK
    return Priority.LATE if submission.late else Priority.ON_TIME
