"""A per-process cache of query results. Each lookup checks the `changes` table, so no result is stale.

A transaction that has written never updates the cache, because it may be rolled back. On PostgreSQL it does
not read the cache either, because its changes get their revision only at commit. Returned values are shared
between threads, and must not be mutated.
"""

import threading
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

from sqlalchemy import ColumnElement, event, func, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.models.changes import Change

MAX_INCREMENTAL_USERS = 500
"""If more users than this have changed, an entry is reloaded in full."""
LATEST_REVISION = select(func.coalesce(func.max(Change.stamp), 0))
LATEST_REVISION_UNLESS_WRITING = LATEST_REVISION.having(func.txid_current_if_assigned().is_(None))

type UserIds = Collection[int] | None
"""None means all users."""
type UserLoader[T] = Callable[[UserIds], dict[int, T]]


@dataclass
class CacheEntry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    inputs: object = field(default_factory=object)
    revision: int = 0
    value: Any = None


@dataclass
class QueryCache:
    entries: dict[Hashable, CacheEntry] = field(default_factory=dict)
    revision: int = 0
    epoch: object = field(default_factory=object)
    """Replaced whenever this process commits, or detects a commit by another process."""


_caches: WeakKeyDictionary[object, QueryCache] = WeakKeyDictionary()


def get_query_cache(engine: object) -> QueryCache:
    return _caches.get(engine) or _caches.setdefault(engine, QueryCache())


@event.listens_for(Session, "after_commit")
def _replace_epoch(db: Session) -> None:
    get_query_cache(db.get_bind()).epoch = object()


def use_private_cache(db: Session) -> Session:
    """Give `db` its own empty cache and return it, so that final grades are computed from the rows alone."""
    db.info.setdefault("query_cache", QueryCache())
    return db


def get_latest_revision(db: Session) -> int | None:
    """Return the highest `Change.stamp`, or None if the transaction of `db` has written."""
    db.flush()
    connection = db.connection()
    revision: int | None
    if connection.dialect.name == "sqlite":
        has_written = cast(Any, connection.connection.dbapi_connection).in_transaction
        revision = None if has_written else connection.scalar(LATEST_REVISION)
    else:
        revision = connection.scalar(LATEST_REVISION_UNLESS_WRITING)
    cache = get_query_cache(db.get_bind())
    if revision is not None and revision != cache.revision:
        cache.revision, cache.epoch = revision, object()
    return revision


def build_user_id_filter(column: InstrumentedAttribute[Any], user_ids: UserIds) -> ColumnElement[bool]:
    return true() if user_ids is None else column.in_(user_ids)


def _get_entry(db: Session, key: Hashable) -> CacheEntry:
    cache: QueryCache = db.info.get("query_cache") or get_query_cache(db.get_bind())
    return cache.entries.setdefault(key, CacheEntry())


def get_or_load_per_user[T](
    db: Session, key: Hashable, load: UserLoader[T], inputs: object = None
) -> dict[int, T]:
    """Return `load(None)`, reloading only the users whose rows have changed since the last call with `key`.

    If no value differs, the same object is returned as before. A user's value may depend only on `inputs`
    and on that user's rows in the tables that have change triggers.
    """
    entry = _get_entry(db, key)
    if (revision := get_latest_revision(db)) is None:
        return _load_in_write_transaction(db, entry, load, inputs)
    with entry.lock:
        # `revision` was read before the rows, so the next call reloads anything committed in between.
        if entry.inputs != inputs:
            entry.value, entry.inputs, entry.revision = load(None), inputs, revision
        elif revision > entry.revision:
            entry.value, entry.revision = _reload_changed(db, entry.value, entry.revision, load), revision
        return cast(dict[int, T], entry.value)


def _load_in_write_transaction[T](
    db: Session, entry: CacheEntry, load: UserLoader[T], inputs: object
) -> dict[int, T]:
    """On SQLite, a write transaction blocks every upload, so reuse `entry` without updating it."""
    if db.connection().dialect.name != "sqlite":
        return load(None)
    with entry.lock:
        cached_values, revision, is_usable = entry.value, entry.revision, entry.inputs == inputs
    return _reload_changed(db, cached_values, revision, load) if is_usable else load(None)


def _reload_changed[T](
    db: Session, cached_values: dict[int, T], revision: int, load: UserLoader[T]
) -> dict[int, T]:
    changed_ids = db.scalars(select(Change.user_id).where(Change.stamp > revision)).all()
    if len(changed_ids) > MAX_INCREMENTAL_USERS:
        return load(None)
    loaded_values = load(changed_ids)
    if loaded_values == {key: cached_values[key] for key in changed_ids if key in cached_values}:
        return cached_values
    values = cached_values | loaded_values
    for user_id in set(changed_ids) - loaded_values.keys():
        values.pop(user_id, None)
    return values


def get_or_compute[T](db: Session, key: Hashable, function: Callable[..., T], *inputs: object) -> T:
    """Return `function(*inputs)`, calling it only if `inputs` differ from those of the last call with `key`.

    `function` must be pure.
    """
    entry = _get_entry(db, key)
    with entry.lock:
        if entry.inputs != inputs:
            entry.value = function(*inputs)
        entry.inputs = inputs
        return cast(T, entry.value)
