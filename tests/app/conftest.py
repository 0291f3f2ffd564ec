import shutil
import threading

import pytest

from app.core.broker import create_celery
from app.core.context import AppContext
from app.core.database import build_database_url, create_database_engine
from app.core.settings import Settings
from app.features.assignments.devices import open_assignment
from app.models.accounts import Role
from app.operations.terms.archiving import ensure_term
from app.server import WebServer, create_listener, get_base_url
from migrations.apply import migrate
from tests.support.course import DEVICE, SPEC, Course
from tests.support.servers import create_engine_from_url


class SharedStatements(dict):
    """SQLAlchemy's cache of compiled SQL, for all tests' engines. A key starts with the engine's dialect."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


STATEMENTS = SharedStatements()


def create_migrated_engine(url, data_directory):
    engine = create_engine_from_url(url, data_directory)
    migrate(engine, data_directory)
    return engine


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return create_migrated_engine(None, tmp_path_factory.mktemp("template")).url.database


@pytest.fixture(scope="session")
def postgresql_template(postgres, tmp_path_factory):
    url = postgres.create_database()
    create_migrated_engine(url, tmp_path_factory.mktemp("template"))
    return url


@pytest.fixture
def database(backend, request, tmp_path):
    """The setting that names a migrated, empty database: once on SQLite and once on PostgreSQL."""
    template = request.getfixturevalue(f"{backend}_template")
    if backend == "sqlite":
        shutil.copy(template, tmp_path / "kernelrank.sqlite3")
        yield None
    else:
        postgres = request.getfixturevalue("postgres")
        url = postgres.create_database(template_url=template)
        yield url
        postgres.drop_database(url)


@pytest.fixture
def site(database, tmp_path):
    settings = Settings(database_url=database, url=None, retry_delay_s=0)
    site = AppContext(
        settings,
        create_database_engine(build_database_url(settings, tmp_path)),
        create_celery("memory://localhost"),
        {SPEC.slug: SPEC},
    )
    site.engine.update_execution_options(compiled_cache=STATEMENTS)
    with site.open_session() as db, db.begin():
        ensure_term(db, b"secret")
        open_assignment(db, SPEC, DEVICE)
    yield site
    site.stopping.set()
    site.celery.control.purge()
    site.engine.dispose()


@pytest.fixture
def course(site):
    return Course(site)


@pytest.fixture
def student(course):
    return course.add_user()


@pytest.fixture
def staff(course):
    return course.add_user(Role.STAFF)


@pytest.fixture
def address(site):
    server = WebServer(site)
    with create_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield get_base_url(listener)
        server.should_exit = True
        thread.join()
