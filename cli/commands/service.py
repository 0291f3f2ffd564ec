"""The commands that run the service. Imports are lazy, for startup time."""

import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cli import bootstrap
from cli.commands import users
from cli.options import DEFAULT_HOST, DEFAULT_PORT, DEVICE_HELP, Host, Port
from reference.errors import SetupError

if TYPE_CHECKING:
    from pathlib import Path

    from app.core.settings import Settings

commands = typer.Typer()
commands.add_typer(users.commands, name="user")

SwitchDevice = Annotated[
    bool, typer.Option("--switch-device", help="Rank on this device, and grade all submissions again.")
]


@commands.command("serve")
def run_site_and_worker(
    host: Host = DEFAULT_HOST, port: Port = DEFAULT_PORT, switch_device: SwitchDevice = False
) -> None:
    """Run the site and a worker until interrupted."""
    from app.server import WebServer, create_listener, get_base_url

    settings, data_directory = bootstrap.initialize_process()
    listener = create_listener(host, port)
    context = bootstrap.create_app_context(settings, data_directory)
    bootstrap.warn_if_broker_unreachable(context)
    devices = bootstrap.prepare_devices(
        context, data_directory, switch_device=switch_device, require_local_device=True
    )
    server = WebServer(context)
    with bootstrap.run_workers(context, data_directory, devices, on_failure=server.abort):
        bootstrap.print_startup_message(
            context, data_directory, settings.public_url or get_base_url(listener)
        )
        with server.warmer.run_in_background():
            server.run([listener])


@commands.command("web")
def run_site(host: Host = DEFAULT_HOST, port: Port = DEFAULT_PORT) -> None:
    """Run the site alone. It needs no device or compiler; `kernelrank worker` grades."""
    from app.server import WebServer, create_listener, get_base_url

    settings, data_directory = bootstrap.initialize_process()
    listener = create_listener(host, port)
    context = bootstrap.create_app_context(settings, data_directory)
    bootstrap.warn_if_broker_unreachable(context)
    with suppress(KeyboardInterrupt):
        server = WebServer(context)
        # Print the secret sign-in link only to a terminal, because a service manager would log it.
        bootstrap.print_startup_message(
            context,
            data_directory,
            settings.public_url or get_base_url(listener),
            with_link=sys.stdout.isatty(),
        )
        with server.warmer.run_in_background():
            server.run([listener])
    typer.echo(bootstrap.STOPPED_MESSAGE)


@commands.command("worker")
def run_worker(
    device: Annotated[
        str | None, typer.Option(help=f"{DEVICE_HELP} By default every GPU, or else the CPU.")
    ] = None,
    switch_device: SwitchDevice = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Only check whether this machine's worker is healthy. Exit 1 if not."),
    ] = False,
) -> None:
    """Grade for a site that runs elsewhere, on each of this machine's devices."""
    settings, data_directory = bootstrap.initialize_process()
    if not settings.database_url or settings.broker_url.startswith("memory:"):
        raise SetupError(
            "A worker needs the site's KERNELRANK_DATABASE_URL and KERNELRANK_BROKER_URL. "
            "`kernelrank serve` runs the site and a worker without them."
        )
    if check:
        raise typer.Exit(0 if check_worker_health(settings, data_directory) else 1)
    context = bootstrap.create_app_context(
        settings.model_copy(update={"device": device or settings.device}), data_directory, as_worker=True
    )
    bootstrap.warn_if_broker_unreachable(context)
    devices = bootstrap.prepare_devices(
        context, data_directory, switch_device=switch_device, require_local_device=False
    )
    with bootstrap.run_workers(context, data_directory, devices, on_failure=context.stopping.set):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)  # a shell's `&` leaves SIGINT ignored
        typer.echo(f"The worker is ready on {', '.join(slot.name for slot in devices)} (Ctrl-C stops it)")
        while not context.stopping.wait(0.2):
            pass  # a signal that another thread receives is handled only when the main thread wakes


@commands.command("migrate")
def migrate_database() -> None:
    """Bring the database up to date, and exit."""
    bootstrap.open_database(*bootstrap.initialize_process())
    typer.echo("The database is up to date.")


def check_worker_health(settings: "Settings", data_directory: "Path") -> bool:
    """Print the state of each worker on this machine. Return True if at least one accepts runs."""
    from sqlalchemy.exc import DBAPIError
    from sqlalchemy.orm import Session

    from app.core.database import build_database_url, create_database_engine
    from app.features.assignments.catalogue import select_current_assignments
    from app.operations.grading.heartbeat import list_local_workers

    try:
        with Session(create_database_engine(build_database_url(settings, data_directory))) as db:
            workers, assignments = list_local_workers(db), db.scalars(select_current_assignments()).all()
    except DBAPIError as error:
        typer.echo(f"Cannot use the database: {error.orig}")
        return False
    is_healthy = False
    for worker in workers:
        mismatches = [worker.find_mismatch(assignment) for assignment in assignments]
        state = "not responding" if not worker.alive else "accepts no runs" if all(mismatches) else "healthy"
        heading = f"{worker.slot}, {worker.device}: {worker.fault or state}"
        typer.echo("\n  ".join([heading, *filter(None, mismatches)]))
        is_healthy |= state == "healthy"
    if not workers:
        typer.echo("No worker is running on this machine.")
    return is_healthy
