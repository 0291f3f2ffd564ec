"""The worker's side of the queue: claim a run, renew its lease while it is judged, and record the outcome."""

import logging
import os
import secrets
import socket
from collections.abc import Callable, Mapping
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.database import TRANSIENT_DATABASE_ERRORS
from app.core.periodic import log_outage, run_periodically
from app.features.queue import runs as queue
from app.features.queue.scheduling import find_next_run, get_sort_key
from app.features.queue.unranked import enqueue_unranked_runs
from app.features.similarity.flags import find_copy_flags
from app.models.assignments import Assignment
from app.models.course import Term
from app.models.grading import MAX_ERROR_LENGTH, Run, RunReason
from app.models.submissions import Purpose, SourceFile, Submission
from app.operations.grading.concurrency import ConcurrencyGate
from app.operations.grading.heartbeat import WorkerHeartbeat
from app.operations.grading.lease import Lease, RunAbortedError
from reference.directories import compute_version
from reference.errors import SetupError
from reference.result import Result
from reference.sources import Sources
from reference.spec import Spec
from reference.stages import Progress, ProgressCallback, Stage

type Judge = Callable[[Spec, Sources, ProgressCallback, bytes], Result]
"""The last argument is the term's input secret."""
RECONNECT_DELAY_S = 0.5
VERSION_MISMATCH_WARNING = (
    "The site has another version of %s, so this worker claims none of its runs. "
    "Restart whichever has the older version."
)

log = logging.getLogger(__name__)


class GradingRunner:
    """Grades runs on one physical device. Several threads may call `grade_queued_runs` concurrently."""

    def __init__(
        self,
        context: AppContext,
        devices: Mapping[str, str],
        judge: Judge,
        slot: str | None = None,
        gate: ConcurrencyGate | None = None,
        test_device: Callable[[], object] = lambda: None,
    ) -> None:
        """`devices` maps assignment slugs to the device model. `test_device` raises if the device fails."""
        self.context, self.devices, self.judge = context, devices, judge
        self.versions = {slug: compute_version(spec) for slug, spec in context.specs.items()}
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        self.slot = slot or socket.gethostname()
        self.gate = gate or ConcurrencyGate()
        judging_versions = {slug: version.judging for slug, version in self.versions.items()}
        self.heartbeat = WorkerHeartbeat(
            context, self.slot, next(iter(devices.values())), self.name, judging_versions, test_device
        )
        self._mismatched_slugs: set[str] = set()

    def grade_queued_runs(self) -> None:
        while not self._should_stop():
            with self.gate.acquire_run(self.claim_run) as run:
                if not run:
                    return
                self.process_run(run)

    def stop(self, timeout_s: float) -> bool:
        """Requeue the runs in progress. Return False if the judge has not stopped after `timeout_s`."""
        self.context.stopping.set()
        is_idle = self.gate.wait_until_idle(timeout_s)
        with self.context.open_session() as db, db.begin():
            queue.requeue_runs(db, Run.worker == self.name)
        self.heartbeat.unregister_worker()
        return is_idle

    def claim_run(self, is_process_idle: bool = True) -> Run | None:
        if self._should_stop():
            return None
        with self.context.open_session() as db, db.begin():
            devices, lease_s = self._get_compatible_devices(db), self.context.settings.lease_s
            return queue.claim_run(db, self.name, self.slot, devices, lease_s, is_process_idle)

    def process_run(self, run: Run) -> None:
        lease = Lease(self.context, run, self._should_preempt, self._should_stop)
        with run_periodically(lease.renew, min(1, self.context.settings.lease_s / 4)):
            try:
                submission, sources = self._retry_transaction(partial(_load_submission, run))
                result = self._judge_submission(submission, sources, lease.report_progress)
                # This raises during shutdown. The stop signal may also have killed the student's processes,
                # which must not be recorded as a crash of the submission.
                lease.report_progress(Progress(Stage.SAVING))
                self._retry_transaction(partial(self._save_result, run, submission.assignment.slug, result))
            except Exception as error:
                if not lease.is_lost and not self.context.stopping.is_set():
                    self._record_error(run, error)

    def _get_compatible_devices(self, db: Session) -> dict[str, str]:
        """Return `devices` without the assignments whose judging version differs from the site's."""
        site_versions = select(Assignment.slug, Assignment.judging_version).join(Term).where(Term.is_current)
        mismatched_slugs = {
            slug
            for slug, version in db.execute(site_versions)
            if version and slug in self.versions and version != self.versions[slug].judging
        }
        for slug in mismatched_slugs - self._mismatched_slugs:
            log.warning(VERSION_MISMATCH_WARNING, slug)
        self._mismatched_slugs = mismatched_slugs
        return {slug: device for slug, device in self.devices.items() if slug not in mismatched_slugs}

    def _should_stop(self) -> bool:
        return self.context.stopping.is_set() or bool(self.heartbeat.device_error)

    def _should_preempt(self, db: Session, run: Run) -> bool:
        next_run = find_next_run(db, self.slot, self._get_compatible_devices(db))
        if not next_run or next_run.reason is RunReason.OTHER_DEVICE:
            return False
        return run.reason is RunReason.OTHER_DEVICE or get_sort_key(next_run) < get_sort_key(run)

    def _record_error(self, run: Run, error: Exception) -> None:
        delay_s = self.context.settings.retry_delay_s
        if isinstance(error, RunAbortedError):
            self._retry_transaction(lambda db: queue.requeue_runs(db, Run.id == run.id))
        elif device_error := self.heartbeat.check_device():
            message = f"The device failed: {device_error}"
            self._retry_transaction(lambda db: queue.handle_device_failure(db, run, message, delay_s))
        else:
            log.error("Could not judge submission %d", run.submission_id, exc_info=error)
            message = repr(error)[:MAX_ERROR_LENGTH]
            self._retry_transaction(lambda db: queue.fail_run(db, run, message, delay_s))

    def _retry_transaction[T](self, operation: Callable[[Session], T]) -> T:
        """Run `operation` in a transaction, retrying until shutdown if the database is down or full."""
        while True:
            try:
                with self.context.open_session() as db, db.begin():
                    return operation(db)
            except TRANSIENT_DATABASE_ERRORS as error:
                log_outage(error)
                if self.context.stopping.wait(RECONNECT_DELAY_S):
                    raise

    def _judge_submission(
        self, submission: Submission, sources: Sources, report_progress: ProgressCallback
    ) -> Result:
        slug, secret = submission.assignment.slug, submission.assignment.term.input_secret
        spec = self.context.specs[slug]
        result = self.judge(spec, sources, report_progress, secret)
        if compute_version(spec) != self.versions[slug]:
            raise SetupError(f"{spec.folder} was edited while in use. Restart the site and its workers.")
        if result.device != self.devices[slug]:
            raise SetupError(f"The judge used '{result.device}', but {slug} ranks on '{self.devices[slug]}'.")
        copy_flags = find_copy_flags(spec, sources) if submission.purpose is Purpose.GRADE else []
        return result.model_copy(update={"flags": [*result.flags, *copy_flags]})

    def _save_result(self, run: Run, slug: str, result: Result, db: Session) -> None:
        if slug not in self._get_compatible_devices(db):  # The site restarted with another version.
            queue.requeue_runs(db, Run.id == run.id)
        elif queue.finish_run(db, run.id, result, self.versions[slug].tests):
            assignment = db.get_one(Submission, run.submission_id).assignment
            enqueue_unranked_runs(db, assignment, Submission.id == run.submission_id)
            log.info("Submission %d: %s", run.submission_id, result.verdict)
        else:
            log.warning("The lease on submission %d was lost, so its result is discarded", run.submission_id)


def _load_submission(run: Run, db: Session) -> tuple[Submission, Sources]:
    files = select(SourceFile.name, SourceFile.content).filter_by(submission_id=run.submission_id)
    return db.get_one(Submission, run.submission_id), {row.name: row.content for row in db.execute(files)}
