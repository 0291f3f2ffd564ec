"""Timeouts while another transaction holds a lock on a real PostgreSQL server."""

import asyncio
import io
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait

import httpx2
import psycopg
import pytest
from sqlalchemy import event, text

from app.core.database import TRANSIENT_DATABASE_ERRORS, create_database_engine
from app.models.submissions import Submission
from app.operations.jobs.steps import advance_job
from migrations.apply import ADVISORY_LOCK, migrate
from migrations.backup import back_up, restore
from tests.support.course import API, FILES, PAGE, build_upload, make_correct_result
from tests.support.installation import wait_until as wait_until

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])

TIMEOUT_NAMES = ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")
BLOCKED_REQUEST_COUNT = 60
"""More than the web process has threads or connections."""


@pytest.fixture
def blocker(database):
    with psycopg.connect(database) as connection:
        yield connection


@pytest.fixture
def client(address):
    with httpx2.Client(base_url=address, timeout=25, trust_env=False) as client:
        yield client


def configure_timeouts(engine, **timeouts_ms):
    with engine.begin() as connection:
        for name, timeout_ms in timeouts_ms.items():
            connection.execute(text(f"ALTER DATABASE {engine.url.database} SET {name} = {timeout_ms}"))
    engine.dispose()


def count_lock_waiters(connection):
    return connection.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


def send_upload(client, user):
    headers = {"Authorization": f"Bearer {user.token}"}
    return client.post(f"{API}/submissions", files=build_upload(FILES), headers=headers)


def test_timeouts_have_defaults_that_the_url_overrides(site):
    engine = create_database_engine(site.engine.url.update_query_dict({"options": "-c statement_timeout=0"}))
    for tested_engine, expected in (site.engine, ["10s", "1min", "1min"]), (engine, ["10s", "0", "1min"]):
        with tested_engine.connect() as connection:
            assert [connection.scalar(text(f"SHOW {name}")) for name in TIMEOUT_NAMES] == expected
    engine.dispose()


@pytest.mark.parametrize("timeout_name", ["lock_timeout", "statement_timeout"])
def test_a_blocked_request_gets_503_and_stores_nothing(course, site, student, blocker, timeout_name):
    configure_timeouts(site.engine, **{timeout_name: 500})
    blocker.execute("SELECT FROM users FOR UPDATE")
    response = student.api.post(f"{API}/submissions", files=build_upload(FILES))
    assert (response.status_code, response.headers["retry-after"], course.count_rows(Submission)) == (
        503,
        "5",
        0,
    )
    assert "locked by another transaction" in response.json()["error"]["message"]
    blocker.rollback()
    assert student.submit() == 1


def test_an_idle_transaction_is_ended_as_an_outage(site, blocker):
    configure_timeouts(site.engine, idle_in_transaction_session_timeout=100)
    with site.open_session() as db:
        db.execute(text("LOCK TABLE users"))
        blocker.execute("LOCK TABLE users")
        with pytest.raises(TRANSIENT_DATABASE_ERRORS):
            db.execute(text("SELECT 1"))
    with site.open_session() as db:
        assert db.scalar(text("SELECT 1")) == 1


def test_blocked_requests_leave_connections_and_threads_for_others(course, site, student, client, blocker):
    other_student = course.add_user()
    configure_timeouts(site.engine, lock_timeout=0)
    blocker.execute("SELECT FROM users WHERE id = %s FOR UPDATE", [student.user.id])
    with ThreadPoolExecutor(BLOCKED_REQUEST_COUNT) as executor:
        try:
            uploads = [executor.submit(send_upload, client, student) for _ in range(BLOCKED_REQUEST_COUNT)]
            wait_until(lambda: count_lock_waiters(blocker) >= 15 or any(upload.done() for upload in uploads))
            assert client.get("/healthz").status_code == 200
            assert send_upload(client, other_student).status_code == 202
        finally:
            blocker.rollback()
    assert 503 in (statuses := {upload.result().status_code for upload in uploads})
    assert statuses <= {202, 503}


def test_requests_behind_an_active_transaction_are_not_cancelled(student, client, blocker):
    blocker.execute("SELECT FROM users FOR UPDATE")
    with ThreadPoolExecutor(25) as executor:
        uploads = [executor.submit(send_upload, client, student) for _ in range(25)]
        blocker.execute("SELECT pg_sleep(3)")
        blocker.rollback()
    assert {upload.result().status_code for upload in uploads} == {202}


def test_a_blocked_leaderboard_holds_one_thread(site, client, blocker, monkeypatch):
    monkeypatch.setattr("app.routes.leaderboard.cache.MAX_AGE_S", 0)
    configure_timeouts(site.engine, lock_timeout=5000)
    client.get(f"{API}/leaderboard").raise_for_status()
    blocker.execute("LOCK TABLE changes")
    with ThreadPoolExecutor(BLOCKED_REQUEST_COUNT) as executor:
        try:
            futures = [
                executor.submit(client.get, f"{API}/leaderboard") for _ in range(BLOCKED_REQUEST_COUNT)
            ]
            time.sleep(1)
            assert client.get("/healthz").status_code == 200
            assert {future.result().status_code for future in futures} == {503}
        finally:
            blocker.rollback()
    assert client.get(f"{API}/leaderboard").status_code == 200


def test_no_route_queries_on_the_event_loop(course, site, staff, student):
    statements_on_loop, statuses = [], set()

    @event.listens_for(site.engine, "before_cursor_execute")
    def record_statement(_connection, _cursor, statement, *_):
        if asyncio._get_running_loop():
            statements_on_loop.append(statement)

    course.submit_and_grade(student, make_correct_result(1))
    staff.sign_in()
    for template, methods in course.app.openapi()["paths"].items():
        path = re.sub(r"{\w+}", "1", template.replace("{slug}", PAGE.rpartition("/")[2]))
        if "get" in methods:
            statuses.add(staff.api.get(path).status_code)
            statuses.add(staff.browser.get(path.removeprefix("/api/v1")).status_code)
    assert (statements_on_loop, 200 in statuses, max(statuses) < 500) == ([], True, True)


def test_a_job_continues_after_a_lock_timeout(course, site, staff, student, blocker, monkeypatch):
    monkeypatch.setattr("app.db.job_handlers.ROWS_PER_STEP", 0)
    monkeypatch.setattr("app.operations.jobs.runner.JobRunner.start_thread", lambda _: None)
    course.submit_and_grade(student, make_correct_result(1))
    job_id = staff.post_action("regrade").json()["job"]
    configure_timeouts(site.engine, lock_timeout=100, idle_in_transaction_session_timeout=1500)
    blocker.execute("LOCK TABLE runs")
    with pytest.raises(TRANSIENT_DATABASE_ERRORS):
        advance_job(site.engine)
    blocker.rollback()
    while advance_job(site.engine, before_done=lambda: time.sleep(2)):
        pass
    job = staff.api.get(f"/api/v1/jobs/{job_id}").json()
    assert (job["state"], job["message"]) == ("done", "Submissions queued for the regrade: 1.")


def test_migrations_backups_and_restores_have_no_timeouts(site, student, blocker, empty, tmp_path):
    class SlowFile(io.BytesIO):
        def write(self, content):
            time.sleep(0.25)
            return super().write(content)

        def read(self, size=-1):
            time.sleep(0.25)
            return super().read(size)

    for engine in site.engine, empty:
        configure_timeouts(engine, **dict.fromkeys(TIMEOUT_NAMES, 200))
    blocker.execute("SELECT pg_advisory_xact_lock(%s)", [ADVISORY_LOCK])
    with ThreadPoolExecutor(1) as executor:
        migration = executor.submit(migrate, site.engine, tmp_path)
        pending = wait([migration], timeout=1).not_done
        blocker.rollback()
    assert (pending, migration.exception()) == ({migration}, None)
    row_counts = back_up(site.engine, backup := SlowFile())
    assert restore(empty, tmp_path, SlowFile(backup.getvalue())) == row_counts
    assert row_counts["users"] == 1
