"""Choosing an assignment's ranking device, and regrading when it changes."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from app.db.job_handlers import SubmissionBatchJob, get_job_assignment, record_job_outcome, start_job
from app.features.assignments.catalogue import get_or_create_assignment
from app.features.queue.batches import discard_open_batch
from app.features.queue.runs import cancel_submission_runs, enqueue_device_change_runs, requeue_runs
from app.features.queue.unranked import cancel_unranked_runs, enqueue_unranked_runs
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.jobs import Job
from app.models.submissions import Purpose, Submission
from reference.errors import SetupError
from reference.spec import Spec


class DeviceChangeJob(SubmissionBatchJob):
    """Update the queue to match the assignment's current `device` and `other_devices`."""

    kind = "follow devices"
    title = "Queueing the submissions for the new devices"

    discarded_batch_id: int | None = None

    def process_submissions(self, db: Session, job: Job, condition: ColumnElement[bool]) -> int:
        assignment = get_job_assignment(job)
        if self.discarded_batch_id:
            cancel_submission_runs(db, condition, Run.batch_id + 0 == self.discarded_batch_id)
        queued_count = enqueue_device_change_runs(db, condition, assignment.device, job.started_at)
        cancel_unranked_runs(db, assignment, condition)
        enqueue_unranked_runs(db, assignment, condition, in_line_since=job.started_at)
        return queued_count

    def complete_job(self, db: Session, job: Job) -> str:
        outcome = (
            f"Submissions queued to be graded again on {get_job_assignment(job).device}: {job.changed:,}."
        )
        return record_job_outcome(db, job, "device", outcome) if job.changed else outcome


def is_device_in_use(db: Session, assignment: Assignment) -> bool:
    """Return True if the assignment has a ranking device and a submission for a grade."""
    submission_query = (
        select(Submission.id).filter_by(assignment_id=assignment.id, purpose=Purpose.GRADE).limit(1)
    )
    return bool(assignment.device and db.scalar(submission_query))


def set_devices(
    db: Session, assignment: Assignment, device: str, other_devices: list[str], actor: User | None = None
) -> Job | None:
    """Set the devices and start a job that updates the queue. Return None if they are unchanged."""
    other_devices, handler = (
        [name for name in dict.fromkeys(other_devices) if name != device],
        DeviceChangeJob(),
    )
    if (device, other_devices) == (assignment.device, assignment.other_devices):
        return None
    if device != assignment.device:
        assignment.device, assignment.tiers_confirmed, assignment.device_is_stopgap = device, False, False
        handler.discarded_batch_id = discard_open_batch(db, assignment)
        requeue_runs(db, Submission.assignment_id == assignment.id)
    assignment.other_devices = other_devices
    return start_job(db, handler, actor, assignment)


def offer_device(db: Session, spec: Spec, device: str, *, is_gpu: bool) -> Job | None:
    """Make one worker's `device` the ranking device if the assignment has none.

    A GPU also replaces a non-GPU device that a worker offered, as long as no student has submitted.
    """
    assignment = get_or_create_assignment(db, spec)
    if assignment.device and not (
        is_gpu and assignment.device_is_stopgap and not is_device_in_use(db, assignment)
    ):
        return None
    job = set_devices(db, assignment, device, assignment.other_devices)
    assignment.device_is_stopgap = not is_gpu
    return job


def open_assignment(db: Session, spec: Spec, device: str, *, switch_device: bool = False) -> Job | None:
    """Open the assignment with `device` as its ranking device.

    Changing a device that is in use requires `switch_device`. Otherwise a GPU that is missing after a reboot
    would cause the whole class to be timed on the CPU.
    """
    assignment = get_or_create_assignment(db, spec)
    if assignment.device != device and not switch_device and is_device_in_use(db, assignment):
        raise SetupError(
            f"{spec.slug} is ranked on '{assignment.device}', but the device here is '{device}', and times "
            "from two models cannot share a leaderboard. Choose the first with KERNELRANK_DEVICE, or run "
            "`kernelrank serve --switch-device` to grade every submission again on the second."
        )
    return set_devices(db, assignment, device, assignment.other_devices)
