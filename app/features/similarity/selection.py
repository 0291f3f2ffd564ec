"""Selecting the submissions to compare, with their authors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pydantic import BaseModel
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.db.query_cache import UserIds, build_user_id_filter, get_or_load_per_user
from app.features.accounts.listing import get_people_by_id
from app.features.grades.gradebook import build_rules, find_final_snapshot, get_gradebook
from app.features.similarity.records import ComparedSubmission
from app.features.submissions.bulk import iter_sources
from app.models.accounts import IS_ENROLLED, Role, User
from app.models.assignments import Assignment
from app.models.course import Term
from app.models.submissions import Purpose, Submission


class Entrant(BaseModel):
    """A student's submission, as listed in the similarity report."""

    submission_id: int
    user_id: int
    name: str
    term: str
    is_current: bool
    disqualified: bool


def _iter_entrants(db: Session, condition: ColumnElement[bool]) -> Iterator[tuple[int, int, Entrant]]:
    """Yield the user id, the run id and the `Entrant` of each submission that matches `condition`."""
    query = (
        select(Submission.id, Submission.run_id, Submission.disqualified, User.id, Term.name, Term.is_current)
        .join(Submission.user)
        .join(Submission.assignment)
        .join(Assignment.term)
        .where(Submission.purpose == Purpose.GRADE, condition)
        .order_by(Submission.id)
    )
    rows, users = db.execute(query).all(), get_people_by_id(db)
    for submission_id, run_id, disqualified, user_id, term, is_current in rows:
        entrant = Entrant(
            submission_id=submission_id,
            user_id=users[user_id].merged_into_id or user_id,
            name=users[user_id].label,
            term=term,
            is_current=is_current,
            disqualified=disqualified is not None,
        )
        yield user_id, run_id or 0, entrant


def query_entrants(db: Session, slug: str, condition: ColumnElement[bool]) -> dict[int, Entrant]:
    return {
        entrant.submission_id: entrant
        for _, _, entrant in _iter_entrants(db, (Assignment.slug == slug) & condition)
    }


def _iter_counted_or_latest_ids(db: Session, assignment: Assignment, user_ids: UserIds) -> Iterator[int]:
    author_condition = IS_ENROLLED if assignment.term.is_current else User.role == Role.STUDENT
    ordering = (Submission.submitted_at.desc(), Submission.id.desc())
    row_number = func.row_number().over(partition_by=Submission.user_id, order_by=ordering)

    def read_latest_ids(user_ids: UserIds) -> dict[int, int]:
        numbered = (
            select(Submission.id, Submission.user_id, row_number.label("row_number"))
            .join(Submission.user)
            .where(
                Submission.assignment_id == assignment.id,
                Submission.purpose == Purpose.GRADE,
                author_condition,
            )
            .where(build_user_id_filter(User.id, user_ids))
            .subquery()
        )
        return dict(
            db.execute(select(numbered.c.user_id, numbered.c.id).where(numbered.c.row_number == 1)).all()
        )

    latest_ids = get_or_load_per_user(
        db, ("latest", assignment.id), read_latest_ids, assignment.term.is_current
    )
    grades = get_gradebook(db, assignment).grades
    for user_id in latest_ids.keys() if user_ids is None else latest_ids.keys() & user_ids:
        yield from (user_id in grades and grades[user_id].submission_ids) or {latest_ids[user_id]}


def _get_entrants_by_author(db: Session, assignment: Assignment) -> dict[int, list[tuple[int, Entrant]]]:
    def read_entrants(user_ids: UserIds) -> dict[int, list[tuple[int, Entrant]]]:
        entrants = defaultdict(list)
        selected = list(_iter_counted_or_latest_ids(db, assignment, user_ids))
        for user_id, run_id, entrant in _iter_entrants(db, Submission.id.in_(selected)) if selected else ():
            entrants[user_id].append((run_id, entrant))
        return dict(entrants)

    # The cache is per user, since the submissions that count for one student depend on no other's.
    term, snapshot = assignment.term, find_final_snapshot(db, assignment)
    scoring = (build_rules(assignment), assignment.tiers, assignment.bonus)
    inputs = (scoring, assignment.device, snapshot and snapshot.id, term.name, term.is_current)
    return get_or_load_per_user(db, ("entrants", assignment.id), read_entrants, inputs)


def get_entrants(db: Session, slug: str) -> dict[int, Entrant]:
    """Return the submissions to compare, from the current and earlier terms, by submission id."""
    assignments = db.scalars(select(Assignment).where(Assignment.slug == slug)).all()
    selected = [
        pair
        for assignment in assignments
        for author_entrants in _get_entrants_by_author(db, assignment).values()
        for pair in author_entrants
    ]
    # Keep one submission per run. Group members share a run, and would otherwise be reported as copies.
    first_by_run_id: dict[int, Entrant] = {}
    for run_id, entrant in sorted(selected, key=lambda pair: pair[1].submission_id):
        first_by_run_id.setdefault(run_id, entrant)
    return {entrant.submission_id: entrant for entrant in first_by_run_id.values()}


def iter_compared_submissions(
    site: AppContext, entrants: Mapping[int, Entrant]
) -> Iterator[ComparedSubmission]:
    """Yield the sources of `entrants`, in ascending order of submission id."""
    with site.open_session() as db:
        for submission_id, sources in iter_sources(db, entrants):
            yield ComparedSubmission(
                submission_id, entrants[submission_id].user_id, entrants[submission_id].is_current, sources
            )
