"""Keeping the submissions that a person made as staff out of grades, whatever their later role."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from app.models.accounts import User
from app.models.audit import AuditEntry
from app.models.submissions import Purpose, Submission

ROLE_CHANGE_ACTION = "change role"
MERGE_ACTION = "merge"


def convert_staff_uploads_to_checks(db: Session, user: User) -> None:
    """If `user` is staff, make checks of the submissions received since their last role change or merge.

    Call it before recording a role change or a merge. Every earlier submission was then either made
    as a student, or converted by an earlier call.
    """
    if not user.is_staff:
        return
    staff_since = db.scalar(
        select(func.max(AuditEntry.at)).where(
            AuditEntry.subject_id == user.id, AuditEntry.action.in_((ROLE_CHANGE_ACTION, MERGE_ACTION))
        )
    )
    statement = update(Submission).filter_by(user_id=user.id, purpose=Purpose.GRADE)
    if staff_since:
        statement = statement.where(Submission.received_at >= staff_since)
    db.execute(statement.values(purpose=Purpose.CHECK, uses_quota=False))
