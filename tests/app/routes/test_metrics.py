import time
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.core.database import get_current_time
from app.core.settings import Settings
from app.features.assignments.catalogue import get_assignment
from app.models.grading import Worker
from tests.support.course import API, SPEC, Course, make_correct_result
from tests.support.servers import create_engine_from_url

TOKEN = "a-token-for-the-scraper"


@pytest.fixture
def course(site):
    return Course(replace(site, settings=Settings(metrics_token=TOKEN)))


def scrape_metrics(course):
    return course.public.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).raise_for_status().text


def get_samples(course):
    return {
        (sample.name.removeprefix("kernelrank_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scrape_metrics(course))
        for sample in family.samples
    }


def test_metrics_are_off_until_given_a_token_and_then_need_it(site, course, staff):
    assert Course(site).public.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    for header in b"", b"Bearer wrong", b"Bearer \xe9", f"Bearer {staff.token}".encode():
        assert course.public.get("/metrics", headers={b"Authorization": header}).status_code == 401


def test_metrics_follow_the_queue_and_the_requests(course, student):
    student.submit()
    samples = get_samples(course)
    assert (samples["queue_length", "on_time"], samples["queue_length", "late"]) == (1, 0)
    assert samples["queue_oldest_seconds", "on_time"] > samples["queue_oldest_seconds", "late"] == 0
    assert samples["http_requests_total", "POST", "/api/v1/assignments/{slug}/submissions", "202"] == 1

    course.grade_queued(make_correct_result(5))
    samples = get_samples(course)
    assert (samples["queue_length", "on_time"], samples["runs", "done"], samples["submissions",]) == (0, 1, 1)
    assert samples["database_up",] == 1


def test_metrics_distinguish_working_devices_from_failed_and_outdated_ones(course):
    states = [(None, "new"), (None, "new"), (None, "old"), ("It fell off the bus.", "new")]
    with course.site.open_session() as db, db.begin():
        get_assignment(db, SPEC).judging_version = "new"
        for slot, (error, version) in enumerate(states):
            state = {"seen_at": get_current_time(), "fault": error, "versions": {SPEC.slug: version}}
            db.add(Worker(slot=str(slot), device="Device B", name="any", **state))
    samples = get_samples(course)
    assert (samples["workers", "Device B"], samples["workers_failed", "Device B"]) == (2, 1)


def test_metrics_contain_no_result_name_or_secret(course, student):
    course.submit_and_grade(student, make_correct_result(123.456789))
    student.sign_in()
    for path in f"{API}/leaderboard", "/made-up-path", "/static/made-up.css", "/assignments/made-up":
        course.public.get(path)
    course.public.request("MADE-UP", "/")
    text = scrape_metrics(course).lower()
    assert 'route="/sign-in/{link}"' in text
    for private_text in (
        "123.456789",
        "correct",
        "made-up",
        "kr_",
        student.user.alias.lower(),
        student.user.email,
    ):
        assert private_text not in text


def test_metrics_are_served_while_the_database_is_down(course, tmp_path):
    disconnected = Course(
        replace(course.site, engine=create_engine_from_url(f"sqlite:///{tmp_path}/absent/db", tmp_path))
    )
    assert get_samples(disconnected)["database_up",] == 0


def test_totals_of_many_runs_are_cached_while_the_queue_is_exact(course, student, monkeypatch):
    monkeypatch.setattr("app.routes.metrics.routes.TOTALS_TTL_S", ttl_s := 5)
    course = Course(course.site)
    monkeypatch.setattr("app.routes.metrics.routes.MIN_RUNS_FOR_CACHING", 1)
    student.submit()
    assert get_samples(course)["submissions",] == 1
    student.submit()
    assert get_samples(course)["queue_length", "on_time"] == 2
    assert get_samples(course)["submissions",] == 1
    time.sleep(ttl_s)
    assert get_samples(course)["submissions",] == 2
