import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update

from app.core.database import get_current_time
from app.features.assignments.devices import offer_device
from app.features.queue import runs as queue
from app.features.submissions.solutions import queue_solutions
from app.models.assignments import Assignment
from app.models.grading import Run
from app.operations.grading.runner import GradingRunner
from app.operations.grading.sweeper import sweep_queue
from app.operations.submissions.watcher import read_queue_statuses
from reference.stages import Progress, Stage
from tests.support.course import (
    API,
    DEVICE,
    FILES,
    PAGE,
    SPEC,
    build_upload,
    make_correct_result,
    make_wrong_result,
)
from tests.support.forms import Form

OTHER_DEVICE = "Device B"
WAITING = Progress(Stage.WAITING_FOR_DEVICE)
FIRST_TEST = Progress(Stage.TESTING, test_count=64)


def claim_next_run(course):
    return course.create_runner(None).claim_run()


def complete_run(course, run):
    with course.site.open_session() as db, db.begin():
        queue.finish_run(db, run.id, make_wrong_result())
    return run.submission_id


def drain_queue(course):
    return [complete_run(course, run) for run in iter(lambda: claim_next_run(course), None)]


def test_twenty_submissions_of_one_student_delay_another_student_by_one_run(course, student):
    bulk_ids = [student.submit() for _ in range(20)]
    other_student = course.add_user()
    other_id = other_student.submit()
    assert [complete_run(course, claim_next_run(course)) for _ in range(3)] == [
        bulk_ids[0],
        other_id,
        bulk_ids[1],
    ]
    active_run, other_id = claim_next_run(course), other_student.submit()
    complete_run(course, active_run)
    assert drain_queue(course) == [other_id, *bulk_ids[3:]]


def test_scheduling_is_round_robin_and_positions_match_in_any_order(course, site):
    rng, students = random.Random(1), [course.add_user() for _ in range(4)]
    owners, overtaken_by, active_run = {}, {}, None
    for _ in range(90):
        if rng.random() < 0.5:
            author = rng.choices(students, [8, 2, 1, 1])[0]
            owners[author.submit()] = author
        elif active_run:
            served_student = owners.pop(complete_run(course, active_run))
            overtaken_by[served_student.token], active_run = [], None
            for token in {author.token for author in owners.values()} - {served_student.token}:
                assert served_student.token not in overtaken_by.setdefault(token, [])
                overtaken_by[token].append(served_student.token)
        else:
            active_run = claim_next_run(course)
    if active_run:
        del owners[complete_run(course, active_run)]
    with site.open_session() as db:
        watcher_positions = {
            submission_id: status.queue_position for submission_id, status in read_queue_statuses(db).items()
        }
    reported_positions = {
        submission_id: author.report(submission_id)["queue_position"]
        for submission_id, author in owners.items()
    }
    assert len(reported_positions) > 5
    assert (
        watcher_positions
        == reported_positions
        == {submission_id: position for position, submission_id in enumerate(drain_queue(course), 1)}
    )


def test_on_time_work_goes_before_late_work_checks_and_regrades(course, staff, student):
    regraded_id = course.submit_and_grade(student, make_correct_result(1))
    staff.post_action("regrade").raise_for_status()
    check_id = student.api.post(f"{API}/submissions", files=build_upload(FILES), data={"check": True}).json()[
        "id"
    ]
    staff.set_deadline(get_current_time() - timedelta(hours=1))
    late_id = student.submit()
    on_time_ids = [staff.submit_on_behalf(student, "2020-01-01") for _ in range(2)]
    assert drain_queue(course) == [*on_time_ids, late_id, check_id, regraded_id]


def test_a_run_waiting_for_the_device_is_preempted_by_another_student(course, student):
    _, second_id = student.submit(), student.submit()
    active_run, other_student, order = claim_next_run(course), course.add_user(), []

    def judge(spec, sources, progress, secret):
        progress(WAITING)
        if course.list_run_states() == ["running", "running"]:
            other_student.submit(FILES)
            complete_run(course, active_run)
        progress(FIRST_TEST)
        order.append("other" if sources == FILES else "second")
        return make_correct_result(1)

    course.create_runner(judge).grade_queued_runs()
    assert order == ["other", "second"]
    assert course.list_run_states() == ["done", "interrupted", "done", "done"]
    assert student.report(second_id)["status"] == "done"


def test_a_staff_solution_is_preempted_by_a_student_while_it_runs(course, site, student):
    with site.open_session() as db, db.begin():
        queue_solutions(db, SPEC)
    submission_ids = []

    def judge(spec, sources, progress, secret):
        if not submission_ids:
            submission_ids.append(student.submit())
            while True:  # `progress` raises once the lease is lost.
                progress(FIRST_TEST)
                threading.Event().wait(0.05)
        return make_correct_result(1)

    course.create_runner(judge).grade_queued_runs()
    assert (course.list_run_states()[0], student.report(submission_ids[0])["status"]) == (
        "interrupted",
        "done",
    )
    assert "direct" in [solution["name"] for solution in course.get_leaderboard()["solutions"]]


def test_a_run_waiting_for_the_device_keeps_its_lease(course, site, student):
    submission_id = student.submit()

    def judge(spec, sources, progress, secret):
        with site.open_session() as db, db.begin():
            db.execute(update(Run).values(leased_until=get_current_time()))
        progress(WAITING)
        while student.report(submission_id)["stage"] != "Waiting for the device":
            threading.Event().wait(0.05)
        sweep_queue(site)
        return make_correct_result(1)

    course.create_runner(judge).grade_queued_runs()
    assert course.list_run_states() == ["done"]


def test_concurrent_uploads_and_workers_grade_each_submission_once(course, student):
    runner = course.create_runner(lambda *_: make_correct_result(1))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (student.submit(), runner.grade_queued_runs()), range(24)))
    assert course.list_run_states() == ["done"] * 24


def test_a_submission_that_keeps_breaking_the_device_exhausts_its_retries(course, site, student):
    submission_id = student.submit()
    for _ in range(queue.MAX_DEVICE_FAILURES + queue.MAX_ATTEMPTS):
        GradingRunner(
            site, {SPEC.slug: DEVICE}, lambda *_: 1 / 0, test_device=lambda: 1 / 0
        ).grade_queued_runs()
    assert course.list_run_states() == ["interrupted"] * 3 + ["faulted", "faulted", "parked"]
    assert student.report(submission_id)["parked"]


def test_pages_say_when_no_matching_worker_runs(course, student):
    pages = [PAGE, f"/submissions/{student.submit()}"]
    student.sign_in()
    for device, expects_warning in [(OTHER_DEVICE, True), (DEVICE, False)]:
        course.create_runner(None, device).heartbeat.send_heartbeat()
        for page in pages:
            assert (f"No worker with {DEVICE}" in student.browser.get(page).text) is expects_warning


def test_another_model_fills_an_unranked_board_and_changes_no_grade(course, staff, student):
    earlier_id = course.submit_and_grade(student, make_correct_result(10))
    course.submit_and_grade(student, make_wrong_result())
    staff.configure(other_devices=[OTHER_DEVICE, OTHER_DEVICE, DEVICE])
    assert course.public.get(API).json()["other_devices"] == [OTHER_DEVICE]
    later_student = course.add_user()
    submission_id = later_student.submit()
    assert later_student.report(submission_id)["queue_position"] == 1
    course.grade_queued(make_correct_result(3, device=OTHER_DEVICE))
    assert later_student.report(submission_id)["status"] == "queued"
    course.grade_queued(make_correct_result(20))
    course.grade_queued(make_correct_result(2, device=OTHER_DEVICE))
    board = course.public.get(f"{API}/leaderboard", params={"device": OTHER_DEVICE}).json()
    assert [entry["time_ms"] for entry in board["entries"]] == [2, 3]
    assert [time_ms for *_, time_ms in course.get_ranking()] == [10, 20]
    assert student.report(earlier_id)["result"]["device"] == DEVICE

    course.submit_and_grade(student, make_correct_result(9))
    staff.configure(other_devices=[])
    assert course.list_run_states() == ["done"] * 6 + ["cancelled"]


def test_staff_change_the_ranking_device_after_confirming(course, staff, student):
    course.submit_and_grade(student, make_correct_result(1))
    assert "grade_again" in staff.api.patch(API, json={"device": OTHER_DEVICE}).json()["error"]["message"]
    fields = {"device": OTHER_DEVICE, "other_devices": [DEVICE, ""], "grade_again": "true"}
    assert (
        "No worker with this device"
        in Form(staff.sign_in(), f"{PAGE}/settings", "Save settings").post(**fields).text
    )
    settings = course.public.get(API).json()
    assert (settings["device"], settings["other_devices"]) == (OTHER_DEVICE, [DEVICE])
    assert course.list_run_states() == ["done", "queued"]


@pytest.mark.parametrize(("submitted", "expected"), [(False, "GPU 1"), (True, "CPU 1")])
def test_the_first_gpu_is_preferred_until_students_submit(course, site, student, submitted, expected):
    with site.open_session() as db, db.begin():
        db.execute(update(Assignment).values(device=""))
    for name in ("CPU 1", "CPU 2", "GPU 1", "GPU 2"):
        if submitted:
            student.submit()
        with site.open_session() as db, db.begin():
            offer_device(db, SPEC, name, is_gpu=name.startswith("GPU"))
    assert course.get_leaderboard()["device"] == expected
