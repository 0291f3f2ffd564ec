"""The state transitions of a run: queued, claimed under a lease, and ended.

Each transition is an UPDATE that is conditional on the expected state, so exactly one of two racing workers
or sweepers succeeds on either database. A worker whose lease has expired finds its run already ended, and its
result is discarded.
"""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, func, insert, or_, select, update
from sqlalchemy.orm import Session, aliased

from app.core.database import MAX_ID, build_literals, get_current_time
from app.core.errors import ConflictError
from app.features.queue.scheduling import enqueue_run, find_next_run, lock_run_owner, move_owner_to_back
from app.models.grading import OPEN_RUN_STATES, Priority, Run, RunReason, RunState, build_state_filter
from app.models.review import Batch
from app.models.submissions import Submission
from reference.result import Result, has_copy_flag
from reference.stages import Progress, Stage

MAX_ATTEMPTS = 3
MAX_DEVICE_FAILURES = 3
"""After this many device failures, the submission is the likely cause, so each further one is an attempt."""
INHERITED_COLUMNS = (
    "submission_id",
    "reason",
    "priority",
    "batch_id",
    "round",
    "attempt",
    "owner_id",
    "in_line_since",
)

type RunIdExpression = int | ColumnElement[int]

log = logging.getLogger(__name__)


class ExclusiveRunError(Exception):
    """The next run is a retry that may have crashed a worker, so it needs a process with no other run."""


def enqueue_successor(db: Session, ended_run: Run, **overrides: object) -> int:
    """Queue a run that replaces `ended_run`. Return the number of submissions that now refer to it."""
    values = {name: getattr(ended_run, name) for name in INHERITED_COLUMNS}
    if ended_run.reason is RunReason.OTHER_DEVICE:
        values["device"] = ended_run.device
    enqueue_run(db, successor := Run(**values | overrides))
    return reassign_submissions(db, ended_run.id, successor.id)


def reassign_submissions(db: Session, old_run_id: RunIdExpression, new_run_id: RunIdExpression) -> int:
    """Point the submissions of `old_run_id` at `new_run_id`, and return how many were updated.

    The IDs may be two columns of a subquery, in which case this applies to each of its rows.
    """
    values = {"run_id": new_run_id, "final_ms": None, "retiming_failure": None}
    statement = update(Submission).filter_by(run_id=old_run_id).values(values)
    return len(db.scalars(statement.returning(Submission.id)).all())


def enqueue_background_runs(
    db: Session, submission_ids: Select[int], reason: RunReason, **values: object
) -> int:
    """Queue a run for each of `submission_ids` in one statement. Return the number of runs."""
    values |= {"reason": reason, "priority": Priority.BACKGROUND}
    rows = submission_ids.add_columns(*build_literals(Run, values))
    return len(db.scalars(insert(Run).from_select(["submission_id", *values], rows).returning(Run.id)).all())


def _update_run(db: Session, run_id: int, *conditions: ColumnElement[bool], **values: object) -> Run | None:
    """Return the updated run, or None if it does not match `conditions`."""
    statement = update(Run).where(Run.id == run_id, *conditions).values(**values).returning(Run)
    return db.scalar(statement, execution_options={"populate_existing": True})


def _end_run(
    db: Session, run_id: int, state: RunState, *conditions: ColumnElement[bool], **values: object
) -> Run | None:
    """Return the ended run, or None if it was not running or does not match `conditions`."""
    lock_run_owner(db, db.get_one(Run, run_id))
    is_running = Run.state == RunState.RUNNING
    run = _update_run(db, run_id, is_running, *conditions, state=state, ended_at=get_current_time(), **values)
    if run and state is not RunState.INTERRUPTED:
        move_owner_to_back(db, run)
    return run


def claim_run(
    db: Session,
    worker_name: str,
    slot: str,
    devices: Mapping[str, str],
    lease_s: float,
    is_process_idle: bool = True,
) -> Run | None:
    """Lease the next run to `worker_name`. `devices` maps assignment slugs to the worker's device model.

    Raise `ExclusiveRunError` if the next run is a retry and `is_process_idle` is false.
    """
    is_batch_available = or_(Batch.slot.is_(None), Batch.slot == slot)
    while run := find_next_run(db, slot, devices):
        if run.is_retry and not is_process_idle:
            raise ExclusiveRunError
        pin_batch = update(Batch).where(Batch.id == run.batch_id, is_batch_available).values(slot=slot)
        if run.reason is RunReason.RETIMING and not db.scalar(pin_batch.returning(Batch.id)):
            continue
        values = {"state": RunState.RUNNING, "worker": worker_name, "started_at": get_current_time()}
        if _update_run(db, run.id, Run.state == RunState.QUEUED, **values):
            return renew_lease(db, run.id, Progress(Stage.STARTING), lease_s)
    return None


def renew_lease(db: Session, run_id: int, progress: Progress, lease_s: float) -> Run | None:
    """Extend the lease by `lease_s` from now and store `progress`. Return None if the run has ended."""
    leased_until = get_current_time() + timedelta(seconds=lease_s)
    is_running = Run.state == RunState.RUNNING
    return _update_run(db, run_id, is_running, progress=progress, leased_until=leased_until)


def finish_run(db: Session, run_id: int, result: Result, tests_version: str | None = None) -> Run | None:
    return _end_run(
        db,
        run_id,
        RunState.DONE,
        tests_version=tests_version,
        device=result.device,
        verdict=result.verdict,
        time_ms=result.time_ms,
        flagged=bool(result.flags),
        is_copy=result.time_ms is not None and has_copy_flag(result.flags),
        result=result.model_dump(mode="json"),
    )


def fail_run(
    db: Session, run: Run, error_message: str, retry_delay_s: float, *conditions: ColumnElement[bool]
) -> None:
    """Record a server error on `run`, and queue a retry unless it has reached `MAX_ATTEMPTS`."""
    state = RunState.FAULTED if run.attempt < MAX_ATTEMPTS else RunState.PARKED
    if not _end_run(db, run.id, state, *conditions, fault=error_message):
        return
    log.warning("Submission %d %s on attempt %d: %s", run.submission_id, state, run.attempt, error_message)
    if state is RunState.FAULTED:
        due_at = get_current_time() + timedelta(seconds=retry_delay_s * run.attempt**2)
        enqueue_successor(db, run, attempt=run.attempt + 1, due_at=due_at)


def fail_expired_runs(db: Session) -> None:
    is_expired = Run.leased_until < get_current_time()
    expired_runs = select(Run).where(Run.state == RunState.RUNNING, is_expired)
    for run in db.scalars(expired_runs.order_by(Run.owner_id)).all():
        fail_run(db, run, f"Worker {run.worker} stopped renewing its lease.", 0, is_expired)


def requeue_runs(db: Session, *conditions: ColumnElement[bool]) -> None:
    """Interrupt and requeue the running runs that match `conditions`, without counting an attempt."""
    query = select(Run).join(Submission, Submission.id == Run.submission_id)
    for run in db.scalars(
        query.where(Run.state == RunState.RUNNING, *conditions).order_by(Run.owner_id)
    ).all():
        if _end_run(db, run.id, RunState.INTERRUPTED):
            enqueue_successor(db, run)


def preempt_run(db: Session, run: Run) -> None:
    """Requeue `run` so that another can use the device first.

    If its `round` is not 0, an earlier run of its owner is being served, so it goes to the end of the queue.
    """
    if _end_run(db, run.id, RunState.INTERRUPTED):
        queued_at = get_current_time() if run.owner_id and run.round else run.in_line_since
        enqueue_successor(db, run, in_line_since=queued_at)


def handle_device_failure(db: Session, run: Run, error_message: str, retry_delay_s: float) -> None:
    """Requeue `run`, whose device failed. This counts as an attempt only after `MAX_DEVICE_FAILURES`."""
    failure_count = select(func.count(Run.fault)).filter_by(
        submission_id=run.submission_id, state=RunState.INTERRUPTED
    )
    if db.scalars(failure_count).one() >= MAX_DEVICE_FAILURES:
        fail_run(db, run, error_message, retry_delay_s)
    elif _end_run(db, run.id, RunState.INTERRUPTED, fault=error_message):
        enqueue_successor(db, run)


def restart_run(db: Session, run: Run, reason: RunReason, priority: int, owner_id: int | None = None) -> None:
    """Queue a new first attempt for the submissions that refer to `run`, which must have ended."""
    overrides = {"attempt": 1, "batch_id": None, "round": 0, "in_line_since": get_current_time()}
    if run.state in OPEN_RUN_STATES or not enqueue_successor(
        db, run, reason=reason, priority=priority, owner_id=owner_id, **overrides
    ):
        raise ConflictError(f"Submission {run.submission_id} is being graded already.")


def cancel_runs(db: Session, condition: ColumnElement[bool]) -> None:
    statement = update(Run).where(condition, build_state_filter(Run.state, *OPEN_RUN_STATES))
    statement = statement.values(state=RunState.CANCELLED, ended_at=get_current_time())
    db.execute(statement, execution_options={"synchronize_session": False})


def cancel_next_runs(db: Session, condition: ColumnElement[bool], first_id: int, limit: int) -> int | None:
    """Cancel up to `limit` open runs that match `condition`, in ID order from `first_id`.

    Return the `first_id` for the next call, or None if no run remains.
    """
    query = select(Run.id).where(
        Run.id >= first_id, build_state_filter(Run.state, *OPEN_RUN_STATES), condition
    )
    run_ids = db.scalars(query.order_by(Run.id).limit(limit + 1)).all()
    cancel_runs(db, Run.id.in_(run_ids[:limit]))
    return run_ids[limit] if len(run_ids) > limit else None


def get_first_open_run_id(db: Session, *conditions: ColumnElement[bool]) -> int:
    """Return the lowest ID of an open run that matches `conditions`, or `MAX_ID` if there is none."""
    # Adding 0 prevents the planner from scanning the whole table in ID order.
    query = select(func.min(Run.id + 0)).where(Run.state.in_(OPEN_RUN_STATES), *conditions)
    return db.scalar(query) or MAX_ID


def cancel_submission_runs(
    db: Session, submission_condition: ColumnElement[bool], *run_conditions: ColumnElement[bool]
) -> None:
    run_ids = select(Run.id).join(Submission, Submission.id == Run.submission_id).correlate(None)
    cancel_runs(db, Run.id.in_(run_ids.where(submission_condition, *run_conditions)))


def enqueue_device_change_runs(
    db: Session, condition: ColumnElement[bool], device: str, queued_at: datetime
) -> int:
    """Queue the submissions that match `condition` and were not graded on `device`. Return how many.

    Failed submissions are included, because resource limits depend on the device.
    """
    submission_ids = (
        select(Run.submission_id)
        .join(Submission, Submission.run_id == Run.id)
        .where(condition, build_state_filter(Run.state, RunState.DONE), Run.device.is_distinct_from(device))
        .distinct()
    )
    last_run_id = db.scalar(select(func.max(Run.id))) or 0
    run_count = enqueue_background_runs(db, submission_ids, RunReason.DEVICE_CHANGED, in_line_since=queued_at)
    if run_count:
        original = aliased(Submission)
        query = select(original.run_id, Run.id).join(original, original.id == Run.submission_id)
        id_pairs = query.where(Run.id > last_run_id, Run.reason == RunReason.DEVICE_CHANGED).subquery()
        reassign_submissions(db, id_pairs.c.run_id, id_pairs.c.id)
    return run_count
