"""Runs for the unranked leaderboards of other device models. They never become a submission's result."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, aliased

from app.features.queue.runs import cancel_submission_runs, enqueue_background_runs
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunReason, RunState, build_state_filter
from app.models.submissions import Purpose, Submission
from reference.result import Verdict


def enqueue_unranked_runs(
    db: Session, assignment: Assignment, condition: ColumnElement[bool], **values: object
) -> None:
    """Queue each correct submission that matches `condition` on each of `assignment.other_devices`.

    A device is skipped if it already has an open or completed run of the submission.
    """
    unranked_run = aliased(Run)
    correct_ids = (
        select(Run.submission_id)
        .join(Submission, Submission.run_id == Run.id)
        .where(condition, Submission.purpose == Purpose.GRADE, Run.verdict == Verdict.CORRECT)
        .distinct()
    )
    for device in assignment.other_devices:
        existing_runs = select(unranked_run.id).where(
            unranked_run.submission_id == Run.submission_id,
            unranked_run.reason == RunReason.OTHER_DEVICE,
            unranked_run.device.concat("") == device,  # Makes the planner use the index on `submission_id`.
            build_state_filter(unranked_run.state, *OPEN_RUN_STATES, RunState.DONE),
        )
        missing_ids = correct_ids.where(~existing_runs.exists())
        enqueue_background_runs(db, missing_ids, RunReason.OTHER_DEVICE, device=device, **values)


def cancel_unranked_runs(db: Session, assignment: Assignment, condition: ColumnElement[bool]) -> None:
    """For the submissions that match `condition`, cancel the runs on devices that have no leaderboard."""
    cancel_submission_runs(
        db, condition, Run.reason == RunReason.OTHER_DEVICE, Run.device.not_in(assignment.other_devices)
    )
