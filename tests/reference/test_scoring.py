from math import inf, nextafter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reference.scoring import compute_rank, compute_rank_bonus, compute_tier_points
from reference.spec import load_spec

SPEC = load_spec("conv2d")


@pytest.mark.parametrize(
    ("time_ms", "points"),
    [
        (0.001, 90),
        (nextafter(351.69, 0), 90),
        (351.69, 85),
        (nextafter(351.69, inf), 85),
        (nextafter(400, 0), 85),
        (400, 0),
        (nextafter(400, inf), 0),
        (None, 0),
    ],
)
def test_a_tier_needs_a_time_strictly_under_it(time_ms, points):
    assert compute_tier_points(time_ms, SPEC.tiers) == points
    assert compute_tier_points(time_ms, reversed(SPEC.tiers)) == points


@pytest.mark.parametrize(
    ("first", "last", "bonus"),
    [(1, 50, 5), (51, 100, 4), (101, 150, 3), (151, 200, 2), (201, 250, 1), (251, 10_000, 0)],
)
def test_a_bonus_band_includes_both_ends(first, last, bonus):
    for bands in (SPEC.bonus, SPEC.bonus[::-1]):
        assert compute_rank_bonus(first, bands) == compute_rank_bonus(last, bands) == bonus


def test_no_tiers_and_no_bands_give_nothing():
    assert compute_tier_points(1, []) == compute_rank_bonus(1, []) == 0


def test_equal_times_share_the_better_rank():
    times = [1.0, 2.0, 2.0, 3.0]
    assert [compute_rank(time, times) for time in times] == [1, 2, 2, 4]


@given(st.lists(st.integers(1, 20).map(float), min_size=1))
def test_a_rank_counts_the_faster_times(times):
    assert compute_rank(times[0], sorted(times)) == 1 + sum(time < times[0] for time in times)
