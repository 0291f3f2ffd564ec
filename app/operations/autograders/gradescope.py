"""Gradescope's results.json. Every text is declared as plain text, since the default format is HTML.

Gradescope keeps the score of a student's last upload, while the course counts their best. An autograder's
score is therefore always the student's grade so far, regardless of the result of the one submission.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.formatting import format_milliseconds, format_number
from app.features.grades.gradebook import Gradebook, find_final_snapshot, get_gradebook, get_live_grades
from app.features.grades.points import score_submission
from app.features.grades.rules import Grade
from app.models.assignments import Assignment
from app.models.submissions import Purpose, Submission
from app.operations.autograders.known_scores import is_score_known
from app.operations.autograders.matching import AuthorMatch
from app.operations.autograders.relay import list_author_ids
from app.operations.submissions.report import find_unranked_reason
from reference.result import Result


class GradescopeTest(BaseModel):
    name: str
    status: Literal["passed", "failed"]
    output: str


class GradescopeColumn(BaseModel):
    name: str = "Time (ms)"
    value: float
    order: Literal["asc"] = "asc"


class GradescopeExtraData(BaseModel):
    score_known: bool = Field(
        description="If false, do not record `score`: a result, an enrolment or a roster match is missing."
    )


class GradescopeResults(BaseModel):
    score: float = Field(description="For an autograder, the student's grade so far.", examples=[90])
    output: str
    output_format: Literal["text"] = "text"
    test_output_format: Literal["text"] = "text"
    test_name_format: Literal["text"] = "text"
    visibility: Literal["visible"] = "visible"
    tests: list[GradescopeTest] = []
    leaderboard: list[GradescopeColumn] = []
    extra_data: GradescopeExtraData


@dataclass(frozen=True)
class Score:
    points: float
    text: str


def _build_provisional_score(grade: Grade) -> Score:
    points = max(0, round(grade.tier_points + grade.adjustment, 6))
    counted_id = grade.late_submission_id or grade.submission_id
    source = f"from submission {counted_id}" if counted_id else "with no correct submission counted yet"
    text = (
        f"Score so far: {format_number(points)}, {source}. Any rank bonus is added when the grades are final."
    )
    return Score(points, text)


def _build_final_score(grade: Grade, heading: str = "Final score") -> Score:
    parts = [f"{format_number(grade.tier_points)} tier points"]
    if grade.rank:
        parts.append(f"a bonus of {format_number(grade.bonus)} for rank {grade.rank}")
    if grade.adjustment:
        parts.append(f"{grade.adjustment:+g} by staff")
    return Score(grade.total, f"{heading}: {format_number(grade.total)} ({', '.join(parts)}).")


def _list_scores(
    db: Session, assignment: Assignment, gradebook: Gradebook, user_ids: Collection[int]
) -> list[Score]:
    if gradebook.snapshot is None:
        return [
            _build_provisional_score(gradebook.grades[user_id])
            for user_id in user_ids
            if user_id in gradebook.grades
        ]
    scores, live_by_user = [], get_live_grades(db, assignment)
    for user_id in user_ids:
        final, live = gradebook.grades.get(user_id), live_by_user.get(user_id)
        if final and live and live.total != final.total:
            note = f"If staff finalised again now, it would be {format_number(live.total)}."
            scores.append(Score(final.total, f"{_build_final_score(final).text} {note}"))
        elif final:
            scores.append(_build_final_score(final))
        elif live:  # enrolled after finalising
            scores.append(_build_final_score(live, "Score, to be recorded when staff finalise again"))
    return scores


def compute_group_score(db: Session, assignment: Assignment, user_ids: Collection[int]) -> Score | None:
    """Return the highest score among `user_ids`, or None if none has a grade (staff have none)."""
    scores = _list_scores(db, assignment, get_gradebook(db, assignment), user_ids)
    best = max(scores, key=lambda score: score.points, default=None)
    if best and any(score.points != best.points for score in scores):
        note = "The members' grades differ. Gradescope stores one for a group, so this is the highest."
        return Score(best.points, f"{best.text} {note}")
    return best


def build_standing_results(
    db: Session, assignment: Assignment, matches: Collection[AuthorMatch]
) -> GradescopeResults:
    user_ids = [match.user.id for match in matches if match.user and not match.is_disputed]
    score = compute_group_score(db, assignment, user_ids)
    if score is None and any(match.is_disputed for match in matches):
        score, score_known = Score(0, "The name and the student ID do not match the roster."), False
    else:
        is_fully_matched = len(user_ids) == len(matches)
        score_known = is_fully_matched and is_score_known(
            db, assignment, user_ids, score.points if score else None
        )
        score = score or Score(0, "No earlier submission counts.")
    extra_data = GradescopeExtraData(score_known=score_known)
    return GradescopeResults(score=score.points, output=score.text, extra_data=extra_data)


def _describe_unfinished(submission: Submission) -> str:
    cause = (
        "Grading failed because of a server error, which is no fault of yours. Staff will retry it."
        if submission.parked
        else "Gradescope's time limit ended first. Your submission arrived, and stays queued."
    )
    return (
        f"{cause} It keeps its submission time, so you need not submit again. "
        "The score here leaves it out until staff rerun the autograder."
    )


def build_submission_results(
    db: Session, submission: Submission, base_url: str, *, use_own_score: bool
) -> GradescopeResults:
    """Build the results. With `use_own_score`, the score is the submission's own until grades are final."""
    assignment, unranked_reason = submission.assignment, find_unranked_reason(submission, None)
    result = Result.model_validate(submission.run.result) if submission.status == "done" else None
    time_ms = (submission.final_ms or result.time_ms) if result else None
    use_own_score = use_own_score and find_final_snapshot(db, assignment) is None
    author_ids = list_author_ids(db, submission)
    score = None if use_own_score else compute_group_score(db, assignment, author_ids)
    if score:
        score_known = is_score_known(db, assignment, author_ids, score.points)
    else:
        is_attributed = use_own_score or (
            bool(author_ids) and is_score_known(db, assignment, author_ids, None)
        )
        score_known = result is not None and is_attributed
        points = 0 if submission.purpose is Purpose.CHECK else score_submission(submission).points
        score = Score(points, f"This submission's points: {format_number(points)}.")
    if result:
        timing = f", in {format_milliseconds(time_ms)}" if time_ms else ""
        paragraphs = [f"Verdict: {result.verdict.label}{timing}", result.message, *result.diagnostics]
    else:
        paragraphs = [_describe_unfinished(submission)]
    note = f"Not ranked. {unranked_reason}" if time_ms and unranked_reason else None
    link = f"Submission {submission.id}: {base_url}/submissions/{submission.id}"
    return GradescopeResults(
        score=score.points,
        output="\n\n".join(filter(None, [*paragraphs, note, score.text, link])),
        tests=[
            GradescopeTest(
                name=test.name,
                status="passed" if test.passed else "failed",
                output=f"{test.shape}\n{test.message}".strip(),
            )
            for test in (result.tests if result else ())
        ],
        leaderboard=[GradescopeColumn(value=time_ms)] if time_ms and not unranked_reason else [],
        extra_data=GradescopeExtraData(score_known=score_known),
    )
