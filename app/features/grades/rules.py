"""The grading rules as pure functions: which submissions count (deadline, extension, late), and for what."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple, NewType

from reference.scoring import compute_rank, compute_rank_bonus, compute_tier_points
from reference.spec import BonusBand, Tier


class Attempt(NamedTuple):
    """A correct submission that is not disqualified. Compared as tuples, the smaller is the better."""

    graded_ms: float
    """The time measured at grading, which selects the student's best attempt."""
    submitted_at: datetime
    original_submission_id: int
    """The submission that was run. It is the same for all members of a group."""
    submission_id: int
    time_ms: float
    """The re-timed time if there is one, otherwise `graded_ms`."""


@dataclass(frozen=True)
class Rules:
    deadline: datetime | None
    closes_at: datetime | None
    latest_counts: bool
    """Whether the latest attempt of each period counts instead of the fastest."""


class SelectedAttempts(NamedTuple):
    """The attempt selected for one student in each period."""

    on_time: Attempt | None = None
    extended: Attempt | None = None
    late: Attempt | None = None


class Grade(NamedTuple):
    """One student's grade. Jobs store the field order and `FinalGrade` the names, so migrate any change."""

    user_id: int
    board_submission_id: int | None
    board_time_ms: float | None
    board_rank: int | None
    """The `board_` fields describe the student's entry on the public leaderboard."""
    submission_id: int | None
    time_ms: float | None
    rank: int | None
    """`submission_id`, `time_ms` and `rank` describe that entry, or a faster attempt within an extension."""
    late_submission_id: int | None
    late_time_ms: float | None
    """The `late_` fields are set only if a late attempt raised `tier_points`."""
    tier_points: float
    bonus: float
    adjustment: float
    total: float

    @property
    def by_extension(self) -> bool:
        return self.submission_id != self.board_submission_id

    @property
    def submission_ids(self) -> set[int]:
        """The ids of the submissions that count on the leaderboard or in `total`."""
        submission_ids = (self.board_submission_id, self.submission_id, self.late_submission_id)
        return {submission_id for submission_id in submission_ids if submission_id is not None}


History = NewType("History", Sequence[Attempt])
"""One student's attempts, earliest first."""


def build_history(attempts: Iterable[Attempt]) -> History:
    sort_key = attrgetter("submitted_at", "original_submission_id", "submission_id")
    return History(sorted(attempts, key=sort_key))


def select_attempts(history: History, rules: Rules, extended_until: datetime | None) -> SelectedAttempts:
    """Split `history` into the on-time, extension and late periods, and select one attempt from each."""

    def find_period_end(ends_at: datetime | None, start_index: int) -> int:
        if ends_at is None:
            return len(history)
        return bisect_right(history, ends_at, start_index, key=attrgetter("submitted_at"))

    def select_attempt(attempts: Sequence[Attempt]) -> Attempt | None:
        if not attempts:
            return None
        return attempts[-1] if rules.latest_counts else min(attempts)

    on_time_end = find_period_end(rules.deadline, 0)
    extension_end = find_period_end(extended_until, on_time_end) if extended_until else on_time_end
    late_end = find_period_end(rules.closes_at, extension_end)
    return SelectedAttempts(
        on_time=select_attempt(history[:on_time_end]),
        extended=select_attempt(history[on_time_end:extension_end]),
        late=select_attempt(history[extension_end:late_end]),
    )


def compute_grades(
    selections: Mapping[int, SelectedAttempts],
    tiers: Sequence[Tier],
    bands: Sequence[BonusBand],
    adjustments: Mapping[int, float],
) -> dict[int, Grade]:
    """Return a grade for each user id in `selections`. A group's shared submission occupies one rank."""
    on_time_attempts = (selection.on_time for selection in selections.values() if selection.on_time)
    entries = {(attempt.time_ms, attempt.original_submission_id) for attempt in on_time_attempts}
    board_times_ms = sorted(time_ms for time_ms, _ in entries)
    return {
        user_id: _compute_grade(user_id, selection, board_times_ms, tiers, bands, adjustments.get(user_id, 0))
        for user_id, selection in selections.items()
    }


def _compute_grade(
    user_id: int,
    selection: SelectedAttempts,
    board_times_ms: Sequence[float],
    tiers: Sequence[Tier],
    bands: Sequence[BonusBand],
    adjustment: float,
) -> Grade:
    on_time, extended, late = selection
    ranked = on_time
    # An attempt within an extension is used only if it is faster, since a slower one cannot earn more.
    # The student's own leaderboard entry therefore never ranks ahead of it.
    if extended and (on_time is None or extended.time_ms < on_time.time_ms):
        ranked = extended
    rank = compute_rank(ranked.time_ms, board_times_ms) if ranked else None
    points = compute_tier_points(ranked.time_ms, tiers) if ranked else 0.0
    bonus = compute_rank_bonus(rank, bands) if rank else 0.0
    # A late attempt can raise the tier points, but earns no rank and no bonus.
    counted_late = None
    if late and (late_points := compute_tier_points(late.time_ms, tiers)) > points:
        counted_late, points = late, late_points
    return Grade(
        user_id=user_id,
        board_submission_id=on_time.submission_id if on_time else None,
        board_time_ms=on_time.time_ms if on_time else None,
        board_rank=compute_rank(on_time.time_ms, board_times_ms) if on_time else None,
        submission_id=ranked.submission_id if ranked else None,
        time_ms=ranked.time_ms if ranked else None,
        rank=rank,
        late_submission_id=counted_late.submission_id if counted_late else None,
        late_time_ms=counted_late.time_ms if counted_late else None,
        tier_points=points,
        bonus=bonus,
        adjustment=adjustment,
        total=max(0, round(points + bonus + adjustment, 6)),
    )
