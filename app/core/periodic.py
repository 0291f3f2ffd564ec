"""Periodic background tasks that use the database."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.core.database import TRANSIENT_DATABASE_ERRORS

log = logging.getLogger(__name__)


def log_outage(error: Exception) -> None:
    log.warning("A database operation failed and will be retried: %s", getattr(error, "orig", error))


def run_and_log_errors(task: Callable[[], None]) -> None:
    """Call `task`, and log any exception instead of raising it. The caller is expected to retry."""
    try:
        task()
    except TRANSIENT_DATABASE_ERRORS as error:
        log_outage(error)
    except Exception:
        log.exception("A background task failed and will be retried")


@contextmanager
def run_periodically(periodic_task: Callable[[], None], interval_s: float) -> Iterator[None]:
    """Call `periodic_task` on a thread every `interval_s` until the block exits, even after it fails."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_s):
            run_and_log_errors(periodic_task)

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(timeout=interval_s)
