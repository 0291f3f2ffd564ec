"""The checklist that staff must complete before they finalise an assignment."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.features.accounts.listing import get_people_by_id
from app.features.accounts.people import list_users_to_confirm
from app.features.autograders.tokens import is_rerun_confirmed
from app.features.grades.gradebook import get_selections, select_with_runs
from app.features.grades.review_candidates import get_review_candidates
from app.features.grades.stale_results import count_stale_device_results
from app.features.grades.unfinished import count_ungraded_submissions
from app.features.grades.versions import count_outdated_submissions
from app.features.submissions.findings import get_findings
from app.models.accounts import IS_ENROLLED, User
from app.models.assignments import Assignment
from app.models.grades import Extension
from app.models.grading import Run, RunState
from app.models.review import Acceptance
from app.models.submissions import IS_UNACCEPTED_COPY, Purpose, Submission
from app.operations.review.regrade import find_open_regrade


@dataclass(slots=True)
class Question:
    """A review item: a submission that staff must retry, accept or reject."""

    submission_id: int
    student: str
    kind: Literal["parked", "flagged", "failed_retiming", "held"]
    detail: str


class Step(BaseModel):
    name: str
    problem: str | None = Field(description="Null once the step is done.")


class Checklist(BaseModel):
    steps: list[Step]
    questions: list[Question]
    extensions_until: datetime | None = Field(
        description="When the last active extension ends. Finalise again after that time."
    )
    gradescope_rerun: bool | None = Field(description="Whether it is confirmed. Null without Gradescope.")
    students_to_confirm: int = Field(description="People whom an autograder has marked for staff.")

    @property
    def problems(self) -> list[str]:
        return [step.problem for step in self.steps if step.problem]


def list_review_items(db: Session, assignment: Assignment) -> list[Question]:
    """Return the submissions that need a staff decision. A flag needs one only if its submission counts."""
    counted_ids = {
        attempt.submission_id
        for selection in get_selections(db, assignment).values()
        for attempt in selection
        if attempt
    }
    candidates = get_review_candidates(db, assignment)
    accepted_run_ids = set(db.scalars(select(Acceptance.run_id)))
    candidate_ids = [
        submission_id
        for submission_id, candidate in candidates.items()
        if candidate.is_blocked or (submission_id in counted_ids and candidate.run_id not in accepted_run_ids)
    ]
    columns = (
        Submission.id,
        User.id,
        Run.id,
        Run.state,
        Run.fault,
        Submission.retiming_failure,
        Submission.held,
        IS_UNACCEPTED_COPY,
    )
    query = select_with_runs(*columns).where(Submission.id.in_(candidate_ids)).order_by(Submission.id)
    rows = db.execute(
        query.where(IS_ENROLLED, Submission.purpose == Purpose.GRADE, Submission.disqualified.is_(None))
    ).all()
    flagged_run_ids = {
        candidates[submission_id].run_id
        for submission_id in candidate_ids
        if candidates[submission_id].is_flagged
    }
    findings, persons = get_findings(db, ("checklist", assignment.id), flagged_run_ids), get_people_by_id(db)
    items = []
    for submission_id, user_id, run_id, state, error, retiming_failure, review_reason, is_copy in rows:
        create_item = partial(Question, submission_id, persons[user_id].label)
        if review_reason is not None:
            items.append(create_item("held", review_reason))
        elif state is RunState.PARKED:
            items.append(create_item("parked", error or ""))
        elif retiming_failure:
            items.append(create_item("failed_retiming", retiming_failure))
        elif is_copy or (
            submission_id in counted_ids and run_id in findings and run_id not in accepted_run_ids
        ):
            items.append(create_item("flagged", " ".join(flag.message for flag in findings[run_id].flags)))
    return sorted(items, key=lambda item: item.kind == "held")


def build_checklist(db: Session, assignment: Assignment, *, is_retiming: bool = False) -> Checklist:
    """Build the checklist.

    If `is_retiming`, failed re-timings do not block it, because each student's next best submission counts
    instead.
    """
    ungraded_count = count_ungraded_submissions(db, assignment)
    review_items = list_review_items(db, assignment)
    blocking_count = sum(not is_retiming or item.kind != "failed_retiming" for item in review_items)
    outdated_count = count_outdated_submissions(db, assignment)
    checks = [
        ("The deadline has passed", not assignment.frozen, "The deadline has not passed."),
        (
            "All on-time work is graded",
            ungraded_count,
            f"On-time submissions still being graded: {ungraded_count:,}.",
        ),
        (
            "Every result is from the current tests",
            outdated_count,
            f"The tests have changed. Submissions that need a regrade: {outdated_count:,}.",
        ),
        ("No regrade is open", find_open_regrade(db, assignment), "Apply or discard the open regrade."),
        (
            "The tiers are confirmed",
            not assignment.tiers_confirmed,
            "Confirm the tiers against the measured times.",
        ),
        (
            "Every submission that needs staff review has a decision",
            blocking_count,
            f"Submissions to review: {blocking_count:,}.",
        ),
    ]
    if stale_count := count_stale_device_results(db, assignment):
        problem = f"A device change was cancelled. Submissions that need a regrade: {stale_count:,}."
        checks.append(("Every result is from the ranking device", True, problem))
    if (is_confirmed := is_rerun_confirmed(db, assignment)) is not None:
        instruction = (
            "After the deadline, choose Regrade All Submissions in Gradescope, which delivers any that "
            "never arrived. Then confirm it here."
        )
        checks.insert(1, ("Gradescope has sent every submission again", not is_confirmed, instruction))
    last_extension_end = select(func.max(Extension.until)).where(
        Extension.assignment_id == assignment.id, Extension.until > get_current_time()
    )
    return Checklist(
        steps=[Step(name=name, problem=problem if is_unmet else None) for name, is_unmet, problem in checks],
        questions=review_items,
        extensions_until=db.scalar(last_extension_end),
        gradescope_rerun=is_confirmed,
        students_to_confirm=len(list_users_to_confirm(db)),
    )
