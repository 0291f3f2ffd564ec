from datetime import timedelta

from app.core.database import get_current_time
from app.features.accounts.people import add_person
from app.features.assignments.catalogue import get_assignment
from app.features.submissions.storing import store_submission
from app.models.accounts import Role
from app.models.submissions import Submission
from tests.support.course import FILES, PAGE, SPEC, make_correct_result, make_wrong_result, sqlite_only


def test_equal_times_share_the_better_rank(course):
    students = [course.add_user() for _ in range(4)]
    for person, time_ms in zip(students, [900, 2, 1, 2], strict=True):
        course.submit_and_grade(person, make_correct_result(time_ms))
    slow, tied, fast, also_tied = (person.user.alias for person in students)
    assert course.get_ranking() == [(1, fast, 1), (2, tied, 2), (2, also_tied, 2), (4, slow, 900)]


def test_a_students_best_correct_submission_is_ranked(course, student):
    _, best, slower, _ = (
        course.submit_and_grade(student, result)
        for result in [
            make_correct_result(9),
            make_correct_result(3),
            make_correct_result(5),
            make_wrong_result(),
        ]
    )
    assert course.get_ranking() == [(1, student.user.alias, 3)]
    standing = {"rank": 1, "out_of": 1, "bonus": 5, "time_ms": 3, "submission_id": best}
    assert student.report(slower)["standing"] == standing
    assert f"Submission {best}</a>" in student.sign_in().browser.get(f"/submissions/{slower}").text


def test_staff_and_failures_are_not_ranked(course, student, staff):
    course.submit_and_grade(student, make_wrong_result())
    assert staff.report(course.submit_and_grade(staff, make_correct_result(1)))["standing"] is None
    assert course.get_ranking() == []


@sqlite_only
def test_bonus_bands_on_a_full_board(course, site):
    with site.open_session() as db, db.begin():
        assignment = get_assignment(db, SPEC)
        for index in range(252):
            user = add_person(db, f"student{index}@example.edu", Role.STUDENT)
            store_submission(
                db, Submission(assignment=assignment, user=user, submitted_at=get_current_time()), FILES
            )
    times = iter([*range(1, 51), 50, *range(52, 253)])
    course.create_runner(lambda *_: make_correct_result(next(times))).grade_queued_runs()
    bonuses = [entry["bonus"] for entry in course.get_leaderboard()["entries"]]
    assert bonuses == [5] * 51 + [4] * 49 + [3] * 50 + [2] * 50 + [1] * 50 + [0] * 2


def test_the_public_sees_only_aliases(course, student):
    course.submit_and_grade(student, make_correct_result(1))
    assert set(course.get_leaderboard()["entries"][0]) == {"rank", "name", "time_ms", "bonus"}
    page = course.public.get(f"{PAGE}/leaderboard").text
    assert student.user.alias in page
    assert "example.edu" not in page
    assert "/submissions/" not in page


def test_late_work_changes_nothing_public(course, student, staff):
    def get_public_view():
        return course.get_leaderboard(), course.public.get(f"{PAGE}/leaderboard").text

    staff.set_deadline(student.get_submitted_at(course.submit_and_grade(student, make_correct_result(10))))
    frozen = get_public_view()
    assert frozen[0]["frozen"]
    late = student.submit()
    course.add_user().submit()
    assert get_public_view() == frozen
    course.grade_queued(make_correct_result(1))
    assert get_public_view() == frozen
    report = student.report(late)
    assert (report["late"], report["result"]["points"], report["standing"]["time_ms"]) == (True, 90, 10)


def test_the_deadline_itself_is_on_time_however_long_the_queue(course, student, staff):
    submission_id = student.submit()
    sent_at = student.get_submitted_at(submission_id)
    staff.set_deadline(sent_at)
    assert (course.get_leaderboard()["frozen"], course.get_leaderboard()["provisional"]) == (True, True)
    course.grade_queued(make_correct_result(1))
    assert not course.get_leaderboard()["provisional"]
    for deadline, late in [(sent_at, False), (sent_at - timedelta(microseconds=1), True), (None, False)]:
        staff.set_deadline(deadline)
        assert student.report(submission_id)["late"] == late
        assert len(course.get_ranking()) == (0 if late else 1)
