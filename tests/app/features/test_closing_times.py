"""A student's own closing time admits late work, and does not change their deadline."""

import json
from datetime import timedelta

import pytest

from app.core.database import get_current_time
from tests.support.container import DUE_AT, LATE, ON_TIME
from tests.support.course import API, PAGE, make_correct_result
from tests.support.relay import create_autograder_client

NEXT_WEEK, NEXT_MONTH = "2025-03-21T17:00:00-07:00", "2025-04-14T17:00:00-07:00"


@pytest.fixture
def autograder(course, staff):
    staff.configure(deadline=DUE_AT, closes_at=DUE_AT)
    return create_autograder_client(course, staff)


def post_late(autograder, student, closes_at, submitted_at=LATE, **fields):
    members = json.dumps([{"email": student.user.email, "closes_at": closes_at}])
    return autograder.post_submission(members=members, submitted_at=submitted_at, **fields)


def test_a_closing_time_admits_one_student_until_that_time(course, autograder, student):
    assert post_late(autograder, student, "never").status_code == 422
    assert post_late(autograder, student, NEXT_WEEK, NEXT_WEEK).is_success
    assert post_late(autograder, student, DUE_AT, version=1).is_success
    assert post_late(autograder, student, NEXT_WEEK, NEXT_MONTH, version=2).status_code == 409
    assert post_late(autograder, course.add_user(), None).status_code == 409
    course.grade_queued(make_correct_result(5))
    assert (course.get_grade(student).total, course.get_ranking()) == (90, [])


def test_a_closing_time_is_never_earlier_than_the_assignments(course, staff, autograder, student):
    post_late(autograder, student, NEXT_WEEK).raise_for_status()
    for version, closes_at in enumerate((NEXT_MONTH, None), 1):
        staff.configure(closes_at=closes_at)
        assert post_late(autograder, student, NEXT_WEEK, NEXT_MONTH, version=version).is_success


def test_a_rerun_adds_a_closing_time_and_staff_remove_it(course, staff, autograder, student):
    staff.configure(closes_at=None)
    post_late(autograder, student, None).raise_for_status()
    course.grade_queued(make_correct_result(5))
    staff.configure(closes_at=DUE_AT)
    assert course.get_grade(student).total == 0
    post_late(autograder, student, NEXT_WEEK).raise_for_status()
    assert course.get_grade(student).total == 90
    assert f"{PAGE}/closing-times/remove" in staff.sign_in().browser.get("/autograders").text
    assert student.post_action("closing-times/remove", person_id=student.user.id).status_code == 403
    staff.post_form(f"{PAGE}/closing-times/remove", person_id=student.user.id).raise_for_status()
    assert course.get_grade(student).total == 0
    assert staff.post_action("closing-times/remove", person_id=student.user.id).status_code == 404


@pytest.mark.parametrize("kept_closes_at", [None, "2025-03-14T18:00:00-07:00", NEXT_MONTH])
def test_a_merge_keeps_the_later_closing_time(course, staff, autograder, student, kept_closes_at):
    duplicate = course.add_user()
    post_late(autograder, student, kept_closes_at, ON_TIME).raise_for_status()
    course.grade_queued(make_correct_result(1e6))
    post_late(autograder, duplicate, NEXT_WEEK).raise_for_status()
    course.grade_queued(make_correct_result(5))
    staff.post_action(f"/people/{student.user.id}/merge", duplicate_id=duplicate.user.id).raise_for_status()
    assert course.get_grade(student).tier_points == 90


def test_the_student_sees_their_closing_time_and_no_too_late_notice(course, autograder, student):
    closes_at = (get_current_time() + timedelta(days=1)).isoformat()
    post_late(autograder, student, closes_at).raise_for_status()
    course.submit_and_grade(student, make_correct_result(5))
    assert closes_at in student.sign_in().browser.get(PAGE).text
    lines = student.api.get(f"{API}/grade").raise_for_status().json()["lines"]
    topics = {line["topic"] for line in lines}
    assert "Late work" in topics and "Too late" not in topics
