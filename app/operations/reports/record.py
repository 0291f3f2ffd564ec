"""One student's submissions to an assignment, with the explanation of their grade."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from app.features.grades.gradebook import get_gradebook, get_live_grades
from app.models.accounts import Enrolment, User
from app.models.assignments import Assignment
from app.models.audit import AuditEntry
from app.models.autograders import ClosingTime
from app.models.grades import Adjustment, Extension
from app.models.submissions import Purpose, Status, Submission
from app.operations.assignments.settings import Settings, get_assignment_settings
from app.operations.reports.explanation import GradeContext, Line, explain_grade
from app.operations.reports.sheet import Score, Standing, build_score, get_finalisation_status
from reference.result import Verdict


class Sent(BaseModel):
    """One submission in a student's history."""

    id: int
    submitted_at: datetime
    status: Status
    late: bool
    verdict: Verdict | None
    time_ms: float | None
    final_ms: float | None
    disqualified: str | None
    retiming_failure: str | None
    counts: bool
    files: list[str]


class Explanation(Standing):
    assignment: str
    grade: Score | None
    lines: list[Line]
    submissions: list[Sent]
    """Newest first."""


@dataclass(frozen=True)
class StudentRecord:
    assignment: Assignment
    explanation: Explanation
    """Contains nothing that is hidden from the student."""
    flagged_ids: set[int]
    """The ids of the flagged submissions, which only staff may see."""


def build_student_record(db: Session, assignment: Assignment, student: User) -> StudentRecord:
    student_filter = {"assignment_id": assignment.id, "user_id": student.id}
    gradebook = get_gradebook(db, assignment)
    status, grade = get_finalisation_status(gradebook), gradebook.grades.get(student.id)
    query = (
        select(Submission)
        .filter_by(**student_filter, purpose=Purpose.GRADE)
        .options(selectinload(Submission.files))
    )
    submissions = db.scalars(query.order_by(Submission.submitted_at.desc(), Submission.id.desc())).all()
    if grade:
        live_grade = get_live_grades(db, assignment).get(student.id)
        context = GradeContext(
            grade=grade,
            settings=Settings.model_validate(gradebook.snapshot.settings)
            if gradebook.snapshot
            else get_assignment_settings(assignment),
            finalised_at=status.finalised_at,
            submissions={submission.id: submission for submission in submissions},
            extension=db.scalar(select(Extension).filter_by(**student_filter)),
            is_extension_changed=_is_extension_changed(db, assignment, student, status.finalised_at),
            live_total=live_grade.total if live_grade else None,
            student_closes_at=db.scalar(select(ClosingTime.closes_at).filter_by(**student_filter)),
            adjustments=db.scalars(
                select(Adjustment).filter_by(**student_filter).order_by(Adjustment.id)
            ).all(),
            zone=assignment.term.zone,
        )
        lines = explain_grade(context)
    else:
        lines = [Line(topic="No grade", text=_explain_missing_grade(student))]
    counted_ids = (grade.submission_id, grade.late_submission_id) if grade else ()
    explanation = Explanation(
        **dict(status),
        assignment=assignment.slug,
        grade=build_score(grade),
        lines=lines,
        submissions=[
            _build_history_item(submission, submission.id in counted_ids) for submission in submissions
        ],
    )
    return StudentRecord(
        assignment, explanation, {submission.id for submission in submissions if submission.run.flagged}
    )


def _is_extension_changed(db: Session, assignment: Assignment, student: User, since: datetime | None) -> bool:
    changes = select(AuditEntry.id).filter_by(
        subject_id=student.id, assignment_id=assignment.id, action="extension"
    )
    return since is not None and db.scalar(changes.where(AuditEntry.at > since).limit(1)) is not None


def _explain_missing_grade(user: User) -> str:
    if user.is_staff:
        return "Staff are neither graded nor ranked."
    if user.enrolment is not Enrolment.ACTIVE:
        return "Only students on this term's roster are graded."
    return "This student was enrolled after the grades became final. Staff can finalise them again."


def _build_history_item(submission: Submission, is_counted: bool) -> Sent:
    return Sent(
        id=submission.id,
        submitted_at=submission.submitted_at,
        status=submission.status,
        late=submission.late,
        verdict=submission.run.verdict,
        time_ms=submission.run.time_ms,
        final_ms=submission.final_ms,
        disqualified=submission.disqualified,
        retiming_failure=submission.retiming_failure,
        counts=is_counted,
        files=[file.name for file in submission.files],
    )
