"""Startup and shutdown for the commands: settings, logging, database, `AppContext`, devices and workers."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cli.options import DEFAULT_HOST, DEFAULT_PORT
from reference.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.orm import Session

    from app.core.context import AppContext
    from app.core.settings import Settings
    from worker.judge.backend import Device

BASE_URL_FILE = "address"
"""A file in the data directory with the site's latest base URL, for the links that other commands print."""
STOP_TIMEOUT_S = 3
STOPPED_MESSAGE = "Stopped. Any waiting submissions are in the database."


def initialize_process() -> tuple["Settings", Path]:
    """Handle SIGTERM like SIGINT, and start logging. Return the settings and the data directory."""
    from app.core.logs import configure_logging
    from app.core.settings import load_settings
    from reference.installation import get_data_directory

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = load_settings()
    configure_logging(settings)
    return settings, get_data_directory()


def open_database(settings: "Settings", data_directory: Path) -> "Engine":
    from app.core.database import build_database_url, create_database_engine
    from migrations.apply import migrate

    try:
        engine = create_database_engine(build_database_url(settings, data_directory))
        migrate(engine, data_directory)
    except OSError as error:
        raise SetupError(
            f"Cannot use the data directory: {error}. Set KERNELRANK_DATA to another."
        ) from error
    return engine


@contextmanager
def explain_database_errors() -> Iterator[None]:
    """Report a lock timeout or an outage without a traceback."""
    from app.core.database import TRANSIENT_DATABASE_ERRORS

    try:
        yield
    except TRANSIENT_DATABASE_ERRORS as error:
        raise SetupError(f"The database is busy or unreachable: {getattr(error, 'orig', error)}") from error


def finish_job(engine: "Engine") -> None:
    """Run any unfinished staff job to completion, so that the command follows it even if the site is down."""
    from sqlalchemy.orm import Session

    import app.models  # noqa: F401
    from app.models.jobs import find_running_job

    with Session(engine) as db:
        if find_running_job(db) is None:
            return
    from app.operations.jobs.steps import advance_job, format_job_error

    try:
        while advance_job(engine):
            pass
    except Exception as error:
        typer.echo(
            f"A change that staff started has failed, and the site will retry it: {format_job_error(error)}",
            err=True,
        )


@contextmanager
def open_transaction() -> Iterator["Session"]:
    """Yield a session on the service's database, in one transaction that commits when the block ends."""
    from sqlalchemy.orm import Session

    from app.core.errors import RequestError
    from app.core.settings import load_settings
    from reference.installation import get_data_directory

    try:
        finish_job(engine := open_database(load_settings(), get_data_directory()))
        with explain_database_errors(), Session(engine, expire_on_commit=False) as db, db.begin():
            yield db
    except RequestError as error:
        raise SetupError(str(error)) from error


def get_database_name(db: "Session") -> str:
    """Return the name to print. Without the service's settings, a command silently uses a new database."""
    from migrations.apply import describe_database

    return describe_database(db.get_bind().engine)


def get_base_url() -> str:
    from app.core.settings import load_settings
    from reference.installation import get_data_directory

    saved_url_path = get_data_directory() / BASE_URL_FILE
    base_url = (
        saved_url_path.read_text() if saved_url_path.exists() else f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
    )
    return load_settings().public_url or base_url


@explain_database_errors()
def create_app_context(
    settings: "Settings", data_directory: Path, *, as_worker: bool = False
) -> "AppContext":
    """Migrate the database, load the specs, and create the current term and its assignments if missing."""
    from sqlalchemy.exc import IntegrityError
    from sqlalchemy.orm import Session

    from app.core.broker import create_celery
    from app.core.context import AppContext
    from app.features.assignments.catalogue import load_specs
    from app.features.assignments.library import unpack_added_assignments

    celery, engine = create_celery(settings.broker_url), open_database(settings, data_directory)
    with Session(engine) as db:
        context = AppContext(
            settings,
            engine,
            celery,
            load_specs(settings.assignments, unpack_added_assignments(db, data_directory)),
        )
    try:
        initialize_course(context, data_directory, as_worker)
    except IntegrityError:  # another process created the first term concurrently
        initialize_course(context, data_directory, as_worker)
    return context


def initialize_course(context: "AppContext", data_directory: Path, as_worker: bool) -> None:
    """Create the term and assignments if missing. Unless `as_worker`, publish each assignment's version."""
    from app.db.course_lock import acquire_course_lock
    from app.features.assignments.catalogue import get_or_create_assignment
    from app.features.grades.versions import publish_version
    from app.features.submissions.solutions import queue_solutions
    from app.operations.terms.archiving import ensure_term
    from reference.installation import load_input_secret

    with context.open_session() as db, db.begin():
        ensure_term(db, load_input_secret(data_directory))
        acquire_course_lock(db)
        for spec in context.specs.values():
            assignment = get_or_create_assignment(db, spec)
            if not as_worker:
                publish_version(assignment, spec)
                queue_solutions(db, spec)


def warn_if_broker_unreachable(context: "AppContext") -> None:
    """Print a warning, and do not fail: without the broker, workers only start runs later."""
    from app.core.broker import get_broker_error

    if broker_error := get_broker_error(context.celery):
        typer.echo(f"Cannot reach the broker that KERNELRANK_BROKER_URL names: {broker_error}", err=True)
        typer.echo("Continuing: workers also poll the database for submissions.", err=True)


@explain_database_errors()
def prepare_devices(
    context: "AppContext", data_directory: Path, *, switch_device: bool, require_local_device: bool
) -> list["Device"]:
    """Prepare the judge and set each assignment's ranking device. Return the devices to grade on.

    With `require_local_device`, each assignment must be ranked on one of these devices.
    """
    from app.core.errors import RequestError
    from app.db.course_lock import acquire_course_lock
    from app.features.assignments.catalogue import get_assignment
    from app.features.assignments.devices import offer_device, open_assignment
    from app.models.course import get_current_term
    from app.models.jobs import Job
    from worker.backends.selection import select_backend
    from worker.judge.grading import prepare_assignment
    from worker.tasks.celery_worker import select_grading_devices

    with context.open_session() as db:
        secret = get_current_term(db).input_secret
    for slug, spec in context.specs.items():
        typer.echo(f"Preparing {slug}. The first start generates its test inputs, and takes longer.")
        prepare_assignment(spec, data_directory, context.settings.device, secret, backend=select_backend())
    devices = select_grading_devices(context, data_directory)
    best_device, device_names = devices[0], {device.name for device in devices}
    for slug, spec in context.specs.items():
        finish_job(context.engine)
        try:
            with context.open_session() as db, db.begin():
                acquire_course_lock(db)
                job = offer_device(db, spec, best_device.name, is_gpu=best_device.kind == "gpu")
                assignment = get_assignment(db, spec)
                if switch_device or (require_local_device and assignment.device not in device_names):
                    job = open_assignment(db, spec, best_device.name, switch_device=switch_device) or job
        except RequestError as error:
            raise SetupError(f"Cannot rank {slug} on {best_device.name} yet. {error}") from error
        typer.echo(f"{slug} is graded on {assignment.device}.")
        for unused_device in sorted(device_names - {assignment.device, *assignment.other_devices}):
            typer.echo(f"{unused_device} does not grade {slug} until staff add its leaderboard in Settings.")
        if job and job.id:
            finish_job(context.engine)
            with context.open_session() as db:
                job = db.get_one(Job, job.id)
        if job and job.changed:
            typer.echo(f"Submissions queued to be graded again there: {job.changed:,}.")
    return devices


@contextmanager
def run_workers(
    context: "AppContext", data_directory: Path, devices: list["Device"], on_failure: Callable[[], None]
) -> Iterator[None]:
    """Run the workers until the block ends or SIGINT or SIGTERM arrives. Then requeue their active runs."""
    from app.core.database import TRANSIENT_DATABASE_ERRORS
    from worker.tasks.celery_worker import WorkerPool

    workers = WorkerPool(context, data_directory, devices)
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has stopped
        workers.start(on_failure)
        yield
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal terminates immediately
    try:
        is_idle = workers.stop(STOP_TIMEOUT_S)
    except TRANSIENT_DATABASE_ERRORS:
        is_idle = False
        typer.echo(
            "The database is unreachable, so active runs are requeued when their leases expire.", err=True
        )
    if workers.failed:
        raise SetupError(
            "The worker failed, as logged above. Waiting submissions are kept for the next start."
        )
    typer.echo(STOPPED_MESSAGE)
    if not is_idle:
        os._exit(0)  # a normal exit would join the judge's threads; its subprocesses exit with this process


def print_startup_message(
    context: "AppContext", data_directory: Path, base_url: str, *, with_link: bool = True
) -> None:
    from app.features.accounts.bootstrap import create_bootstrap_link

    (data_directory / BASE_URL_FILE).write_text(base_url)
    with context.open_session() as db, db.begin():
        link = create_bootstrap_link(db, base_url) if with_link else None
    if link:
        typer.echo(f"Staff sign-in link (works once): {link}")
    typer.echo(f"kernelrank is at {base_url} (Ctrl-C stops it)")
