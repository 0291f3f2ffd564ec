"""The gradebook as rows, each with one student and their grade."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError
from app.features.accounts.listing import is_enrolled, list_people_by_name
from app.features.accounts.schemas import Person
from app.features.grades.gradebook import (
    Gradebook,
    get_gradebook,
    get_live_grades,
    get_snapshot_grades,
    list_snapshots,
)
from app.features.grades.rules import Grade
from app.models.assignments import Assignment


@dataclass(slots=True)
class Score:
    submission_id: int | None
    time_ms: float | None
    rank: int | None
    by_extension: bool
    late_submission_id: int | None
    late_time_ms: float | None
    tier_points: float
    bonus: float
    adjustment: float
    total: float


SCORE_FIELDS = [field.name for field in fields(Score)]


@dataclass(slots=True)
class Row:
    student: Person
    grade: Score | None
    """Null for someone who was enrolled after these grades became final."""


class Standing(BaseModel):
    """Whether the grades are final, and if so which version they are."""

    final: bool
    version: int | None
    finalised_at: datetime | None


class Sheet(Standing):
    rows: list[Row]


def get_finalisation_status(gradebook: Gradebook) -> Standing:
    if gradebook.snapshot is None:
        return Standing(final=False, version=None, finalised_at=None)
    return Standing(final=True, version=gradebook.snapshot.version, finalised_at=gradebook.snapshot.at)


def build_score(grade: Grade | None) -> Score | None:
    return Score(**{name: getattr(grade, name) for name in SCORE_FIELDS}) if grade else None


def get_gradebook_version(db: Session, assignment: Assignment, version: int | None) -> Gradebook:
    """Return the final grades with this `version`, or the current grades if `version` is None."""
    if version is None:
        return get_gradebook(db, assignment)
    snapshots = {snapshot.version: snapshot for snapshot in list_snapshots(db, assignment)}
    if version not in snapshots:
        hint = f"The newest is {max(snapshots)}." if snapshots else "It has not been finalised."
        raise NotFoundError(f"{assignment.slug} has no final version {version}. {hint}")
    return Gradebook(get_snapshot_grades(db, snapshots[version]), snapshots[version])


def list_gradebook_students(db: Session, assignment: Assignment, gradebook: Gradebook) -> list[Person]:
    """Return the enrolled students, and those in a final `gradebook` who have left since, sorted by name."""
    is_current = assignment.term.is_current
    return [
        student
        for student in list_people_by_name(db)
        if (is_current and is_enrolled(student)) or (gradebook.snapshot and student.id in gradebook.grades)
    ]


def build_rows(students: Iterable[Person], grades: Mapping[int, Grade]) -> list[Row]:
    return [Row(student=student, grade=build_score(grades.get(student.id))) for student in students]


def build_sheet(db: Session, assignment: Assignment, gradebook: Gradebook) -> Sheet:
    rows = build_rows(list_gradebook_students(db, assignment, gradebook), gradebook.grades)
    return Sheet(**dict(get_finalisation_status(gradebook)), rows=rows)


def find_changed_student_ids(db: Session, assignment: Assignment, gradebook: Gradebook) -> set[int]:
    """Return the ids of the students whose total would change if `assignment` were finalised again."""
    if gradebook.snapshot is None or not assignment.term.is_current:
        return set()
    totals = {user_id: grade.total for user_id, grade in gradebook.grades.items()}
    return {
        user_id
        for user_id, grade in get_live_grades(db, assignment).items()
        if totals.get(user_id) != grade.total
    }
