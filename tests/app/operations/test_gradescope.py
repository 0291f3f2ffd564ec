"""Tests that run the scripts of the autograder zip against a live server."""

import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from app.models.accounts import User
from app.models.grading import Run
from app.models.submissions import Submission
from app.server import WebServer
from tests.support.container import DUE_AT, LATE, MINIMAL_ENVIRONMENT, Container, build_gradescope_user
from tests.support.course import API, FILES, SPEC, make_correct_result, make_wrong_result, sqlite_only
from tests.support.relay import update_row

OTHER_FILES = FILES | {SPEC.files.kernel: b"// another kernel"}
NEXT_WEEK = "2025-03-21T17:00:00.000000-07:00"
ONE_USER = [build_gradescope_user("student8@example.edu")]


@pytest.fixture
def container(staff, address, tmp_path):
    staff.configure(deadline=DUE_AT)
    zip_content = staff.api.post(f"{address}{API}/gradescope/zip").raise_for_status().content
    return Container(tmp_path / "autograder", zip_content)


def judge_until_exit(course, process, result):
    while process.poll() is None:
        course.grade_queued(result)
        time.sleep(0.02)
    return process


def run_and_grade(course, container, result):
    return container.read_results(judge_until_exit(course, container.start(), result))


def test_from_upload_to_the_final_score(course, staff, container):
    nested = {f"lab/src/{name.upper()}": text for name, text in FILES.items()} | {"big.bin": b"\0" * 2**23}
    passing = run_and_grade(course, container.load(1, ONE_USER, nested), make_correct_result(12.5))
    assert (passing["score"], passing["tests"][0]["status"]) == (90, "passed")
    assert passing["leaderboard"] == [{"name": "Time (ms)", "value": 12.5, "order": "asc"}]

    failing = run_and_grade(
        course, container.load(2, ONE_USER, OTHER_FILES, LATE), make_wrong_result("<b>differs</b>")
    )
    assert (failing["score"], failing["leaderboard"], failing["test_output_format"]) == (90, [], "text")
    assert "<b>differs</b>" in failing["tests"][0]["output"]

    staff.post_action("tiers/confirm")
    assert "Regrade All Submissions" in staff.post_action("finalise").json()["error"]["message"]
    staff.post_action("gradescope/confirm-rerun").raise_for_status()
    staff.post_action("finalise", retime=False).raise_for_status()
    assert container.read_results()["score"] == 95
    assert container.load(77, ONE_USER, FILES).read_results()["score"] == 95
    assert (course.count_rows(Submission), course.count_rows(Run)) == (2, 2)


@sqlite_only
@pytest.mark.parametrize(
    ("settings", "files", "cause"),
    [
        ({"quota": 1}, OTHER_FILES, "used your only submission"),
        ({"closes_at": DUE_AT}, OTHER_FILES, "closed on"),
        ({}, {"notes.txt": b"hello"}, "Missing"),
        ({}, FILES | {f"old/{SPEC.files.kernel}": b"// old"}, "twice"),
        ({}, FILES | {SPEC.files.kernel: b"x" * 2**23}, "over the limit"),
    ],
)
def test_a_refused_upload_keeps_the_grade(course, staff, container, settings, files, cause):
    run_and_grade(course, container.load(1, ONE_USER, FILES), make_correct_result(12.5))
    staff.configure(**settings)
    results = container.load(2, ONE_USER, files, LATE).read_results()
    assert (results["score"], course.count_rows(Submission)) == (90, 1)
    assert cause in results["output"]


@sqlite_only
def test_a_symlink_is_not_followed(student, container):
    container.load(1, [build_gradescope_user(student.user.email)], {SPEC.files.host: b"// host"})
    (container.root / "submission" / SPEC.files.kernel).symlink_to("../source/config.json")
    assert "Missing" in container.read_results()["output"]


def test_an_own_due_date_is_an_extension(course, container):
    late, extended = course.add_user(), course.add_user()
    run_and_grade(
        course,
        container.load(1, [build_gradescope_user(late.user.email)], FILES, LATE),
        make_correct_result(5),
    )
    users = [build_gradescope_user(extended.user.email, "2025-03-20T17:00:00.000000-07:00", sid=1234)]
    results = run_and_grade(course, container.load(2, users, FILES, LATE), make_correct_result(5))
    assert (results["score"], results["leaderboard"], course.get_ranking()) == (90, [], [])
    assert [course.get_grade(student).bonus for student in (late, extended)] == [0, 5]


@sqlite_only
def test_a_long_queue_leaves_a_link_and_a_rerun_has_the_result(course, container, address):
    container.configure(patience_s=0.3)
    output = container.load(1, ONE_USER, FILES).run_without_score()
    assert "stays queued" in output
    assert f"{address}/submissions/1" in output
    assert course.list_run_states() == ["queued"]
    course.grade_queued(make_correct_result(3))
    assert (container.read_results()["score"], course.count_rows(Run)) == (90, 1)


def test_a_submission_with_exhausted_retries_keeps_the_grade(course, container):
    def raise_device_error(*_):
        raise RuntimeError("The device is gone.")

    run_and_grade(course, container.load(1, ONE_USER, FILES), make_correct_result(12.5))
    container.configure(patience_s=0.1)
    assert container.load(2, ONE_USER, OTHER_FILES).read_results()["score"] == 90
    while "parked" not in course.list_run_states():
        course.create_runner(raise_device_error).grade_queued_runs()
    results = container.read_results()
    assert results["score"] == 90
    assert "no fault of yours" in results["output"]


@sqlite_only
def test_the_forwarder_retries_while_the_service_is_down(course, site, container):
    previous = [
        {"submission_time": "2025-03-13T10:00:00.000000-07:00", "score": "85.0"},
    ]
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        container.configure(url=f"http://127.0.0.1:{listener.getsockname()[1]}", patience_s=0.2)
        output = container.load(1, ONE_USER, FILES, previous=previous).run_without_score()
        assert "could not be reached" in output
        assert course.count_rows(Submission) == 0

        container.configure(patience_s=60)
        process = container.start()
        assert b"refused" in process.stdout.readline()
        server = WebServer(site)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            assert (
                container.read_results(judge_until_exit(course, process, make_correct_result(7)))["score"]
                == 90
            )
        finally:
            server.should_exit = True
            thread.join()
    assert [time_ms for _, _, time_ms in course.get_ranking()] == [7]


@sqlite_only
@pytest.mark.parametrize("previous_score", [None, 0, 50])
def test_a_rerun_with_a_revoked_token_writes_no_score(course, staff, container, previous_score):
    previous = [{"submission_time": "2025-03-13T10:00:00.000000-07:00", "score": previous_score}]
    assert (
        run_and_grade(course, container.load(1, ONE_USER, FILES, previous=previous), make_correct_result(7))[
            "score"
        ]
        == 90
    )
    staff.api.delete("/api/v1/autograders/1").raise_for_status()
    assert "revoked" in container.run_without_score()


@sqlite_only
def test_a_run_killed_while_waiting_leaves_no_score(course, container):
    with container.load(1, ONE_USER, FILES).start() as process:
        while not course.count_rows(Submission):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not (container.root / "results/results.json").exists()


@sqlite_only
def test_a_token_revoked_while_waiting_leaves_no_score(course, staff, container):
    process = container.load(1, ONE_USER, FILES).start()
    while not course.count_rows(Submission):
        assert process.poll() is None
        time.sleep(0.02)
    staff.api.delete("/api/v1/autograders/1").raise_for_status()
    assert "revoked" in container.run_without_score(judge_until_exit(course, process, make_correct_result(7)))


def test_a_rerun_during_a_staff_retry_writes_no_lower_score(course, staff, container):
    staff.configure(tiers=[{"under_ms": 10, "points": 90}, {"under_ms": 100, "points": 50}])
    assert run_and_grade(course, container.load(1, ONE_USER, FILES), make_correct_result(50))["score"] == 50
    assert (
        run_and_grade(course, container.load(2, ONE_USER, OTHER_FILES), make_correct_result(5))["score"] == 90
    )
    update_row(course, Submission, 2, retiming_failure="It crashed.")
    staff.post_action("rulings", submissions=[2], decision="retry").raise_for_status()
    container.configure(patience_s=0.1)
    assert "stays queued" in container.run_without_score()
    course.grade_queued(make_correct_result(5))
    assert container.read_results()["score"] == 90


@sqlite_only
def test_a_refused_upload_scores_zero_only_if_nothing_is_pending(course, student, container):
    container.load(1, [build_gradescope_user(student.user.email)], {"notes.txt": b"hello"})
    assert container.read_results()["score"] == 0
    student.submit()
    assert "Missing" in container.run_without_score()
    course.grade_queued(make_correct_result(5))
    assert container.read_results()["score"] == 90


@sqlite_only
def test_a_refused_upload_of_a_dropped_student_writes_no_score(course, staff, student, container):
    student.submit()
    course.grade_queued(make_correct_result(5))
    staff.post_action(f"/people/{student.user.id}/drop").raise_for_status()
    assert (
        "Missing"
        in container.load(1, [build_gradescope_user(student.user.email)], {"a.txt": b""}).run_without_score()
    )


@sqlite_only
def test_a_rejected_staff_test_shows_the_cause(container):
    assert "Missing" in container.load(1, [], {"notes.txt": b"hello"}).read_results()["output"]


@pytest.mark.parametrize("class_late_due", [None, DUE_AT])
def test_a_later_late_due_date_moves_only_the_closing_time(course, staff, student, container, class_late_due):
    staff.configure(closes_at=DUE_AT)
    container.load(
        1,
        [build_gradescope_user(student.user.email, late_due=NEXT_WEEK)],
        FILES,
        LATE,
        late_due=class_late_due,
    )
    results = run_and_grade(course, container, make_correct_result(5))
    grade = course.get_grade(student)
    assert (results["score"], grade.total, grade.bonus, course.get_ranking()) == (90, 90, 0, [])


@sqlite_only
def test_the_late_due_date_of_the_class_changes_no_closing_time(staff, student, container):
    staff.configure(closes_at=DUE_AT)
    container.load(
        1, [build_gradescope_user(student.user.email, late_due=NEXT_WEEK)], FILES, LATE, late_due=NEXT_WEEK
    )
    assert "closed on" in container.read_results()["output"]


@sqlite_only
def test_another_students_id_does_not_reach_their_grade(course, student, container):
    update_row(course, User, student.user.id, email=None, name="Okafor, Mira", student_id="A100")
    users = [build_gradescope_user("tomas@example.edu", name="Tomas Lindqvist", sid="A100")]
    assert run_and_grade(course, container.load(1, users, FILES), make_correct_result(5))["score"] == 90
    assert course.get_grade(student).total == 0


def test_a_staff_test_without_users_is_a_check(course, container):
    results = run_and_grade(course, container.load(1, [], FILES), make_correct_result(7))
    assert (results["tests"][0]["status"], course.get_ranking()) == ("passed", [])


@sqlite_only
def test_the_examples_in_the_docs(course, staff, address, tmp_path):
    page = (Path(__file__).parents[3] / "docs/gradescope.md").read_text()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    process = subprocess.Popen(
        ["bash", "-euo", "pipefail", "-c", "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))],
        cwd=tmp_path,
        env=MINIMAL_ENVIRONMENT | {"URL": address, "STAFF_TOKEN": staff.token},
        stdout=subprocess.PIPE,
    )
    assert judge_until_exit(course, process, make_correct_result(7)).communicate()[0].split() == [
        b"done",
        b"90.0",
    ]
    container = Container(tmp_path / "autograder", (tmp_path / "autograder.zip").read_bytes())
    assert run_and_grade(course, container.load(1, ONE_USER, FILES), make_correct_result(9))["score"] == 90
