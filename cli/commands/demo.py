"""`kernelrank demo`: the real service, on a course that is deleted when it stops."""

import os
import signal
import subprocess
import sys
import tempfile

import typer

from cli import bootstrap
from cli.options import DEFAULT_ASSIGNMENT, DEFAULT_HOST, DEFAULT_PORT, Host, Port, SlugOrDirectory

INHERITED_VARIABLES = {"KERNELRANK_DEVICE", "KERNELRANK_SANDBOX"}
"""The other KERNELRANK_* variables are unset, because they could point the demo at a real course."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

commands = typer.Typer()


@commands.command("demo")
def run_demo(
    host: Host = DEFAULT_HOST, port: Port = DEFAULT_PORT, assignment: SlugOrDirectory = DEFAULT_ASSIGNMENT
) -> None:
    """Run a temporary course, and grade the submissions of its sample students."""
    from app.server import create_listener
    from cli.validation import validate_assignment_directory
    from reference.spec import load_spec

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)  # so that the data directory is deleted
    create_listener(host, port).close()  # fail on a busy port before any password is printed
    validate_assignment_directory(load_spec(assignment).folder)
    for name in [name for name in os.environ if name.upper().startswith("KERNELRANK_")]:
        if name not in INHERITED_VARIABLES:
            del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="kernelrank-demo-") as data_directory:
        os.environ.update(KERNELRANK_DATA=data_directory, KERNELRANK_ASSIGNMENTS=assignment)
        os.environ.update(KERNELRANK_LOG_LEVEL="warning")
        create_demo_course()
        exit_code = run_until_exit(
            [sys.executable, "-P", "-m", "cli", "serve", f"--host={host}", f"--port={port}"]
        )
    typer.echo("The demo's course is deleted.")
    raise typer.Exit(exit_code)


def create_demo_course() -> None:
    from cli.samples import add_samples

    context = bootstrap.create_app_context(*bootstrap.initialize_process())
    with context.open_session() as db, db.begin():
        logins = add_samples(db, *context.specs.values())
    context.engine.dispose()
    typer.echo("This is a demo with sample students. Stopping it deletes everything in it.")
    for login in logins:
        typer.echo(f"Sign in as {login.description}: {login.email}, password {login.password}")


def run_until_exit(command: list[str]) -> int:
    """Run `command` and return its exit code. As a subprocess, it cannot exit without our cleanup."""
    with subprocess.Popen(command) as service:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: service.terminate())
    if service.returncode >= 0:
        return service.returncode
    return 0 if -service.returncode in STOP_SIGNALS else 128 - service.returncode
