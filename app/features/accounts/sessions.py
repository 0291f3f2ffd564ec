"""A cache of browser sessions, so that the leaderboard does not query the database on each request."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, build_user_id_filter, get_or_compute, get_or_load_per_user
from app.models.accounts import IS_ACTIVE, Credential, CredentialKind, Role, User


class SessionRecord(NamedTuple):
    user_id: int
    role: Role
    expires_at: datetime | None


def _index_by_digest(sessions_by_user: dict[int, dict[str, SessionRecord]]) -> dict[str, SessionRecord]:
    return {digest: record for records in sessions_by_user.values() for digest, record in records.items()}


def get_sessions_by_digest(db: Session) -> dict[str, SessionRecord]:
    """Return the sessions of active users by the digest of their secret, including expired sessions."""

    def load_sessions(user_ids: UserIds) -> dict[int, dict[str, SessionRecord]]:
        query = select(Credential.digest, User.id, User.role, Credential.expires_at).join(Credential.user)
        sessions_by_user: dict[int, dict[str, SessionRecord]] = defaultdict(dict)
        for digest, user_id, role, expires_at in db.execute(
            query.where(
                Credential.kind == CredentialKind.SESSION, IS_ACTIVE, build_user_id_filter(User.id, user_ids)
            )
        ):
            sessions_by_user[user_id][digest] = SessionRecord(user_id, role, expires_at)
        return dict(sessions_by_user)

    return get_or_compute(
        db, "sessions by digest", _index_by_digest, get_or_load_per_user(db, "sessions", load_sessions)
    )
