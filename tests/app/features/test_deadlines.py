"""Dates, quotas, tiers and extensions, through the service."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.database import get_current_time
from app.core.times import format_time_input, parse_time
from app.features.submissions.solutions import queue_solutions
from app.models.grading import Run
from app.models.submissions import Submission
from tests.support.course import API, FILES, PAGE, SPEC, build_upload, make_correct_result
from tests.support.forms import Form


@pytest.fixture
def pacific_time_zone(staff):
    staff.post_action("/course", time_zone="America/Los_Angeles").raise_for_status()


def format_hours_from_now(count):
    return (get_current_time() + timedelta(hours=count)).isoformat()


def submit_expecting_error(person, files=FILES, **fields):
    response = person.api.post(f"{API}/submissions", files=build_upload(files), data=fields)
    return response.status_code, response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("entered", "utc"),
    [
        ("2030-01-14", "2030-01-15T07:59:59.999999Z"),
        ("2030-07-14", "2030-07-15T06:59:59.999999Z"),
        ("2030-07-14 17:00", "2030-07-15T00:00:00Z"),
        ("2030-11-03T01:30-08:00", "2030-11-03T09:30:00Z"),
    ],
)
def test_deadline_is_read_in_the_courses_zone(entered, utc, staff, pacific_time_zone):
    assert staff.api.patch(API, json={"deadline": entered}).json()["deadline"] == utc


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"deadline": "2030-03-10 02:30"},
            "does not exist in America/Los_Angeles, because the clocks skip it",
        ),
        ({"deadline": "2030-11-03 01:30"}, "happens twice in America/Los_Angeles"),
        ({"deadline": "03/04/2030"}, "not a date such as"),
        ({"deadline": "2030-03-14", "closes_at": "2030-03-13"}, "The deadline is after the closing time"),
        ({"closes_at": "2030-03-13"}, "needs a deadline"),
    ],
)
def test_invalid_or_ambiguous_dates_are_refused_with_the_reason(settings, reason, staff, pacific_time_zone):
    assert reason in staff.api.patch(API, json=settings).json()["error"]["message"]
    assert staff.api.get(API).json()["deadline"] is None


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1), timezones=st.just(ZoneInfo("UTC"))),
    st.sampled_from(["America/Santiago", "America/Los_Angeles", "Australia/Lord_Howe"]).map(ZoneInfo),
)
def test_saving_the_form_unchanged_keeps_each_time(timestamp, zone):
    assert parse_time(format_time_input(timestamp, zone), zone, label="") == timestamp


def test_pages_show_the_zone_the_offset_and_the_time_left(course, staff, pacific_time_zone):
    staff.configure(deadline="2099-07-14")
    for path in PAGE, f"{PAGE}/leaderboard":
        page = course.public.get(path).text
        assert "14 Jul 2099, 23:59:59 America/Los_Angeles (UTC-07:00)" in page
        assert f"{(datetime(2099, 7, 15, 7, tzinfo=ZoneInfo('UTC')) - get_current_time()).days} d " in page


def test_refused_settings_form_keeps_what_was_typed(staff):
    form = Form(staff.sign_in(), f"{PAGE}/settings", "Save settings")
    page = form.post(deadline="next week", under_ms=["12.5", ""], tiers_points=["70", ""], counts="latest")
    assert page.status_code == 422
    assert 'value="next week"' in page.text
    assert 'value="12.5"' in page.text
    Form(staff, f"{PAGE}/settings", "Save settings", page.text).post(deadline="2030-03-14").raise_for_status()
    assert staff.api.get(API).json()["tiers"] == [{"under_ms": 12.5, "points": 70}]


def test_no_submission_is_accepted_before_opening_or_after_closing(course, staff, student):
    staff.configure(opens_at=format_hours_from_now(1))
    assert submit_expecting_error(student)[1].startswith("This assignment opens on")
    staff.configure(opens_at=None, deadline=format_hours_from_now(-2), closes_at=format_hours_from_now(-1))
    assert submit_expecting_error(student)[1].startswith("This assignment closed on")
    assert course.count_rows(Submission) == 0

    staff.post_action(
        "extensions", student=student.user.email, until=format_hours_from_now(1), reason="Illness"
    ).raise_for_status()
    course.submit_and_grade(student, make_correct_result(100))
    grade = course.get_grade(student)
    assert (grade.by_extension, grade.rank, grade.total, course.get_ranking()) == (True, 1, 95, [])
    staff.post_action("extensions", student=student.user.email, reason="Given in error").raise_for_status()
    assert course.get_grade(student).total == 0


def test_late_work_changes_nothing_public(course, staff, student):
    course.submit_and_grade(student, make_correct_result(390))
    staff.set_deadline(get_current_time())
    before = course.get_leaderboard(), course.public.get(f"{PAGE}/leaderboard").text
    late_id = student.submit()
    assert course.get_leaderboard() == before[0]
    course.grade_queued(make_correct_result(1))
    assert (course.get_leaderboard(), course.public.get(f"{PAGE}/leaderboard").text) == before
    assert (course.get_grade(student).late_submission_id, course.get_grade(student).total) == (late_id, 95)


def test_only_staff_can_set_the_submission_time_and_it_is_audited(course, staff, student):
    staff.configure(deadline=format_hours_from_now(-1), closes_at=format_hours_from_now(-1))
    assert submit_expecting_error(student, submitted_at=format_hours_from_now(-2))[0] == 403
    assert (
        "in the future"
        in submit_expecting_error(staff, student=student.user.email, submitted_at=format_hours_from_now(1))[1]
    )
    submission_id = staff.submit_on_behalf(student, format_hours_from_now(-2))
    assert course.get_leaderboard()["provisional"]
    course.grade_queued(make_correct_result(5))
    assert (course.get_ranking(), course.get_leaderboard()["provisional"]) == (
        [(1, student.user.alias, 5)],
        False,
    )
    entry = staff.api.get("/api/v1/audit").json()["items"][0]
    assert (entry["action"], entry["subject"]) == ("upload", student.user.email)
    assert entry["detail"].startswith(f"Submission {submission_id}, as of")


def test_identical_resubmission_reuses_its_result_and_uses_no_quota(course, staff, student):
    staff.configure(quota=1)
    first_id, queued_duplicate_id = student.submit(FILES), student.submit(FILES)
    course.grade_queued(make_correct_result(7))
    assert [
        student.report(submission_id)["result"]["time_ms"]
        for submission_id in (first_id, queued_duplicate_id, student.submit(FILES))
    ] == [7] * 3
    assert course.count_rows(Run) == 1
    assert submit_expecting_error(student, FILES | {SPEC.files.host: b"new"}) == (
        429,
        "You have used your only submission.",
    )


def test_refused_attempt_does_not_restart_the_cooldown(staff, student):
    staff.configure(cooldown_minutes=60)
    submitted_at = student.get_submitted_at(student.submit())
    first_error = submit_expecting_error(student)
    assert first_error == submit_expecting_error(student)
    assert f"{submitted_at + timedelta(minutes=60, microseconds=999_999):%H:%M:%S}" in first_error[1]
    assert first_error[1] in student.sign_in().browser.get(PAGE).text


def test_quota_returns_as_its_period_passes(site, staff, student):
    staff.configure(quota=2, quota_hours=1)
    first_id, _ = student.submit(), student.submit()
    assert submit_expecting_error(student)[0] == 429
    with site.open_session() as db, db.begin():
        db.get_one(Submission, first_id).submitted_at -= timedelta(hours=1)
    student.submit()
    assert submit_expecting_error(student)[0] == 429


def test_server_error_uses_no_quota_or_cooldown(course, staff, student):
    staff.configure(quota=1, cooldown_minutes=60)
    failed_id = student.submit(FILES)
    course.create_runner(lambda *_: 1 / 0).grade_queued_runs()
    assert student.report(failed_id)["parked"]
    assert (
        student.report(course.submit_and_grade(student, make_correct_result(3), FILES))["result"]["time_ms"]
        == 3
    )


def test_tiers_from_a_solution_rescore_without_a_run(course, site, staff, student):
    submission_id = student.submit()
    with site.open_session() as db, db.begin():
        queue_solutions(db, SPEC)
        queue_solutions(db, SPEC)
    times_ms = iter([9, *[4] * 20])  # the student's submission is graded first
    course.create_runner(lambda *_: make_correct_result(next(times_ms))).grade_queued_runs()
    assert {"name": "direct", "time_ms": 4} in course.get_leaderboard()["solutions"]
    assert (course.get_ranking(), course.get_grade(student).tier_points) == ([(1, student.user.alias, 9)], 90)
    run_count = course.count_rows(Run)

    staff.post_action("tiers/relative", solution="direct", multiples=[2.5, 2]).raise_for_status()
    assert [tier["under_ms"] for tier in staff.api.get(API).json()["tiers"]] == [10, 8]
    assert (student.report(submission_id)["result"]["points"], course.count_rows(Run)) == (85, run_count)


@pytest.mark.parametrize("limit", [{"quota": 1}, {"quota": 1, "quota_hours": 1}, {"cooldown_minutes": 60}])
def test_an_upload_that_arrived_first_but_is_admitted_second_is_refused(limit, site, staff, student):
    staff.configure(**limit)
    first_id = student.submit()
    with site.open_session() as db, db.begin():
        db.get_one(Submission, first_id).submitted_at += timedelta(minutes=1)
    assert submit_expecting_error(student)[0] == 429


def test_the_next_submission_time_is_compared_with_the_deadline_and_the_closing_time(staff, student):
    staff.configure(cooldown_minutes=120, deadline=format_hours_from_now(1))
    student.submit()
    assert "which is after your deadline of" in submit_expecting_error(student)[1]
    staff.configure(closes_at=format_hours_from_now(1.5))
    assert submit_expecting_error(student)[1].startswith("You cannot submit again")
    staff.post_action(
        "extensions", student=student.user.email, until=format_hours_from_now(3), reason="Illness"
    ).raise_for_status()
    assert re.fullmatch(
        r"You may submit next on [^.]* UTC\. Trying earlier .*", submit_expecting_error(student)[1]
    )
