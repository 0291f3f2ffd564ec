"""A delay or a cancelled job on the service's side must not cost a student points."""

import time
from datetime import timedelta

from app.core.database import get_current_time
from app.web import guards
from cli.bootstrap import finish_job
from tests.app.operations.test_jobs import OTHER_DEVICE, cancel_failing_job
from tests.app.operations.test_review import freeze_and_confirm_tiers
from tests.support.course import make_correct_result


def test_slow_authentication_does_not_make_an_upload_late(staff, student, monkeypatch):
    authenticate = guards.authenticate_token

    def authenticate_after_deadline(*arguments):
        time.sleep(max(0, (deadline - get_current_time()).total_seconds()) + 0.1)
        return authenticate(*arguments)

    staff.set_deadline(deadline := get_current_time() + timedelta(seconds=3))
    monkeypatch.setattr(guards, "authenticate_token", authenticate_after_deadline)
    assert student.report(student.submit())["late"] is False


def test_a_cancelled_device_change_blocks_finalising_until_a_regrade(course, site, staff, monkeypatch):
    monkeypatch.setattr("app.db.job_handlers.ROWS_PER_STEP", 1)
    monkeypatch.setattr("app.operations.jobs.runner.JobRunner.start_thread", lambda _: None)
    for _ in range(3):
        course.submit_and_grade(course.add_user(), make_correct_result(10))
    staff.configure(device=OTHER_DEVICE, grade_again=True)
    cancel_failing_job(site, staff)
    freeze_and_confirm_tiers(staff)
    assert "need a regrade: 3." in staff.post_action("finalise", retime=False).json()["error"]["message"]
    assert course.get_leaderboard()["provisional"]
    for action in ("regrade", "regrade/apply"):
        staff.post_action(action).raise_for_status()
        finish_job(site.engine)
        course.grade_queued(make_correct_result(5, device=OTHER_DEVICE))
    assert not course.get_leaderboard()["provisional"]
    assert staff.post_action("finalise", retime=False).status_code == 200
