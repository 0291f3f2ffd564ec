"""Rate limits, stored in the database so that all web processes share them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ThrottledError
from app.core.secrets import compute_digest
from app.models.accounts import ThrottleAttempt

WINDOW = timedelta(minutes=5)


@dataclass(frozen=True)
class RateLimit:
    subject: str
    max_attempts: int

    @property
    def key(self) -> str:
        """The digest of `subject`, which may contain a password that was typed into the wrong field."""
        return compute_digest(self.subject)


def enforce_limits(
    db: Session, limits: Sequence[RateLimit], excluded_attempts: Sequence[ThrottleAttempt] = ()
) -> None:
    """Raise if one of `limits` is reached, not counting `excluded_attempts`."""
    for limit in limits:
        expiry_times = select(ThrottleAttempt.expires_at).where(
            ThrottleAttempt.key == limit.key,
            ThrottleAttempt.expires_at > get_current_time(),
            ThrottleAttempt.id.not_in([attempt.id for attempt in excluded_attempts]),
        )
        if retry_at := db.scalar(
            expiry_times.order_by(ThrottleAttempt.expires_at.desc()).offset(limit.max_attempts - 1).limit(1)
        ):
            wait_s = max(1, math.ceil((retry_at - get_current_time()).total_seconds()))
            unit = "second" if wait_s == 1 else "seconds"
            raise ThrottledError(f"Too many attempts. Try again in {wait_s} {unit}.")


def record_attempts(db: Session, *limits: RateLimit) -> list[ThrottleAttempt]:
    """Commit one attempt for each of `limits`, or raise if a limit is reached.

    Call it before the action, so that concurrent attempts count. A rejected attempt is not stored, so it
    does not extend the wait.
    """
    enforce_limits(db, limits)
    attempts = [ThrottleAttempt(key=limit.key, expires_at=get_current_time() + WINDOW) for limit in limits]
    db.execute(delete(ThrottleAttempt).where(ThrottleAttempt.expires_at <= get_current_time()))
    db.add_all(attempts)
    db.commit()
    try:
        enforce_limits(db, limits, attempts)
    except ThrottledError:
        delete_attempts(db, attempts)
        raise
    return attempts


def delete_attempts(db: Session, attempts: Sequence[ThrottleAttempt]) -> None:
    db.execute(delete(ThrottleAttempt).where(ThrottleAttempt.id.in_([attempt.id for attempt in attempts])))
    db.commit()
