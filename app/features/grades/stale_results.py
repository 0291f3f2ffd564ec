"""Results that are still from the previous ranking device, because a device change was cancelled."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.features.assignments.devices import DeviceChangeJob
from app.features.grades.gradebook import select_with_runs
from app.models.accounts import IS_ENROLLED
from app.models.assignments import Assignment
from app.models.grading import Run, RunState
from app.models.jobs import Job, JobState
from app.models.submissions import Purpose, Submission


def count_stale_device_results(db: Session, assignment: Assignment) -> int:
    """Count the submissions that need a regrade. They are scanned only if a device change was cancelled."""
    cancelled_jobs = select(Job.id).filter_by(
        kind=DeviceChangeJob.kind, assignment_id=assignment.id, state=JobState.CANCELLED
    )
    if db.scalar(cancelled_jobs.limit(1)) is None:
        return 0
    query = select_with_runs(func.count()).where(
        Submission.assignment_id == assignment.id,
        Submission.purpose == Purpose.GRADE,
        IS_ENROLLED,
        Run.state == RunState.DONE,
        Run.device != assignment.device,
    )
    return int(db.scalars(query).one())
