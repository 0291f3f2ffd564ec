"""Recording the final grades."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError
from app.db.audit_log import record_audit_entry
from app.db.job_handlers import JobHandler, count_submissions, get_job_actor, get_job_assignment, start_job
from app.db.query_cache import use_private_cache
from app.features.assignments.life_cycle import Event, apply_event, is_event_allowed
from app.features.grades.gradebook import (
    find_final_snapshot,
    get_live_grades,
    get_snapshot_grades,
    list_snapshots,
)
from app.features.grades.rules import Grade
from app.models.accounts import IS_ENROLLED, User
from app.models.assignments import Assignment
from app.models.grades import FinalGrade, Snapshot
from app.models.jobs import Job
from app.operations.assignments.settings import get_assignment_settings
from app.operations.review.checklist import build_checklist


def finalise_grades(db: Session, assignment: Assignment, actor: User) -> Snapshot:
    snapshot = _create_snapshot(
        db, assignment, actor, get_live_grades(use_private_cache(db), assignment), get_current_time()
    )
    apply_event(db, assignment, Event.RECORD_GRADES, snapshot)
    return snapshot


def record_grades_if_changed(
    db: Session,
    assignment: Assignment,
    actor: User,
    grades: Mapping[int, Grade],
    recorded_at: datetime,
    event: Event,
) -> Snapshot:
    """Apply `event` and return the final snapshot, which is new only if `grades` or the settings changed."""
    snapshot = find_final_snapshot(db, assignment)
    if (
        not snapshot
        or get_snapshot_grades(db, snapshot) != grades
        or snapshot.settings != _dump_settings(assignment)
    ):
        snapshot = _create_snapshot(db, assignment, actor, grades, recorded_at)
    apply_event(db, assignment, event, snapshot)
    return snapshot


def _dump_settings(assignment: Assignment) -> dict[str, object]:
    return get_assignment_settings(assignment).model_dump(mode="json")


def _create_snapshot(
    db: Session, assignment: Assignment, actor: User, grades: Mapping[int, Grade], recorded_at: datetime
) -> Snapshot:
    version = len(list_snapshots(db, assignment)) + 1
    settings = _dump_settings(assignment)
    db.add(
        snapshot := Snapshot(
            assignment_id=assignment.id, version=version, actor_id=actor.id, settings=settings, at=recorded_at
        )
    )
    db.flush()
    if grades:
        rows = [{"snapshot_id": snapshot.id, **grade._asdict()} for grade in grades.values()]
        db.connection().execute(insert(FinalGrade), rows)
    noun = "student" if len(grades) == 1 else "students"
    record_audit_entry(
        db, actor, "snapshot", f"Version {version}, of {len(grades):,} {noun}.", assignment=assignment
    )
    return snapshot


def require_complete_checklist(db: Session, assignment: Assignment) -> None:
    if problems := build_checklist(db, assignment).problems:
        raise ConflictError(" ".join(problems))


def count_students(db: Session) -> int:
    return db.scalars(select(func.count()).where(IS_ENROLLED)).one()


class RecordGrades(JobHandler):
    """Record the final grades in one step, without re-timing."""

    kind = "record grades"
    title = "Recording the final grades"

    as_asked: list[Grade]
    """The grades when staff started the job.

    They are recorded instead of the live grades if a newer submission needs grading or a staff decision.
    """

    def estimate_row_count(self, db: Session, job: Job) -> int:
        return count_submissions(db, job.assignment_id) + count_students(db)

    def prepare_step(self, db: Session, job: Job) -> None:
        build_checklist(use_private_cache(db), get_job_assignment(job))
        get_live_grades(db, get_job_assignment(job))

    def run_step(self, db: Session, job: Job) -> str:
        assignment = get_job_assignment(job)
        if not is_event_allowed(db, assignment, Event.RECORD_GRADES):
            return "The assignment was reopened, so no final grades were recorded."
        if build_checklist(use_private_cache(db), assignment).problems:
            grades, recorded_at = {grade.user_id: grade for grade in self.as_asked}, job.started_at
        else:
            grades, recorded_at = get_live_grades(db, assignment), get_current_time()
        snapshot = record_grades_if_changed(
            db, assignment, get_job_actor(job), grades, recorded_at, Event.RECORD_GRADES
        )
        return f"The final grades are version {snapshot.version}."


def start_recording_grades(db: Session, assignment: Assignment, actor: User) -> Job:
    handler = RecordGrades(as_asked=list(get_live_grades(db, assignment).values()))
    return start_job(db, handler, actor, assignment)


def is_final(db: Session, assignment: Assignment) -> bool:
    """Return whether the grades are final or being recorded, which staff already see as final."""
    return RecordGrades.is_running_for(db, assignment) or find_final_snapshot(db, assignment) is not None
