"""The staff solutions in an assignment's directory, graded like submissions but never ranked."""

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.features.assignments.catalogue import get_assignment
from app.features.grades.versions import build_outdated_filter
from app.features.submissions.storing import compute_sources_digest, store_submission
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.submissions import Purpose, Submission
from reference.directories import read_solutions
from reference.sources import Sources
from reference.spec import Spec

REMOVED_REASON = "It is no longer in the assignment's folder."


class SolutionLine(BaseModel):
    name: str
    time_ms: float


def _get_latest_solutions(db: Session, assignment: Assignment) -> dict[str, Submission]:
    query = select(Submission).filter_by(assignment_id=assignment.id, user_id=None, purpose=Purpose.SOLUTION)
    return {solution.label or "": solution for solution in db.scalars(query.order_by(Submission.id))}


def _queue_solution(db: Session, assignment: Assignment, name: str, sources: Sources) -> None:
    store_submission(
        db,
        Submission(
            assignment=assignment, purpose=Purpose.SOLUTION, label=name, submitted_at=get_current_time()
        ),
        sources,
    )


def queue_solutions(db: Session, spec: Spec) -> None:
    """Queue the solutions that are new, changed or graded with outdated tests, after all student runs.

    A solution that was removed from the directory is disqualified until it is restored.
    """
    assignment = get_assignment(db, spec)
    stored_solutions, current_sources = _get_latest_solutions(db, assignment), read_solutions(spec)
    for name, solution in stored_solutions.items():
        if solution.disqualified in (None, REMOVED_REASON):
            solution.disqualified = None if name in current_sources else REMOVED_REASON
    outdated_query = select(Run.id).where(
        Run.id.in_([stored.run.id for stored in stored_solutions.values()]), build_outdated_filter(assignment)
    )
    outdated_run_ids = set(db.scalars(outdated_query))
    for name, sources in current_sources.items():
        if (
            name not in stored_solutions
            or stored_solutions[name].digest != compute_sources_digest(sources)
            or stored_solutions[name].run_id in outdated_run_ids
        ):
            _queue_solution(db, assignment, name, sources)


def carry_over_solutions(db: Session, old_assignment: Assignment, new_assignment: Assignment) -> None:
    """Queue the solutions of `old_assignment` for `new_assignment`.

    The files come from the database, because only the web server is sure to have the current directory.
    """
    for name, solution in _get_latest_solutions(db, old_assignment).items():
        if solution.disqualified != REMOVED_REASON:
            _queue_solution(db, new_assignment, name, {file.name: file.content for file in solution.files})


def list_solution_lines(db: Session, assignment: Assignment) -> list[SolutionLine]:
    """Return the solutions that have a time on the ranking device and are not disqualified, fastest first."""
    lines = [
        SolutionLine(name=name, time_ms=solution.run.time_ms)
        for name, solution in _get_latest_solutions(db, assignment).items()
        if solution.run.time_ms is not None
        and solution.run.device == assignment.device
        and not solution.disqualified
    ]
    return sorted(lines, key=lambda line: line.time_ms)
