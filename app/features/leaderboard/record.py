"""The history of the fastest time.

It is computed from the leaderboard's entries and their authors' earlier, slower submissions. It therefore
ends at the first entry, and never shows a student faster than the leaderboard does, even after re-timing or
a staff decision.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, get_or_compute, get_or_load_per_user
from app.features.grades.gradebook import (
    build_author_filter,
    build_validity_filter,
    get_attempts,
    load_attempts,
)
from app.features.grades.rules import Attempt
from app.features.grades.unfinished import MAX_DATETIME
from app.features.leaderboard.board import Board, BoardEntry
from app.features.leaderboard.other_devices import load_device_attempts
from app.models.assignments import Assignment
from app.models.submissions import Submission


class Record(BaseModel):
    at: datetime = Field(description="The minute in which it was submitted.")
    name: str
    time_ms: float


class TimedSubmission(NamedTuple):
    at: datetime
    submission_id: int
    time_ms: float


type HistoryRow = tuple[int, datetime, int, float]
"""A user ID, followed by the fields of `TimedSubmission`."""


def _flatten_attempts(attempts: Mapping[int, Sequence[Attempt]], user_ids: UserIds) -> Iterable[HistoryRow]:
    for user_id in attempts if user_ids is None else user_ids:
        for attempt in attempts.get(user_id, ()):
            yield user_id, attempt.submitted_at, attempt.submission_id, attempt.time_ms


def _load_final_history(
    db: Session, assignment: Assignment, board: Board, user_ids: UserIds
) -> Iterable[HistoryRow]:
    # Enrolment is not checked, because a student who leaves the course stays on a final board.
    condition = (
        build_validity_filter(assignment)
        & (Submission.received_at <= board.final_at)
        & build_author_filter(user_ids)
    )
    yield from _flatten_attempts(load_attempts(db, condition, board.device), user_ids)
    # An entry of a final board remains even if its submission is no longer eligible.
    final_entries = {
        submission_id: (user_id, entry.time_ms)
        for entry in board.entries
        for user_id, submission_id in entry.submissions.items()
        if user_ids is None or user_id in user_ids
    }
    query = select(Submission.id, Submission.submitted_at).where(Submission.id.in_(final_entries))
    yield from (
        (final_entries[submission_id][0], at, submission_id, final_entries[submission_id][1])
        for submission_id, at in db.execute(query)
    )


def _load_live_history(
    db: Session, assignment: Assignment, board: Board, user_ids: UserIds
) -> Iterable[HistoryRow]:
    is_ranked = board.device == assignment.device
    attempts = (
        get_attempts(db, assignment)
        if is_ranked
        else load_device_attempts(db, assignment, board.device, user_ids)
    )
    return _flatten_attempts(attempts, user_ids)


def _compute_records(
    entries: Sequence[BoardEntry], histories: Mapping[int, Sequence[TimedSubmission]], deadline: datetime
) -> list[Record]:
    candidates, faster_entry_at = [], MAX_DATETIME
    for entry in entries:
        # A submission made after a faster entry was never the record. This excludes nearly all of them.
        for user_id, entry_id in entry.submissions.items():
            for at, submission_id, time_ms in histories.get(user_id, ()):
                if at >= faster_entry_at or at > deadline:
                    break
                if submission_id == entry_id:
                    candidates.append((at, entry.time_ms, entry.alias))
                    faster_entry_at = at
                elif time_ms >= entry.time_ms:
                    candidates.append((at, time_ms, entry.alias))
    records, best_ms = [], math.inf
    for at, time_ms, alias in sorted(candidates):
        if time_ms < best_ms:
            records.append(Record(at=at.replace(second=0, microsecond=0), name=alias, time_ms=time_ms))
            best_ms = time_ms
    return records


def compute_record_history(db: Session, assignment: Assignment, board: Board) -> list[Record]:
    """Return the records of `board`, oldest first. `board` must belong to `assignment`."""
    is_ranked = board.final_at is not None or board.device == assignment.device
    # Submissions that precede a final entry were on time, even if the deadline has changed since.
    deadline = (None if board.final_at else assignment.deadline) or MAX_DATETIME

    def load_histories(user_ids: UserIds) -> dict[int, list[TimedSubmission]]:
        histories = defaultdict(list)
        load_rows = _load_final_history if board.final_at else _load_live_history
        for user_id, at, submission_id, time_ms in load_rows(db, assignment, board, user_ids):
            histories[user_id].append(TimedSubmission(at, submission_id, time_ms))
        return {user_id: sorted(history) for user_id, history in histories.items()}

    cache_key = (assignment.id, board.device, is_ranked)
    histories = get_or_load_per_user(db, ("steps", *cache_key), load_histories, board.final_at)
    return get_or_compute(db, ("record", *cache_key), _compute_records, board.entries, histories, deadline)
