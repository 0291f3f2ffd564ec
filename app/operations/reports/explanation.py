"""The explanation of one student's grade. All numbers come from the gradebook; nothing is scored here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from pydantic import BaseModel

from app.core.formatting import format_milliseconds, format_number
from app.core.times import format_time_with_zone
from app.features.grades.rules import Grade
from app.models.assignments import Counts
from app.models.grades import Adjustment, Extension
from app.models.submissions import Submission
from app.operations.assignments.settings import Settings
from reference.ansi import strip_ansi
from reference.result import Verdict


class Line(BaseModel):
    topic: str
    text: str
    submission_id: int | None = None
    points: float | None = None
    """The points of all lines add up to the grade's total."""


@dataclass(frozen=True)
class GradeContext:
    grade: Grade
    settings: Settings
    """The assignment's settings under which `grade` was computed."""
    finalised_at: datetime | None
    submissions: dict[int, Submission]
    extension: Extension | None
    is_extension_changed: bool
    """Whether the extension was set or removed after the grades became final."""
    live_total: float | None
    """The total that finalising now would record."""
    student_closes_at: datetime | None
    adjustments: Sequence[Adjustment]
    zone: tzinfo

    def format_time(self, timestamp: datetime) -> str:
        return format_time_with_zone(timestamp, self.zone)

    def is_after_finalising(self, submission: Submission) -> bool:
        """Return whether `submission` or its result is newer than the final grades."""
        known_at = max(submission.received_at, submission.run.ended_at or submission.received_at)
        return self.finalised_at is not None and known_at > self.finalised_at


def explain_grade(context: GradeContext) -> list[Line]:
    steps = (
        _explain_extension,
        _explain_ranked_submission,
        _explain_late_submissions,
        _explain_excluded_submissions,
        _explain_tier,
        _explain_bonus,
        _explain_adjustments,
        _explain_later_changes,
    )
    return [line for step in steps for line in step(context)]


def _explain_extension(context: GradeContext) -> Iterator[Line]:
    text = (
        f"Until {context.format_time(context.extension.until)}. Reason: {context.extension.reason}"
        if context.extension
        else ""
    )
    if context.is_extension_changed:
        change = "set" if context.extension else "removed"
        text = f"It was {change} after these grades became final, so they do not reflect that. {text}".strip()
    if text:
        yield Line(topic="Extension", text=text)


def _describe_submission(context: GradeContext, submission_id: int) -> str:
    submission = context.submissions.get(submission_id)
    return f"Submission {submission_id}" + (
        f", submitted {context.format_time(submission.submitted_at)}," if submission else ""
    )


def _explain_retiming(context: GradeContext, submission_id: int, time_ms: float) -> Iterator[Line]:
    submission = context.submissions.get(submission_id)
    if submission is None or (graded_ms := submission.run.time_ms) is None:
        return
    if submission.final_ms == time_ms:
        text = (
            f"It was graded at {format_milliseconds(graded_ms)} "
            f"and re-timed at {format_milliseconds(time_ms)} "
            "for the final grades. The new time counts."
        )
        yield Line(topic="Re-timing", text=text, submission_id=submission_id)
    elif graded_ms != time_ms:
        text = f"It has been measured again since. This grade still uses {format_milliseconds(time_ms)}."
        yield Line(topic="Re-timing", text=text, submission_id=submission_id)


def _explain_ranked_submission(context: GradeContext) -> Iterator[Line]:
    grade, deadline = context.grade, context.settings.deadline
    by_deadline = f" by the deadline of {context.format_time(deadline)}" if deadline else ""
    if grade.submission_id is None or grade.time_ms is None:
        verb = "counted when these grades became final" if context.finalised_at else "counts"
        text = (
            f"No correct submission{by_deadline} {verb}." if context.submissions else "Nothing was submitted."
        )
        yield Line(topic="Ranked work", text=text)
        return
    criterion = "latest" if context.settings.counts is Counts.LATEST else "fastest"
    period = " within the extension" if grade.by_extension else by_deadline
    subject = "When these grades became final, it was" if context.finalised_at else "It is"
    text = (
        f"{_describe_submission(context, grade.submission_id)} "
        f"counts with {format_milliseconds(grade.time_ms)}. "
        f"{subject} the {criterion} correct one{period}."
    )
    if grade.by_extension and grade.board_time_ms is not None:
        text += (
            f" It beats submission {grade.board_submission_id}, which stays on the board "
            f"with {format_milliseconds(grade.board_time_ms)} at rank {grade.board_rank}."
        )
    yield Line(topic="Ranked work", text=text, submission_id=grade.submission_id)
    yield from _explain_retiming(context, grade.submission_id, grade.time_ms)


def _explain_late_submissions(context: GradeContext) -> Iterator[Line]:
    grade, (deadline, closes_at) = context.grade, (context.settings.deadline, context.settings.closes_at)
    if grade.late_submission_id is not None and grade.late_time_ms is not None:
        text = (
            f"{_describe_submission(context, grade.late_submission_id)} is late. "
            f"Its {format_milliseconds(grade.late_time_ms)} raises the tier points, "
            "but earns no rank or bonus."
        )
        yield Line(topic="Late work", text=text, submission_id=grade.late_submission_id)
        yield from _explain_retiming(context, grade.late_submission_id, grade.late_time_ms)
    if deadline is None:
        return
    closes_at = closes_at and max(closes_at, context.student_closes_at or closes_at)
    due_at = max(deadline, context.extension.until) if context.extension else deadline
    after_deadline = [
        submission
        for submission in _list_correct_submissions(context)
        if submission.submitted_at > deadline and submission.id not in grade.submission_ids
    ]
    after_deadline = [
        submission for submission in after_deadline if not context.is_after_finalising(submission)
    ]
    after_closing = [
        submission
        for submission in after_deadline
        if closes_at and submission.submitted_at > max(due_at, closes_at)
    ]
    unused = [submission for submission in after_deadline if submission not in after_closing]
    if unused:
        text = (
            "Submitted after the deadline, and adding nothing to this grade: "
            f"{_format_submission_ids(unused)}."
        )
        yield Line(topic="Late work", text=f"{text} Late work never lowers a grade.")
    if after_closing and closes_at:
        text = (
            f"Submitted after the assignment closed at {context.format_time(closes_at)}: "
            f"{_format_submission_ids(after_closing)}."
        )
        yield Line(topic="Too late", text=text)


def _list_correct_submissions(context: GradeContext) -> list[Submission]:
    return [
        submission
        for submission in context.submissions.values()
        if submission.run.verdict is Verdict.CORRECT and submission.disqualified is None
    ]


def _format_submission_ids(submissions: Sequence[Submission]) -> str:
    id_list = ", ".join(map(str, sorted(submission.id for submission in submissions)))
    return f"submission{'s' if len(submissions) > 1 else ''} {id_list}"


def _explain_excluded_submissions(context: GradeContext) -> Iterator[Line]:
    counted_ids = context.grade.submission_ids
    for submission in context.submissions.values():
        if submission.disqualified is not None:
            effect = (
                "was disqualified after these grades became final, and counts until they are finalised again"
                if submission.id in counted_ids
                else "does not count"
            )
            text = f"Submission {submission.id} {effect}. Reason: {submission.disqualified}"
            yield Line(topic="Disqualified", text=text, submission_id=submission.id)
        elif submission.review_reason and submission.id not in counted_ids:
            text = (
                f"Submission {submission.id} is waiting for a decision by staff. {submission.review_reason}"
            )
            yield Line(topic="Needs staff review", text=text, submission_id=submission.id)
        elif submission.retiming_failure is not None and submission.id not in counted_ids:
            text = (
                f"Submission {submission.id} failed when it was re-timed, "
                f"so the next best submission counts instead: {strip_ansi(submission.retiming_failure)}"
            )
            yield Line(topic="Failed re-timing", text=text, submission_id=submission.id)
    if ungraded := [
        submission
        for submission in context.submissions.values()
        if submission.status != "done"
        and submission.disqualified is None
        and submission.id not in counted_ids
    ]:
        yield Line(
            topic="Not graded yet", text=f"Without a result so far: {_format_submission_ids(ungraded)}."
        )


def _explain_tier(context: GradeContext) -> Iterator[Line]:
    grade, tiers = context.grade, context.settings.tiers
    time_ms = grade.time_ms if grade.late_time_ms is None else grade.late_time_ms
    if time_ms is None:
        text = "Tier points need a correct submission under a tier's time."
    else:
        met_limits_ms = [
            tier.under_ms for tier in tiers if time_ms < tier.under_ms and tier.points == grade.tier_points
        ]
        text = format_milliseconds(time_ms) + (
            f" is under {format_number(min(met_limits_ms))} ms." if met_limits_ms else " is under no tier."
        )
        if better_tiers := [tier for tier in tiers if tier.points > grade.tier_points]:
            tier = max(better_tiers, key=lambda tier: tier.under_ms)
            text += (
                f" The next tier gives {format_number(tier.points)} points "
                f"under {format_number(tier.under_ms)} ms."
            )
    yield Line(topic="Tier", text=text, points=grade.tier_points)


def _explain_bonus(context: GradeContext) -> Iterator[Line]:
    grade, bands = context.grade, context.settings.bonus
    if grade.rank is None:
        text = "Without a rank there is no bonus."
    else:
        last_ranks = [
            band.through_rank
            for band in bands
            if grade.rank <= band.through_rank and band.points == grade.bonus
        ]
        if last_ranks:
            first_rank = 1 + max(
                (band.through_rank for band in bands if band.points > grade.bonus), default=0
            )
            text = f"Rank {grade.rank} is in the band of ranks {first_rank} to {max(last_ranks)}."
        else:
            text = f"Rank {grade.rank} is in no bonus band."
        if grade.by_extension:
            text += " It is the rank that this time would have had on the board, and displaces nobody."
    yield Line(topic="Bonus", text=text, points=grade.bonus)


def _explain_adjustments(context: GradeContext) -> Iterator[Line]:
    grade, listed_points = context.grade, 0.0
    for adjustment in context.adjustments:
        text = f"{adjustment.reason} ({context.format_time(adjustment.at)})"
        if context.finalised_at and adjustment.at > context.finalised_at:
            unit = "point" if abs(adjustment.points) == 1 else "points"
            text = f"{adjustment.points:+g} {unit}, once the grades are finalised again: {text}"
            yield Line(topic="Later adjustment", text=text)
        else:
            listed_points += adjustment.points
            yield Line(topic="Adjustment", text=text, points=adjustment.points)
    # Merging two accounts moves adjustments, but leaves final grades as they were.
    if moved_points := round(grade.adjustment - listed_points, 6):
        text = "Adjustments have moved between accounts since these grades became final."
        yield Line(topic="Adjustment", text=text, points=moved_points)
    if (unclamped_total := round(grade.tier_points + grade.bonus + grade.adjustment, 6)) < 0:
        yield Line(topic="Floor", text="A total is never below zero.", points=-unclamped_total)


def _explain_later_changes(context: GradeContext) -> Iterator[Line]:
    counted_ids = context.grade.submission_ids
    if newer_submissions := [
        submission
        for submission in _list_correct_submissions(context)
        if context.is_after_finalising(submission) and submission.id not in counted_ids
    ]:
        text = (
            "Graded after these grades became final, and so not part of them: "
            f"{_format_submission_ids(newer_submissions)}."
        )
        yield Line(topic="Since finalising", text=text)
    if context.live_total not in (None, context.grade.total):
        text = f"If staff finalised again now, the total would be {format_number(context.live_total or 0)}."
        yield Line(topic="Since finalising", text=text)
