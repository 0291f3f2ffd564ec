from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from app.core.database import Base


class FormRequest(Base):
    """A recently posted form. `idempotency.py` answers a duplicate from it."""

    __tablename__ = "form_requests"

    digest: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime] = mapped_column(index=True)
    encrypted_response: Mapped[bytes | None]
    """Null while the request is in progress."""
