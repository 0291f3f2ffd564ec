"""Whether and when a user may submit."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError, RequestError, ThrottledError
from app.core.times import format_time_with_zone
from app.features.autograders.closing_times import get_closing_time
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grades import Extension
from app.models.grading import Run, RunState
from app.models.submissions import Purpose, Submission

# A rate limit against runaway scripts, independent of the assignment's quota.
BURST_LIMIT, BURST_PERIOD = 100, timedelta(minutes=10)


@dataclass(frozen=True)
class QuotaStatus:
    extension: datetime | None = None
    closed_error: RequestError | None = None
    """Set if the assignment is not open, so that every submission is rejected."""
    quota_error: RequestError | None = None
    """Set if the quota or the cooldown rejects new submissions. An identical resubmission is accepted."""
    next_allowed_at: datetime | None = None
    remaining_count: int | None = None
    """The number of submissions that the quota still allows."""


def compute_quota_status(
    db: Session, assignment: Assignment, user: User, timestamp: datetime | None = None
) -> QuotaStatus:
    if user.is_staff:
        return QuotaStatus()
    timestamp, zone = timestamp or get_current_time(), assignment.term.zone
    extension_row = db.get(Extension, (assignment.id, user.id))
    extension = extension_row.until if extension_row else None
    closes_at = get_closing_time(db, assignment, user.id)
    closes_at = closes_at and max(closes_at, extension or closes_at)
    if assignment.opens_at and timestamp < assignment.opens_at:
        error = ConflictError(f"This assignment opens on {format_time_with_zone(assignment.opens_at, zone)}.")
        return QuotaStatus(extension, error, next_allowed_at=assignment.opens_at)
    if closes_at and timestamp > closes_at:
        return QuotaStatus(
            extension, ConflictError(f"This assignment closed on {format_time_with_zone(closes_at, zone)}.")
        )
    if not assignment.quota and not assignment.cooldown_minutes:
        return QuotaStatus(extension)

    # A submission whose grading failed because of a server error does not count towards the quota.
    query = select(Submission.submitted_at).filter_by(
        assignment_id=assignment.id, user_id=user.id, uses_quota=True
    )
    query = query.join(Run, Run.id == Submission.run_id).where(Run.state != RunState.PARKED)
    # Submissions after `timestamp` count too: parallel uploads and autograder reruns arrive out of order.
    submission_times = list(db.scalars(query.order_by(Submission.submitted_at)))
    cooldown, remaining_count, wait_end_times = timedelta(minutes=assignment.cooldown_minutes), None, []
    if any(abs(timestamp - submitted_at) < cooldown for submitted_at in submission_times):
        wait_end_times.append(submission_times[-1] + cooldown)
    if assignment.quota:
        period = timedelta(hours=assignment.quota_hours) if assignment.quota_hours else None
        used_count = len(submission_times)
        if period:
            used_count = _count_busiest_period(submission_times, timestamp, period)
        remaining_count = max(0, assignment.quota - used_count)
        if not remaining_count and not period:
            quota_text = (
                f"all {assignment.quota} submissions" if assignment.quota > 1 else "your only submission"
            )
            return QuotaStatus(
                extension, quota_error=ThrottledError(f"You have used {quota_text}."), remaining_count=0
            )
        if not remaining_count and period:
            wait_end_times.append(submission_times[-assignment.quota] + period)
    if not wait_end_times:
        return QuotaStatus(extension, remaining_count=remaining_count)

    next_allowed_at = max(wait_end_times)
    next_at_text = format_time_with_zone(
        next_allowed_at + timedelta(microseconds=999_999), zone
    )  # rounded up to the second
    if closes_at and next_allowed_at > closes_at:
        message = (
            f"You cannot submit again: your wait ends on {next_at_text}, "
            f"after submissions close on {format_time_with_zone(closes_at, zone)}."
        )
        return QuotaStatus(extension, quota_error=ThrottledError(message), remaining_count=remaining_count)
    due_at = assignment.deadline and max(assignment.deadline, extension or assignment.deadline)
    late_note = (
        f", which is after your deadline of {format_time_with_zone(due_at, zone)}"
        if due_at and next_allowed_at > due_at
        else ""
    )
    wait_error = ThrottledError(
        f"You may submit next on {next_at_text}{late_note}. Trying earlier does not move that time."
    )
    return QuotaStatus(
        extension, quota_error=wait_error, next_allowed_at=next_allowed_at, remaining_count=remaining_count
    )


def _count_busiest_period(times: list[datetime], timestamp: datetime, period: timedelta) -> int:
    """Return the largest count of the sorted `times` in any `period` that contains `timestamp`."""
    starts = [timestamp, *(start for start in times if timestamp - period < start < timestamp)]
    return max(bisect_left(times, start + period) - bisect_left(times, start) for start in starts)


def lock_author(db: Session, user_id: int) -> None:
    """Serialise one user's uploaded and relayed submissions until the transaction ends."""
    db.execute(update(User).filter_by(id=user_id).values(alias=User.alias))


def admit_submission(db: Session, submission: Submission, user: User, is_new: bool) -> None:
    """Raise an error if the rate limit, the assignment's dates or the quota reject `submission`."""
    lock_author(db, user.id)
    recent_conditions = (
        Submission.user_id == user.id,
        Submission.received_at > get_current_time() - BURST_PERIOD,
    )
    count_query = select(func.count()).where(
        Submission.assignment_id == submission.assignment.id, *recent_conditions
    )
    if db.scalars(count_query).one() >= BURST_LIMIT:
        raise ThrottledError(
            f"That is over {BURST_LIMIT} submissions in {BURST_PERIOD.seconds // 60} minutes. Wait a little."
        )
    quota_status = compute_quota_status(db, submission.assignment, user, submission.submitted_at)
    uses_quota = is_new and submission.purpose is Purpose.GRADE
    if error := quota_status.closed_error or (quota_status.quota_error if uses_quota else None):
        raise error
