"""The dashboard, which summarises the class's results on one assignment."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import median
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from app.core.histogram import Bar, build_distribution, build_histogram
from app.db.query_cache import UserIds, get_or_load_per_user
from app.features.accounts.listing import get_people_by_id, is_enrolled
from app.features.accounts.schemas import Person
from app.features.grades.gradebook import build_author_filter, get_gradebook, select_with_runs
from app.features.grades.review_candidates import get_review_candidates
from app.features.grades.rules import Grade
from app.features.submissions.findings import Findings, get_findings
from app.models.accounts import IS_ENROLLED
from app.models.assignments import Assignment
from app.models.grading import Run
from app.models.review import Acceptance
from app.models.submissions import Purpose, Submission
from app.operations.reports.sheet import Standing, get_finalisation_status
from app.operations.reports.workload import Workload, build_workload
from reference.result import Flag, FlagKind, Verdict

MAX_FAILED_TESTS = 10


class SubmissionSummary(NamedTuple):
    """A summary of one student's submissions."""

    submission_count: int = 0
    correct_count: int = 0
    flagged_count: int = 0
    latest_submission_id: int | None = None
    failed_run_id: int | None = None


@dataclass(slots=True)
class Stuck:
    """A student without a correct submission."""

    user_id: int
    label: str
    email: str | None
    submissions: int
    latest_submission_id: int | None


class FailedTest(BaseModel):
    name: str
    students: int


class Flagged(BaseModel):
    user_id: int
    label: str
    submission_id: int
    flags: list[Flag]
    host_assisted: bool
    accepted: bool


class Dashboard(Standing):
    queue: Workload
    students: int
    submissions: int
    median_time_ms: float | None
    median_total: float | None
    totals: list[Bar]
    times_ms: list[Bar]
    without_correct: list[Stuck]
    failed_tests: list[FailedTest]
    """Counted over each student's latest failed submission."""
    flagged: list[Flagged]
    """The flagged submissions that count towards a grade."""
    flagged_submissions: int
    """The number of flagged submissions that are not disqualified, whether or not they count."""


def build_dashboard(db: Session, assignment: Assignment) -> Dashboard:
    gradebook = get_gradebook(db, assignment)
    students = {user_id: user for user_id, user in get_people_by_id(db).items() if is_enrolled(user)}
    grades = [grade for user_id, grade in gradebook.grades.items() if user_id in students]
    submitter_summaries = get_or_load_per_user(
        db, ("progress", assignment.id), partial(_load_submission_summaries, db, assignment)
    )
    summaries = dict.fromkeys(students, SubmissionSummary()) | submitter_summaries
    failed_run_ids = {summary.failed_run_id for summary in summaries.values() if summary.failed_run_id}
    flagged_runs = _list_flagged_runs(db, assignment, grades)
    findings = get_findings(
        db, ("dashboard", assignment.id), failed_run_ids | {run_id for _, _, run_id, _ in flagged_runs}
    )
    times_ms = [grade.time_ms for grade in grades if grade.time_ms is not None]
    totals = [grade.total for grade in grades]
    flagged = [
        Flagged(
            user_id=user_id,
            label=students[user_id].label,
            submission_id=submission_id,
            flags=list(findings[run_id].flags),
            host_assisted=any(flag.kind is FlagKind.HOST_ASSISTED for flag in findings[run_id].flags),
            accepted=accepted,
        )
        for user_id, submission_id, run_id, accepted in flagged_runs
    ]
    return Dashboard(
        **dict(get_finalisation_status(gradebook)),
        queue=build_workload(db, assignment),
        students=len(students),
        submissions=sum(summary.submission_count for summary in summaries.values()),
        median_time_ms=median(times_ms) if times_ms else None,
        median_total=median(totals) if totals else None,
        totals=build_distribution(totals),
        times_ms=build_histogram(times_ms),
        without_correct=_list_students_without_correct(students.values(), summaries),
        failed_tests=_list_most_failed_tests(findings[run_id] for run_id in failed_run_ids),
        flagged=sorted(flagged, key=lambda entry: (entry.accepted, entry.label.casefold())),
        flagged_submissions=sum(summary.flagged_count for summary in summaries.values()),
    )


def _load_submission_summaries(
    db: Session, assignment: Assignment, user_ids: UserIds
) -> dict[int, SubmissionSummary]:
    is_not_disqualified = Submission.disqualified.is_(None)
    query = select_with_runs(
        Submission.user_id,
        func.count(),
        func.count(
            case(
                (
                    (Run.verdict == Verdict.CORRECT)
                    & is_not_disqualified
                    & Submission.retiming_failure.is_(None),
                    1,
                )
            )
        ),
        func.count(case((Run.flagged & is_not_disqualified, 1))),
        func.max(Submission.id),
        func.max(case((Run.verdict != Verdict.CORRECT, Run.id))),
    ).where(Submission.assignment_id == assignment.id, Submission.purpose == Purpose.GRADE, IS_ENROLLED)
    query = query.where(build_author_filter(user_ids))
    return {
        row[0]: SubmissionSummary._make(row[1:]) for row in db.execute(query.group_by(Submission.user_id))
    }


def _list_flagged_runs(
    db: Session, assignment: Assignment, grades: Iterable[Grade]
) -> list[tuple[int, int, int, bool]]:
    """Return (user id, submission id, run id, is accepted) for each flagged submission that counts."""
    run_ids = {
        submission_id: candidate.run_id
        for submission_id, candidate in get_review_candidates(db, assignment).items()
        if candidate.is_flagged
    }
    accepted_run_ids = set(db.scalars(select(Acceptance.run_id)))
    author_ids = {
        submission_id: grade.user_id
        for grade in grades
        for submission_id in grade.submission_ids
        if submission_id in run_ids
    }
    return [
        (user_id, submission_id, run_ids[submission_id], run_ids[submission_id] in accepted_run_ids)
        for submission_id, user_id in sorted(author_ids.items())
    ]


def _list_students_without_correct(
    students: Iterable[Person], summaries: dict[int, SubmissionSummary]
) -> list[Stuck]:
    """Return the students without a correct submission, those with the most submissions first."""
    entries = [
        Stuck(
            user_id=user.id,
            label=user.label,
            email=user.email,
            submissions=summaries[user.id].submission_count,
            latest_submission_id=summaries[user.id].latest_submission_id,
        )
        for user in students
        if not summaries[user.id].correct_count
    ]
    return sorted(entries, key=lambda entry: (-entry.submissions, entry.label.casefold(), entry.user_id))


def _list_most_failed_tests(findings: Iterable[Findings]) -> list[FailedTest]:
    counts = Counter(chain.from_iterable(run_findings.failed_test_names for run_findings in findings))
    test_names = sorted(counts, key=lambda name: (-counts[name], len(name), name))[:MAX_FAILED_TESTS]
    return [FailedTest(name=name, students=counts[name]) for name in test_names]
