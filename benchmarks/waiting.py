"""A thousand clients wait on a web process on loopback, while this one finishes runs as a worker would."""

import asyncio
import multiprocessing
import socket
import statistics
import tempfile
import time
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import psutil
from sqlalchemy import event

from app.core.context import AppContext
from app.core.database import get_current_time
from app.features.accounts.credentials import create_api_token
from app.features.accounts.people import add_person
from app.features.assignments.catalogue import get_assignment
from app.features.assignments.devices import open_assignment
from app.features.queue import runs as queue
from app.features.submissions.storing import store_submission
from app.models.accounts import Role
from app.models.submissions import Submission
from app.operations.terms.archiving import ensure_term
from app.server import WebServer, create_listener, raise_open_file_limit
from benchmarks.seed_data import SPEC, create_context
from migrations.apply import migrate
from reference.result import Result, Verdict

CLIENT_COUNT = 1000
IDLE_S = 3
RESULT_COUNT = 20
GRADING_S = 0.3
TIMEOUT_S = 90
RESULT = Result(verdict=Verdict.CORRECT, message="All passed.", device="Benchmark", time_ms=5)


def fill_queue(context: AppContext) -> list[str]:
    """Queue one submission per student. Return their API tokens in queue order."""
    with context.open_session() as db, db.begin():
        ensure_term(db, b"benchmark")
        open_assignment(db, SPEC, RESULT.device)
        assignment = get_assignment(db, SPEC)
        users = [add_person(db, f"student{index}@example.edu", Role.STUDENT) for index in range(CLIENT_COUNT)]
        for user in users:
            store_submission(
                db, Submission(assignment=assignment, user_id=user.id, submitted_at=get_current_time()), {}
            )
        return [create_api_token(db, user, "benchmark") for user in users]


def run_server(data_directory: Path, listener: socket.socket, query_count: "Synchronized[int]") -> None:
    context = create_context(None, data_directory)

    @event.listens_for(context.engine, "before_cursor_execute")
    def count_query(*_: object) -> None:
        query_count.value += 1

    WebServer(context).run([listener])


async def wait_for_result(port: int, path: str, token: str) -> float:
    """Return the result's arrival time. Use a raw socket: an HTTP client's overhead would dominate."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
    try:
        writer.write(
            f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
        )
        await reader.readuntil(b'"status":"done"')
        return time.monotonic()
    finally:
        writer.close()


def grade_next_run(context: AppContext) -> float:
    """Claim and finish the next run. Return the monotonic time of the commit."""
    with context.open_session() as db, db.begin():
        run = queue.claim_run(db, "benchmark", "benchmark", {SPEC.slug: RESULT.device}, TIMEOUT_S)
    assert run
    time.sleep(GRADING_S)
    with context.open_session() as db, db.begin():
        queue.finish_run(db, run.id, RESULT)
    return time.monotonic()


async def measure_waiting(
    context: AppContext,
    server: psutil.Process,
    port: int,
    paths: dict[str, str],
    query_count: "Synchronized[int]",
) -> None:
    client_tasks = [asyncio.create_task(wait_for_result(port, path, token)) for path, token in paths.items()]
    # Each client's initial request runs three queries.
    while query_count.value < 3 * CLIENT_COUNT:
        await asyncio.sleep(0.5)
    await asyncio.sleep(IDLE_S)
    initial_count, cpu_s = query_count.value, sum(server.cpu_times()[:2])
    await asyncio.sleep(IDLE_S)
    print(
        f"  {len(server.net_connections()) - 1} waiting: {server.num_threads()} threads, "
        f"{(query_count.value - initial_count) / IDLE_S:.0f} queries/s, "
        f"{(sum(server.cpu_times()[:2]) - cpu_s) / IDLE_S:.0%} of a core, {server.memory_info().rss >> 20} MB"
    )
    commit_times = await asyncio.to_thread(lambda: [grade_next_run(context) for _ in range(RESULT_COUNT)])
    delays_ms = [
        1000 * (await task - committed_at)
        for task, committed_at in zip(client_tasks, commit_times, strict=False)
    ]
    median_ms = statistics.median(delays_ms)
    print(f"  From commit to client: median {median_ms:.0f} ms, slowest {max(delays_ms):.0f} ms")


def main() -> None:
    raise_open_file_limit()
    spawn_context = multiprocessing.get_context("spawn")
    for label, suffix in (("Long poll", "?wait=600"), ("Server-sent events", "/events")):
        print(label)
        with tempfile.TemporaryDirectory() as data_directory, create_listener("127.0.0.1", 0) as listener:
            context, query_count = create_context(None, Path(data_directory)), spawn_context.Value("q")
            migrate(context.engine, Path(data_directory))
            paths = {
                f"/api/v1/submissions/{n}{suffix}": token for n, token in enumerate(fill_queue(context), 1)
            }
            server = spawn_context.Process(
                target=run_server, args=(Path(data_directory), listener, query_count)
            )
            server.start()
            try:
                measurement = measure_waiting(
                    context, psutil.Process(server.pid), listener.getsockname()[1], paths, query_count
                )
                asyncio.run(asyncio.wait_for(measurement, TIMEOUT_S))
            finally:
                server.kill()
                server.join()
                context.engine.dispose()


if __name__ == "__main__":
    main()
