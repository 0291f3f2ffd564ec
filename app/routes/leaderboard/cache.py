"""A short-lived cache of leaderboards, so that most requests need neither a thread nor the database."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.database import get_current_time
from app.db.query_cache import get_latest_revision, get_query_cache
from app.features.assignments.catalogue import get_assignment
from app.models.assignments import Assignment
from app.web.visibility import require_opened
from reference.spec import Spec

MAX_AGE_S = 0.5
"""How long a change by another process may go unnoticed. The rest of the promised second is for reloading.

A change that this process knows of shows immediately.
"""
MAX_CACHED_BOARDS = 200
LOADER_THREAD_COUNT = 4

type Loader[T] = Callable[[Session, Spec, Assignment, str | None], T]
"""Builds one representation of the leaderboard of an assignment on a device (None for the ranking device)."""


@dataclass(frozen=True)
class CachedBoard[T]:
    value: T
    epoch: object
    loaded_at: float
    expires_at: float


class LeaderboardCache:
    """Stores futures, so that concurrent requests share one load and its error, and hold no thread."""

    def __init__(self, site: AppContext) -> None:
        self._site = site
        self._query_cache = get_query_cache(site.engine)
        self._futures: LRUCache[object, Future[CachedBoard[Any]]] = LRUCache(MAX_CACHED_BOARDS)
        self._executor = ThreadPoolExecutor(LOADER_THREAD_COUNT, "leaderboard")

    async def get_or_load[T](self, loader: Loader[T], spec: Spec, device: str | None) -> T:
        """Return the result of `loader`. Raise `Forbidden` for a draft, because the cache is public."""
        key, requested_at = (loader, spec.slug, device), time.monotonic()
        while True:
            future: Future[CachedBoard[T]] | None = self._futures.get(key)
            if future and future.done():
                if not future.exception() and self._is_fresh(future.result(), requested_at):
                    return future.result().value
                future = None
            if future is None:
                future = self._futures[key] = self._executor.submit(self._load_board, loader, spec, device)
            # The shield stops a cancelled request from cancelling the load for the others.
            board = await asyncio.shield(asyncio.wrap_future(future))
            if self._is_fresh(board, requested_at):
                return board.value

    def _is_fresh(self, board: CachedBoard[Any], requested_at: float) -> bool:
        if board.loaded_at >= requested_at:
            return True
        return requested_at < board.expires_at and board.epoch is self._query_cache.epoch

    def _load_board[T](self, loader: Loader[T], spec: Spec, device: str | None) -> CachedBoard[T]:
        loaded_at, max_age_s = time.monotonic(), MAX_AGE_S
        with self._site.open_session() as db:
            get_latest_revision(db)  # Updates the epoch if another process has committed.
            epoch, assignment = self._query_cache.epoch, get_assignment(db, spec)
            require_opened(assignment)
            if (
                assignment.deadline
                and (remaining_s := (assignment.deadline - get_current_time()).total_seconds()) >= 0
            ):
                # Expire when the displayed minutes change, which includes the instant of the deadline.
                max_age_s = min(max_age_s, remaining_s % 60)
            return CachedBoard(loader(db, spec, assignment, device), epoch, loaded_at, loaded_at + max_age_s)
