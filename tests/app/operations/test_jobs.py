"""Jobs, with `ROWS_PER_STEP` so small that a few submissions take several steps."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, select
from sqlalchemy.exc import OperationalError

from app.core.database import create_database_engine
from app.features.submissions.solutions import queue_solutions
from app.models.accounts import Role
from app.models.grading import Run, RunReason, RunState
from app.models.jobs import Job, find_running_job
from app.models.submissions import Submission
from app.operations.grading.sweeper import sweep_queue
from app.operations.jobs.cancellation import CANCEL_HANDLERS
from app.operations.jobs.steps import HANDLERS_BY_KIND, advance_job
from app.operations.review.regrade import ApplyRegrade
from cli.bootstrap import finish_job
from reference.directories import read_solutions
from tests.app.operations.test_review import (
    FLAG,
    build_kernel_files,
    freeze_and_confirm_tiers,
    judge_by_name,
    list_audit_actions,
    read_checklist,
)
from tests.support.browsing import open_signed_in_page
from tests.support.course import (
    API,
    DEVICE,
    PAGE,
    SPEC,
    build_upload,
    make_correct_result,
    make_wrong_result,
    sqlite_only,
)
from tests.support.rosters import list_students, upload_roster

OTHER_DEVICE = "Device B"


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr("app.db.job_handlers.ROWS_PER_STEP", 1)


@pytest.fixture
def paused_job_runner(monkeypatch):
    """Disable the job thread, so that only the test runs steps."""
    monkeypatch.setattr("app.operations.jobs.runner.JobRunner.start_thread", lambda _: None)


@pytest.fixture
def enrolled_students(course):
    """Three students with two interleaved results each. The first also has an identical resubmission."""
    enrolled_students = [course.add_user() for _ in range(3)]
    for attempt in (0, 1):
        for index, student in enumerate(enrolled_students):
            course.submit_and_grade(
                student,
                make_correct_result(100 + index - 10 * attempt),
                build_kernel_files(f"{index}.{attempt}"),
            )
    enrolled_students[0].submit(build_kernel_files("0.1"))
    return enrolled_students


def get_started_job(staff, response):
    return staff.api.get(f"/api/v1/jobs/{response.raise_for_status().json()['job']}").json()


def list_runs(course, reason):
    with course.site.open_session() as db:
        query = select(Run.submission_id, Run.state).filter_by(reason=reason).order_by(Run.submission_id)
        return [tuple(row) for row in db.execute(query)]


def test_an_api_request_waits_for_the_previous_job(course, staff, enrolled_students):
    staff.post_action("regrade").raise_for_status()
    assert staff.api.get(f"{API}/regrade").json()["progress"]["waiting"] == 6
    staff.post_action("regrade/discard").raise_for_status()
    assert staff.api.get(f"{API}/dashboard").json()["queue"]["queued"] == 0

    staff.post_action("regrade").raise_for_status()
    staff.api.get("/api/v1/me")
    order = []
    judge_by_name(
        course, {f"{i}.{a}": [make_correct_result(50 - i + a)] for i in range(3) for a in (0, 1)}, order
    )
    assert order == ["0.0", "1.0", "2.0", "0.1", "1.1", "2.1"]
    apply_response = staff.post_action("regrade/apply")
    assert [row["grade"]["time_ms"] for row in staff.api.get(f"{API}/grades").json()["rows"]] == [50, 49, 48]
    assert get_started_job(staff, apply_response)["message"] == "Applied to 7 submissions."

    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise", retime=False).raise_for_status()
    assert staff.api.get(f"{API}/grades").json()["version"] == 1
    jobs = staff.api.get("/api/v1/jobs").json()["items"]
    assert [(job["state"], job["done"] == job["total"]) for job in jobs] == [("done", True)] * 5


def test_a_regrade_is_applied_atomically_per_student_while_uploads_continue(
    course, site, staff, enrolled_students, paused_job_runner
):
    staff.sign_in().post_action("regrade")
    finish_job(site.engine)
    results = {f"{index}.0": [make_correct_result(7)] for index in range(3)}
    judge_by_name(course, results | {f"{index}.1": [make_wrong_result()] for index in range(3)})
    start_response = staff.post_action("regrade/apply")

    other_engine, observed_times = create_database_engine(site.engine.url), []
    while get_started_job(staff, start_response)["state"] == "running":
        page = staff.browser.get(f"{PAGE}/grades")
        assert "Applying the regrade" in page.text
        assert "refresh" in page.headers
        enrolled_students[0].submit()
        observed_times.append([course.get_grade(student).time_ms for student in enrolled_students])
        advance_job(other_engine)  # Another engine simulates a restart.
    other_engine.dispose()
    assert observed_times[:4] == [[90, 91, 92], [7, 91, 92], [7, 7, 92], [7, 7, 7]]
    assert staff.browser.get(page.url).url.path == f"{PAGE}/grades"


def test_a_device_change_grades_each_submission_again_once(
    course, site, staff, enrolled_students, paused_job_runner
):
    staff.post_action("regrade")
    finish_job(site.engine)
    staff.configure(device=OTHER_DEVICE, grade_again=True)
    advance_job(site.engine)
    newer_id = enrolled_students[1].submit()
    course.grade_queued(make_correct_result(5, device=OTHER_DEVICE))
    assert course.get_leaderboard()["provisional"], "most of the class has not even been queued"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(finish_job, [site.engine] * 3))

    assert [submission_id for submission_id, _ in list_runs(course, RunReason.DEVICE_CHANGED)] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]
    assert RunState.QUEUED not in dict(list_runs(course, RunReason.REGRADE)).values()
    assert enrolled_students[1].report(newer_id)["status"] == "done"
    assert enrolled_students[0].report(7)["status"] == "queued"

    course.grade_queued(make_correct_result(6, device=OTHER_DEVICE))
    for other_devices, state in ([DEVICE], RunState.QUEUED), ([], RunState.CANCELLED):
        staff.configure(other_devices=other_devices)
        finish_job(site.engine)
        assert list_runs(course, RunReason.OTHER_DEVICE) == [
            (submission_id, state) for submission_id in (1, 2, 3, 4, 5, 6, newer_id)
        ]


def test_the_sweeper_skips_a_retiming_until_it_is_fully_queued(
    course, site, staff, enrolled_students, paused_job_runner
):
    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise").raise_for_status()
    while advance_job(site.engine):
        sweep_queue(site)
    order = []
    judge_by_name(course, {f"{index}.1": [make_correct_result(9 - index)] * 3 for index in range(3)}, order)
    assert order == ["0.1", "1.1", "2.1"] * 3
    assert ([time_ms for _, _, time_ms in course.get_ranking()], course.get_leaderboard()["final"]) == (
        [7, 8, 9],
        True,
    )


def test_a_submission_during_finalising_neither_blocks_nor_changes_the_grades(
    course, site, staff, enrolled_students, paused_job_runner
):
    freeze_and_confirm_tiers(staff)
    token = staff.post_action("/autograders", label="Relay", assignments=[SPEC.slug]).json()["token"]
    staff.post_action("gradescope/confirm-rerun")
    response = staff.post_action("finalise", retime=False)
    form_fields = {"student": enrolled_students[0].user.email, "submitted_at": "2020-01-01T12:00"}
    headers = {"Authorization": f"Bearer {token}"}
    course.public.post(
        f"{API}/submissions", files=build_upload(build_kernel_files("x")), data=form_fields, headers=headers
    ).raise_for_status()
    course.grade_queued(make_correct_result(1))
    finish_job(site.engine)
    assert get_started_job(staff, response)["message"] == "The final grades are version 1."
    assert [time_ms for _, _, time_ms in course.get_ranking()] == [90, 91, 92]
    state = read_checklist(staff)
    assert ([review_item["kind"] for review_item in state["questions"]], state["changed_since"]) == (
        ["held"],
        0,
    )


def test_a_full_disk_locks_nobody_out(course, site, staff, enrolled_students, monkeypatch):
    def fill_disk(_connection, _cursor, statement, *_):
        if statement.startswith("INSERT INTO runs"):
            raise OperationalError(statement, None, OSError("database or disk is full"))

    monkeypatch.setattr("app.operations.jobs.runner.RETRY_DELAY_S", 0.05)
    event.listen(site.engine, "before_cursor_execute", fill_disk)
    start_response = staff.post_action("regrade")
    assert staff.api.get(f"{API}/grades").status_code == 200
    assert "disk is full" in get_started_job(staff, start_response)["fault"]
    event.remove(site.engine, "before_cursor_execute", fill_disk)
    finish_job(site.engine)
    assert len(list_runs(course, RunReason.REGRADE)) == 6


def test_a_failing_step_is_rolled_back_and_locks_nobody_out(
    course, site, staff, enrolled_students, paused_job_runner, monkeypatch
):
    freeze_and_confirm_tiers(staff.sign_in())
    staff.post_action("regrade")
    finish_job(site.engine)
    course.grade_queued(make_correct_result(7))
    start_response, original_method = staff.post_action("regrade/apply"), ApplyRegrade.process_submissions
    advance_job(site.engine)
    with monkeypatch.context() as patch:
        patch.setattr(ApplyRegrade, "process_submissions", lambda *arguments: original_method(*arguments) / 0)
        finish_job(site.engine)
    assert "ZeroDivisionError" in get_started_job(staff, start_response)["fault"]
    assert [course.get_grade(student).time_ms for student in enrolled_students] == [7, 91, 92]
    assert "is stuck part of the way" in staff.browser.get(f"{PAGE}/grades").text
    for retime in (True, False):
        assert (
            "Applying the regrade" in staff.post_action("finalise", retime=retime).json()["error"]["message"]
        )
    merge = staff.post_action(
        f"/people/{enrolled_students[0].user.id}/merge", duplicate_id=enrolled_students[2].user.id
    )
    assert merge.status_code == 409

    finish_job(site.engine)
    assert get_started_job(staff, start_response)["message"] == "Applied to 7 submissions."


def test_bulk_decisions_are_validated_first_and_each_is_logged(course, staff):
    flagged_ids = [
        course.submit_and_grade(course.add_user(), make_correct_result(5, flags=[FLAG])) for _ in range(4)
    ]
    queued_id = course.add_user().submit()
    assert (
        staff.post_action("rulings", submissions=[*flagged_ids, queued_id], decision="accept").status_code
        == 409
    )
    request_bodies = [
        {"decision": "accept", "submissions": flagged_ids[:2]},
        {"decision": "retry", "submissions": flagged_ids[2:]},
    ]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda body: staff.post_action("rulings", **body).json()["job"], request_bodies))
    assert sorted(list_audit_actions(staff)) == ["accept", "accept", "retry", "retry"]
    assert read_checklist(staff)["questions"] == []


def test_a_new_term_cancels_queued_runs_and_revokes_the_requesting_token(
    course, site, staff, enrolled_students
):
    with site.open_session() as db, db.begin():
        queue_solutions(db, SPEC)
    enrolled_students[0].submit()
    staff.sign_in().post_action("/course/terms", name="Spring", ending="First term").raise_for_status()
    assert staff.api.get("/api/v1/people").status_code == 401
    assert "Spring" in staff.browser.get("/course").text
    with site.open_session() as db:
        queued = db.scalars(
            select(Submission).join(Run, Run.id == Submission.run_id).filter_by(state=RunState.QUEUED)
        )
        queued_sources = {
            (submission.assignment.term.name, submission.label): {
                file.name: file.content for file in submission.files
            }
            for submission in queued
        }
    assert queued_sources == {("Spring", name): sources for name, sources in read_solutions(SPEC).items()}


def test_a_roster_import_is_replanned_and_its_arguments_are_cleared(course, site, staff, paused_job_runner):
    response = upload_roster(
        staff, "Name,Email\nOne,student2@example.edu\nTwo,two@example.edu", apply=True, drop_missing=True
    )
    assert response.json()["counts"]["add"] == 2
    course.add_user(Role.STUDENT)  # Creates the first roster entry, as an autograder might.
    course.add_user(Role.STUDENT)  # The preview did not list this student as dropped.
    finish_job(site.engine)
    assert get_started_job(staff, response)["message"] == "Rows: add 1, update 1."
    enrolled = [student["name"] for student in list_students(staff) if student["enrolment"] == "active"]
    assert sorted(enrolled) == ["", "One", "Two"]
    with site.open_session() as db:
        assert db.scalars(select(Job.arguments)).all() == [None]


@sqlite_only
def test_a_roster_import_job_shows_its_outcome(course, site, staff, paused_job_runner):
    course.add_user(Role.STUDENT)
    entries = json.dumps([{"row": 2, "details": {"email": "new@example.edu"}}])
    page = staff.sign_in().post_form("/people/roster/apply", entries=entries, drop_missing="true")
    assert "Importing the roster" in page.text
    finish_job(site.engine)
    assert "Roster imported. Rows: add 1. Dropped: 1." in staff.browser.get(page.url).text


@sqlite_only
def test_only_staff_see_jobs_and_no_job_redirects_to_another_site(course, staff, enrolled_students):
    job_id = staff.sign_in().post_action("regrade").json()["job"]
    staff.api.get("/api/v1/me")
    for path in ("/api/v1/jobs", f"/api/v1/jobs/{job_id}"):
        assert (course.public.get(path).status_code, enrolled_students[0].api.get(path).status_code) == (
            401,
            403,
        )
    assert enrolled_students[0].sign_in().browser.get(f"/jobs/{job_id}").status_code == 403
    for back in ("//example.org", "https://example.org", "/\\example.org"):
        page = staff.browser.get(f"/jobs/{job_id}", params={"back": back}, follow_redirects=False)
        assert (page.status_code, "example.org" in page.text) == (200, False)


@sqlite_only
def test_the_browser_waits_on_the_progress_page_and_is_then_redirected(
    site, staff, enrolled_students, address, browser, paused_job_runner
):
    page = open_signed_in_page(staff, browser, address)
    page.goto(f"{address}{PAGE}/regrade")
    page.get_by_role("button", name="Regrade all").click()
    page.get_by_role("heading", name="Queueing the regrade").wait_for()
    page.goto(f"{address}{PAGE}/regrade#main")
    finish_job(site.engine)
    page.get_by_text("0 of 6 runs are done").wait_for()
    assert page.url == f"{address}{PAGE}/regrade"
    page.close()


def make_job_fail(site, successful_step_count=0):
    """Take some steps, then corrupt the stored arguments so that every later step fails."""
    for _ in range(successful_step_count):
        advance_job(site.engine)
    with site.open_session() as db, db.begin():
        job = find_running_job(db)
        job.arguments = "corrupt"
    finish_job(site.engine)
    return job.id


def cancel_failing_job(site, staff, successful_step_count=0):
    """Return the message of the cancelled job."""
    job_id = make_job_fail(site, successful_step_count)
    job = staff.post_action(f"/jobs/{job_id}/cancel").raise_for_status().json()
    assert (job["state"], job["fault"], advance_job(site.engine)) == ("cancelled", None, False)
    entry = staff.api.get("/api/v1/audit").json()["items"][0]
    assert (entry["action"], job["message"] in entry["detail"]) == ("cancel job", True)
    return job["message"]


def list_times(course, enrolled_students):
    return [course.get_grade(student).time_ms for student in enrolled_students]


def test_every_kind_of_job_can_be_cancelled():
    assert CANCEL_HANDLERS.keys() == HANDLERS_BY_KIND.keys()


@sqlite_only
def test_only_staff_cancel_and_only_a_failing_job(course, site, staff, enrolled_students, paused_job_runner):
    path = f"/jobs/{staff.sign_in().post_action('regrade').json()['job']}"
    assert (
        staff.post_action(f"{path}/cancel").status_code,
        staff.post_action("/jobs/99/cancel").status_code,
    ) == (409, 404)
    assert "Cancel this job" not in staff.browser.get(path).text
    make_job_fail(site)
    assert enrolled_students[0].post_action(f"{path}/cancel").status_code == 403
    assert enrolled_students[0].sign_in().post_form(f"{path}/cancel").status_code == 403
    assert staff.browser.post(f"{path}/cancel").status_code == 403
    assert "Cancel this job" in staff.browser.get(path).text
    for _ in range(2):
        assert "This job was cancelled. The regrade was discarded" in staff.post_form(f"{path}/cancel").text
    assert list_audit_actions(staff).count("cancel job") == 1


@pytest.mark.parametrize(
    ("action", "reason"), [("regrade", RunReason.REGRADE), ("finalise", RunReason.RETIMING)]
)
def test_cancelling_the_queueing_discards_the_batch(
    course, site, staff, enrolled_students, paused_job_runner, action, reason
):
    freeze_and_confirm_tiers(staff)
    staff.post_action(action).raise_for_status()
    assert "was discarded" in cancel_failing_job(site, staff, successful_step_count=1)
    sweep_queue(site)
    assert {state for _, state in list_runs(course, reason)} == {RunState.CANCELLED}
    assert (list_times(course, enrolled_students), course.get_leaderboard()["final"]) == ([90, 91, 92], False)
    assert staff.post_action(action).json()["job"]


def test_cancelling_a_discard_still_empties_the_queue(
    course, site, staff, enrolled_students, paused_job_runner
):
    staff.post_action("regrade")
    finish_job(site.engine)
    staff.post_action("regrade/discard")
    assert "remains discarded" in cancel_failing_job(site, staff, successful_step_count=1)
    assert {state for _, state in list_runs(course, RunReason.REGRADE)} == {RunState.CANCELLED}


def test_a_job_is_cancelled_even_if_its_runs_cannot_be(
    course, site, staff, enrolled_students, paused_job_runner
):
    def break_run_update(_connection, _cursor, statement, parameters, *_):
        return statement.replace("UPDATE runs", "UPDATE missing_table"), parameters

    staff.post_action("regrade")
    event.listen(site.engine, "before_cursor_execute", break_run_update, retval=True)
    assert "could not be removed" in cancel_failing_job(site, staff, successful_step_count=1)
    event.remove(site.engine, "before_cursor_execute", break_run_update)
    course.grade_queued(make_correct_result(1))
    assert (list_times(course, enrolled_students), staff.api.get(f"{API}/regrade").json()) == (
        [90, 91, 92],
        None,
    )


def test_a_partly_applied_regrade_is_reopened(course, site, staff, enrolled_students, paused_job_runner):
    freeze_and_confirm_tiers(staff)
    staff.post_action("regrade")
    finish_job(site.engine)
    course.grade_queued(make_correct_result(7))
    staff.post_action("regrade/apply")
    assert "new result: 3." in cancel_failing_job(site, staff, successful_step_count=1)
    assert list_times(course, enrolled_students) == [7, 91, 92]
    assert "open regrade" in staff.post_action("finalise").json()["error"]["message"]
    response = staff.post_action("regrade/apply")
    finish_job(site.engine)
    assert get_started_job(staff, response)["message"] == "Applied to 4 submissions."
    assert list_times(course, enrolled_students) == [7, 7, 7]


def test_a_regrade_completes_a_cancelled_device_change(
    course, site, staff, enrolled_students, paused_job_runner
):
    staff.post_action("regrade")
    finish_job(site.engine)
    staff.configure(device=OTHER_DEVICE, grade_again=True)
    assert "graded again on it: 2." in cancel_failing_job(site, staff, successful_step_count=1)
    assert {state for _, state in list_runs(course, RunReason.REGRADE)} == {RunState.CANCELLED}
    course.grade_queued(make_correct_result(5, device=OTHER_DEVICE))
    for action in ("regrade", "regrade/apply"):
        staff.post_action(action).raise_for_status()
        finish_job(site.engine)
        course.grade_queued(make_correct_result(5, device=OTHER_DEVICE))
    assert list_times(course, enrolled_students) == [5, 5, 5]


def test_cancelled_decisions_report_how_many_were_made(course, site, staff, paused_job_runner):
    flagged_ids = [
        course.submit_and_grade(course.add_user(), make_correct_result(5, flags=[FLAG])) for _ in range(3)
    ]
    staff.post_action("rulings", submissions=flagged_ids, decision="accept")
    assert "Decisions made: 1 of 3." in cancel_failing_job(site, staff, successful_step_count=1)
    assert [
        review_item["submission_id"] for review_item in read_checklist(staff)["questions"]
    ] == flagged_ids[1:]


def test_cancelled_single_step_jobs_change_nothing(course, site, staff, enrolled_students, paused_job_runner):
    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise", retime=False)
    assert cancel_failing_job(site, staff) == "No version of the final grades was recorded."
    upload_roster(staff, "Name,Email\nNew,new@example.edu", apply=True, drop_missing=True)
    assert cancel_failing_job(site, staff) == "No row was imported, and nobody was dropped."
    staff.post_action("/course/terms", name="Spring", ending="First term")
    assert "was not started" in cancel_failing_job(site, staff)
    assert (list_times(course, enrolled_students), course.get_leaderboard()["final"]) == ([90, 91, 92], False)
    assert len(list_students(staff)) == 3
    with site.open_session() as db:
        assert set(db.scalars(select(Job.arguments))) == {None}


def test_cancelling_after_the_term_switch_keeps_the_new_term(
    course, site, staff, enrolled_students, paused_job_runner
):
    enrolled_students[0].submit()
    staff.sign_in().post_action("/course/terms", name="Spring", ending="First term")
    page = staff.post_form(f"/jobs/{make_job_fail(site, successful_step_count=1)}/cancel")
    assert "had already begun" in page.text
    assert "Spring" in staff.browser.get("/course").text
    assert course.list_run_states()[-1] == RunState.CANCELLED


@sqlite_only
def test_a_job_that_fails_after_its_last_step_ends_as_done(
    course, site, staff, enrolled_students, paused_job_runner
):
    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise", retime=False)
    job = staff.post_action(f"/jobs/{make_job_fail(site, successful_step_count=1)}/cancel").json()
    assert (job["state"], job["message"]) == ("done", "The final grades are version 1.")


@sqlite_only
def test_the_next_job_inherits_neither_the_error_nor_the_retry_delay(
    course, staff, enrolled_students, monkeypatch
):
    monkeypatch.setattr("app.operations.jobs.runner.RETRY_DELAY_S", 3600)
    with monkeypatch.context() as patch:
        patch.setattr("app.operations.review.regrade.QueueRegrade.process_submissions", lambda *_: 1 / 0)
        job_id = staff.post_action("regrade").json()["job"]
        staff.api.get("/api/v1/me")
        staff.post_action(f"/jobs/{job_id}/cancel").raise_for_status()
    staff.post_action("regrade").raise_for_status()
    assert staff.api.get(f"{API}/regrade").json()["progress"]["waiting"] == 6
