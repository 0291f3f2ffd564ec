"""Cached results must equal those computed from the rows, whichever process wrote them."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from app.core.database import create_database_engine, get_current_time
from app.db.query_cache import get_or_load_per_user, use_private_cache
from app.features.accounts.listing import search_people
from app.features.accounts.sessions import get_sessions_by_digest
from app.features.assignments.catalogue import get_assignment
from app.features.grades.gradebook import get_gradebook, get_live_grades
from app.features.leaderboard.board import build_leaderboard
from app.features.similarity.selection import get_entrants
from app.models.accounts import Credential, CredentialKind, Enrolment, Role, User
from app.models.assignments import Assignment, Counts
from app.models.grades import Adjustment, Extension
from app.models.grading import Run, RunReason, RunState
from app.models.review import Batch, BatchKind
from app.models.submissions import Purpose, Submission
from app.operations.reports.dashboard import build_dashboard
from app.operations.reports.sheet import build_sheet
from app.operations.review.checklist import build_checklist
from app.operations.review.finalising import finalise_grades
from app.operations.review.preview import build_preview
from app.operations.review.regrade import find_open_regrade
from reference.result import Verdict
from reference.spec import Tier
from tests.support.course import DEVICE, SPEC, make_correct_result

OTHER_DEVICE = "Device B"


@pytest.fixture
def other_engine(site):
    """An engine with its own query cache, which simulates another process."""
    engine = create_database_engine(site.engine.url)
    yield engine
    engine.dispose()


def build_views(db):
    assignment = get_assignment(db, SPEC)
    gradebook = get_gradebook(db, assignment)
    dashboard = build_dashboard(db, assignment)
    return {
        "grades": gradebook.grades,
        "live": get_live_grades(db, assignment),
        "board": build_leaderboard(db, assignment),
        "other board": build_leaderboard(db, assignment, OTHER_DEVICE),
        "sheet": build_sheet(db, assignment, gradebook),
        "dashboard": dashboard,
        "checklist": build_checklist(db, assignment),
        "preview": build_preview(db, assignment, find_open_regrade(db, assignment)),
        "people": search_people(db),
        "sessions": get_sessions_by_digest(db),
        "entrants": get_entrants(db, SPEC.slug),
    }


def get_verified_views(site):
    with site.open_session() as db, use_private_cache(site.open_session()) as uncached_db:
        cached_views = build_views(db)
        assert cached_views == build_views(uncached_db)
    return cached_views


def write_random_change(db, rng):
    def pick_random_id(model):
        return rng.choice(db.scalars(select(model.id).order_by(model.id)).all() or [0])

    def update_random_row(model, **options):
        name = rng.choice(list(options))
        db.execute(
            update(model).filter_by(id=pick_random_id(model)).values({name: rng.choice(options[name])})
        )

    def insert_row(model, **values):
        return db.execute(insert(model).values(values).returning(*model.__table__.primary_key)).one()[0]

    times = [get_current_time() + timedelta(hours=hours) for hours in (-9, -7, -5, -3, 1)]
    user_id, unique_text, time_ms = pick_random_id(User), str(rng.random()), rng.choice([1, 2, 3, 500, 9000])
    owner_ids = {"assignment_id": pick_random_id(Assignment), "user_id": user_id}
    completed_run_values = {
        "priority": 0,
        "state": RunState.DONE,
        "verdict": Verdict.CORRECT,
        "time_ms": time_ms,
    }
    match rng.randrange(12):
        case 0 | 1 | 2:
            submission_id = insert_row(Submission, **owner_ids, submitted_at=rng.choice(times), digest="")
            shared_run_id = pick_random_id(Run) if rng.random() < 0.3 else None
            run_id = shared_run_id or insert_row(
                Run,
                submission_id=submission_id,
                reason=RunReason.SUBMITTED,
                device=DEVICE,
                **completed_run_values,
            )
            db.execute(update(Submission).filter_by(id=submission_id).values(run_id=run_id))
        case 3 if submission_id := pick_random_id(Submission):
            insert_row(
                Run,
                submission_id=submission_id,
                reason=RunReason.OTHER_DEVICE,
                device=OTHER_DEVICE,
                **completed_run_values,
            )
        case 4:
            update_random_row(
                Run, time_ms=[time_ms], state=list(RunState), verdict=list(Verdict), flagged=[True]
            )
        case 5 | 6:
            update_random_row(
                Submission,
                user_id=[user_id],
                run_id=[pick_random_id(Run)],
                final_ms=[time_ms],
                purpose=[Purpose.GRADE, Purpose.CHECK],
                **{name: [None, "Why"] for name in ("disqualified", "held", "retiming_failure")},
            )
        case 7:
            update_random_row(
                User,
                alias=[unique_text],
                name=[unique_text],
                enrolment=[Enrolment.ACTIVE, Enrolment.DROPPED],
                role=list(Role),
            )
        case 8:
            db.execute(delete(Extension).filter_by(**owner_ids))
            if rng.random() < 0.7:
                insert_row(Extension, **owner_ids, until=rng.choice(times), reason="")
            insert_row(Adjustment, **owner_ids, points=rng.randint(-2, 2), reason="")
        case 9:
            tiers = [[Tier(under_ms=time_ms, points=7)]]
            update_random_row(
                Assignment,
                deadline=[None, *times],
                closes_at=[None, *times],
                counts=list(Counts),
                tiers=tiers,
            )
        case 10:
            db.execute(delete(Credential).filter_by(id=pick_random_id(Credential)))
            insert_row(Credential, user_id=user_id, kind=CredentialKind.SESSION, digest=unique_text, label="")
        case 11 if rng.random() < 0.2 and get_assignment(db, SPEC).frozen:
            finalise_grades(db, get_assignment(db, SPEC), db.get(User, user_id))


@pytest.fixture
def small_course(site):
    with site.open_session() as db, db.begin():
        db.add_all(User(alias=f"Alias {index}", role=Role.STUDENT) for index in range(6))
        assignment = get_assignment(db, SPEC)
        assignment.other_devices = [OTHER_DEVICE]
        db.add(Batch(id=1, assignment_id=assignment.id, kind=BatchKind.REGRADE, actor_id=1))


def test_the_cache_reflects_any_writes_of_another_process(site, other_engine, small_course):
    rng, boards = random.Random(1), set()
    for _ in range(100):
        with Session(other_engine) as db, db.begin():
            write_random_change(db, rng)
        boards.add(repr(get_verified_views(site)["board"]))
    assert len(boards) > 10


def test_the_cache_reflects_own_writes_and_discards_them_on_rollback(site, small_course):
    rng = random.Random(2)
    for _ in range(30):
        with site.open_session() as db:
            write_random_change(db, rng)
            assert build_views(db) == build_views(use_private_cache(db))
            rng.choice([db.commit, db.commit, db.rollback])()
        get_verified_views(site)


def test_no_commit_is_missed_among_simultaneous_writers(site, other_engine, small_course):
    def rename_user(user_id):
        for index in range(15):
            with other_engine.begin() as connection:
                connection.execute(update(User).filter_by(id=user_id).values(name=str(index)))
            with site.open_session() as db:
                assert next(user for user in search_people(db) if user.id == user_id).name == str(index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rename_user, range(1, 5)))
    get_verified_views(site)


def test_only_changed_users_are_reloaded(site, other_engine, small_course):
    requested_ids = []
    for user_id in (1, 2, 0):
        with other_engine.begin() as connection:
            connection.execute(update(User).filter_by(id=user_id).values(name="New"))
        with site.open_session() as db:
            get_or_load_per_user(db, "test", lambda user_ids: requested_ids.append(user_ids) or {})
    assert requested_ids == [None, [2]]


def test_a_transaction_sees_its_own_writes_and_nobody_else_does(course, site, student):
    course.submit_and_grade(student, make_correct_result(5))
    assert course.get_grade(student).time_ms == 5
    with site.open_session() as db:
        db.execute(update(Submission).values(final_ms=2))
        assert get_live_grades(db, get_assignment(db, SPEC))[student.user.id].time_ms == 2
        assert course.get_grade(student).time_ms == 5
        db.rollback()
    assert course.get_grade(student).time_ms == 5
