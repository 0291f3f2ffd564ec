"""The order in which queued runs are graded.

Within a priority, students are served round-robin: the first has one submission graded, and any others of
theirs move to the end of the queue. A student therefore waits for at most one run of each other student, and
nobody starves. Each run stores its sort key, so finding the next run is an index scan.
"""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, func, or_, select, tuple_, update
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import OPEN_RUN_STATES, Run, RunState
from app.models.review import Batch
from app.models.submissions import Submission

QUEUE_ORDER = (Run.priority, Run.round, Run.in_line_since, Run.submission_id)
IS_FOR_RANKING_DEVICE = Run.device.is_(None)
"""An open run without a device is for whichever device its assignment ranks on when the run is claimed."""


def lock_run_owner(db: Session, run: Run) -> None:
    """Serialise changes to the runs of `run.owner_id`.

    Acquire this lock before any other. An upload acquires the same lock first, too.
    """
    if run.owner_id:
        db.execute(select(User.id).filter_by(id=run.owner_id).with_for_update(key_share=True))


def enqueue_run(db: Session, run: Run) -> None:
    """Insert `run`. It inherits `in_line_since` from any open runs with the same owner and priority."""
    lock_run_owner(db, run)
    if run.owner_id and (
        queued_at := db.scalar(select(func.max(Run.in_line_since)).where(*_build_sibling_filters(run)))
    ):
        run.in_line_since = queued_at
    db.add(run)
    db.flush()
    _renumber_rounds(db, run)


def move_owner_to_back(db: Session, ended_run: Run) -> None:
    """Move the queued runs with the owner and priority of `ended_run` to the end of the queue."""
    if ended_run.owner_id:
        statement = update(Run).where(*_build_sibling_filters(ended_run), Run.state == RunState.QUEUED)
        db.execute(statement.values(in_line_since=get_current_time()))
        _renumber_rounds(db, ended_run)


def _build_sibling_filters(run: Run) -> tuple[ColumnElement[bool], ...]:
    """Match the open runs with the owner and priority of `run`."""
    return Run.owner_id == run.owner_id, Run.state.in_(OPEN_RUN_STATES), Run.priority == run.priority


def _renumber_rounds(db: Session, run: Run) -> None:
    """Set the `round` of each queued sibling of `run` to the number of siblings ahead of it."""
    if not run.owner_id:
        return
    siblings = select(Run.id, Run.state, Run.round).where(*_build_sibling_filters(run))
    rows = db.execute(siblings.order_by(Run.state == RunState.QUEUED, Run.submission_id))
    updates = [
        {"id": row.id, "round": index}
        for index, row in enumerate(rows)
        if row.state is RunState.QUEUED and row.round != index
    ]
    if updates:
        db.execute(update(Run), updates)


def get_sort_key(run: Run) -> tuple[object, ...]:
    return tuple(getattr(run, column.key) for column in QUEUE_ORDER)


def build_run_assignment_filter(assignment_ids: list[int]) -> ColumnElement[bool]:
    """Use a correlated subquery, so that the planner does not start from all submissions of an assignment."""
    assignment_id = select(Submission.assignment_id).where(Submission.id == Run.submission_id)
    return assignment_id.scalar_subquery().in_(assignment_ids)


def find_next_run(db: Session, slot: str, devices: Mapping[str, str]) -> Run | None:
    """Return the next run for the worker in `slot`. Runs for unranked leaderboards come last.

    `devices` maps assignment slugs to the worker's device model.
    """
    assignments = db.execute(
        select(Assignment.id, Assignment.slug, Assignment.device, Assignment.other_devices).where(
            Assignment.slug.in_(devices)
        )
    ).all()
    queues: list[tuple[ColumnElement[bool], list[int]]]
    queues = [(IS_FOR_RANKING_DEVICE, [row.id for row in assignments if row.device == devices[row.slug]])]
    for device in set(devices.values()):
        assignment_ids = [
            row.id for row in assignments if devices[row.slug] == device and device in row.other_devices
        ]
        queues.append((Run.device == device, assignment_ids))
    pinned_slot = select(Batch.slot).where(Batch.id == Run.batch_id).scalar_subquery()
    is_available = or_(Run.batch_id.is_(None), func.coalesce(pinned_slot, slot) == slot)
    query = select(Run).where(Run.state == RunState.QUEUED, Run.due_at <= get_current_time(), is_available)
    # PostgreSQL uses the order of the index only if ORDER BY includes the device.
    query = query.order_by(Run.device, *QUEUE_ORDER).limit(1).execution_options(populate_existing=True)
    for device_filter, assignment_ids in queues:
        if assignment_ids and (
            run := db.scalar(query.where(device_filter, build_run_assignment_filter(assignment_ids)))
        ):
            return run
    return None


def get_queue_position(db: Session, run: Run, assignment: Assignment) -> int:
    """Return the position of `run` in the queue of `assignment.device`. The next run has position 1."""
    count_ahead = select(func.count()).where(
        Run.state == RunState.QUEUED, IS_FOR_RANKING_DEVICE, tuple_(*QUEUE_ORDER) < get_sort_key(run)
    )
    if excluded_ids := list(db.scalars(select(Assignment.id).where(Assignment.device != assignment.device))):
        count_ahead = count_ahead.where(~build_run_assignment_filter(excluded_ids))
    return 1 + db.scalars(count_ahead).one()
