"""The tier points shown for one submission, computed with the same settings as its author's grade."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session, object_session

from app.features.autograders.closing_times import get_closing_time
from app.features.grades.gradebook import find_final_snapshot
from app.models.grades import Extension, FinalGrade
from app.models.submissions import Purpose, Submission
from reference.scoring import compute_tier_points
from reference.spec import Tier


class SubmissionScore(NamedTuple):
    time_ms: float | None
    """The time that is scored. None if the submission is incorrect or cannot count."""
    tiers: Sequence[Tier]
    is_outside_final_grade: bool = False

    @property
    def points(self) -> float:
        return compute_tier_points(self.time_ms, self.tiers)


def _is_after_closing(db: Session, submission: Submission) -> bool:
    """Return whether `submission` is for a grade and follows its author's closing time and extension."""
    assignment, user_id, submitted_at = submission.assignment, submission.user_id, submission.submitted_at
    if user_id is None or submission.purpose is not Purpose.GRADE:
        return False
    if assignment.closes_at is None or submitted_at <= assignment.closes_at:
        return False
    extension = db.get(Extension, (assignment.id, user_id))
    cutoffs = (get_closing_time(db, assignment, user_id), extension.until if extension else None)
    return all(submitted_at > cutoff for cutoff in cutoffs if cutoff)


def score_submission(submission: Submission) -> SubmissionScore:
    """Return the score of `submission`. Final grades fix the tiers and the counted submissions' times."""
    db, assignment = object_session(submission), submission.assignment
    assert db, f"Submission {submission.id} is detached from its session."
    can_count = not (
        submission.disqualified
        or submission.review_reason
        or submission.retiming_failure
        or submission.run.device != assignment.device
        or _is_after_closing(db, submission)
    )
    time_ms = (submission.final_ms or submission.run.time_ms) if can_count else None
    if (snapshot := find_final_snapshot(db, assignment)) is None:
        return SubmissionScore(time_ms, assignment.tiers)
    final_times_ms = {}
    if submission.user_id and (grade := db.get(FinalGrade, (snapshot.id, submission.user_id))):
        final_times_ms = {
            grade.board_submission_id: grade.board_time_ms,
            grade.submission_id: grade.time_ms,
            grade.late_submission_id: grade.late_time_ms,
        }
    tiers = [Tier(**tier) for tier in snapshot.settings["tiers"]]
    return SubmissionScore(
        final_times_ms.get(submission.id, time_ms), tiers, submission.id not in final_times_ms
    )
