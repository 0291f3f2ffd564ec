"""python -m benchmarks.features [--seed N] [--size small|large] [--postgresql] [--skip STEP] [--cpu]

It grades nothing: results are written as a worker would. `benchmarks.grade` times the commands that judge.
"""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import psutil
import typer

from benchmarks.features import operations, people, staff, students
from benchmarks.features.course import Course
from benchmarks.features.timing import API, PAGE, Timings, format_feature_table, format_route_table
from benchmarks.seed_data import create_context, seed_database
from cli.main import commands
from migrations.apply import migrate

SIZES = {"small": (30, 300), "large": (3500, 100_000)}
DEFAULT_ROUNDS = 20
"""The smallest sample size for which the p95 differs from the maximum."""
ROUNDS: dict[Callable[..., None], int] = {
    students.read_leaderboard: DEFAULT_ROUNDS,
    students.read_assignment: DEFAULT_ROUNDS,
    students.sign_in: DEFAULT_ROUNDS,
    students.manage_account: DEFAULT_ROUNDS,
    students.submit_sources: DEFAULT_ROUNDS,
    students.use_cli: 4,
    staff.read_reports: DEFAULT_ROUNDS,
    staff.export_grades: DEFAULT_ROUNDS,
    staff.compare_submissions: 1,
    staff.read_similarity: DEFAULT_ROUNDS,
    staff.change_settings: DEFAULT_ROUNDS,
    staff.record_decisions: DEFAULT_ROUNDS,
    staff.use_autograder: DEFAULT_ROUNDS,
    people.manage_people: DEFAULT_ROUNDS,
    people.manage_people_with_cli: 2,
    people.import_roster: DEFAULT_ROUNDS,
    people.use_single_sign_on: DEFAULT_ROUNDS,
    operations.read_monitoring_routes: DEFAULT_ROUNDS,
    operations.add_assignment: 1,
    operations.back_up_and_restore: 1,
    operations.regrade_submission: DEFAULT_ROUNDS,
    operations.expire_deadline: 1,
    operations.finalise_grades: 1,
    operations.regrade_assignment: 1,
    operations.change_device: 1,
    operations.read_with_full_queue: 5,
    operations.start_term: 1,
    operations.read_archive: DEFAULT_ROUNDS,
    people.preview_new_roster: DEFAULT_ROUNDS,
    people.preview_gradebook: DEFAULT_ROUNDS,
    people.import_new_roster: 1,
}
"""Round counts in execution order. A step with an `interface` runs them for both pages and API."""


def get_cpu_time_s(*process_ids: int) -> float:
    """Return the total CPU time of `process_ids`, including their terminated children."""
    return sum(sum(psutil.Process(process_id).cpu_times()[:4]) for process_id in process_ids)


def measure_course(url: str | None, size: str, seed: int, skip: list[str], cpu: bool) -> Course:
    with TemporaryDirectory() as name:
        context = create_context(url, directory := Path(name))
        migrate(context.engine, directory)
        seed_database(context, *SIZES[size], seed)
        course = Course(context, directory, SIZES[size][0], seed)
        course.write_programs()
        with course.run_server():
            course.grade_open_runs()  # the staff solutions
            if cpu:
                course.timings.clock = partial(get_cpu_time_s, os.getpid(), course.server_pid)
            else:
                course.timings.upload = course.create_uploader()
            for step, rounds in ROUNDS.items():
                if step.__name__ in skip:
                    continue
                started_at, has_interface = (
                    time.monotonic(),
                    "interface" in inspect.signature(step).parameters,
                )
                for arguments in rounds * ([(PAGE,), (API,)] if has_interface else [()]):
                    step(course, *arguments)
                print(f"{size}: {step.__name__}, {time.monotonic() - started_at:.1f} s", file=sys.stderr)
        context.engine.dispose()
    return course


def iter_command_names(group: Any) -> Iterator[str]:
    for name, command in group.commands.items():
        yield from (
            (f"{name} {subcommand}" for subcommand in command.commands)
            if hasattr(command, "commands")
            else [name]
        )


def list_untimed(course: Course) -> list[str]:
    routes = (
        f"{method} {route.path}"
        for route in course.routes
        for method in route.methods or ()
        if method != "HEAD"
    )
    timed_routes = {route for route, _ in course.timings.requests_s}
    return [
        name
        for name in (*routes, *iter_command_names(typer.main.get_command(commands)))
        if name not in course.timed_commands and name not in timed_routes
    ]


def main(
    seed: Annotated[int, typer.Option(help="Random seed for the synthetic course.")] = 0,
    size: Annotated[list[str] | None, typer.Option(help="small or large; by default, both.")] = None,
    postgresql: Annotated[
        bool, typer.Option(help="Start a PostgreSQL, and use it in place of SQLite.")
    ] = False,
    skip: Annotated[list[str] | None, typer.Option(help="A step to skip, such as export_grades.")] = None,
    cpu: Annotated[bool, typer.Option(help="Report CPU time, except for startup.")] = False,
) -> None:
    timings_by_size: dict[str, Timings] = {}
    with ExitStack() as stack:
        server = postgresql and stack.enter_context(
            import_module("tests.support.servers").Postgres(durable=True)
        )
        for name in size or SIZES:
            course = measure_course(server.create_database() if server else None, name, seed, skip or [], cpu)
            timings_by_size[name] = course.timings
    sizes = " / ".join("{:,} students and {:,} submissions".format(*SIZES[name]) for name in timings_by_size)
    print(f"Medians in ms{' of CPU time' * cpu}, with {sizes}. A row of several routes gives the slowest.")
    print(f"Seed {seed}, load average {os.getloadavg()[1]:.1f}.\n\n{format_feature_table(timings_by_size)}\n")
    print(f"{format_route_table(course.timings)}\n")
    print(f"Not timed: {', '.join(f'`{name}`' for name in list_untimed(course))}.")


if __name__ == "__main__":
    typer.run(main)
