"""The ranking of on-time submissions on a device that earns no points."""

from collections import defaultdict

from sqlalchemy.orm import Session, aliased

from app.core.errors import NotFoundError
from app.db.query_cache import UserIds, build_user_id_filter, get_or_compute, get_or_load_per_user
from app.features.grades.gradebook import build_eligibility_filter, build_rules, select_with_runs
from app.features.grades.rules import (
    Attempt,
    Grade,
    SelectedAttempts,
    build_history,
    compute_grades,
    select_attempts,
)
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.grading import Run, RunReason, RunState
from app.models.submissions import IS_UNACCEPTED_COPY, Submission


def load_device_attempts(
    db: Session, assignment: Assignment, device: str, user_ids: UserIds
) -> dict[int, list[Attempt]]:
    device_run = aliased(Run)
    query = (
        select_with_runs(
            User.id, Submission.id, Submission.submitted_at, Run.submission_id, device_run.time_ms
        )
        .join(device_run, device_run.submission_id == Run.submission_id)
        .where(
            device_run.reason == RunReason.OTHER_DEVICE,
            device_run.device == device,
            device_run.state == RunState.DONE,
        )
        .where(
            build_eligibility_filter(assignment), ~IS_UNACCEPTED_COPY, build_user_id_filter(User.id, user_ids)
        )
    )
    latest_rows = {row[1]: row for row in db.execute(query.order_by(device_run.id))}
    attempts = defaultdict(list)
    for user_id, submission_id, submitted_at, work_id, time_ms in latest_rows.values():
        if time_ms is not None:
            attempts[user_id].append(Attempt(time_ms, submitted_at, work_id, submission_id, time_ms))
    return attempts


def compute_device_grades(db: Session, assignment: Assignment, device: str) -> dict[int, Grade]:
    if device not in assignment.other_devices:
        device_names = ", ".join(filter(None, (assignment.device, *assignment.other_devices))) or "none"
        raise NotFoundError(
            f"{assignment.slug} has no leaderboard for that device. Its devices: {device_names}."
        )
    rules = build_rules(assignment)

    def load_choices(user_ids: UserIds) -> dict[int, SelectedAttempts]:
        attempts = load_device_attempts(db, assignment, device, user_ids)
        return {
            user_id: select_attempts(build_history(user_attempts), rules, None)
            for user_id, user_attempts in attempts.items()
        }

    choices = get_or_load_per_user(db, ("choices", assignment.id, device), load_choices, rules)
    return get_or_compute(db, ("grades", assignment.id, device), compute_grades, choices, (), (), {})
