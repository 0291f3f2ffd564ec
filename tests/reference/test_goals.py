from hypothesis import given
from hypothesis import strategies as st

from reference.scoring import compute_rank, compute_rank_bonus, find_next_band, find_next_tier
from reference.spec import BonusBand, Tier

TIERS = [Tier(under_ms=10, points=90), Tier(under_ms=40, points=80), Tier(under_ms=20, points=70)]
BANDS = [BonusBand(through_rank=rank, points=points) for rank, points in [(2, 5), (4, 3), (5, 1)]]


def test_the_next_tier_is_the_nearest_that_earns_more():
    goal = find_next_tier(50, TIERS)
    assert (goal.points, goal.time_ms, goal.gap_ms, goal.gap_share) == (80, 40, 10, 0.2)
    assert (find_next_tier(40, TIERS).points, find_next_tier(40, TIERS).gap_ms) == (80, 0)
    assert find_next_tier(30, TIERS).points == 90
    assert find_next_tier(9, TIERS) is None


@given(st.integers(1, 10), st.lists(st.integers(1, 9), max_size=9).map(sorted))
def test_the_next_band_is_the_slowest_time_with_a_larger_bonus(time_ms, other_times_ms):
    def compute_bonus(time):
        return compute_rank_bonus(compute_rank(time, other_times_ms), BANDS)

    better_times_ms = [time for time in range(1, time_ms) if compute_bonus(time) > compute_bonus(time_ms)]
    goal = find_next_band(time_ms, other_times_ms, BANDS)
    assert (goal and (goal.time_ms, goal.points)) == (
        (better_times_ms[-1], compute_bonus(better_times_ms[-1])) if better_times_ms else None
    )
