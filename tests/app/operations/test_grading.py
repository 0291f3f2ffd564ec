import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sqlalchemy import update

from app.core.broker import create_celery
from app.core.database import get_current_time
from app.core.settings import Settings
from app.features.queue import runs as queue
from app.models.grading import Run
from app.operations.grading.sweeper import sweep_queue
from reference.stages import Progress, Stage
from tests.support.course import (
    API,
    FILES,
    PAGE,
    SPEC,
    Course,
    build_upload,
    make_correct_result,
    make_wrong_result,
)


def raise_device_error(*_):
    raise OSError("the device fell off the bus")


def expire_leases(site):
    with site.open_session() as db, db.begin():
        db.execute(update(Run).where(Run.state == "running").values(leased_until=get_current_time()))
    sweep_queue(site)


def test_the_judge_gets_the_files_once_despite_repeated_notifications(course, student):
    judge_calls = []
    runner = course.create_runner(
        lambda spec, sources, *_: judge_calls.append((spec, sources)) or make_correct_result(1)
    )
    student.submit(FILES)
    runner.grade_queued_runs()
    runner.grade_queued_runs()
    assert judge_calls == [(SPEC, FILES)]


def test_racing_workers_never_share_a_run(course, student):
    submission_ids = [student.submit() for _ in range(12)]

    def claim_all(_):
        return [run.submission_id for run in iter(course.create_runner(raise_device_error).claim_run, None)]

    with ThreadPoolExecutor(4) as pool:
        assert (
            sorted(claimed_id for claimed_ids in pool.map(claim_all, range(4)) for claimed_id in claimed_ids)
            == submission_ids
        )


def test_retrying_twice_at_once_queues_one_run(course, staff, student):
    path = f"/submissions/{student.submit()}/retry"
    course.create_runner(raise_device_error).grade_queued_runs()
    with ThreadPoolExecutor(2) as pool:
        assert sorted(response.status_code for response in pool.map(staff.post_action, [path] * 2)) == [
            200,
            409,
        ]
    assert course.list_run_states().count("queued") == 1


def test_a_server_error_is_retried(course, student):
    judges = iter([raise_device_error, lambda: make_correct_result(1)])
    submission_id = student.submit()
    course.create_runner(lambda *_: next(judges)()).grade_queued_runs()
    assert course.list_run_states() == ["faulted", "done"]
    assert student.report(submission_id)["result"]["verdict"] == "correct"


def test_a_retry_is_delayed_without_blocking_other_runs(site, student):
    course = Course(replace(site, settings=Settings(retry_delay_s=3600)))
    student.submit()
    course.create_runner(raise_device_error).grade_queued_runs()
    course.submit_and_grade(student, make_correct_result(1))
    assert course.list_run_states() == ["faulted", "queued", "done"]


def test_repeated_errors_exhaust_retries_until_staff_retry(course, student, staff):
    submission_id = student.submit()
    page = f"/submissions/{submission_id}"
    course.create_runner(raise_device_error).grade_queued_runs()
    report = student.report(submission_id)
    assert (report["status"], report["parked"], report["result"]) == ("queued", True, None)
    assert "not a verdict" in student.sign_in().browser.get(page).text
    assert "off the bus" not in student.browser.get(page).text
    assert "off the bus" in staff.sign_in().browser.get(page).text
    assert page in staff.browser.get(f"{PAGE}/submissions?attention=true").text

    assert student.post_form(f"{page}/retry").status_code == 403
    assert [staff.post_form(f"{page}/retry").status_code for _ in range(2)] == [200, 409]
    course.grade_queued(make_correct_result(1))
    assert course.list_run_states() == ["faulted", "faulted", "parked", "done"]


def test_a_result_from_another_device_is_a_server_error(course, student):
    submission_id = student.submit()
    course.create_runner(lambda *_: make_correct_result(1, device="Device B")).grade_queued_runs()
    assert student.report(submission_id)["parked"]


def test_a_worker_that_lost_its_lease_cannot_record_a_result(course, site, student):
    submission_id = student.submit()
    stale_run = course.create_runner(raise_device_error).claim_run()
    sweep_queue(site)
    assert course.list_run_states() == ["running"]
    expire_leases(site)
    with site.open_session() as db, db.begin():
        assert queue.finish_run(db, stale_run.id, make_wrong_result()) is None
    course.grade_queued(make_correct_result(1))
    assert course.list_run_states() == ["faulted", "done"]
    assert student.report(submission_id)["result"]["verdict"] == "correct"


def test_a_submission_that_keeps_killing_workers_exhausts_its_retries(course, site, student):
    student.submit()
    while course.create_runner(raise_device_error).claim_run():
        expire_leases(site)
    assert course.list_run_states() == ["faulted", "faulted", "parked"]


def test_a_long_run_renews_its_lease_and_shows_its_stage(site, student):
    course = Course(replace(site, settings=Settings(lease_s=0.2)))
    submission_id = student.submit()
    lease_expiries = set()

    def judge(spec, sources, progress, secret):
        progress(Progress(Stage.TESTING, test_index=2, test_count=61))
        while len(lease_expiries) < 3 or student.report(submission_id)["stage"] != "Test 3 of 61":
            with site.open_session() as db:
                lease_expiries.add(db.get_one(Run, 1).leased_until)
        return make_correct_result(1)

    course.create_runner(judge).grade_queued_runs()
    assert course.list_run_states() == ["done"]


def test_stopping_requeues_the_run_and_discards_its_verdict(course, site, student):
    started = threading.Event()

    def judge(*_):
        started.set()
        site.stopping.wait()
        return make_wrong_result()

    student.submit()
    runner = course.create_runner(judge)
    threading.Thread(target=runner.grade_queued_runs).start()
    started.wait()
    assert runner.stop(timeout_s=60)
    assert course.list_run_states() == ["interrupted", "queued"]
    site.stopping.clear()
    assert runner.claim_run().attempt == 1


def test_an_upload_notifies_workers_once(site, student):
    student.submit()
    sweep_queue(site)
    assert site.celery.control.purge() == 1


def test_an_upload_is_accepted_while_the_broker_is_down(site, student, tmp_path, caplog):
    course = Course(replace(site, celery=create_celery(f"redis+socket://{tmp_path}/absent")))
    response = course.public.post(
        f"{API}/submissions", files=build_upload(FILES), headers=student.api.headers
    )
    assert response.status_code == 202
    assert course.list_run_states() == ["queued"]
    assert "broker is unreachable" in caplog.text
