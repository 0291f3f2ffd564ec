"""An assignment's life cycle as a state machine. Only `apply_event` changes the final grades in effect.

          opens_at       deadline          START_RETIMING            RECORD_GRADES
    DRAFT -------> OPEN ---------> FROZEN ---------------> RETIMING --------------> FINAL
                                     ^                                                |
                                     +----------------- REOPENED <--------------------+
                                          deadline                      REOPEN

The two dates are implicit transitions, so the phase is computed and not stored.
"""

from enum import Enum, StrEnum

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.core.errors import ConflictError
from app.features.queue.batches import find_open_batch
from app.features.queue.runs import cancel_runs
from app.models.assignments import Assignment
from app.models.grades import Snapshot
from app.models.grading import Run
from app.models.review import Batch, BatchKind, BatchState
from app.models.submissions import Submission


class Phase(StrEnum):
    DRAFT = "draft"
    OPEN = "open"
    FROZEN = "frozen"
    RETIMING = "retiming"
    """Any earlier final grades remain in effect until the re-timing ends."""
    FINAL = "final"
    REOPENED = "reopened"
    """Open, with earlier snapshots that are no longer in effect."""


class Event(Enum):
    START_RETIMING = "be re-timed"
    RECORD_GRADES = "be finalised"
    REOPEN = "be reopened"
    END_TERM = "be archived"


SOURCE_PHASES = {
    Event.START_RETIMING: {Phase.FROZEN, Phase.FINAL},
    Event.RECORD_GRADES: {Phase.FROZEN, Phase.RETIMING, Phase.FINAL},
    Event.REOPEN: {Phase.FROZEN, Phase.RETIMING, Phase.FINAL},
    Event.END_TERM: set(Phase),
}


def find_retiming(db: Session, assignment: Assignment) -> Batch | None:
    batch = find_open_batch(db, assignment)
    return batch if batch and batch.kind is BatchKind.RETIMING else None


def get_phase(db: Session, assignment: Assignment) -> Phase:
    if find_retiming(db, assignment):
        return Phase.RETIMING
    if assignment.final_snapshot_id:
        return Phase.FINAL
    if assignment.frozen:
        return Phase.FROZEN
    if assignment.is_draft:
        return Phase.DRAFT
    has_snapshots = db.scalar(select(Snapshot.id).filter_by(assignment_id=assignment.id).limit(1))
    return Phase.REOPENED if has_snapshots else Phase.OPEN


def is_event_allowed(db: Session, assignment: Assignment, event: Event) -> bool:
    return get_phase(db, assignment) in SOURCE_PHASES[event]


def apply_event(db: Session, assignment: Assignment, event: Event, snapshot: Snapshot | None = None) -> None:
    """Validate and apply `event`. The caller holds the course lock.

    `snapshot` holds the final grades in effect afterwards. After START_RETIMING, the caller opens the batch.
    Every other event ends an open re-timing.
    """
    if not is_event_allowed(db, assignment, event):
        raise ConflictError(f"{assignment.slug} is {get_phase(db, assignment)}, so it cannot {event.value}.")
    if event is Event.START_RETIMING:
        return
    assignment.final_snapshot_id = snapshot.id if snapshot else None
    if event is Event.REOPEN:  # re-timed and new submissions must be ranked by the same measurement
        statement = update(Submission).filter_by(assignment_id=assignment.id)
        db.execute(statement.where(Submission.final_ms.is_not(None)).values(final_ms=None))
    if batch := find_retiming(db, assignment):
        batch.state = BatchState.APPLIED if event is Event.RECORD_GRADES else BatchState.DISCARDED
        if event is Event.REOPEN:  # a new term cancels the previous term's runs in a job
            cancel_runs(db, Run.batch_id == batch.id)
