"""Caching values computed from all of an assignment's submissions, including staff solutions."""

from collections.abc import Callable, Hashable

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, get_or_load_per_user
from app.models.assignments import Assignment
from app.models.submissions import Submission


def get_or_compute_per_author[T](
    db: Session,
    name: Hashable,
    assignment: Assignment,
    read: Callable[[ColumnElement[bool]], dict[int, T]],
    inputs: object = None,
) -> dict[int, T]:
    """Cache the results of `read` per author. `read` receives a condition that selects submissions.

    Staff solutions have no user revision to invalidate a cache entry, so they are read on every call.
    """
    in_assignment, author_id = Submission.assignment_id == assignment.id, Submission.user_id

    def read_users(user_ids: UserIds) -> dict[int, T]:
        return read(in_assignment & (author_id.is_not(None) if user_ids is None else author_id.in_(user_ids)))

    return get_or_load_per_user(db, name, read_users, inputs) | read(in_assignment & author_id.is_(None))
