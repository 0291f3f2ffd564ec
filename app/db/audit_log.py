"""Writing and reading the audit log."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.audit import AuditEntry


def record_audit_entry(
    db: Session,
    actor: User | None,
    action: str,
    detail: str,
    *,
    assignment: Assignment | None = None,
    subject_id: int | None = None,
) -> None:
    """Call this in the transaction that makes the change. `action` is a short name such as "drop"."""
    target_ids = {"assignment_id": assignment and assignment.id, "subject_id": subject_id}
    db.add(AuditEntry(actor_id=actor and actor.id, action=action, detail=detail, **target_ids))


def list_audit_entries(
    db: Session, *, limit: int, before: int | None = None, subject_id: int | None = None
) -> Sequence[AuditEntry]:
    """Return up to `limit` entries with IDs below `before`, newest first."""
    query = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(limit)
    if before is not None:
        query = query.where(AuditEntry.id < before)
    if subject_id is not None:
        query = query.where(AuditEntry.subject_id == subject_id)
    return db.scalars(query).all()
