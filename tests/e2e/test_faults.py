"""Real processes on PostgreSQL and Redis, and what can go wrong with them."""

import resource
import shutil
import signal
import sys

import psutil
import pytest
from redis import Redis
from sqlalchemy import text
from sqlalchemy.orm import Session

from app.core.broker import create_celery, notify_workers
from app.db.job_handlers import ROWS_PER_STEP
from app.features.accounts.credentials import create_api_token
from app.models.accounts import User
from tests.support.assignments import ROOT
from tests.support.deployment import Deployment, make_correct_sources, make_invalid_sources
from tests.support.installation import API, is_alive, list_sandboxed_processes, wait_until


@pytest.fixture
def deployment(installation, postgres, redis):
    redis.flush()
    urls = {"KERNELRANK_DATABASE_URL": postgres.create_database(), "KERNELRANK_BROKER_URL": redis.url}
    with Deployment(installation, **urls) as deployment:
        yield deployment


def kill_mid_run(deployment, path, worker):
    deployment.wait_until_running(path)
    children = wait_until(lambda: list_sandboxed_processes(worker.process.pid))
    worker.process.kill()
    worker.process.wait()
    wait_until(lambda: not any(map(is_alive, children)))


def test_killing_the_web_process_a_worker_or_everything(deployment, postgres, redis):
    path = deployment.submit(make_correct_sources())
    assert "No worker is running" in deployment.student.get("/assignments/conv2d").text
    worker = deployment.start_worker()
    deployment.wait_until_running(path)
    deployment.web.stop(signal.SIGKILL)
    wait_until(lambda: deployment.list_runs(path) == [("done", 1)])
    deployment.start_web()

    path, waiting = deployment.submit(make_correct_sources()), deployment.submit(make_invalid_sources())
    kill_mid_run(deployment, path, worker)
    deployment.expire_leases()
    wait_until(lambda: deployment.list_runs(path) == [("faulted", 1), ("queued", 2)])
    worker = deployment.start_worker()
    assert (deployment.wait_for_verdict(path), deployment.wait_for_verdict(waiting)) == (
        "correct",
        "compile_error",
    )

    kill_mid_run(deployment, path := deployment.submit(make_correct_sources()), worker)
    deployment.web.stop(signal.SIGKILL)
    for server in (postgres, redis):
        server.process.send_signal(signal.SIGSTOP)  # so that it starts no more
        backends = psutil.Process(server.process.pid).children()
        server.process.kill()
        server.stop()
        wait_until(lambda backends=backends: not any(map(is_alive, backends)))
        server.start()
    deployment.expire_leases()
    deployment.start_worker()
    deployment.start_web()
    assert deployment.wait_for_verdict(path) == "correct"
    assert deployment.list_runs(path) == [("faulted", 1), ("done", 2)]
    deployment.assert_each_graded_once()


def test_redis_down_flushed_or_repeating_and_postgresql_restarting(deployment, postgres, redis):
    deployment.submit(make_invalid_sources())
    with Redis.from_url(redis.url) as broker:
        wait_until(lambda: broker.llen("kernelrank"))
        redis.flush()
        worker = deployment.start_ready_worker()
        deployment.assert_each_graded_once()

        redis.stop()
        try:
            deployment.submit(make_invalid_sources())
            deployment.assert_each_graded_once()
        finally:
            redis.start()

        deployment.freeze(worker)
        deployment.submit(make_invalid_sources())
        with create_celery(redis.url) as celery:
            # The worker's last request to Redis may still take one ring.
            message = wait_until(lambda: notify_workers(celery) or broker.lindex("kernelrank", 0))
        broker.lpush("kernelrank", message, message)
        worker.process.send_signal(signal.SIGCONT)
        wait_until(lambda: not broker.llen("kernelrank"))
        deployment.assert_each_graded_once()

    deployment.wait_until_running(path := deployment.submit(make_correct_sources()))
    postgres.stop()
    try:
        assert deployment.student.post(f"{API}/submissions", files={"files": b""}).status_code == 503
        wait_until(lambda: not list_sandboxed_processes(worker.process.pid))
    finally:
        postgres.start()
    assert deployment.wait_for_verdict(path) == "correct"
    assert deployment.list_runs(path) == [("done", 1)]
    deployment.assert_each_graded_once()


def test_worker_that_resumes_after_its_lease_and_worker_that_is_stopped(deployment):
    path = deployment.submit(make_correct_sources())
    late = deployment.start_worker()
    deployment.wait_until_running(path)
    deployment.freeze(late)
    deployment.expire_leases()
    wait_until(lambda: deployment.list_runs(path) == [("faulted", 1), ("queued", 2)])
    late.process.send_signal(signal.SIGCONT)
    assert deployment.wait_for_verdict(path) == "correct"
    assert deployment.list_runs(path) == [("faulted", 1), ("done", 2)]

    deployment.wait_until_running(path := deployment.submit(make_correct_sources()))
    assert late.stop() == 0
    assert "Traceback" not in late.log
    assert deployment.list_runs(path) == [("interrupted", 1), ("queued", 1)]
    assert deployment.installation.run("worker", "--check").returncode == 1
    deployment.start_worker()
    deployment.assert_each_graded_once()
    assert deployment.web.stop() == 0


def test_failed_device_is_disabled_until_its_self_test_passes(deployment, tmp_path):
    drivers = shutil.copytree("/etc/OpenCL/vendors", tmp_path / "vendors")
    deployment.start_ready_worker(OCL_ICD_VENDORS=str(drivers))
    staff = deployment.web.client()
    staff.post(deployment.staff_link)
    drivers.rename(tmp_path / "gone")
    path = deployment.submit(make_invalid_sources())
    wait_until(lambda: deployment.list_runs(path) == [("interrupted", 1), ("queued", 1)])
    assert "has failed" in staff.get("/assignments/conv2d/dashboard").text
    assert "No worker with" in deployment.student.get("/assignments/conv2d").text
    assert deployment.installation.run("worker", "--check").returncode == 1

    (tmp_path / "gone").rename(drivers)
    deployment.assert_each_graded_once()
    assert deployment.list_runs(path) == [("interrupted", 1), ("done", 1)]
    assert "has failed" not in staff.get("/assignments/conv2d/dashboard").text
    assert deployment.installation.run("worker", "--check").returncode == 0


def test_only_the_submission_that_kills_workers_is_parked(deployment):
    poison, innocent = (
        deployment.submit(make_invalid_sources("POISON")),
        deployment.submit(make_invalid_sources()),
    )
    doomed = (sys.executable, ROOT / "tests/support/crashing_worker.py")
    # The first worker finishes nothing, so its leases can be short and lapse by themselves.
    for company, lease_s in ("2", "2"), ("1", "600"), ("1", "600"):
        worker = deployment.start_worker(doomed, CONCURRENT_RUN_COUNT=company, KERNELRANK_LEASE_S=lease_s)
        assert worker.process.wait() == -signal.SIGKILL, worker.log
        if company == "1":
            deployment.expire_leases()
        wait_until(lambda: not deployment.execute_sql("SELECT id FROM runs WHERE state = 'running'"))
    assert deployment.list_runs(poison) == [("faulted", 1), ("faulted", 2), ("parked", 3)]
    report = deployment.student.get(poison).json()
    assert (report["parked"], report["result"]) == (True, None)
    deployment.start_worker()
    assert deployment.wait_for_verdict(innocent) == "compile_error"
    assert deployment.list_runs(innocent) == [("faulted", 1), ("done", 2)]


def test_a_full_disk_refuses_the_upload_and_says_so(installation, redis):
    database = f"sqlite:///{installation.data}/kernelrank.sqlite3"
    with Deployment(installation, KERNELRANK_DATABASE_URL=database, KERNELRANK_BROKER_URL=redis.url) as site:
        site.submit(make_invalid_sources())
        pid, usual = site.web.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (500_000, usual[1]))
        # The first is held in memory and fills the database. The second fills the spool.
        for size in (900_000, 1_500_000):
            files = [("files", item) for item in make_invalid_sources("x" * size).items()]
            refused = site.student.post(f"{API}/submissions", files=files)
            assert refused.status_code == 503
            assert "disk is full, so your upload was not saved" in refused.json()["error"]["message"]
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        site.submit(make_invalid_sources("x" * 900_000))
        site.start_worker()
        site.assert_each_graded_once()


def test_a_worker_needs_a_shared_database_and_broker(installation):
    refused = installation.run("worker")
    assert refused.returncode == 2
    assert "KERNELRANK_DATABASE_URL and KERNELRANK_BROKER_URL" in refused.stderr


def test_a_job_outlives_the_web_processes_that_share_it(deployment):
    staff_id, count = (
        deployment.execute_sql("SELECT id FROM users WHERE role = 'staff'")[0][0],
        3 * ROWS_PER_STEP,
    )
    deployment.submit(make_invalid_sources())
    deployment.copy_as_graded(count)
    with Session(deployment.engine) as db, db.begin():
        token = create_api_token(db, db.get_one(User, staff_id), "tests")
    first = deployment.web
    deployment.start_web()
    with deployment.engine.begin() as holder, first.client(token) as staff:
        # The step that queues this submission waits for its row, and the other process waits for its turn.
        holder.execute(text("SELECT 1 FROM submissions ORDER BY id DESC LIMIT 1 FOR UPDATE"))
        job = staff.post(f"{API}/regrade").json()["job"]
        wait_until(
            lambda: (
                deployment.list_blocked_connections("transactionid")
                and deployment.list_blocked_connections("advisory")
            )
        )
        for web in (first, deployment.web):
            web.stop(signal.SIGKILL)
        assert 0 < deployment.execute_sql("SELECT count(*) FROM runs WHERE reason = 'regrade'")[0][0] < count
    deployment.start_web()
    with deployment.web.client(token) as staff:
        assert staff.get(f"{API}/regrade").json()["progress"]["waiting"] == count
        assert staff.get(f"/api/v1/jobs/{job}").json()["message"].endswith(f"{count:,}.")
    queued = "SELECT count(*), count(DISTINCT submission_id) FROM runs WHERE reason = 'regrade'"
    assert deployment.execute_sql(queued) == [(count, count)]
