"""The thread that runs jobs in the web process."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from app.core.broker import notify_workers
from app.core.context import AppContext
from app.core.periodic import run_and_log_errors
from app.models.jobs import find_running_job
from app.operations.jobs.steps import advance_job, format_job_error

JOB_POLL_INTERVAL_S = 1
RETRY_DELAY_S = 10
CANCEL_POLL_INTERVAL_S = 0.5

log = logging.getLogger(__name__)


class JobRunner:
    def __init__(self, context: AppContext, warm_caches: Callable[[], None]) -> None:
        self.context, self.warm_caches = context, warm_caches
        self.errors_by_job_id: dict[int, str] = {}
        """The error of the last step. Some errors, such as a full disk, cannot be stored in `Job.fault`."""
        self._thread_lock = threading.Lock()

    def start_thread(self) -> None:
        """Start the thread unless it is running. It exits when no job is left."""
        if self._thread_lock.acquire(blocking=False):
            threading.Thread(target=self._run_steps, daemon=True).start()

    def resume_job(self) -> None:
        """Continue any job that was interrupted by a restart or started by another process."""
        if self._find_running_job_id() is not None:
            self.start_thread()

    def _run_steps(self) -> None:
        try:
            while not self.context.stopping.is_set() and self._try_step():
                pass
        finally:
            self._thread_lock.release()
        notify_workers(self.context.celery)

    def _find_running_job_id(self) -> int | None:
        with self.context.open_session() as db:
            job = find_running_job(db)
            return job.id if job else None

    def _try_step(self) -> bool:
        """Return False if no job is running."""
        job_id = None
        try:
            job_id = self._find_running_job_id()
            is_running = advance_job(self.context.engine, partial(run_and_log_errors, self.warm_caches))
        except Exception as error:
            log.error("A step of job %s failed and will be retried", job_id, exc_info=error)
            if job_id is not None:
                self.errors_by_job_id = {job_id: format_job_error(error)}
            self._wait_for_retry(job_id)
            return True
        self.errors_by_job_id = {}
        return is_running

    def _wait_for_retry(self, job_id: int | None) -> None:
        """Return early if any process cancels job `job_id`, so that the next job is not delayed."""
        retry_at = time.monotonic() + RETRY_DELAY_S
        interval_s = min(RETRY_DELAY_S, CANCEL_POLL_INTERVAL_S)
        while time.monotonic() < retry_at and not self.context.stopping.wait(interval_s):
            with suppress(SQLAlchemyError):
                if self._find_running_job_id() != job_id:
                    return
