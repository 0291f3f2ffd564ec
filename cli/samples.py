"""Sample data for `kernelrank demo`: students, and submissions that the judge grades as usual."""

import secrets
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.features.accounts.aliases import choose_alias
from app.features.accounts.passwords import set_password
from app.features.accounts.people import BOOTSTRAP_EMAIL, add_person
from app.features.assignments.catalogue import get_assignment
from app.features.submissions.storing import store_submission
from app.models.accounts import Role, User
from app.models.course import get_current_term
from app.models.submissions import Submission
from reference.directories import read_solutions
from reference.mistakes import build_broken_solutions
from reference.sources import Sources
from reference.spec import Spec

SUBMISSION_INTERVAL = timedelta(hours=5)
TIME_UNTIL_DEADLINE = timedelta(days=7)


class DemoLogin(NamedTuple):
    description: str
    email: str
    password: str


def build_submission_histories(spec: Spec) -> list[list[Sources]]:
    """Return each student's submissions: every mistake and solution for the first, one for each other."""
    solutions = read_solutions(spec)
    all_sources = [*build_broken_solutions(spec, solutions), *solutions.values()]
    return [all_sources, *([sources] for sources in reversed(all_sources[-len(solutions) - 2 :]))]


def create_login(db: Session, user: User, description: str) -> DemoLogin:
    password = secrets.token_hex(8)
    set_password(db, user, password)
    return DemoLogin(description, user.email or "", password)


def add_samples(db: Session, spec: Spec) -> list[DemoLogin]:
    """Add the sample students and submissions. Return the logins of staff and of the first student."""
    get_current_term(db).name = "Demo"
    assignment = get_assignment(db, spec)
    assignment.deadline = (get_current_time() + TIME_UNTIL_DEADLINE).replace(
        hour=23, minute=59, second=59, microsecond=0
    )
    students, uploads = [], []
    for student_number, history in enumerate(build_submission_histories(spec), 1):
        students.append(student := add_person(db, f"demo{student_number}@example.edu", Role.STUDENT))
        choose_alias(db, student, f"Sample student {student_number}")
        uploads += [
            (attempt_index, -student_number, student, sources)
            for attempt_index, sources in enumerate(history)
        ]
    uploads.sort(key=lambda upload: upload[:2])
    for index, (*_, student, sources) in enumerate(uploads):
        submitted_at = get_current_time() - (len(uploads) - index) * SUBMISSION_INTERVAL
        # The samples are copies of the staff solutions, and must still appear on the leaderboard.
        sample = Submission(
            assignment=assignment, user_id=student.id, submitted_at=submitted_at, is_copy_accepted=True
        )
        store_submission(db, sample, sources)
    staff = add_person(db, BOOTSTRAP_EMAIL, Role.STAFF)
    return [create_login(db, staff, "staff"), create_login(db, students[0], "a student")]
