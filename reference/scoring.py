"""Points and ranks, as pure functions."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import permutations

from reference.result import FrozenModel
from reference.spec import BonusBand, Tier


class Goal(FrozenModel):
    """The nearest time that earns more points: under `time_ms` for a tier, at most that for a bonus band."""

    points: float
    time_ms: float
    gap_ms: float
    gap_share: float
    """`gap_ms` as a fraction of the student's current time."""
    through_rank: int | None = None


def compute_tier_points(time_ms: float | None, tiers: Iterable[Tier]) -> float:
    """Return the points of the best tier that `time_ms` is strictly under. Incorrect runs pass None."""
    if time_ms is None:
        return 0
    return max((tier.points for tier in tiers if time_ms < tier.under_ms), default=0)


def compute_rank(time_ms: float, sorted_times_ms: Sequence[float]) -> int:
    """Return one more than the number of faster times, so that equal times share the better rank."""
    return bisect_left(sorted_times_ms, time_ms) + 1


def compute_rank_bonus(rank: int, bands: Iterable[BonusBand]) -> float:
    return max((band.points for band in bands if rank <= band.through_rank), default=0)


def find_inverted_scale(tiers: Sequence[Tier] = (), bonus: Sequence[BonusBand] = ()) -> str | None:
    """Return an error message if a slower tier or a worse rank would earn more."""
    for faster, slower in permutations(tiers, 2):
        if faster.under_ms <= slower.under_ms and faster.points < slower.points:
            return (
                f"The tier under {slower.under_ms:g} ms gives {slower.points:g} points, and the tier under "
                f"{faster.under_ms:g} ms only {faster.points:g}. Only a faster tier may give more."
            )
    for better, worse in permutations(bonus, 2):
        if better.through_rank <= worse.through_rank and better.points < worse.points:
            return (
                f"The band through rank {worse.through_rank} gives {worse.points:g} points, and the band "
                f"through rank {better.through_rank} only {better.points:g}. "
                "Only a better rank may give more."
            )
    return None


def _build_goal(time_ms: float, target_ms: float, points: float, through_rank: int | None = None) -> Goal:
    gap_ms = time_ms - target_ms
    return Goal(
        points=points, time_ms=target_ms, gap_ms=gap_ms, gap_share=gap_ms / time_ms, through_rank=through_rank
    )


def find_next_tier(time_ms: float, tiers: Sequence[Tier]) -> Goal | None:
    current_points = compute_tier_points(time_ms, tiers)
    better_tiers = [(tier.under_ms, tier.points) for tier in tiers if tier.points > current_points]
    return _build_goal(time_ms, *max(better_tiers)) if better_tiers else None


def find_next_band(
    time_ms: float, other_times_ms: Sequence[float], bands: Sequence[BonusBand]
) -> Goal | None:
    """`other_times_ms` is the sorted leaderboard without the student's entry, which a new one replaces."""
    current_points = compute_rank_bonus(compute_rank(time_ms, other_times_ms), bands)
    better_ranks = [band.through_rank for band in bands if band.points > current_points]
    if not better_ranks:
        return None
    target_ms = other_times_ms[max(better_ranks) - 1]
    rank = compute_rank(target_ms, other_times_ms)  # a tie can place the student in an even better band
    return _build_goal(time_ms, target_ms, compute_rank_bonus(rank, bands), max(better_ranks))
