from dataclasses import replace

import pytest

from app.features.assignments.catalogue import load_specs
from app.features.assignments.devices import open_assignment
from reference.errors import SetupError
from reference.spec import Timing
from tests.support.course import API, DEVICE, PAGE, SPEC, Course, make_correct_result

OTHER_DEVICE = "Device B"


def open_on_device(site, device, **options):
    with site.open_session() as db, db.begin():
        job = open_assignment(db, SPEC, device, **options)
    return job.changed if job else 0


def test_the_page_states_the_rules(course):
    page = course.public.get("/").text
    rules = ["under 351.69 ms", "under 400 ms", "Rank 201 to 250", "2e-05", "1 to 96", "1,024 KB", "None set"]
    for expected_text in [*rules, *SPEC.files.names, DEVICE, "CPU time is added"]:
        assert expected_text in page


def test_each_assignment_states_its_own_rules(site):
    host_free_spec = SPEC.model_copy(
        update={"folder": SPEC.folder.with_name("free"), "timing": Timing(charge_host=False)}
    )
    with site.open_session() as db, db.begin():
        open_assignment(db, host_free_spec, DEVICE)
    public = Course(replace(site, specs={SPEC.slug: SPEC, "free": host_free_spec})).public
    assert 'href="/assignments/free"' in public.get("/").text
    assert "CPU time is added" not in public.get("/assignments/free").text


def test_only_starter_files_can_be_downloaded(course):
    for name in SPEC.files.names:
        assert (
            course.public.get(f"{PAGE}/starter/{name}").content
            == (SPEC.folder / "starter" / name).read_bytes()
        )
    for name in ("spec.toml", "..%2Fspec.toml"):
        assert course.public.get(f"{PAGE}/starter/{name}").status_code == 404


def test_staff_set_keep_and_clear_the_deadline(course, staff):
    assert staff.api.patch(API, json={"deadline": "2099-03-14T23:59:59-07:00"}).status_code == 200
    assert staff.api.patch(API, json={}).json()["deadline"] == "2099-03-15T06:59:59Z"
    assert "15 Mar 2099, 06:59:59 UTC" in course.public.get(PAGE).text
    assert not course.get_leaderboard()["frozen"]
    assert staff.api.patch(API, json={"deadline": None}).json()["deadline"] is None


def test_an_invalid_deadline_is_rejected(course, staff):
    for deadline in ["2030", 2030, "soon", "9999-12-31T23:59:59-07:00"]:
        response = staff.api.patch(API, json={"deadline": deadline})
        assert response.status_code == 422
        assert "deadline" in response.json()["error"]["message"]
    assert "dedline" in staff.api.patch(API, json={"dedline": None}).json()["error"]["message"]
    assert course.public.get(API).json()["deadline"] is None


def test_only_staff_change_an_assignment(course, student):
    change = {"deadline": "2000-01-01T00:00:00Z"}
    assert course.public.patch(API, json=change).status_code == 401
    assert student.api.patch(API, json=change).status_code == 403
    assert not course.get_leaderboard()["frozen"]


def test_an_assignment_without_submissions_changes_device(course, site):
    open_on_device(site, OTHER_DEVICE)
    assert course.get_leaderboard()["device"] == OTHER_DEVICE


def test_another_device_is_rejected_once_there_are_submissions(course, site, student):
    course.submit_and_grade(student, make_correct_result(1))
    with pytest.raises(SetupError, match="--switch-device"):
        open_on_device(site, OTHER_DEVICE)
    assert open_on_device(site, DEVICE, switch_device=True) == 0
    assert len(course.get_ranking()) == 1


def test_switching_device_grades_everyone_again(course, site, student):
    submission_id = course.submit_and_grade(student, make_correct_result(1))
    assert open_on_device(site, OTHER_DEVICE, switch_device=True) == 1
    assert (course.get_ranking(), course.get_leaderboard()["provisional"]) == ([], True)
    newcomer = course.add_user()
    assert newcomer.report(newcomer.submit())["queue_position"] == 1
    assert student.report(submission_id)["queue_position"] == 2

    course.grade_queued(make_correct_result(1))
    assert course.list_run_states() == ["done", "queued", "queued"], (
        "a worker on the old device takes nothing"
    )
    times = iter([30, 20])
    course.create_runner(
        lambda *_: make_correct_result(next(times), device=OTHER_DEVICE), OTHER_DEVICE
    ).grade_queued_runs()
    assert course.get_ranking() == [(1, student.user.alias, 20), (2, newcomer.user.alias, 30)]


def test_two_assignments_cannot_share_a_slug():
    with pytest.raises(SetupError, match="two assignments"):
        load_specs([SPEC.slug, str(SPEC.folder)])
