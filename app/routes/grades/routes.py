"""Extensions and adjustments."""

from pydantic import Field

from app.core.errors import InvalidInputError
from app.core.schemas import Body, Done, SingleLineText
from app.core.times import format_time_with_zone, parse_time
from app.features.accounts.people import get_user_by_identifier
from app.models.accounts import User
from app.models.grades import Adjustment, Extension
from app.operations.assignments.settings import TimestampText
from app.operations.staff_action import StaffActionContext
from app.web.actions import StaffActionRouter

actions = StaffActionRouter("grades")
api, pages = actions.api, actions.pages


class StudentActionBody(Body):
    student: SingleLineText = Field(
        description="Their email, login or student ID, or # and their number in /people."
    )
    reason: SingleLineText


class NewExtension(StudentActionBody):
    until: TimestampText = None


class NewAdjustment(StudentActionBody):
    points: float = Field(ge=-10_000, le=10_000)


def _get_student(action: StaffActionContext, body: StudentActionBody) -> User:
    if (user := get_user_by_identifier(action.db, body.student)).is_staff:
        raise InvalidInputError(f"{user.label} is staff, and has no grade.")
    return user


@actions.post("/assignments/{slug}/extensions", back="/assignments/{slug}/grades")
def set_extension(action: StaffActionContext, body: NewExtension) -> Done:
    """Give one student a later deadline, or remove it if `until` is absent. No other rank changes."""
    assignment, student = action.assignment, _get_student(action, body)
    if action.form and ("remove" in action.form) == (body.until is not None):
        raise InvalidInputError(
            "Enter a date to set the extension, or leave it empty and press Remove extension."
        )
    if body.until is None:
        if extension := action.db.get(Extension, (assignment.id, student.id)):
            action.db.delete(extension)
        return action.record_audit_entry("extension", f"Removed: {body.reason}", student.id)
    until = parse_time(body.until, assignment.term.zone, label="The extension")
    if not assignment.is_late(until):
        raise InvalidInputError("An extension must end after the assignment's deadline, so set that first.")
    action.db.merge(
        Extension(assignment_id=assignment.id, user_id=student.id, until=until, reason=body.reason)
    )
    return action.record_audit_entry(
        "extension", f"Until {format_time_with_zone(until, assignment.term.zone)}: {body.reason}", student.id
    )


@actions.post("/assignments/{slug}/adjustments", back="/assignments/{slug}/grades")
def adjust_points(action: StaffActionContext, body: NewAdjustment) -> Done:
    """Add points to a student's total, or deduct them. The student sees the reason."""
    student = _get_student(action, body)
    action.db.add(
        Adjustment(
            assignment_id=action.assignment.id, user_id=student.id, points=body.points, reason=body.reason
        )
    )
    unit = "point" if abs(body.points) == 1 else "points"
    return action.record_audit_entry("adjustment", f"{body.points:+g} {unit}: {body.reason}", student.id)
