import re
import shutil
from dataclasses import replace

import pytest

from app.features.assignments import library
from app.features.assignments.catalogue import get_assignment
from app.features.grades.versions import publish_version
from app.features.submissions.solutions import queue_solutions
from app.operations.grading.heartbeat import format_slot_name
from app.operations.grading.runner import GradingRunner
from cli.commands.authoring import TEMPLATE
from cli.commands.service import check_worker_health
from cli.validation import validate_assignment_directory
from reference.directories import compute_version, read_solutions
from reference.errors import SetupError
from reference.spec import load_spec
from tests.support.course import (
    API,
    DEVICE,
    FILES,
    PAGE,
    SPEC,
    Course,
    make_correct_result,
    make_wrong_result,
)

STRICTER_SPEC = SPEC.model_copy(update={"tolerance": SPEC.tolerance.model_copy(update={"absolute": 0})})


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(TEMPLATE, tmp_path / "sum")


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_bytes(path.read_text().replace(old, new).encode())


def restart_with_spec(course, spec):
    with course.site.open_session() as db, db.begin():
        publish_version(get_assignment(db, spec), spec)
        queue_solutions(db, spec)
    return Course(replace(course.site, specs={spec.slug: spec}))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_changes"),
    [
        ("spec.toml", "Matrix addition", "Sums", (False, False)),
        ("spec.toml", "points = 85", "points = 80", (False, False)),
        ("oracle.py", "\n", "\r\n", (False, False)),
        ("solutions/direct/kernel.cl", "value", "sum", (False, False)),
        ("entry.cpp", "sizes", "n", (False, True)),
        ("spec.toml", "[33, 65]", "[33, 66]", (True, True)),
        ("spec.toml", "[1, 200]", "[1, 300]", (True, True)),
        ("spec.toml", "2e-5", "3e-5", (True, True)),
        ("oracle.py", "a + b", "a - b", (True, True)),
    ],
)
def test_which_edits_change_the_version(directory, name, old, new, expected_changes):
    before = compute_version(load_spec(directory))
    replace_in_file(directory / name, old, new)
    after = compute_version(load_spec(directory))
    assert (before.tests != after.tests, before.judging != after.judging) == expected_changes


def test_changed_tests_require_a_regrade(course, staff, student):
    def get_regrade_counts():
        page, checklist = staff.browser.get(f"{PAGE}/regrade"), staff.api.get(f"{API}/finalise")
        return re.findall(r"need a regrade: (\d+)", page.text + checklist.text)

    staff.sign_in()
    restart_with_spec(course, SPEC)
    first = course.submit_and_grade(student, make_correct_result(5), FILES)
    restart_with_spec(course, SPEC.model_copy(update={"title": "Renamed"}))
    assert (student.report(student.submit(FILES))["status"], get_regrade_counts()) == ("done", [])

    restarted = restart_with_spec(course, STRICTER_SPEC)
    second = student.submit(FILES)
    course.grade_queued(make_wrong_result())  # a worker that still has the old version
    assert (student.report(second)["status"], get_regrade_counts()) == ("queued", ["2", "2"])
    restarted.grade_queued(make_correct_result(7))
    assert [student.report(submission_id)["result"]["time_ms"] for submission_id in (first, second)] == [5, 7]
    assert {line["time_ms"] for line in course.get_leaderboard()["solutions"]} == {7}

    staff.post_action("regrade").raise_for_status()
    restarted.grade_queued(make_correct_result(8))
    staff.post_action("regrade/apply").raise_for_status()
    assert (student.report(first)["result"]["time_ms"], get_regrade_counts()) == (8, [])


def test_a_result_is_discarded_if_the_version_changes_during_grading(course, student):
    def judge(*_):
        restart_with_spec(course, STRICTER_SPEC)
        return make_correct_result(5)

    submission_id = student.submit()
    course.create_runner(judge).grade_queued_runs()
    assert student.report(submission_id)["status"] == "queued"


@pytest.mark.parametrize(
    ("specs", "cause"),
    [({SPEC.slug: STRICTER_SPEC}, "another version of conv2d"), ({"other": SPEC}, "started without conv2d")],
    ids=["another version", "no version"],
)
def test_a_worker_without_the_current_version_is_not_reported_as_serving(
    course, site, staff, student, tmp_path, capsys, specs, cause
):
    def start_worker(specs):
        runner = GradingRunner(
            replace(site, specs=specs), dict.fromkeys(specs, DEVICE), None, format_slot_name("gpu")
        )
        runner.heartbeat.send_heartbeat()
        return staff.api.get(f"{API}/dashboard").json()["queue"]

    restart_with_spec(course, SPEC)
    pages = [PAGE, f"/submissions/{student.sign_in().submit()}"]
    queue = start_worker(specs)
    assert not queue["served"]
    assert cause in queue["workers"][0]["mismatch"]
    assert all("is running the current version" in student.browser.get(page).text for page in pages)
    assert cause in staff.sign_in().browser.get(f"{PAGE}/dashboard").text
    assert not check_worker_health(site.settings, tmp_path)
    assert cause in capsys.readouterr().out

    queue = start_worker(site.specs)
    assert (queue["served"], queue["workers"][0]["mismatch"]) == (True, None)
    assert not any("No worker" in student.browser.get(page).text for page in pages)
    assert check_worker_health(site.settings, tmp_path)


def test_a_solution_is_listed_only_while_its_directory_exists(course, tmp_path):
    def get_solution_names():
        restart_with_spec(course, load_spec(directory)).grade_queued(make_correct_result(3))
        return {line["name"] for line in course.get_leaderboard()["solutions"]}

    directory, names = shutil.copytree(SPEC.folder, tmp_path / SPEC.slug), set(read_solutions(SPEC))
    assert get_solution_names() == names
    (directory / "solutions" / min(names)).rename(tmp_path / "removed")
    assert get_solution_names() == names - {min(names)}
    (tmp_path / "removed").rename(directory / "solutions" / min(names))
    assert get_solution_names() == names
    assert course.list_run_states() == ["done"] * len(names)


def test_solutions_are_listed_unranked_among_the_entries(course, student):
    course.submit_and_grade(student, make_correct_result(5))
    course.submit_and_grade(course.add_user(), make_correct_result(1))
    restart_with_spec(course, SPEC)
    times = iter([3, *[9] * 20])
    course.create_runner(lambda *_: make_correct_result(next(times))).grade_queued_runs()
    for client in course.public, student.sign_in().browser:
        rows = re.findall(r'<tr class="(solution)?', client.get(f"{PAGE}/leaderboard").text)
        assert rows == ["", "solution", "", *["solution"] * (len(read_solutions(SPEC)) - 1)]
    assert [rank for rank, *_ in course.get_ranking()] == [1, 2]


def test_packing_skips_ignored_files_and_rejects_symlinks_and_too_many_files(
    directory, tmp_path, monkeypatch
):
    digest = library.pack_assignment(directory).digest
    (directory / "starter/kernel.cl~").write_text("the solution")
    assert library.pack_assignment(directory).digest == digest
    unpacked = library.unpack_assignment(library.pack_assignment(directory), tmp_path / "data")
    assert compute_version(load_spec(unpacked)) == compute_version(load_spec(directory))
    monkeypatch.setattr(library, "MAX_FILES", 3)
    with pytest.raises(SetupError, match="limits are 3 files"):
        library.pack_assignment(directory)
    (directory / "include/all").symlink_to(directory / "solutions")
    with pytest.raises(SetupError, match="is a link"):
        library.pack_assignment(directory)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: shutil.rmtree(directory / "solutions"), "has no solution"),
        (lambda directory: (directory / "starter/host.cpp").unlink(), "Missing: host.cpp"),
        (
            lambda directory: shutil.copytree(
                directory / "solutions/direct", directory / "starter", dirs_exist_ok=True
            ),
            "a copy",
        ),
        (
            lambda directory: replace_in_file(directory / "spec.toml", "[[1024, 1024]]", "[[1024]]"),
            "Check its oracle.py",
        ),
    ],
)
def test_an_invalid_assignment_directory_is_explained(directory, corrupt, message):
    corrupt(directory)
    with pytest.raises(SetupError, match=message):
        validate_assignment_directory(directory)
