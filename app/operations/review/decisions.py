"""Staff decisions on submissions. Each also applies to identical resubmissions and to the group's copies."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import and_, or_, select, update
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, NotFoundError
from app.db import job_handlers
from app.db.audit_log import record_audit_entry
from app.features.queue.runs import restart_run
from app.features.submissions.findings import get_findings
from app.features.submissions.lookup import NEEDS_STAFF_REVIEW
from app.features.submissions.storing import get_run_priority
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunReason, RunState
from app.models.jobs import Job
from app.models.review import Acceptance
from app.models.submissions import Submission
from reference.result import has_copy_flag

Decision = Literal["retry", "accept", "reject"]
ROWS_PER_DECISION = 50
"""One decision takes about as long as writing this many rows in one statement."""


def _update_with_duplicates(db: Session, submission: Submission, **values: object) -> None:
    """Set `values` on `submission`, its identical resubmissions and the submissions that share its run.

    A review reason concerns how a submission arrived. If `submission` has one, only duplicates with the same
    reason are updated.
    """
    same_upload = (
        getattr(Submission, name) == getattr(submission, name)
        for name in ("assignment_id", "user_id", "digest")
    )
    is_duplicate = or_(and_(*same_upload), Submission.run_id == submission.run_id)
    same_review_reason = [Submission.held == submission.held] if submission.held else []
    # The default strategy evaluates every submission in the session, which is quadratic over many decisions.
    statement = update(Submission).where(is_duplicate, *same_review_reason).values(values)
    db.execute(statement, execution_options={"synchronize_session": "fetch"})


def _record_decision(
    db: Session, actor: User, submission: Submission, action: str, detail_suffix: str
) -> str:
    detail = f"Submission {submission.id}{detail_suffix}"
    record_audit_entry(
        db, actor, action, detail, assignment=submission.assignment, subject_id=submission.user_id
    )
    return detail


def _load_review_states(
    db: Session, submission_ids: Sequence[int], assignment_id: int
) -> dict[int, tuple[int, str | None, RunState, bool]]:
    """Return (run id, review reason, run state, whether it can be retried) by submission id."""
    query = select(Submission.id, Run.id, Submission.held, Run.state, NEEDS_STAFF_REVIEW)
    query = query.join(Run, Run.id == Submission.run_id).where(Submission.id.in_(submission_ids))
    # Adding 0 keeps the query planner from using the index on assignment_id instead of the primary key.
    rows = db.execute(query.where(Submission.assignment_id + 0 == assignment_id))
    return {
        submission_id: (run_id, review_reason, state, can_retry)
        for submission_id, run_id, review_reason, state, can_retry in rows
    }


def validate_decision(
    db: Session, assignment: Assignment, submission_ids: Sequence[int], decision: Decision
) -> list[int]:
    """Return one id for each set of `submission_ids` that share a decision.

    Raise an error unless `decision` is valid for all of them.
    """
    states = _load_review_states(db, submission_ids, assignment.id)
    if missing_ids := [submission_id for submission_id in submission_ids if submission_id not in states]:
        raise NotFoundError(f"This assignment has no submission {missing_ids[0]}.")
    distinct_ids = list(
        {states[submission_id][:2]: submission_id for submission_id in submission_ids}.values()
    )
    for submission_id in distinct_ids:
        _, review_reason, state, can_retry = states[submission_id]
        if decision == "retry" and not can_retry:
            raise ConflictError(
                f"Submission {submission_id} is not flagged, and its grading did not fail. "
                "Regrade it instead."
            )
        if decision == "accept" and not review_reason and state is not RunState.DONE:
            raise ConflictError(f"Submission {submission_id} has no result to accept. Retry or reject it.")
    if decision == "accept" and len(distinct_ids) > 1:
        _require_no_copy(db, distinct_ids)
    return distinct_ids


def _require_no_copy(db: Session, submission_ids: Sequence[int]) -> None:
    """Raise an error if a submission is an unaccepted copy of a staff solution.

    This reads the flags, because results stored before `Run.is_copy` existed have only those.
    """
    query = select(Run.id, Submission.id).join(Run, Run.id == Submission.run_id)
    query = query.where(Submission.id.in_(submission_ids), Run.flagged, ~Submission.is_copy_accepted)
    submission_ids_by_run = dict(db.execute(query).all())
    for run_id, findings in get_findings(db, "decisions", submission_ids_by_run).items():
        if has_copy_flag(findings.flags):
            raise ConflictError(
                f"Submission {submission_ids_by_run[run_id]} matches a staff solution. "
                "Read it, and accept it on its own."
            )


def retry_submission(db: Session, actor: User, submission: Submission) -> str:
    restart_run(db, submission.run, RunReason.STAFF_RETRY, get_run_priority(submission), submission.user_id)
    return _record_decision(db, actor, submission, "retry", " is graded again.")


def accept_submission(db: Session, actor: User, submission: Submission) -> str:
    if submission.held:
        _update_with_duplicates(db, submission, held=None, disqualified=None)
        return _record_decision(db, actor, submission, "accept", " was accepted after staff review.")
    db.merge(Acceptance(run_id=submission.run.id))
    flags = get_findings(db, "decisions", [submission.run.id])[submission.run.id].flags
    is_copy_accepted = submission.is_copy_accepted or has_copy_flag(flags)
    _update_with_duplicates(
        db, submission, retiming_failure=None, disqualified=None, is_copy_accepted=is_copy_accepted
    )
    return _record_decision(db, actor, submission, "accept", " was accepted.")


def disqualify_submission(db: Session, actor: User, submission: Submission, reason: str) -> str:
    _update_with_duplicates(db, submission, disqualified=reason)
    return _record_decision(db, actor, submission, "disqualify", f": {reason}")


def reinstate_submission(db: Session, actor: User, submission: Submission) -> str:
    _update_with_duplicates(db, submission, disqualified=None)
    return _record_decision(db, actor, submission, "reinstate", " may count again.")


class ApplyDecision(job_handlers.JobHandler):
    kind = "rule on many"
    title = "Applying the decision to the submissions"

    submissions: list[int]
    """The submission ids that `validate_decision` returned."""
    asked: int
    """The number of submissions that staff selected."""
    decision: Decision
    reason: str = ""

    def estimate_row_count(self, db: Session, job: Job) -> int:
        return ROWS_PER_DECISION * len(self.submissions)

    def run_step(self, db: Session, job: Job) -> str | None:
        start_index, actor = job.cursor or 0, job_handlers.get_job_actor(job)
        end_index = start_index + max(1, job_handlers.ROWS_PER_STEP // ROWS_PER_DECISION)
        for submission_id in self.submissions[start_index:end_index]:
            submission = db.get_one(Submission, submission_id, populate_existing=True)
            if self.decision == "reject":
                disqualify_submission(db, actor, submission, self.reason)
            elif self.decision == "accept":
                accept_submission(db, actor, submission)
            elif submission.run.state in (
                RunState.DONE,
                RunState.PARKED,
            ):  # else it shares a run already retried
                retry_submission(db, actor, submission)
        job.cursor, job.done = end_index, ROWS_PER_DECISION * end_index
        return None if end_index < len(self.submissions) else f"Submissions reviewed: {self.asked:,}."
