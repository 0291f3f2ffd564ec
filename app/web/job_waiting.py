"""Staff requests wait for the running job, so that they never see a partly applied change."""

import asyncio
import time
from http import HTTPStatus

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from app.core.errors import RequestError
from app.models.jobs import Job, JobState, find_running_job

POLL_INTERVAL_S = 0.02
JOB_WAIT_TIMEOUT_S = 120


class JobRunningError(RequestError):
    status = HTTPStatus.SERVICE_UNAVAILABLE


def get_job_error(request: Request, job: Job) -> str | None:
    if job.state is not JobState.RUNNING:
        return None
    return job.fault or request.app.state.job_runner.errors_by_job_id.get(job.id)


async def poll_running_job(request: Request) -> Job | None:
    def query_running_job() -> Job | None:
        with request.app.state.site.open_session() as db:
            return find_running_job(db)

    if job := await run_in_threadpool(query_running_job):
        request.app.state.job_runner.start_thread()
    return job


def should_wait_for_job(request: Request, job: Job | None, started_at: float) -> bool:
    """Return whether to keep waiting for `job`, or raise if `started_at` is over `JOB_WAIT_TIMEOUT_S` ago.

    A job whose step keeps failing is not waited for, because that would lock staff out.
    """
    if job is None or get_job_error(request, job):
        return False
    if time.monotonic() - started_at > JOB_WAIT_TIMEOUT_S or request.app.state.site.stopping.is_set():
        raise JobRunningError(
            f"{job.title} is still running, so your request was not carried out. Try again."
        )
    return True


async def wait_for_job(request: Request) -> bool:
    """Wait asynchronously for the running job. Return True if a job was running."""
    started_at, has_waited = time.monotonic(), False
    while should_wait_for_job(request, await poll_running_job(request), started_at):
        has_waited = True
        await asyncio.sleep(POLL_INTERVAL_S)
    return has_waited
