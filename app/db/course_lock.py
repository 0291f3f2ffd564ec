"""The lock on a course's rules and grades."""

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from app.models.course import Term

ADVISORY_LOCK_KEY = int.from_bytes(b"krcourse")


def acquire_course_lock(db: Session) -> None:
    """Serialise changes to the course's rules and grades until the transaction of `db` ends.

    A duplicate request, such as a double click, therefore sees the effects of the first.
    """
    if db.connection().dialect.name == "sqlite":
        db.execute(update(Term).where(Term.is_current).values(is_current=True))
    else:  # A write would prevent the transaction from using `app.db.query_cache`.
        db.execute(select(func.pg_advisory_xact_lock(ADVISORY_LOCK_KEY)))
