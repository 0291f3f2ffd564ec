"""Staff-only access before the opening time, and copies of staff solutions."""

from reference.result import Flag
from tests.support.course import API, FILES, PAGE, SPEC, build_upload, make_correct_result

COPY_FLAG = Flag(kind="near_copy", message="It contains 100% of a solution.")
PAGE_PATHS = ["", "/kit.zip", f"/starter/{SPEC.files.kernel}", "/leaderboard", "/submissions", "/grade"]
API_PATHS = ["", "/leaderboard", "/leaderboard.csv", "/grade"]


def test_only_staff_read_an_assignment_before_it_opens(course, staff, student):
    staff.sign_in(), student.sign_in()
    assert (
        course.get_leaderboard() and course.public.get(f"{PAGE}/leaderboard").is_success
    )  # now they are cached
    staff.configure(opens_at="2099-01-01")
    for client_name, paths in (
        ("browser", [PAGE + suffix for suffix in PAGE_PATHS]),
        ("api", [API + suffix for suffix in API_PATHS]),
    ):
        for path in paths:
            assert getattr(staff, client_name).get(path).status_code == 200, path
            response = getattr(student, client_name).get(path)
            assert (response.status_code, "opens on" in response.text) == (403, True), path
            assert course.public.get(path).status_code in (401, 403), path
    listed = [len(person.api.get("/api/v1/assignments").json()["items"]) for person in (staff, student)]
    assert listed == [1, 0]
    assert SPEC.title not in student.post_form(f"{PAGE}/submissions", build_upload(FILES)).text
    staff.configure(opens_at=None)
    assert course.public.get(f"{PAGE}/leaderboard").status_code == 200


def test_a_copy_of_a_staff_solution_counts_only_once_staff_accept_it_alone(course, staff, student):
    other = course.add_user()
    course.submit_and_grade(student, make_correct_result(50))
    other_id = course.submit_and_grade(
        other, make_correct_result(40, flags=[Flag(kind="under_floor", message="Quick.")])
    )
    copy_id = course.submit_and_grade(student, make_correct_result(1, flags=[COPY_FLAG]), FILES)
    student.submit(FILES)
    assert [time_ms for _, _, time_ms in course.get_ranking()] == [40, 50]
    assert [entry["time_ms"] for entry in course.get_leaderboard()["record"]] == [50, 40]
    assert "matches a public staff solution" in student.report(copy_id)["not_ranked"]
    assert "matches a public staff solution" in student.sign_in().browser.get(f"/submissions/{copy_id}").text
    assert copy_id in [
        review_item["submission_id"] for review_item in staff.api.get(f"{API}/finalise").json()["questions"]
    ]

    response = staff.post_action("rulings", submissions=[other_id, copy_id], decision="accept")
    assert f"Submission {copy_id} matches a staff solution" in response.json()["error"]["message"]
    assert course.get_ranking()[0][2] == 40
    staff.post_action("rulings", submissions=[copy_id], decision="accept").raise_for_status()
    assert course.get_ranking()[0] == (1, student.user.alias, 1)

    staff.post_action("regrade", submission_id=copy_id).raise_for_status()
    course.grade_queued(make_correct_result(2, flags=[COPY_FLAG]))
    staff.post_action("regrade/apply").raise_for_status()
    course.submit_and_grade(
        student, make_correct_result(1, flags=[COPY_FLAG])
    )  # another copy needs its own decision
    assert course.get_ranking()[0] == (1, student.user.alias, 2)
