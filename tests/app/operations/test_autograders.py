"""Autograder tokens, relayed submissions, groups and checks."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from app.core.database import get_current_time
from app.features.similarity.selection import get_entrants
from app.models.accounts import User
from app.models.autograders import Autograder
from app.models.grading import Run
from app.models.submissions import Submission
from app.operations.review.retiming import advance_retimings
from app.operations.roster.importing import import_roster
from app.operations.roster.parsing import RosterEntry
from tests.support.browsing import PHONE, assert_fits_the_screen
from tests.support.container import DUE_AT, LATE, ON_TIME
from tests.support.course import (
    API,
    FILES,
    PAGE,
    SPEC,
    build_upload,
    extract_secret,
    make_correct_result,
    sqlite_only,
)
from tests.support.relay import (
    AutograderClient,
    create_autograder_client,
    get_confirmation_reasons,
    update_row,
)


@pytest.fixture
def autograder(course, staff):
    staff.configure(deadline=DUE_AT)
    staff.post_action("tiers/confirm")
    return create_autograder_client(course, staff)


def test_a_token_is_limited_to_its_scope_and_term(course, staff, student, autograder):
    path = f"/api/v1/submissions/{autograder.send(student)}"
    assert autograder.api.get(path).status_code == 200
    assert [autograder.api.get(f"/api/v1/{resource}").status_code for resource in ("me", "autograders")] == [
        403,
        403,
    ]
    for action in ("/autograders", "gradescope/zip", "gradescope/confirm-rerun"):
        assert student.post_action(action).status_code == 403
    assert student.post_action("gradescope/standing", members=[{"email": "a@example.edu"}]).status_code == 403
    update_row(course, Autograder, 1, assignments=["another"])
    assert (autograder.post_submission(student).status_code, autograder.api.get(path).status_code) == (
        403,
        404,
    )
    staff.post_action("/course/terms", name="Next", ending="First term").raise_for_status()
    assert autograder.post_submission(student).status_code == 401
    assert staff.sign_in().browser.get("/autograders").text.count("Revoke") == 0


@pytest.mark.parametrize("field", ["submitted_at", "student", "external_id", "members"])
def test_a_student_may_not_relay(course, student, field):
    response = student.api.post(f"{API}/submissions", files=build_upload(FILES), data={field: ON_TIME})
    assert (response.status_code, course.count_rows(Submission)) == (403, 0)


def test_invalid_relayed_submissions_store_nothing(course, autograder):
    new_student = {"student": "new@example.edu"}
    for fields in (
        {},
        {"student": "not an id"},
        {"members": "[{"},
        {"members": "[]"},
        new_student | {"submitted_at": "soon"},
        new_student | {"submitted_at": "2199-01-01"},
        new_student | {"external_id": "a\0b"},
        {"members": json.dumps([{"email": "new@example.edu", "due_at": "never"}])},
    ):
        assert autograder.post_submission(**fields).status_code == 422, fields
    assert (course.count_rows(Submission), course.count_rows(User)) == (0, 1)
    submission_id = autograder.send(
        **new_student, submitted_at=(get_current_time() + timedelta(minutes=1)).isoformat()
    )
    assert submission_id == 1


def test_concurrent_retries_make_one_submission(course, autograder):
    fields = {"student": "new@example.edu", "external_id": "a", "submitted_at": ""}
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: autograder.send(**fields), range(8))) == {1}
    assert autograder.post_submission(**fields, version=1).status_code == 409
    assert autograder.post_submission(**fields | {"student": "other@example.edu"}).status_code == 409
    assert (course.count_rows(Submission), course.count_rows(User)) == (1, 2)


def test_students_are_matched_or_enrolled_and_marked(course, staff, student, autograder):
    update_row(course, User, student.user.id, student_id="00123")
    for identifier in (student.user.email.upper(), "123"):
        assert student.report(autograder.send(student=identifier, version=identifier))["late"] is False
    assert get_confirmation_reasons(course) == {}
    other_email_members = json.dumps([{"email": "home@example.edu", "student_id": "0123"}])
    assert student.report(autograder.send(members=other_email_members))
    autograder.send(student="new@example.edu")
    autograder.send(student="A77")
    assert get_confirmation_reasons(course).keys() == {student.user.email, "new@example.edu", "A77"}
    assert "A77" in staff.sign_in().browser.get(f"{PAGE}/finalise").text

    staff.post_action("/autograders/confirm-student", person_id=student.user.id).raise_for_status()
    autograder.send(members=other_email_members, version=2)
    assert get_confirmation_reasons(course).keys() == {"new@example.edu", "A77"}
    with course.site.open_session() as db, db.begin():
        entries = [RosterEntry(row=2, details={"email": "new@example.edu"})]
        import_roster(db, staff.user, entries, skip_errors=False, drop_missing=False)
    assert get_confirmation_reasons(course).keys() == {"A77"}


@pytest.mark.parametrize(("decision", "times"), [("accept", [5, 9]), ("reject", [9])])
def test_on_time_work_needs_review_after_finalising(course, staff, student, autograder, decision, times):
    first_id = autograder.send(course.add_user())
    course.grade_queued(make_correct_result(9))
    staff.post_action("finalise", retime=False).raise_for_status()
    submission_id = autograder.send(student)
    course.grade_queued(make_correct_result(5))
    [review_item] = staff.api.get(f"{API}/finalise").json()["questions"]
    assert (review_item["submission_id"], review_item["kind"]) == (submission_id, "held")
    assert (staff.post_action("finalise", retime=False).status_code, autograder.get_score(first_id)) == (
        409,
        95,
    )
    staff.post_action(
        "rulings", submissions=[submission_id], decision=decision, reason="Too late"
    ).raise_for_status()
    staff.post_action("finalise", retime=False).raise_for_status()
    assert [time_ms for _, _, time_ms in course.get_ranking()] == times


def test_late_work_after_finalising_is_announced_and_scored_once_finalised_again(
    course, staff, student, autograder
):
    staff.post_action("finalise", retime=False).raise_for_status()
    late_id = autograder.send(student, submitted_at=LATE)
    course.grade_queued(make_correct_result(5))
    assert autograder.get_score(late_id) == course.get_grade(student).total == 0
    assert "it would be 90" in staff.api.get(f"/api/v1/submissions/{late_id}/gradescope").json()["output"]
    staff.post_action("finalise", retime=False).raise_for_status()
    assert autograder.get_score(late_id) == 90


def test_a_group_has_one_rank_one_retiming_and_one_decision(course, staff, autograder):
    alice, bob, carol = (course.add_user() for _ in range(3))
    submission_id = autograder.send(alice, bob, external_id="g")
    course.grade_queued(make_correct_result(5))
    autograder.send(carol)
    course.grade_queued(make_correct_result(9))
    assert course.get_ranking() == [
        (1, f"{alice.user.alias} & {bob.user.alias}", 5),
        (2, carol.user.alias, 9),
    ]
    assert bob.report(submission_id + 1)["standing"]["submission_id"] == submission_id + 1
    with course.site.open_session() as db:
        assert len(get_entrants(db, SPEC.slug)) == 2

    staff.post_action("finalise").raise_for_status()
    course.grade_queued(make_correct_result(6))
    assert course.count_rows(Run) == 2 + 2 * 3
    with course.site.open_session() as db, db.begin():
        advance_retimings(db)
    assert [
        (course.get_grade(member).time_ms, course.get_grade(member).total) for member in (alice, bob)
    ] == [(6, 95)] * 2
    staff.post_action(f"/submissions/{submission_id}/disqualify", reason="Copied").raise_for_status()
    assert bob.report(submission_id + 1)["disqualified"] == "Copied"


def test_a_rerun_follows_changes_to_the_group(course, staff, autograder):
    alice, bob, carol = (course.add_user() for _ in range(3))
    autograder.send(alice, bob, external_id="g")
    course.grade_queued(make_correct_result(5))
    autograder.send(alice, carol, external_id="g")
    assert ([course.get_grade(member).total for member in (alice, bob, carol)], course.count_rows(Run)) == (
        [95, 0, 95],
        1,
    )
    staff.post_action("rulings", submissions=[2], decision="accept").raise_for_status()
    autograder.send(alice, carol, external_id="g")
    assert course.get_grade(bob).total == 95


def test_a_check_is_queued_last_uses_no_quota_and_never_counts(course, staff, student):
    def submit_check(files):
        response = student.api.post(f"{API}/submissions", files=build_upload(files), data={"check": "true"})
        return response.raise_for_status().json()["id"]

    staff.configure(quota=1)
    check_id, graded_id = submit_check(FILES), student.submit(FILES)
    assert [student.report(submission_id)["queue_position"] for submission_id in (check_id, graded_id)] == [
        2,
        1,
    ]
    course.grade_queued(make_correct_result(400))
    faster_id = submit_check(FILES | {SPEC.files.kernel: b"// faster"})
    course.grade_queued(make_correct_result(1))
    assert (student.report(faster_id)["result"]["time_ms"], course.get_grade(student).time_ms) == (1, 400)


def test_the_student_page_works_for_someone_known_only_by_canvas_id(course, staff, student):
    update_row(course, User, student.user.id, email=None, canvas_id="71")
    identifier = f"#{student.user.id}"
    assert f'value="{identifier}"' in staff.sign_in().browser.get(f"/people/{student.user.id}/grades").text
    staff.post_form(f"{PAGE}/adjustments", student=identifier, points="3", reason="Effort").raise_for_status()
    staff.post_form(f"{PAGE}/submissions", build_upload(FILES), student=identifier).raise_for_status()
    course.grade_queued(make_correct_result(5))
    assert course.get_grade(student).total == 98


@sqlite_only
def test_tokens_and_the_zip_in_a_browser(course, staff, address, browser):
    response = staff.sign_in().post_form("/autograders", label="Mine", assignments=SPEC.slug)
    autograder = AutograderClient(course, extract_secret(response))
    autograder.send(student="new@example.edu")
    page = browser.new_page(java_script_enabled=False, viewport=PHONE)
    cookies = staff.browser.cookies.items()
    page.context.add_cookies([{"name": name, "value": value, "url": address} for name, value in cookies])
    page.goto(f"{address}/autograders")
    assert_fits_the_screen(page)
    page.get_by_role("button", name="Confirm").click()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("There is no working autograder token.")).to_be_visible()
    assert (
        autograder.post_submission(student="new@example.edu").status_code,
        get_confirmation_reasons(course),
    ) == (401, {})
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the zip").click()
    assert download.value.path().read_bytes().startswith(b"PK")
