"""Users see the same behaviour on SQLite and PostgreSQL."""

import math
from contextlib import nullcontext
from dataclasses import replace

import pytest
from sqlalchemy import create_engine, select, text

from app.models.accounts import User
from app.models.grading import Run
from reference.result import Result
from tests.support.course import Course, make_correct_result, sqlite_only


def test_a_nul_in_a_form_causes_no_server_error(course):
    response = course.public.post("/sign-in", data={"identifier": "a\0b", "password": "not the password"})
    assert response.status_code == 401


@pytest.mark.parametrize("user_id", [2**31, 2**63])
def test_an_out_of_range_id_causes_no_server_error(course, user_id):
    @course.app.get("/api/probe")
    def is_user_missing() -> bool:
        with course.site.open_session() as db:
            return db.scalar(select(User).where(User.id == user_id)) is None

    response = course.public.get("/api/probe")
    assert response.json() is True or response.json()["error"]["code"] == "invalid"


def test_a_result_with_nul_surrogates_and_nan_is_stored(course, site, student):
    submission_id = course.submit_and_grade(
        student, make_correct_result(1, output="\0 \udc80 é", spread=math.nan, samples_ms=[math.inf])
    )
    assert student.report(submission_id)["result"]["output"] == "\0 ? é"
    with site.open_session() as db:
        stored_result = Result.model_validate(db.get_one(Run, 1).result)
    assert math.isnan(stored_result.spread)
    assert stored_result.samples_ms == [math.inf]


@sqlite_only
def test_a_result_waits_for_a_free_connection(course, site, student, monkeypatch):
    engine, connections = create_engine(site.engine.url, pool_size=1, max_overflow=0, pool_timeout=0.01), []
    monkeypatch.setattr(
        "app.operations.grading.runner.log_outage", lambda _: connections and connections.pop().close()
    )

    def judge(*_):
        connections.append(engine.connect())
        return make_correct_result(1)

    monkeypatch.setattr("app.operations.grading.runner.run_periodically", lambda *_, **__: nullcontext())
    student.submit()
    Course(replace(site, engine=engine)).create_runner(judge).grade_queued_runs()
    engine.dispose()
    assert course.list_run_states() == ["done"]


def test_postgresql_has_short_tcp_timeouts(create_test_engine):
    with create_test_engine("postgresql").connect() as connection:
        connection.rollback()
        assert connection.scalar(text("SHOW tcp_keepalives_idle")) == "10"
        assert connection.scalar(text("SHOW tcp_user_timeout")) == "25000"
