"""The preview of a regrade: the verdicts and grades that applying it would change."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import ColumnElement, case, select
from sqlalchemy.orm import Session

from app.db.query_cache import MAX_INCREMENTAL_USERS
from app.features.accounts.listing import get_people_by_id
from app.features.accounts.schemas import Person
from app.features.grades.gradebook import (
    compute_selections,
    get_live_grades,
    get_selection_inputs,
    get_selections,
    load_adjustments,
)
from app.features.grades.rules import Grade, SelectedAttempts, compute_grades
from app.features.queue.batches import Progress, get_batch_progress
from app.features.submissions.authors import get_or_compute_per_author
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.review import Batch
from app.models.submissions import IS_UNACCEPTED_COPY, Submission
from app.operations.review.regrade import OLD_RUN, select_replacements
from reference.result import Verdict


@dataclass(slots=True)
class VerdictChange:
    submission_id: int
    before: Verdict | None
    after: Verdict | None


@dataclass(slots=True)
class Score:
    time_ms: float | None
    rank: int | None
    total: float


@dataclass(slots=True)
class GradeChange:
    user_id: int
    student: str
    before: Score
    after: Score


class Preview(BaseModel):
    """What applying the results so far would change."""

    progress: Progress
    verdicts: list[VerdictChange]
    grades: list[GradeChange]


class RegradeEffect(NamedTuple):
    """The effect of a regrade on one user."""

    verdicts: list[VerdictChange]
    selection: SelectedAttempts | None
    """None if the user is not an enrolled student."""


def _compute_effects(
    db: Session, assignment: Assignment, batch: Batch, condition: ColumnElement[bool]
) -> dict[int, RegradeEffect]:
    """Return the effects on the submissions that match `condition`, by user id (0 for staff solutions)."""
    columns = (Submission.user_id, Submission.id, Run.submission_id, OLD_RUN.id, OLD_RUN.verdict, Run.verdict)
    query = select_replacements(batch.id, condition, *columns, case((~IS_UNACCEPTED_COPY, Run.time_ms)))
    times_ms: dict[int, float | None] = {}
    verdicts: dict[int, list[VerdictChange]] = defaultdict(list)
    rows = db.connection().execute(query)
    for user_id, submission_id, original_id, old_run_id, old_verdict, verdict, time_ms in rows:
        times_ms[old_run_id], user_changes = time_ms, verdicts[user_id or 0]
        if old_verdict is not verdict and submission_id == (batch.submission_id or original_id):
            user_changes.append(VerdictChange(submission_id, old_verdict, verdict))
    author_ids = list(verdicts) if len(verdicts) <= MAX_INCREMENTAL_USERS else None
    selections = compute_selections(db, assignment, times_ms, author_ids) if verdicts.keys() - {0} else {}
    return {
        user_id: RegradeEffect(user_changes, selections.get(user_id))
        for user_id, user_changes in verdicts.items()
    }


def _get_effects(db: Session, assignment: Assignment, batch: Batch) -> dict[int, RegradeEffect]:
    if batch.submission_id is not None:
        run_id_query = select(Submission.run_id).filter_by(id=batch.submission_id)
        return _compute_effects(db, assignment, batch, Submission.run_id == db.scalar(run_id_query))
    inputs = (batch.id, get_selection_inputs(assignment))
    return get_or_compute_per_author(
        db, ("regrade", assignment.id), assignment, partial(_compute_effects, db, assignment, batch), inputs
    )


def _list_grade_changes(
    before: Mapping[int, Grade], after: Mapping[int, Grade], persons: Mapping[int, Person]
) -> list[GradeChange]:
    """Return the changes from `before` to `after`, the largest change of total first."""
    get_score_fields = attrgetter("time_ms", "rank", "total")
    changes = [
        GradeChange(user_id, persons[user_id].label, Score(*old), Score(*new))
        for user_id in sorted(before.keys() & after.keys() & persons.keys())
        if (old := get_score_fields(before[user_id])) != (new := get_score_fields(after[user_id]))
    ]
    return sorted(changes, key=lambda change: -abs(change.after.total - change.before.total))


def build_preview(db: Session, assignment: Assignment, batch: Batch) -> Preview:
    # Read the progress first, so that a preview that lacks the last result is never reported as complete.
    progress = get_batch_progress(db, batch)
    effects = _get_effects(db, assignment, batch)
    new_selections = {user_id: effect.selection for user_id, effect in effects.items() if effect.selection}
    selections = get_selections(db, assignment) | new_selections
    before = get_live_grades(db, assignment)
    after = compute_grades(selections, assignment.tiers, assignment.bonus, load_adjustments(db, assignment))
    verdicts = [change for effect in effects.values() for change in effect.verdicts]
    return Preview(
        progress=progress,
        verdicts=sorted(verdicts, key=attrgetter("submission_id")),
        grades=_list_grade_changes(before, after, get_people_by_id(db)),
    )
