"""The report on a submission, which its page and the API both show."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.features.grades.points import score_submission
from app.features.leaderboard.board import Board, build_leaderboard
from app.features.queue.scheduling import get_queue_position
from app.features.submissions.lookup import Viewer
from app.models.accounts import Enrolment
from app.models.grades import Extension
from app.models.grading import RunState
from app.models.submissions import Purpose, Status, Submission
from reference.result import Result, Verdict
from reference.scoring import Goal, find_next_band, find_next_tier


class Standing(BaseModel):
    """The author's leaderboard entry, which may be based on another of their submissions."""

    rank: int
    out_of: int
    bonus: float
    time_ms: float
    submission_id: int


class Receipt(BaseModel):
    id: int
    status: Status
    late: bool = Field(description="It was submitted after the deadline.")
    check: bool = Field(description="It is only tested and timed, and never ranked or graded.")
    url: str = Field(description="The URL of its page.")


class Summary(Receipt):
    submitted_at: datetime
    verdict: Verdict | None
    time_ms: float | None
    points: float | None = Field(description="Tier points, before any bonus. Null until it is done.")


class Report(Receipt):
    assignment: str
    submitted_at: datetime
    queue_position: int | None = Field(description="While it is queued: its position, starting at 1.")
    stage: str | None = Field(description="While it runs: what the judge is doing.")
    parked: bool = Field(description="Grading failed because of a server error. Staff must retry it.")
    disqualified: str | None = Field(description="Why staff disqualified it, if they did.")
    not_ranked: str | None = Field(
        description="Why a finished submission cannot be ranked. Null if it can, or is not finished."
    )
    within_extension: bool = Field(
        description="It is after the deadline, but its author's extension lets it earn a bonus."
    )
    result: Result | None
    scored_time_ms: float | None = Field(
        description="The time that its points are for, which is the re-timed one if it was re-timed. "
        "Null if it has no time or cannot count."
    )
    is_outside_final_grade: bool = Field(
        description="The grades are final, and its author's grade does not use it."
    )
    standing: Standing | None
    next_tier: Goal | None = Field(description="How far this time is from more tier points.")
    next_band: Goal | None = Field(
        description="How far this time is from a larger bonus. Null if it is late, or ranks are final."
    )


def build_receipt(submission: Submission, base_url: str) -> Receipt:
    return Receipt(
        id=submission.id,
        status=submission.status,
        late=submission.late,
        check=submission.purpose is Purpose.CHECK,
        url=f"{base_url}/submissions/{submission.id}",
    )


def build_submission_summary(submission: Submission, base_url: str) -> Summary:
    run = submission.run
    return Summary(
        **dict(build_receipt(submission, base_url)),
        submitted_at=submission.submitted_at,
        verdict=run.verdict,
        time_ms=run.time_ms,
        points=score_submission(submission).points if run.verdict else None,
    )


def get_visible_result(viewer: Viewer, submission: Submission) -> Result | None:
    """Return the result with points from the current grading rules. Only staff see its flags."""
    if submission.status != "done":
        return None
    result = Result.model_validate(submission.run.result)
    points = score_submission(submission).points
    return result.model_copy(update={"points": points, "flags": result.flags if viewer.is_staff else []})


def find_standing(board: Board, submission: Submission) -> Standing | None:
    entry = board.find_entry(submission.user_id)
    if entry is None:
        return None
    return Standing(
        rank=entry.rank,
        out_of=len(board.entries),
        bonus=entry.bonus,
        time_ms=entry.time_ms,
        submission_id=entry.submission_id,
    )


def find_unranked_reason(submission: Submission, board: Board | None) -> str | None:
    run, author = submission.run, submission.user
    if run.verdict is None:
        return None
    if (
        board
        and board.final_at
        and any(submission.id in entry.submissions.values() for entry in board.entries)
    ):
        return None
    finalised_at = board.final_at if board else None
    reasons = (
        (run.verdict is not Verdict.CORRECT, f"It is not correct: {run.verdict.label.lower()}."),
        (submission.purpose is Purpose.CHECK, "It was submitted as a check only."),
        (submission.disqualified, f"Staff disqualified it: {submission.disqualified}"),
        (author is None or author.is_staff, "Staff submissions are not ranked."),
        (author and author.enrolment is not Enrolment.ACTIVE, "Its author is not enrolled in the course."),
        (submission.late, "It is late: it was submitted after the deadline."),
        (submission.review_reason, f"It needs staff review: {submission.review_reason}"),
        (submission.retiming_failure, "It failed when re-timed, and needs staff review."),
        (run.device != submission.assignment.device, f"It was timed on another device, {run.device}."),
        (
            finalised_at and finalised_at < submission.received_at,
            "It arrived after the grades were finalised.",
        ),
    )
    return next((message for applies, message in reasons if applies), None)


def find_public_next_band(board: Board, submission: Submission, time_ms: float) -> Goal | None:
    """Use only the public leaderboard, so that nothing is revealed about submissions after the deadline."""
    if submission.late or board.final_at:
        return None
    other_times_ms = [entry.time_ms for entry in board.entries if submission.user_id not in entry.submissions]
    return find_next_band(time_ms, other_times_ms, submission.assignment.bonus)


def is_within_extension(db: Session, submission: Submission) -> bool:
    if not submission.late or submission.user_id is None:
        return False
    extension = db.get(Extension, (submission.assignment_id, submission.user_id))
    return extension is not None and submission.submitted_at <= extension.until


def build_submission_report(
    db: Session, viewer: Viewer, submission: Submission, base_url: str = ""
) -> Report:
    run = submission.run
    board = build_leaderboard(db, submission.assignment) if run.verdict is Verdict.CORRECT else None
    score = score_submission(submission)
    time_ms = score.time_ms if run.device == submission.assignment.device else None
    return Report(
        **dict(build_receipt(submission, base_url)),
        assignment=submission.assignment.slug,
        submitted_at=submission.submitted_at,
        queue_position=get_queue_position(db, run, submission.assignment)
        if run.state is RunState.QUEUED
        else None,
        stage=run.stage if run.state is RunState.RUNNING else None,
        parked=submission.parked,
        disqualified=submission.disqualified,
        not_ranked=find_unranked_reason(submission, board),
        within_extension=is_within_extension(db, submission),
        result=get_visible_result(viewer, submission),
        scored_time_ms=score.time_ms,
        is_outside_final_grade=score.is_outside_final_grade,
        standing=find_standing(board, submission) if board else None,
        next_tier=find_next_tier(time_ms, score.tiers) if time_ms else None,
        next_band=find_public_next_band(board, submission, time_ms) if board and time_ms else None,
    )
