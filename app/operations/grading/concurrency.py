"""Coordinating the grading threads of one process, all of which are lost if the process crashes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.features.queue.runs import ExclusiveRunError
from app.models.grading import Run


class ConcurrencyGate:
    """Gives a retry exclusive use of the process, so that a crash does not cost other runs an attempt."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._active_count = 0
        self._is_reserved = False

    @contextmanager
    def acquire_run(self, claim_next: Callable[[bool], Run | None]) -> Iterator[Run | None]:
        """Yield the result of `claim_next(is_process_idle)`, and count it as active until the block exits."""
        with self._condition:
            self._condition.wait_for(lambda: not self._is_reserved)
            try:
                run = claim_next(not self._active_count)
            except ExclusiveRunError:
                self._is_reserved = True
                self._condition.wait_for(lambda: not self._active_count)
                self._is_reserved = False
                self._condition.notify_all()
                run = claim_next(True)
            if run:
                self._active_count += 1
                self._is_reserved = run.is_retry
        try:
            yield run
        finally:
            if run:
                with self._condition:
                    self._active_count -= 1
                    self._is_reserved &= not run.is_retry
                    self._condition.notify_all()

    def wait_until_idle(self, timeout_s: float) -> bool:
        """Return False if a run is still active after `timeout_s`."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._active_count, timeout_s)
