"""One user's submission history, with a chart of their times."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.core.formatting import format_number
from app.features.submissions.lookup import list_recent_submissions
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.submissions import Submission
from app.operations.submissions.report import find_unranked_reason
from app.web.timeline import Level, Point, Timeline, build_timeline_chart
from reference.spec import Tier

MAX_SUBMISSIONS = 1000


@dataclass(frozen=True)
class History:
    submissions: Sequence[Submission]
    """Newest first."""
    best: Submission | None
    """The fastest submission that is eligible for the leaderboard."""
    speed_up: float | None
    """The first eligible submission's time divided by that of `best`, if they are different submissions."""
    chart: Timeline | None


def build_tier_levels(tiers: Sequence[Tier], times_ms: Sequence[float]) -> list[Level]:
    """Return the tiers within the range of `times_ms`, and the nearest on each side.

    More distant tiers would compress the chart's scale.
    """
    limits = [tier.under_ms for tier in tiers]
    fastest, slowest = min(times_ms, default=0), max(times_ms, default=0)
    low = max((limit for limit in limits if limit <= fastest), default=fastest)
    high = min((limit for limit in limits if limit > slowest), default=slowest)
    nearby_tiers = (tier for tier in tiers if low <= tier.under_ms <= high)
    return [
        Level(f"{format_number(tier.points)} point{'' if tier.points == 1 else 's'}", tier.under_ms)
        for tier in nearby_tiers
    ]


def build_history(db: Session, assignment: Assignment, author: User) -> History:
    submissions = list_recent_submissions(db, assignment, author, limit=MAX_SUBMISSIONS)
    oldest_first = sorted(submissions, key=lambda submission: (submission.submitted_at, submission.id))
    times = {
        submission: submission.run.time_ms
        for submission in oldest_first
        if submission.run.time_ms is not None
    }
    eligible = {
        submission: time_ms
        for submission, time_ms in times.items()
        if not find_unranked_reason(submission, None)
    }
    best = min(eligible, key=eligible.__getitem__, default=None)
    points = [
        Point(
            submission.submitted_at,
            time_ms,
            f"Best, submission {submission.id}" if submission is best else f"Submission {submission.id}",
            f"/submissions/{submission.id}",
            muted=submission not in eligible,
        )
        for submission, time_ms in times.items()
    ]
    levels = build_tier_levels(assignment.tiers, list(times.values()))
    first = next(iter(eligible), None)
    return History(
        submissions,
        best,
        eligible[first] / eligible[best] if first and best and first is not best and eligible[best] else None,
        build_timeline_chart(points, assignment.term.zone, levels, best_so_far=True),
    )
