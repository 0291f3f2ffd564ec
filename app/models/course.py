from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import Index, select, text
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.database import Base, get_current_time

IS_CURRENT = text("is_current")


class Term(Base):
    """One offering of the course. Exactly one is current; the others are archived."""

    __tablename__ = "terms"
    __table_args__ = (
        Index(
            "uq_terms_current",
            "is_current",
            unique=True,
            sqlite_where=IS_CURRENT,
            postgresql_where=IS_CURRENT,
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    time_zone: Mapped[str] = mapped_column(default="UTC")
    input_secret: Mapped[bytes]
    """The seed of this term's test inputs and secret shapes."""
    started_at: Mapped[datetime] = mapped_column(default=get_current_time)
    is_current: Mapped[bool] = mapped_column(default=True)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)


def get_current_term(db: Session) -> Term:
    return db.scalars(select(Term).where(Term.is_current)).one()
