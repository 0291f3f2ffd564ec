"""Waiting for results on a real server. Runs change only through the database, as with a remote worker."""

import asyncio
import json
import threading
from contextlib import contextmanager

import httpx2
import pytest
from sqlalchemy import event

from app.features.queue import runs as queue
from app.operations.submissions import watcher
from reference.stages import Progress, Stage
from tests.support.course import DEVICE, FILES, SPEC, make_correct_result
from tests.support.installation import wait_until


@pytest.fixture
def client(address, student):
    headers = {"Authorization": f"Bearer {student.token}"}
    with httpx2.Client(
        base_url=f"{address}/api/v1", headers=headers, timeout=None, trust_env=False
    ) as client:
        yield client


@contextmanager
def open_event_stream(client, submission_id):
    with client.stream("GET", f"/submissions/{submission_id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def run_in_transaction(site, action, *arguments):
    with site.open_session() as db, db.begin():
        return action(db, *arguments)


def claim_next_run(site):
    return run_in_transaction(site, queue.claim_run, "elsewhere", "slot", {SPEC.slug: DEVICE}, 600)


def get_progress(report):
    return report["status"], report["queue_position"], report["stage"]


def is_watching():
    return any(thread.name == "watcher" for thread in threading.enumerate())


def test_a_stream_reports_each_step_and_ends_with_the_result(site, student, client):
    student.submit()
    submission_id = student.submit()
    with open_event_stream(client, submission_id) as reports:
        assert get_progress(next(reports)) == ("queued", 2, None)
        claim_next_run(site)
        assert get_progress(next(reports)) == ("queued", 1, None)
        run = claim_next_run(site)
        assert get_progress(next(reports)) == ("running", None, "Starting")
        run_in_transaction(site, queue.renew_lease, run.id, Progress(Stage.BUILDING), 600)
        assert get_progress(next(reports)) == ("running", None, "Building")
        run_in_transaction(site, queue.finish_run, run.id, make_correct_result(5))
        assert list(reports) == [client.get(f"/submissions/{submission_id}").json()]
    with open_event_stream(client, submission_id) as reports:
        assert [report["result"]["time_ms"] for report in reports] == [5]


def test_a_stream_follows_retries_and_ends_when_they_are_exhausted(site, student, client):
    with open_event_stream(client, student.submit()) as reports:
        for _ in range(queue.MAX_ATTEMPTS):
            assert get_progress(next(reports)) == ("queued", 1, None)
            run = claim_next_run(site)
            assert next(reports)["status"] == "running"
            run_in_transaction(site, queue.fail_run, run, "No device", 0)
        assert [report["parked"] for report in reports] == [True]


def test_the_watcher_and_the_report_agree_on_positions(site, student):
    submission_ids = [student.submit(), student.submit(FILES), student.submit(FILES), student.submit()]
    claim_next_run(site)
    observed = run_in_transaction(site, watcher.read_queue_statuses)
    assert [observed[submission_id].queue_position for submission_id in submission_ids] == [None, 1, 1, 2]
    assert [observed[submission_id][:3] for submission_id in submission_ids] == [
        get_progress(student.report(submission_id)) for submission_id in submission_ids
    ]


def test_a_stream_is_refused_before_it_begins(course, client, student, monkeypatch):
    refused = client.get(f"/submissions/{course.add_user().submit()}/events")
    assert (refused.status_code, refused.json()["error"]["code"]) == (404, "not_found")
    monkeypatch.setattr(watcher, "MAX_WAITERS", 0)
    path = f"/submissions/{student.submit()}"
    assert [client.get(path + suffix).status_code for suffix in ("/events", "?wait=5", "")] == [429, 429, 200]


def test_stopping_the_server_ends_streams(site, student, client):
    with open_event_stream(client, student.submit()) as reports:
        next(reports)
        site.stopping.set()
        assert list(reports) == []


@pytest.mark.parametrize("suffix", ["/events", "?wait=600"])
def test_a_disconnected_client_is_no_longer_watched(student, client, suffix):
    with pytest.raises(httpx2.ReadTimeout):
        client.get(f"/submissions/{student.submit()}{suffix}", timeout=1)
    assert wait_until(lambda: not is_watching())


def test_waiters_hold_no_thread_or_connection_and_make_no_query(course, site, student, address, monkeypatch):
    waiter_count, submission_id = 200, student.submit()
    waiter_counts, query_thread_names, threads_before = [0], [], threading.active_count()
    spread_news = watcher.notify_waiters
    monkeypatch.setattr(
        watcher, "notify_waiters", lambda *args: (waiter_counts.append(len(args[0])), spread_news(*args))
    )
    event.listen(
        site.engine,
        "before_cursor_execute",
        lambda *_: query_thread_names.append(threading.current_thread().name),
    )

    def measure_resources():
        wait_until(lambda: waiter_counts[-1] == waiter_count)
        query_thread_names.clear()
        poll_count = len(waiter_counts)
        wait_until(lambda: len(waiter_counts) > poll_count + 20)
        observed = (
            query_thread_names.count("AnyIO worker thread"),
            threading.active_count(),
            site.engine.pool.checkedout(),
        )
        course.grade_queued(make_correct_result(5))
        return observed

    async def wait_concurrently():
        headers, limits = {"Authorization": f"Bearer {student.token}"}, httpx2.Limits(max_connections=None)
        async with httpx2.AsyncClient(
            headers=headers, limits=limits, timeout=None, trust_env=False
        ) as client:
            urls = [
                f"{address}/api/v1/submissions/{submission_id}{suffix}" for suffix in ("/events", "?wait=200")
            ] * (waiter_count // 2)
            return await asyncio.gather(asyncio.to_thread(measure_resources), *map(client.get, urls))

    (queries, threads, connections), *responses = asyncio.run(wait_concurrently())
    assert "AnyIO worker thread" in query_thread_names
    assert queries == 0
    assert threads - threads_before < waiter_count / 3
    assert connections <= 2  # The watcher's and the sweeper's.
    assert all('"status":"done"' in response.text for response in responses)
