"""Properties of ranking, and examples of extensions and late work."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.features.grades.rules import Attempt, Rules, build_history, compute_grades, select_attempts
from reference.spec import BonusBand
from tests.support.course import SPEC

DEADLINE = datetime(2030, 3, 14, tzinfo=UTC)
BANDS = [BonusBand(through_rank=1, points=5), BonusBand(through_rank=2, points=3)]
STUDENTS = range(4)


def grade_submissions(submissions, extensions=(), latest_counts=False):
    """Compute grades from (id, student or group, minutes after the deadline, time in ms) tuples.

    The assignment closes 100 minutes after the deadline, and extensions end after 50.
    """
    rules = Rules(DEADLINE, DEADLINE + timedelta(minutes=100), latest_counts)
    selections = {}
    for student in STUDENTS:
        attempts = [
            Attempt(
                time_ms, DEADLINE + timedelta(minutes=minutes_late), submission_id, submission_id, time_ms
            )
            for submission_id, authors, minutes_late, time_ms in submissions
            if student in (authors if isinstance(authors, set) else {authors})
        ]
        selections[student] = select_attempts(
            build_history(attempts),
            rules,
            DEADLINE + timedelta(minutes=50) if student in extensions else None,
        )
    return compute_grades(selections, SPEC.tiers, BANDS, {})


def get_board_entries(gradebook):
    return {
        student: (grade.board_submission_id, grade.board_time_ms, grade.board_rank)
        for student, grade in gradebook.items()
    }


def assign_ids(results, first_id=1):
    return [(submission_id, *row) for submission_id, row in enumerate(results, first_id)]


def generate_results(min_minutes, max_minutes):
    times_ms = st.sampled_from([1, 1, 2, 351.69, 360, 400, 900])
    return st.lists(
        st.tuples(st.sampled_from(STUDENTS), st.integers(min_minutes, max_minutes), times_ms), max_size=12
    )


EXTENDED_STUDENTS = st.sets(st.sampled_from(STUDENTS))


@given(generate_results(-3, 120), EXTENDED_STUDENTS, st.booleans(), st.randoms())
def test_grades_do_not_depend_on_the_order_of_results(results, extended, latest_counts, random):
    shuffled = random.sample(assign_ids(results), len(results))
    assert grade_submissions(shuffled, extended, latest_counts) == grade_submissions(
        assign_ids(results), extended, latest_counts
    )


@given(generate_results(-3, 0), generate_results(1, 120), EXTENDED_STUDENTS, st.booleans())
def test_later_work_leaves_the_board_unchanged_and_lowers_no_grade(on_time, later, extended, latest_counts):
    before = grade_submissions(assign_ids(on_time), (), latest_counts)
    after = grade_submissions(assign_ids(on_time) + assign_ids(later, 100), extended, latest_counts)
    assert get_board_entries(after) == get_board_entries(before)
    for student in STUDENTS:
        assert after[student].total >= before[student].total
        assert student in extended or after[student].bonus == before[student].bonus


GROUPS = st.sets(st.sampled_from(STUDENTS), min_size=1)


@given(st.lists(st.tuples(GROUPS, st.integers(-3, 0), st.integers(1, 4)), max_size=8), st.booleans())
def test_a_group_occupies_one_rank_and_counts_for_each_member(results, latest_counts):
    ranked = {
        student: grade
        for student, grade in grade_submissions(assign_ids(results), (), latest_counts).items()
        if grade.rank
    }
    assert ranked.keys() == {student for group, _, _ in results for student in group}
    times_by_submission = {grade.submission_id: grade.time_ms for grade in ranked.values()}
    for grade in ranked.values():
        assert grade.rank == 1 + sum(time_ms < grade.time_ms for time_ms in times_by_submission.values())


@given(generate_results(-3, 120), st.booleans())
def test_adding_a_partner_to_every_submission_changes_no_other_grade(results, latest_counts):
    alone = [row for row in results if row[0] != 1]
    paired = [
        ({0, 1} if authors == 0 else authors, minutes_late, time_ms)
        for authors, minutes_late, time_ms in alone
    ]
    before, after = (
        grade_submissions(assign_ids(alone), (), latest_counts),
        grade_submissions(assign_ids(paired), (), latest_counts),
    )
    assert after == before | {1: before[0]._replace(user_id=1)}


@pytest.mark.parametrize(
    ("minutes", "extended", "expected"),
    [
        (0, (), (90, 3)),
        (1, (), (90, 0)),
        (50, [2], (90, 3)),
        (51, [2], (90, 0)),
        (100, (), (90, 0)),
        (101, (), (0, 0)),
    ],
)
def test_points_and_bonus_by_period(minutes, extended, expected):
    gradebook = grade_submissions(assign_ids([(0, -1, 10), (1, -1, 30), (2, minutes, 20)]), extended)
    assert (gradebook[2].tier_points, gradebook[2].bonus) == expected
    assert gradebook[1].rank == (3 if minutes == 0 else 2)


def test_late_tier_points_combine_with_the_on_time_bonus():
    grade = grade_submissions(assign_ids([(0, -1, 390), (0, 10, 300), (0, 20, 500)]))[0]
    assert (grade.submission_id, grade.late_submission_id, grade.total) == (1, 2, 95)


def test_latest_may_count_in_place_of_best():
    results = assign_ids([(0, -2, 100), (0, -1, 380)])
    assert (grade_submissions(results)[0].total, grade_submissions(results, latest_counts=True)[0].total) == (
        95,
        90,
    )
