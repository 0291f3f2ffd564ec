"""Seeds a database with synthetic students and results."""

import random
from datetime import timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import insert, select, text
from sqlalchemy.orm import Session

from app.core.broker import create_celery
from app.core.context import AppContext
from app.core.database import build_database_url, create_database_engine, get_current_time
from app.core.secrets import generate_secret
from app.core.settings import Settings
from app.features.accounts.credentials import create_credential
from app.features.assignments.catalogue import get_assignment
from app.features.assignments.devices import open_assignment
from app.models.accounts import CredentialKind, Role, User
from app.models.grading import Run, RunReason, RunState
from app.models.submissions import SourceFile, Submission
from app.operations.terms.archiving import ensure_term
from reference.result import Flag, FlagKind, Outcome, Result, Verdict
from reference.spec import load_spec

SPEC = load_spec("conv2d")
DEVICE = "Device A"
METRICS_TOKEN = generate_secret()
BLOCK_SIZE = 2000
"""The number of generated submissions. The database copies them with other authors and run times."""


def create_context(url: str | None, directory: Path) -> AppContext:
    settings = Settings(database_url=url, url=None, metrics_token=METRICS_TOKEN)
    engine = create_database_engine(build_database_url(settings, directory))
    return AppContext(settings, engine, create_celery("memory://localhost"), {SPEC.slug: SPEC})


def format_email(user_id: int) -> str:
    return f"student{user_id}@example.edu"


def generate_results(rng: random.Random) -> list[Result]:
    """Return 100 results. Half are wrong answers, and 10% of the correct ones are flagged."""
    results = []
    for index in range(100):
        failed = set(rng.choices(range(62), range(62), k=5)) if index % 2 else set()
        tests = [Outcome(name=f"test {n}", passed=n not in failed, shape="3x3x512x512") for n in range(62)]
        flags = [] if index % 20 else [Flag(kind=FlagKind.HOST_ASSISTED, message="The host did some work.")]
        verdict = Verdict.WRONG_ANSWER if failed else Verdict.CORRECT
        results.append(Result(verdict=verdict, message="", tests=tests, flags=flags, device=DEVICE))
    return results


def insert_block(db: Session, student_count: int, size: int, seed: int) -> None:
    rng, assignment_id = random.Random(seed), get_assignment(db, SPEC).id
    samples = [(result, result.model_dump(mode="json")) for result in generate_results(rng)]
    submissions, runs, files = [], [], []
    for submission_id in range(1, size + 1):
        result, result_json = rng.choice(samples)
        time_ms = rng.lognormvariate(6, 1) if result.verdict is Verdict.CORRECT else None
        author = {"assignment_id": assignment_id, "user_id": rng.randint(1, student_count)}
        timestamp = get_current_time() - timedelta(days=1, seconds=size - submission_id)
        submissions.append(
            author
            | {
                "id": submission_id,
                "run_id": submission_id,
                "submitted_at": timestamp,
                "received_at": timestamp,
                "digest": "",
            }
        )
        runs.append(
            {
                "id": submission_id,
                "submission_id": submission_id,
                "reason": RunReason.SUBMITTED,
                "priority": 0,
            }
            | {"state": RunState.DONE, "device": DEVICE, "verdict": result.verdict, "time_ms": time_ms}
            | {"flagged": bool(result.flags), "result": result_json}
        )
        source = rng.randbytes(250).hex().encode()
        files += [{"submission_id": submission_id, "name": n, "content": source} for n in SPEC.files.names]
    for model, rows in ((Submission, submissions), (Run, runs), (SourceFile, files)):
        db.execute(insert(model).execution_options(render_nulls=True), rows)


def copy_block(db: Session, student_count: int, offset: int, size: int) -> None:
    model: Any
    for model, key in ((Submission, "id"), (Run, "id"), (SourceFile, "submission_id")):
        columns = model.__table__.c
        expressions = dict(columns.items()) | {
            name: columns[name] + offset for name in ("id", "run_id", "submission_id") if name in columns
        }
        if model is Submission:
            expressions["user_id"] = (columns.user_id + 71 * offset // BLOCK_SIZE) % student_count + 1
        if model is Run:
            expressions["time_ms"] = columns.time_ms * (1 + offset / 1e6)
        db.execute(
            insert(model).from_select(
                list(expressions), select(*expressions.values()).where(columns[key] <= size)
            )
        )


def seed_database(context: AppContext, student_count: int, submission_count: int, seed: int = 0) -> None:
    """Insert `student_count` students, with IDs from 1, and `submission_count` graded submissions."""
    is_postgresql = context.engine.dialect.name == "postgresql"
    with context.open_session() as db, db.begin():
        if is_postgresql:
            db.execute(text("SET LOCAL session_replication_role = replica"))  # no triggers, to fill quickly
        ensure_term(db, b"secret")
        open_assignment(db, SPEC, DEVICE)
        get_assignment(db, SPEC).deadline = get_current_time() + timedelta(minutes=50)
        users = [
            {
                "name": f"Student {n}",
                "email": format_email(n),
                "alias": f"Alias {n}",
                "role": Role.STUDENT,
            }
            for n in range(1, student_count + 1)
        ]
        db.execute(insert(User), users)
        insert_block(db, student_count, min(BLOCK_SIZE, submission_count), seed)
        for offset in range(BLOCK_SIZE, submission_count, BLOCK_SIZE):
            copy_block(db, student_count, offset, min(BLOCK_SIZE, submission_count - offset))
        if is_postgresql:
            for table in ("submissions", "runs"):
                db.execute(text(f"SELECT setval('{table}_id_seq', {submission_count})"))
            db.execute(text("ANALYZE"))  # as autovacuum would have by now
    run_maintenance(context, "CHECKPOINT")  # to recycle WAL files, as a long-running server does


def run_maintenance(context: AppContext, statement: str) -> None:
    """Run `statement`, which PostgreSQL otherwise runs periodically. Do nothing on SQLite."""
    if context.engine.dialect.name == "postgresql":
        with context.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text(statement))


def create_secrets(db: Session, user: User) -> dict[CredentialKind, str]:
    return {kind: create_credential(db, user, kind) for kind in CredentialKind}
