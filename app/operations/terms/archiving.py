"""Creating the first term, and archiving a term to start the next."""

import secrets

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError
from app.db import job_handlers
from app.db.query_cache import use_private_cache
from app.features.accounts.people import end_term
from app.features.assignments.catalogue import select_current_assignments
from app.features.assignments.life_cycle import Event, apply_event
from app.features.grades.gradebook import find_final_snapshot, get_live_grades
from app.features.leaderboard.public import build_public_leaderboard
from app.features.queue.batches import discard_open_batch
from app.features.queue.runs import cancel_next_runs, get_first_open_run_id
from app.features.queue.scheduling import build_run_assignment_filter
from app.features.submissions.solutions import carry_over_solutions
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.course import Term, get_current_term
from app.models.jobs import Job
from app.operations.review.finalising import record_grades_if_changed

COPIED_ASSIGNMENT_FIELDS = (
    "slug",
    "device",
    "other_devices",
    "device_is_stopgap",
    "tests_version",
    "judging_version",
    "tiers",
    "bonus",
    "counts",
    "quota",
    "quota_hours",
    "cooldown_minutes",
)


def ensure_term(db: Session, input_secret: bytes) -> Term:
    """Return the current term. If no term exists, create the first one with `input_secret`."""
    if db.scalar(select(Term.id).limit(1)) is None:
        db.add(Term(name="First term", input_secret=input_secret))
    return get_current_term(db)


class StartTerm(job_handlers.JobHandler):
    """Archive the current term and start a new one.

    Submissions and grades are kept. Enrolments, tokens, dates and secret tests are reset. The first step does
    all of that, and later steps cancel the old term's queued runs.
    """

    kind = "start term"
    title = "Starting the new term"

    ending_id: int
    name: str
    slugs: list[str]
    """The assignments that the server offers. Their staff solutions are graded again in the new term."""

    def estimate_row_count(self, db: Session, job: Job) -> int:
        user_count = db.scalars(select(func.count(User.id))).one()
        return user_count + sum(
            job_handlers.count_submissions(db, assignment.id)
            for assignment in db.scalars(select_current_assignments()).all()
        )

    def prepare_step(self, db: Session, job: Job) -> None:
        for assignment in db.scalars(select_current_assignments().where(Term.id == self.ending_id)).all():
            build_public_leaderboard(use_private_cache(db), assignment)
            get_live_grades(db, assignment)

    def run_step(self, db: Session, job: Job) -> str | None:
        old_term = db.get_one(Term, self.ending_id)
        if old_term.is_current:
            self._switch_term(db, old_term, job_handlers.get_job_actor(job))
            job_handlers.record_job_outcome(db, job, "new term", self._format_outcome(old_term))
            return None
        is_archived = build_run_assignment_filter(
            list(db.scalars(select(Assignment.id).filter_by(term_id=old_term.id)))
        )
        job.cursor = cancel_next_runs(
            db, is_archived, job.cursor or get_first_open_run_id(db), job_handlers.ROWS_PER_STEP
        )
        job.done += job_handlers.ROWS_PER_STEP
        return None if job.cursor else self._format_outcome(old_term)

    def _format_outcome(self, old_term: Term) -> str:
        return f"'{old_term.name}' was archived, and '{self.name}' started."

    def _switch_term(self, db: Session, old_term: Term, actor: User) -> None:
        assignments = db.scalars(select_current_assignments()).all()
        # Read the leaderboards first: on PostgreSQL, reads after the first write bypass the cache.
        boards = [
            build_public_leaderboard(db, assignment).model_dump(mode="json") for assignment in assignments
        ]
        for assignment in assignments:
            if snapshot := find_final_snapshot(db, assignment):
                apply_event(db, assignment, Event.END_TERM, snapshot)
                continue
            # Record the grades now, because live grades need enrolled students and the roster is about to be
            # emptied.
            grades = get_live_grades(use_private_cache(db), assignment)
            record_grades_if_changed(db, assignment, actor, grades, get_current_time(), Event.END_TERM)
        for assignment, board in zip(assignments, boards, strict=True):
            assignment.archived_board = board
            discard_open_batch(db, assignment)
        end_term(db)
        old_term.is_current = False
        db.flush()
        db.add(
            term := Term(
                name=self.name, time_zone=old_term.time_zone, input_secret=secrets.token_hex(32).encode()
            )
        )
        for assignment in assignments:
            db.add(
                new_assignment := Assignment(
                    term=term, **{field: getattr(assignment, field) for field in COPIED_ASSIGNMENT_FIELDS}
                )
            )
            if assignment.slug in self.slugs:
                carry_over_solutions(db, assignment, new_assignment)


def start_term(db: Session, actor: User, name: str, slugs: list[str]) -> Job:
    if db.scalar(select(Term.id).where(Term.name == name)):
        raise ConflictError(f"There is already a term called '{name}'. Choose another name.")
    return job_handlers.start_job(
        db, StartTerm(ending_id=get_current_term(db).id, name=name, slugs=slugs), actor
    )
