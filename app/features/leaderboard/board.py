"""The ranked entries of an assignment."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, build_user_id_filter, get_or_compute, get_or_load_per_user
from app.features.assignments.devices import DeviceChangeJob
from app.features.grades.gradebook import build_author_filter, get_gradebook, select_with_runs
from app.features.grades.rules import Grade
from app.features.grades.stale_results import count_stale_device_results
from app.features.grades.unfinished import has_unfinished_on_time_submissions
from app.features.leaderboard.other_devices import compute_device_grades
from app.features.submissions.solutions import SolutionLine, list_solution_lines
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.submissions import Submission
from reference.scoring import compute_rank_bonus, compute_tier_points
from reference.spec import BonusBand, Tier


@dataclass(slots=True)
class BoardEntry:
    rank: int
    alias: str
    time_ms: float
    points: float
    bonus: float
    submissions: dict[int, int]
    """Submission IDs by user ID. A group's entry has one for each member."""

    @property
    def submission_id(self) -> int:
        return min(self.submissions.values())


@dataclass(frozen=True)
class Board:
    entries: list[BoardEntry]
    provisional: bool
    """Some on-time work has no result yet."""
    final_at: datetime | None
    device: str
    tiers: Sequence[Tier] = ()
    bands: Sequence[BonusBand] = ()
    """On a final board, `device`, `tiers` and `bands` come from the snapshot."""

    def find_entry(self, user_id: int | None) -> BoardEntry | None:
        """Return the entry of `user_id`, without the submissions of other group members."""
        for entry in self.entries:
            if user_id in entry.submissions:
                return replace(entry, submissions={user_id: entry.submissions[user_id]})
        return None


def _load_aliases(db: Session, user_ids: UserIds) -> dict[int, str]:
    return dict(db.execute(select(User.id, User.alias).where(build_user_id_filter(User.id, user_ids))).all())


def _load_shared_runs(db: Session, assignment: Assignment, user_ids: UserIds) -> dict[int, dict[int, int]]:
    """Map user ID and submission ID to the ID of the other submission whose run it shares."""
    query = select_with_runs(User.id, Submission.id, Run.submission_id).where(
        Submission.assignment_id == assignment.id,
        Run.submission_id != Submission.id,
        build_author_filter(user_ids),
    )
    shared: dict[int, dict[int, int]] = defaultdict(dict)
    for user_id, submission_id, work_id in db.execute(query):
        shared[user_id][submission_id] = work_id
    return dict(shared)


def _build_entries(
    grades: Mapping[int, Grade],
    aliases: Mapping[int, str],
    shared: Mapping[int, Mapping[int, int]],
    tiers: Sequence[Tier],
    bands: Sequence[BonusBand],
) -> list[BoardEntry]:
    """Return the entries in rank order. The members of a group share one entry."""
    ranked_grades = sorted(
        (grade.board_rank, grade.board_submission_id, grade.user_id, grade.board_time_ms)
        for grade in grades.values()
        if grade.board_submission_id and grade.board_time_ms is not None and grade.board_rank
    )
    work_ids = {
        submission_id: work_id
        for own_submissions in shared.values()
        for submission_id, work_id in own_submissions.items()
    }
    entries: dict[tuple[int, int], BoardEntry] = {}
    for rank, submission_id, user_id, time_ms in ranked_grades:
        key = (rank, work_ids.get(submission_id, submission_id))
        alias, own_submissions = aliases[user_id], {user_id: submission_id}
        if group_entry := entries.get(key):
            entries[key] = replace(
                group_entry,
                alias=f"{group_entry.alias} & {alias}",
                submissions=group_entry.submissions | own_submissions,
            )
        else:
            entries[key] = BoardEntry(
                rank,
                alias,
                time_ms,
                compute_tier_points(time_ms, tiers),
                compute_rank_bonus(rank, bands),
                own_submissions,
            )
    return list(entries.values())


def build_leaderboard(db: Session, assignment: Assignment, device: str | None = None) -> Board:
    """Build the ranked board or, if `device` is one of `other_devices`, a board that earns no points."""

    def get_entries(
        grades: Mapping[int, Grade], tiers: Sequence[Tier], bands: Sequence[BonusBand]
    ) -> list[BoardEntry]:
        aliases = get_or_load_per_user(db, "aliases", partial(_load_aliases, db))
        shared = get_or_load_per_user(
            db, ("shared work", assignment.id), partial(_load_shared_runs, db, assignment)
        )
        return get_or_compute(
            db, ("places", assignment.id, device), _build_entries, grades, aliases, shared, tiers, bands
        )

    if device and device != assignment.device:
        return Board(get_entries(compute_device_grades(db, assignment, device), (), ()), False, None, device)
    # Check this before reading the grades, so that a board without the last result is always provisional.
    provisional = DeviceChangeJob.is_running_for(db, assignment) or has_unfinished_on_time_submissions(
        db, assignment
    )
    provisional = provisional or count_stale_device_results(db, assignment) > 0
    gradebook = get_gradebook(db, assignment)
    if gradebook.snapshot:
        tiers = [Tier(**tier) for tier in gradebook.snapshot.settings["tiers"]]
        bands = [BonusBand(**band) for band in gradebook.snapshot.settings["bonus"]]
        snapshot_device = gradebook.snapshot.settings["device"]
        entries = get_entries(gradebook.grades, tiers, bands)
        return Board(entries, False, gradebook.snapshot.at, snapshot_device, tiers, bands)
    tiers, bands = assignment.tiers, assignment.bonus
    return Board(
        get_entries(gradebook.grades, tiers, bands), provisional, None, assignment.device, tiers, bands
    )


def list_comparable_solutions(db: Session, assignment: Assignment, board: Board) -> list[SolutionLine]:
    """Return the staff solutions, unless `board` was timed on a device other than the ranking device."""
    return list_solution_lines(db, assignment) if board.device == assignment.device else []
