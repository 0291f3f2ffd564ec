import stat
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from alembic import command
from sqlalchemy import delete, event, insert, inspect, select, text
from sqlalchemy.exc import IntegrityError

from app.core.database import get_current_time
from app.models.accounts import Credential, CredentialKind, Role, User
from app.models.assignments import Assignment
from app.models.changes import Change
from app.models.course import Term
from app.models.grading import Run, RunReason, Worker
from app.models.review import Batch
from app.models.submissions import Submission
from migrations.apply import create_alembic_config, migrate
from reference.errors import SetupError
from tests.support.servers import create_engine_from_url


def count_tables_after_migrating(url, data_directory):
    data_directory.mkdir(exist_ok=True)
    engine = create_engine_from_url(url, data_directory)
    migrate(engine, data_directory)
    return len(inspect(engine).get_table_names())


@pytest.fixture
def engine(empty, tmp_path):
    migrate(empty, tmp_path)
    return empty


def test_migrations_build_exactly_the_models(engine):
    with engine.connect() as connection:
        command.check(create_alembic_config(connection))  # raises on any difference
        assert "submissions" in inspect(connection).get_table_names()


def test_migrating_again_keeps_the_data(engine, tmp_path):
    with engine.begin() as connection:
        connection.execute(text("INSERT INTO attempts VALUES (1, 'kept', '2030-01-01')"))
    migrate(engine, tmp_path)
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT key FROM attempts")) == "kept"


def test_an_earlier_database_is_brought_up_to_date(empty, tmp_path):
    with empty.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0002")
        columns = "slot, device, name, seen_at"
        connection.execute(text(f"INSERT INTO workers ({columns}) VALUES ('a', 'GPU', 'one', '2030-01-01')"))
    migrate(empty, tmp_path)
    with empty.connect() as connection:
        assert connection.execute(select(Worker.slot, Worker.versions)).one() == ("a", {})


def test_only_sessions_stamp_their_owner_after_an_upgrade(empty, tmp_path):
    def stamp_after(statement):
        with empty.begin() as connection:
            connection.execute(statement)
        with empty.connect() as connection:
            return connection.scalar(select(Change.stamp))

    with empty.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0003")
    stamp_after(insert(User).values(id=1, alias="Wren", role=Role.STUDENT))
    own = insert(Credential).values(user_id=1, label="")
    before = stamp_after(own.values(kind=CredentialKind.SESSION, digest="kept"))
    migrate(empty, tmp_path)
    assert stamp_after(own.values(kind=CredentialKind.LINK, digest="new")) == before
    assert stamp_after(delete(Credential).filter_by(digest="kept")) > before


def test_an_open_regrade_of_a_resubmission_moves_to_its_original(empty, tmp_path):
    sent = {"assignment_id": 1, "user_id": 1, "submitted_at": get_current_time(), "digest": "", "run_id": 1}
    run = {"priority": 0, "reason": RunReason.REGRADE}
    with empty.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0003")
        for model, values in [
            (User, {"id": 1, "alias": "Wren", "role": Role.STUDENT}),
            (Term, {"id": 1, "name": "Autumn", "input_secret": b""}),
            (Assignment, {"id": 1, "term_id": 1, "slug": "a", "device": "", "tiers": [], "bonus": []}),
            *((Submission, sent | {"id": number}) for number in (1, 2)),
            (Batch, {"id": 1, "assignment_id": 1, "kind": "regrade", "actor_id": 1, "state": "discarded"}),
            (Batch, {"id": 2, "assignment_id": 1, "kind": "regrade", "actor_id": 1}),
            (Run, run | {"id": 1, "submission_id": 1}),
            *((Run, run | {"id": 1 + batch, "submission_id": 2, "batch_id": batch}) for batch in (1, 2)),
        ]:
            connection.execute(insert(model).values(values))
    migrate(empty, tmp_path)
    with empty.connect() as connection:
        assert connection.scalars(select(Run.submission_id).order_by(Run.id)).all() == [1, 2, 1]


def test_foreign_keys_hold_after_migrating(engine):
    with pytest.raises(IntegrityError), engine.begin() as connection:
        connection.execute(text("INSERT INTO source_files VALUES (7, 'orphan', '')"))


def test_processes_starting_together_all_get_the_schema(backend, empty, tmp_path):
    """On PostgreSQL they share no folder, as on different machines."""
    url = empty.url.render_as_string(hide_password=False)
    folders = [tmp_path if backend == "sqlite" else tmp_path / name for name in "abc"]
    with ProcessPoolExecutor(3, mp_context=get_context("fork")) as pool:
        counts = set(pool.map(count_tables_after_migrating, [url] * 3, folders))
    assert counts == {len(inspect(empty).get_table_names())}


def test_an_interrupted_migration_leaves_nothing_behind(empty, tmp_path):
    engine = empty

    @event.listens_for(engine, "before_cursor_execute")
    def interrupt(connection, cursor, statement, *rest):
        if "CREATE TABLE runs" in statement:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        migrate(engine, tmp_path)
    assert inspect(engine).get_table_names() == []


def test_a_database_from_a_newer_version_is_refused(engine, tmp_path):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(SetupError, match="newer kernelrank"):
        migrate(engine, tmp_path)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "kernelrank.sqlite3"
    path.write_text("notes " * 100)
    with pytest.raises(SetupError, match=r"kernelrank\.sqlite3: file is not a database"):
        migrate(create_engine_from_url(None, tmp_path), tmp_path)
    assert path.read_text() == "notes " * 100


def test_the_database_is_private_to_its_owner(tmp_path):
    migrate(create_engine_from_url(None, tmp_path), tmp_path)
    assert stat.S_IMODE((tmp_path / "kernelrank.sqlite3").stat().st_mode) == 0o600


def test_a_wrong_password_is_reported_but_not_repeated(postgres, tmp_path):
    url = postgres.get_database_url("postgres").replace(postgres.password, "hunter2")
    with pytest.raises(SetupError, match="password authentication failed") as refusal:
        migrate(create_engine_from_url(url, tmp_path), tmp_path)
    assert "hunter2" not in str(refusal.value)
