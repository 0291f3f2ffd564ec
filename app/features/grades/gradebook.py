"""Queries that load an assignment's live and final grades."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, case, func, select
from sqlalchemy.orm import Session

from app.core.database import MAX_ID
from app.db.query_cache import (
    UserIds,
    build_user_id_filter,
    get_latest_revision,
    get_or_compute,
    get_or_load_per_user,
)
from app.features.autograders.closing_times import get_later_closing_times
from app.features.grades.rules import (
    Attempt,
    Grade,
    History,
    Rules,
    SelectedAttempts,
    build_history,
    compute_grades,
    select_attempts,
)
from app.models.accounts import IS_ENROLLED, User
from app.models.assignments import Assignment, Counts
from app.models.grades import Adjustment, Extension, FinalGrade, Snapshot
from app.models.grading import Run
from app.models.submissions import IS_UNACCEPTED_COPY, Purpose, Submission
from reference.result import Verdict

type TimeOverrides = Mapping[int, float | None]
"""Hypothetical times that replace the stored ones, by run id. None stands for a failed run."""


@dataclass(frozen=True)
class Gradebook:
    grades: dict[int, Grade]
    """By user id, for every enrolled student, including those without a submission."""
    snapshot: Snapshot | None
    """The snapshot that `grades` was loaded from, or None if the grades are live."""


def build_rules(assignment: Assignment) -> Rules:
    latest_counts = assignment.counts is Counts.LATEST
    return Rules(assignment.deadline, assignment.closes_at, latest_counts)


def build_validity_filter(assignment: Assignment) -> ColumnElement[bool]:
    """Match the submissions for a grade, by any author, that are not disqualified or awaiting review."""
    return and_(
        Submission.assignment_id == assignment.id,
        Submission.purpose == Purpose.GRADE,
        Submission.disqualified.is_(None),
        Submission.held.is_(None),
    )


def build_eligibility_filter(assignment: Assignment) -> ColumnElement[bool]:
    """Match the valid submissions of enrolled students. The query must join `User`."""
    return build_validity_filter(assignment) & IS_ENROLLED


def select_with_runs(*columns: Any) -> Select[*tuple[Any, ...]]:
    """Select `columns` from submissions, each joined to its author and its current run."""
    query = select(*columns).select_from(Submission)
    return query.join(User, User.id == Submission.user_id).join(Run, Run.id == Submission.run_id)


def build_author_filter(user_ids: UserIds) -> ColumnElement[bool]:
    """Restrict a `select_with_runs` query to the authors in `user_ids`, or to all authors if it is None.

    For all authors, a range that covers every id makes SQLite scan in storage order. Scanning student by
    student takes three times as long.
    """
    return Submission.id.between(0, MAX_ID) if user_ids is None else User.id.in_(user_ids)


def get_attempts(db: Session, assignment: Assignment) -> dict[int, History]:
    """Return the attempts by user id.

    They are cached separately from the selections, so that changing the deadline does not reload them.
    """
    load = partial(_load_eligible_attempts, db, assignment, None)
    return get_or_load_per_user(db, ("attempts", assignment.id), load, assignment.device)


def get_selection_inputs(assignment: Assignment) -> object:
    """Return the settings that a selection depends on, which invalidate the cache when they change."""
    return assignment.device, assignment.deadline, assignment.closes_at, assignment.counts


def compute_selections(
    db: Session, assignment: Assignment, time_overrides: TimeOverrides, user_ids: UserIds
) -> dict[int, SelectedAttempts]:
    return _select_for_students(
        db, assignment, _load_eligible_attempts(db, assignment, time_overrides, user_ids), user_ids
    )


def get_selections(db: Session, assignment: Assignment) -> dict[int, SelectedAttempts]:
    """Return the selected attempts of every enrolled student, by user id."""

    def load_selections(user_ids: UserIds) -> dict[int, SelectedAttempts]:
        return _select_for_students(db, assignment, get_attempts(db, assignment), user_ids)

    return get_or_load_per_user(
        db, ("selections", assignment.id), load_selections, get_selection_inputs(assignment)
    )


def _load_eligible_attempts(
    db: Session, assignment: Assignment, time_overrides: TimeOverrides | None, user_ids: UserIds
) -> dict[int, History]:
    return load_attempts(
        db,
        build_eligibility_filter(assignment) & build_author_filter(user_ids),
        assignment.device,
        time_overrides,
    )


def load_attempts(
    db: Session, condition: ColumnElement[bool], device: str, time_overrides: TimeOverrides | None = None
) -> dict[int, History]:
    """Return the attempts that match `condition` and have a time on `device`, by user id."""
    is_timed = and_(Run.verdict == Verdict.CORRECT, Run.device == device, ~IS_UNACCEPTED_COPY)
    time_columns = (case((is_timed, Run.time_ms)), Submission.final_ms)
    run_columns = (Submission.run_id, Run.submission_id)
    query = select_with_runs(
        Submission.user_id, Submission.id, Submission.submitted_at, *run_columns, *time_columns
    )
    query = query.where(condition, Submission.retiming_failure.is_(None))
    attempts = defaultdict(list)
    db.flush()
    for (
        user_id,
        submission_id,
        submitted_at,
        run_id,
        original_id,
        graded_ms,
        final_ms,
    ) in db.connection().execute(query if time_overrides else query.where(is_timed)):
        if time_overrides and run_id in time_overrides:
            graded_ms, final_ms = time_overrides[run_id], None
        if graded_ms is not None:
            attempts[user_id].append(
                Attempt(graded_ms, submitted_at, original_id, submission_id, final_ms or graded_ms)
            )
    return {user_id: build_history(user_attempts) for user_id, user_attempts in attempts.items()}


def _select_for_students(
    db: Session, assignment: Assignment, attempts: Mapping[int, History], user_ids: UserIds
) -> dict[int, SelectedAttempts]:
    rules, extensions = build_rules(assignment), load_extensions(db, assignment)
    student_ids = db.scalars(select(User.id).where(IS_ENROLLED, build_user_id_filter(User.id, user_ids)))
    rules_by_user = {
        user_id: replace(rules, closes_at=closes_at)
        for user_id, closes_at in get_later_closing_times(db, assignment).items()
    }
    return {
        user_id: select_attempts(
            attempts.get(user_id, History(())), rules_by_user.get(user_id, rules), extensions.get(user_id)
        )
        for user_id in student_ids
    }


def load_extensions(db: Session, assignment: Assignment) -> dict[int, datetime]:
    query = select(Extension.user_id, Extension.until).filter_by(assignment_id=assignment.id)
    return dict(db.execute(query).all())


def load_adjustments(db: Session, assignment: Assignment) -> dict[int, float]:
    totals = select(Adjustment.user_id, func.sum(Adjustment.points)).filter_by(assignment_id=assignment.id)
    return dict(db.execute(totals.group_by(Adjustment.user_id)).all())


def get_live_grades(db: Session, assignment: Assignment) -> dict[int, Grade]:
    """Return the grades that finalising now, without re-timing, would record."""
    inputs = (
        get_selections(db, assignment),
        assignment.tiers,
        assignment.bonus,
        load_adjustments(db, assignment),
    )
    return get_or_compute(db, ("grades", assignment.id), compute_grades, *inputs)


def list_snapshots(db: Session, assignment: Assignment) -> list[Snapshot]:
    """Return the snapshots of `assignment`, newest first."""
    return list(
        db.scalars(select(Snapshot).filter_by(assignment_id=assignment.id).order_by(Snapshot.version.desc()))
    )


def find_final_snapshot(db: Session, assignment: Assignment) -> Snapshot | None:
    return db.get(Snapshot, assignment.final_snapshot_id) if assignment.final_snapshot_id else None


def get_snapshot_grades(db: Session, snapshot: Snapshot) -> dict[int, Grade]:
    def load_grades(snapshot_id: int) -> dict[int, Grade]:
        query = select(*(getattr(FinalGrade, name) for name in Grade._fields))
        return {row.user_id: Grade(*row) for row in db.execute(query.filter_by(snapshot_id=snapshot_id))}

    if get_latest_revision(db) is None:
        return load_grades(snapshot.id)
    # A committed snapshot never changes, so its id is the only cache input.
    return get_or_compute(db, ("final grades", snapshot.assignment_id), load_grades, snapshot.id)


def get_gradebook(db: Session, assignment: Assignment) -> Gradebook:
    """Return the final grades if `assignment` is finalised, otherwise the live grades."""
    snapshot = find_final_snapshot(db, assignment)
    return Gradebook(
        get_snapshot_grades(db, snapshot) if snapshot else get_live_grades(db, assignment), snapshot
    )
