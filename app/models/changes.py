from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from app.core.database import Base


class Change(Base):
    """The revision at which a user's rows last changed. Triggers maintain it, so no writer can omit it."""

    __tablename__ = "changes"

    user_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    stamp: Mapped[int] = mapped_column(BigInteger, index=True)
    """The revision, which increases in commit order."""
