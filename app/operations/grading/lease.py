"""A worker's lease on a run, which it renews while the judge works."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.features.queue import runs as queue
from app.models.grading import Priority, Run, RunReason
from reference.stages import Progress, Stage


class RunAbortedError(Exception):
    """The worker must not finish the run: it lost the lease, is stopping, or its device has failed."""


@dataclass
class Lease:
    context: AppContext
    run: Run
    should_preempt: Callable[[Session, Run], bool]
    should_stop: Callable[[], bool]
    progress: Progress = field(default=Progress(Stage.STARTING))
    is_lost: bool = False
    _renewal_lock: threading.Lock = field(default_factory=threading.Lock)

    def renew(self) -> None:
        """Extend the lease and store `progress`, unless the run is preempted by one that sorts before it.

        A run can be preempted while it waits for the device. A staff solution, which can take a minute, can
        be preempted at any stage.
        """
        with self._renewal_lock, self.context.open_session() as db, db.begin():
            is_solution = self.run.reason is RunReason.SUBMITTED and self.run.priority == Priority.BACKGROUND
            is_preemptible = is_solution or self.progress.stage is Stage.WAITING_FOR_DEVICE
            if is_preemptible and self.should_preempt(db, self.run):
                queue.preempt_run(db, self.run)
            self.is_lost = not queue.renew_lease(
                db, self.run.id, self.progress, self.context.settings.lease_s
            )

    def report_progress(self, progress: Progress) -> None:
        """The judge's progress callback. It stops the judge by raising `RunAbortedError`."""
        if self.progress.stage is Stage.WAITING_FOR_DEVICE:
            with suppress(SQLAlchemyError):  # A missed preemption does not justify failing the run.
                self.renew()
        if self.is_lost or self.should_stop():
            raise RunAbortedError
        self.progress = progress
