from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, get_current_time
from app.models.accounts import User
from app.models.assignments import Assignment


class AuditEntry(Base):
    """One staff action. A database trigger rejects updates and deletes."""

    __tablename__ = "audit_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=get_current_time)
    actor_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    """None if the operator performed the action on the command line."""
    action: Mapped[str]
    detail: Mapped[str]
    assignment_id: Mapped[int | None] = mapped_column(ForeignKey("assignments.id"))
    subject_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"), index=True)

    actor: Mapped[User | None] = relationship(foreign_keys=actor_id, lazy="joined")
    subject: Mapped[User | None] = relationship(foreign_keys=subject_id, lazy="joined")
    assignment: Mapped[Assignment | None] = relationship(lazy="joined")
