"""The record over time follows the board's rules."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from app.features.assignments.devices import open_assignment
from app.features.submissions.solutions import queue_solutions
from app.models.accounts import Enrolment, User
from app.models.submissions import Purpose, Submission
from tests.support.course import DEVICE, PAGE, SPEC, make_correct_result, make_wrong_result, sqlite_only

START = datetime(2020, 1, 1, 9, 30, 45, tzinfo=UTC)


def update_submission(course, submission_id, **values):
    with course.site.open_session() as db, db.begin():
        db.execute(update(Submission).filter_by(id=submission_id).values(**values))


def add_submission(course, person, day, time_ms, **values):
    submission_id = course.submit_and_grade(
        person, make_correct_result(time_ms) if time_ms else make_wrong_result()
    )
    update_submission(course, submission_id, submitted_at=START + timedelta(days=day), **values)
    return submission_id


def get_record_times(course):
    board = course.get_leaderboard()
    assert board["record"][-1]["time_ms"] == board["entries"][0]["time_ms"]
    return [record["time_ms"] for record in board["record"]]


def test_only_work_that_could_be_ranked_sets_a_record(course, staff, student):
    rival, dropped = course.add_user(), course.add_user()
    add_submission(course, student, 0, 90)
    add_submission(course, rival, 1, 95)
    add_submission(course, rival, 2, None)
    add_submission(course, staff, 2, 70)
    add_submission(course, dropped, 2, 69)
    for ineligible_fields in (
        {"purpose": Purpose.CHECK},
        {"held": "?"},
        {"disqualified": "?"},
        {"retiming_failure": "?"},
    ):
        add_submission(course, student, 3, 68, **ineligible_fields)
    add_submission(course, rival, 4, 50)
    add_submission(course, student, 5, 20)
    add_submission(course, rival, 7, 1)
    assert get_record_times(course) == [90, 69, 50, 20, 1]
    with course.site.open_session() as db, db.begin():
        db.get_one(User, dropped.user.id).enrolment = Enrolment.DROPPED
    staff.set_deadline(START + timedelta(days=6))
    assert get_record_times(course) == [90, 50, 20]
    assert course.get_leaderboard()["record"][1] == {
        "at": "2020-01-05T09:30:00Z",
        "name": rival.user.alias,
        "time_ms": 50,
    }


@sqlite_only
def test_nobody_is_faster_in_the_record_than_on_the_board(course, staff, student):
    *_, best, _ = (
        add_submission(course, student, day, time_ms) for day, time_ms in enumerate([90, 22, 20, 40])
    )
    update_submission(course, best, final_ms=25)
    assert get_record_times(course) == [90, 25]
    staff.configure(counts="latest")
    assert get_record_times(course) == [90, 40]


def test_a_final_record_ends_at_the_snapshot(course, staff, student):
    rival = course.add_user()
    add_submission(course, student, 0, 90)
    best = add_submission(course, student, 2, 20)
    add_submission(course, rival, 3, 30)
    staff.set_deadline(START + timedelta(days=6))
    staff.post_action("tiers/confirm").raise_for_status()
    staff.post_action("finalise", retime=False).raise_for_status()
    final = course.public.get(f"{PAGE}/leaderboard").text
    add_submission(course, rival, 1, 50)
    add_submission(course, rival, 4, 1)
    update_submission(course, best, disqualified="Afterwards")
    staff.configure(tiers=[{"under_ms": 25, "points": 70}])
    assert get_record_times(course) == [90, 20]
    assert course.public.get(f"{PAGE}/leaderboard").text == final
    staff.post_action(f"/people/{student.user.id}/drop").raise_for_status()
    assert get_record_times(course) == [90, 20]


@sqlite_only
def test_a_final_board_stays_with_the_device_that_timed_it(course, staff, student):
    add_submission(course, student, 0, 90)
    staff.set_deadline(START + timedelta(days=6))
    staff.post_action("tiers/confirm").raise_for_status()
    staff.post_action("finalise", retime=False).raise_for_status()
    with course.site.open_session() as db, db.begin():
        open_assignment(db, SPEC, "Device B", switch_device=True)
        queue_solutions(db, SPEC)
    course.grade_queued(make_correct_result(5, device="Device B"))
    board = course.get_leaderboard()
    assert (board["device"], board["solutions"], get_record_times(course)) == (DEVICE, [], [90])
    page = course.public.get(f"{PAGE}/leaderboard").text
    assert f"time on {DEVICE}" in page
    assert "Staff solution:" not in page
