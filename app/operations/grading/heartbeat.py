"""A worker's row in the `workers` table, which shows that it is running and whether its device works."""

import logging
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.database import TRANSIENT_DATABASE_ERRORS, get_current_time
from app.models.grading import MAX_ERROR_LENGTH, Worker

WORKER_RETENTION = timedelta(days=1)
"""A worker's row is deleted this long after its last heartbeat."""

log = logging.getLogger(__name__)


def format_slot_name(device_key: str) -> str:
    return f"{socket.gethostname()}/{device_key}"


def list_local_workers(db: Session) -> Sequence[Worker]:
    is_on_this_host = Worker.slot.startswith(format_slot_name(""), autoescape=True)
    return db.scalars(select(Worker).where(is_on_this_host)).all()


class WorkerHeartbeat:
    def __init__(
        self,
        context: AppContext,
        slot: str,
        device: str,
        name: str,
        versions: dict[str, str],
        test_device: Callable[[], object],
    ) -> None:
        """`test_device` raises an exception if the device has failed."""
        self.context, self.slot, self.device, self.name = context, slot, device, name
        self.versions, self._test_device = versions, test_device
        self.device_error: str | None = None
        self._write_lock = threading.Lock()

    def send_heartbeat(self) -> None:
        with self._write_lock:
            if not self.context.stopping.is_set():
                with self.context.open_session() as db, db.begin():
                    db.execute(delete(Worker).where(Worker.seen_at < get_current_time() - WORKER_RETENTION))
                    worker = Worker(
                        slot=self.slot,
                        device=self.device,
                        name=self.name,
                        versions=self.versions,
                        seen_at=get_current_time(),
                        fault=self.device_error,
                    )
                    db.merge(worker)

    def unregister_worker(self) -> None:
        with self._write_lock, self.context.open_session() as db, db.begin():
            db.execute(delete(Worker).filter_by(slot=self.slot, name=self.name))

    def check_device(self) -> str | None:
        """Test the device, and update and return `device_error`. No run is claimed while that is set."""
        try:
            self._test_device()
            device_error = None
        except Exception as error:
            device_error = (str(error) or repr(error))[:MAX_ERROR_LENGTH]
        previous_error, self.device_error = self.device_error, device_error
        if device_error and not previous_error:
            log.error("The device %s has failed, and is out of service: %s", self.slot, device_error)
        elif previous_error and not device_error:
            log.info("The device %s passed its test, and is back in service", self.slot)
        with suppress(*TRANSIENT_DATABASE_ERRORS):  # The next heartbeat writes the same state.
            self.send_heartbeat()
        return device_error

    def recheck_failed_device(self) -> None:
        if self.device_error:
            self.check_device()
