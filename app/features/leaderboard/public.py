"""The public view of the leaderboard, which identifies a student only by alias."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.db.query_cache import get_or_compute
from app.features.leaderboard.board import BoardEntry, build_leaderboard, list_comparable_solutions
from app.features.leaderboard.record import Record, compute_record_history
from app.features.submissions.solutions import SolutionLine
from app.models.assignments import Assignment


class Entry(BaseModel):
    rank: int
    name: str
    time_ms: float
    bonus: float


class Leaderboard(BaseModel):
    frozen: bool
    provisional: bool = Field(description="Some on-time work has no result yet.")
    final: bool
    deadline: datetime | None
    device: str
    ranked: bool = Field(True, description="False on another device's board, which earns no points.")
    other_devices: list[str] = Field([], description="Give one as `device` for its board.")
    entries: list[Entry]
    solutions: list[SolutionLine] = Field(description="Staff solutions, which are not ranked.")
    record: list[Record] = Field(
        [], description="Each time that was faster than all earlier ones, oldest first."
    )


def _build_public_entries(entries: list[BoardEntry]) -> list[Entry]:
    return [
        Entry(rank=entry.rank, name=entry.alias, time_ms=entry.time_ms, bonus=entry.bonus)
        for entry in entries
    ]


def build_public_leaderboard(db: Session, assignment: Assignment, device: str | None = None) -> Leaderboard:
    board, ranked = (
        build_leaderboard(db, assignment, device),
        (device or assignment.device) == assignment.device,
    )
    return Leaderboard(
        frozen=assignment.frozen,
        provisional=board.provisional,
        final=board.final_at is not None,
        deadline=assignment.deadline,
        device=board.device,
        ranked=ranked,
        other_devices=assignment.other_devices,
        entries=get_or_compute(db, ("entries", assignment.id, device), _build_public_entries, board.entries),
        solutions=list_comparable_solutions(db, assignment, board),
        record=compute_record_history(db, assignment, board),
    )
