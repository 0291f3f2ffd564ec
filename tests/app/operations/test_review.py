"""Staff decisions, regrades, finalising and new terms."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text, update
from sqlalchemy.exc import IntegrityError

from app.core.database import get_current_time
from app.models.grading import Run, Worker
from app.models.review import Batch
from app.operations.grading.runner import GradingRunner
from app.operations.grading.sweeper import sweep_queue
from app.operations.review.retiming import STALL_TIMEOUT
from reference.result import Flag
from tests.support.course import API, DEVICE, FILES, PAGE, SPEC, make_correct_result, make_wrong_result

FLAG = Flag(kind="under_floor", message="Too quick to be true.")


def build_kernel_files(name):
    return FILES | {SPEC.files.kernel: name.encode()}


def judge_by_name(course, results, order=None):
    """Grade the queue with a fake judge. `results` maps a kernel's source to its successive results."""

    def judge(spec, sources, *_):
        name = sources[SPEC.files.kernel].decode()
        (order if order is not None else []).append(name)
        return results[name].pop(0)

    course.create_runner(judge).grade_queued_runs()
    sweep_queue(course.site)


def read_checklist(staff):
    return staff.api.get(f"{API}/finalise").raise_for_status().json()


def freeze_and_confirm_tiers(staff):
    staff.set_deadline(get_current_time())
    staff.post_action("tiers/confirm").raise_for_status()


def list_audit_actions(staff):
    return [entry["action"] for entry in reversed(staff.api.get("/api/v1/audit").json()["items"])]


def test_the_checklist_counts_the_students_strictly_under_each_tier(course, staff):
    for time_ms in (10, 351.69, 400):
        course.submit_and_grade(course.add_user(), make_correct_result(time_ms))
    page = staff.sign_in().browser.get(f"{PAGE}/finalise").text
    assert re.findall(r">(\d) of 3<", page) == ["1", "2"]


def test_disqualified_submission_and_its_copies_are_replaced_by_the_next_best(course, staff, student):
    course.submit_and_grade(student, make_correct_result(20))
    best_id = course.submit_and_grade(student, make_correct_result(10), FILES)
    student.submit(FILES)
    staff.post_action(f"/submissions/{best_id}/disqualify", reason="Copied").raise_for_status()
    assert student.report(student.submit(FILES))["disqualified"] == "Copied"
    assert course.get_ranking() == [(1, student.user.alias, 20)]
    staff.post_action(f"/submissions/{best_id}/reinstate").raise_for_status()
    staff.post_action(
        "adjustments", student=student.user.email, points=-2.5, reason="Style"
    ).raise_for_status()
    assert (course.get_grade(student).time_ms, course.get_grade(student).total) == (10, 92.5)
    assert list_audit_actions(staff) == ["disqualify", "reinstate", "adjustment"]


def test_regrade_changes_nothing_until_applied(course, staff, student):
    other = course.add_user()
    failed_id, slow_id = (
        course.submit_and_grade(student, make_wrong_result(), build_kernel_files("a")),
        course.submit_and_grade(other, make_correct_result(380), build_kernel_files("b")),
    )
    with ThreadPoolExecutor(4) as pool:
        assert {
            response.status_code for response in pool.map(lambda _: staff.post_action("regrade"), range(4))
        } == {200}
    assert (course.count_rows(Batch), course.count_rows(Run)) == (1, 4)
    assert staff.post_action("regrade/apply").status_code == 409
    staff.sign_in()
    for query, previewed in ("", False), ("?so_far=true", True):
        page = staff.browser.get(f"{PAGE}/regrade{query}").text
        assert ("would change:" in page, 'id="awaiting"' in page) == (previewed, not previewed)

    judge_by_name(course, {"a": [make_correct_result(100)], "b": [make_correct_result(380)]})
    preview = staff.api.get(f"{API}/regrade").json()
    assert preview["progress"] == {"done": 2, "waiting": 0, "parked": 0}
    assert preview["verdicts"] == [{"submission_id": failed_id, "before": "wrong_answer", "after": "correct"}]
    assert [
        (change["before"]["total"], change["after"]["total"], change["after"]["rank"])
        for change in preview["grades"]
    ] == [
        (0, 95, 1),
        (90, 90, 2),
    ]
    assert "from Wrong answer to Correct" in staff.browser.get(f"{PAGE}/regrade").text
    assert course.get_ranking() == [(1, other.user.alias, 380)]

    staff.post_action("regrade/apply").raise_for_status()
    assert [time_ms for _, _, time_ms in course.get_ranking()] == [100, 380]
    assert "Wrong answer on" in staff.browser.get(f"/submissions/{failed_id}").text  # the earlier run is kept

    staff.post_action("regrade", submission_id=slow_id).raise_for_status()
    judge_by_name(course, {"b": [make_wrong_result()]})
    staff.post_action("regrade/discard").raise_for_status()
    assert other.report(slow_id)["result"]["time_ms"] == 380


def test_checklist_blocks_finalising_until_each_step_is_done(course, staff, student):
    other = course.add_user()
    course.submit_and_grade(
        student, make_correct_result(30, flags=[FLAG])
    )  # superseded, so it needs no decision
    flagged_id = course.submit_and_grade(student, make_correct_result(10, flags=[FLAG]))
    failed_id = other.submit()
    course.create_runner(lambda *_: 1 / 0).grade_queued_runs()
    other.submit()
    assert sum(bool(step["problem"]) for step in read_checklist(staff)["steps"]) == 4
    assert "The deadline has not passed" in staff.post_action("finalise").json()["error"]["message"]

    freeze_and_confirm_tiers(staff)
    course.grade_queued(make_wrong_result())
    assert [(item["submission_id"], item["kind"]) for item in read_checklist(staff)["questions"]] == [
        (flagged_id, "flagged"),
        (failed_id, "parked"),
    ]
    assert FLAG.message in staff.sign_in().browser.get(f"{PAGE}/finalise").text
    assert (
        staff.post_action("rulings", submissions=[flagged_id, failed_id], decision="accept").status_code
        == 409
    )
    assert staff.post_action("rulings", submissions=[flagged_id], decision="reject").status_code == 422
    staff.post_action("rulings", submissions=[flagged_id], decision="accept").raise_for_status()
    staff.post_action("rulings", submissions=[failed_id], decision="retry").raise_for_status()
    course.grade_queued(make_correct_result(20))
    staff.configure(tiers=[{"under_ms": 15, "points": 90}])
    assert "Confirm the tiers" in staff.post_action("finalise", retime=False).json()["error"]["message"]
    staff.post_action("tiers/confirm")
    assert staff.post_action("finalise", retime=False).json()["message"] == "The final grades are version 1."
    assert course.get_leaderboard()["final"]


def test_retiming_is_interleaved_and_the_next_best_replaces_a_failure(course, staff, student):
    steady, flaky = course.add_user(), course.add_user()
    for person, name, time_ms in (student, "lucky", 10), (steady, "steady", 11), (flaky, "old", 50):
        course.submit_and_grade(person, make_correct_result(time_ms), build_kernel_files(name))
    flaky_id = course.submit_and_grade(flaky, make_correct_result(5), build_kernel_files("flaky"))
    freeze_and_confirm_tiers(staff)
    for _ in range(2):
        staff.post_action("finalise").raise_for_status()

    order = []
    results = {
        "lucky": [make_correct_result(13), make_correct_result(9), make_correct_result(12)],
        "steady": [make_correct_result(11)] * 3,
        "flaky": [make_correct_result(5), make_wrong_result(), make_correct_result(5)],
        "old": [make_correct_result(51)] * 3,
    }
    judge_by_name(course, results, order)
    assert order == ["lucky", "steady", "flaky"] * 3
    GradingRunner(course.site, {SPEC.slug: DEVICE}, lambda *_: 1 / 0, slot="another GPU").grade_queued_runs()
    assert read_checklist(staff)["retiming"] == {"done": 9, "waiting": 3, "parked": 0}
    judge_by_name(course, results)

    assert course.get_ranking() == [
        (1, steady.user.alias, 11),
        (2, student.user.alias, 12),
        (3, flaky.user.alias, 51),
    ]
    checklist_status = read_checklist(staff)
    assert [(item["submission_id"], item["kind"]) for item in checklist_status["questions"]] == [
        (flaky_id, "failed_retiming")
    ]
    assert (
        [version["version"] for version in checklist_status["versions"]],
        checklist_status["changed_since"],
    ) == ([1], 0)

    staff.post_action("rulings", submissions=[flaky_id], decision="accept").raise_for_status()
    assert (course.get_ranking()[0][2], read_checklist(staff)["changed_since"]) == (11, 3)
    staff.post_action("finalise", retime=False).raise_for_status()
    assert course.get_ranking()[0] == (1, flaky.user.alias, 5)


@pytest.mark.parametrize("table", ["snapshots", "final_grades", "audit_log"])
def test_database_refuses_to_change_records(table, course, site, staff, student):
    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise").raise_for_status()
    column = "total" if table == "final_grades" else "id"
    for statement in f"UPDATE {table} SET {column} = 77", f"DELETE FROM {table}":
        with pytest.raises(IntegrityError, match="never change"), site.engine.begin() as connection:
            connection.execute(text(statement))


def test_new_term_archives_the_board_and_starts_empty(course, staff, student):
    secrets = []

    def submit_and_grade(person):
        submission_id = person.submit()
        course.create_runner(
            lambda *arguments: secrets.append(arguments[3]) or make_correct_result(10)
        ).grade_queued_runs()
        return submission_id

    old_id = submit_and_grade(student)
    staff.configure(deadline="2030-03-14", quota=9)
    staff.sign_in()
    assert staff.post_action("/course/terms", name="Spring", ending="Winter").status_code == 422
    staff.post_action("/course/terms", name="Spring", ending="First term").raise_for_status()

    assert [person.api.get(f"/api/v1/submissions/{old_id}").status_code for person in (staff, student)] == [
        401,
        401,
    ]
    assert (
        staff.browser.get(f"/submissions/{old_id}/files/{SPEC.files.host}").content == FILES[SPEC.files.host]
    )
    assert staff.post_form(f"/submissions/{old_id}/disqualify", reason="No").status_code == 409
    assert course.get_ranking() == []
    assert [course.public.get(API).json()[key] for key in ("deadline", "quota")] == [None, 9]
    assert student.user.alias in course.public.get("/archive").text
    submit_and_grade(course.add_user())
    assert len(set(secrets)) == 2


def test_staff_routes_refuse_students_and_anonymous_users(course, student):
    submission_id = course.submit_and_grade(student, make_correct_result(1))
    student.sign_in()
    paths = course.app.openapi()["paths"]
    tags = {"review", "grades", "audit", "course", "assignments"}
    public_paths = ("course", "archive", "assignments", "assignments/{slug}", "assignments/{slug}/layout")
    public = {("get", f"/api/v1/{path}") for path in public_paths}
    guarded = {
        (method, path)
        for path in paths
        for method, operation in paths[path].items()
        if tags & {*operation.get("tags", ())}
    }
    assert len(guarded - public) > 15
    for method, path in guarded - public:
        path = path.format(slug=SPEC.slug, submission_id=submission_id, user_id=student.user.id)
        assert course.public.request(method, path, json={}).status_code == 401, path
        assert student.api.request(method, path, json={}).status_code == 403, path
        if method != "patch":
            page = student.browser.request(method, path.removeprefix("/api/v1"), data={"csrf": student.csrf})
            assert page.status_code == 403, path


@pytest.mark.parametrize(
    "worker_changes",
    [{"seen_at": get_current_time() - STALL_TIMEOUT}, {"versions": {}}],
    ids=["unresponsive", "mismatched"],
)
def test_a_retiming_restarts_after_its_device_is_unavailable_for_the_stall_timeout(
    course, site, staff, student, worker_changes, monkeypatch
):
    def sweep_after_changes(*changes):
        with site.open_session() as db, db.begin():
            for change in changes:
                db.execute(change)
        sweep_queue(site)
        return course.count_rows(Batch), read_checklist(staff)["retiming"]

    monkeypatch.setattr("app.models.grading.HEARTBEAT_INTERVAL_S", STALL_TIMEOUT.seconds // 3)
    course.submit_and_grade(student, make_correct_result(10))
    freeze_and_confirm_tiers(staff)
    staff.post_action("finalise").raise_for_status()
    first = GradingRunner(site, {SPEC.slug: DEVICE}, lambda *_: make_correct_result(1), slot="first")
    second = GradingRunner(site, {SPEC.slug: DEVICE}, lambda *_: make_correct_result(20), slot="second")
    first.heartbeat.send_heartbeat()
    second.heartbeat.send_heartbeat()
    first.process_run(first.claim_run())
    assert second.claim_run() is None

    expire_leases = update(Run).values(leased_until=get_current_time() - STALL_TIMEOUT)
    lose_worker = update(Worker).filter_by(slot="first").values(worker_changes)
    in_progress = (1, {"done": 1, "waiting": 2, "parked": 0})
    assert sweep_after_changes(expire_leases) == in_progress, "the device is busy, not lost"
    assert (
        sweep_after_changes(lose_worker, update(Run).values(leased_until=get_current_time())) == in_progress
    ), "the stall timeout has not passed"
    second.heartbeat.unregister_worker()
    assert sweep_after_changes(expire_leases) == in_progress, "no other worker is available"
    second.heartbeat.send_heartbeat()
    assert sweep_after_changes() == (2, {"done": 0, "waiting": 3, "parked": 0})
    assert "re-timing" in list_audit_actions(staff)

    second.grade_queued_runs()
    assert sweep_after_changes() == (2, None)
    assert course.get_leaderboard()["final"]
    assert course.get_ranking() == [(1, student.user.alias, 20)]


def test_a_regrade_of_a_resubmission_is_previewed_under_its_id_and_applies_to_both(course, staff, student):
    first_id, duplicate_id = (
        course.submit_and_grade(student, make_correct_result(5), FILES),
        student.submit(FILES),
    )
    staff.post_action("regrade", submission_id=duplicate_id).raise_for_status()
    for queued_count in (1, 0):
        assert staff.api.get(f"{API}/dashboard").json()["queue"]["queued"] == queued_count
        course.grade_queued(make_wrong_result())
    assert [change["submission_id"] for change in staff.api.get(f"{API}/regrade").json()["verdicts"]] == [
        duplicate_id
    ]
    staff.post_action("regrade/apply").raise_for_status()
    assert {
        student.report(submission_id)["result"]["verdict"] for submission_id in (first_id, duplicate_id)
    } == {"wrong_answer"}
