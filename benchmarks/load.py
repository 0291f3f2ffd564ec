"""The site under a deadline's load, on loopback: uploads and the leaderboard.

python -m benchmarks.load [--backends sqlite,postgresql] [--sizes small,large]

It needs wrk, starts its own PostgreSQL, and grades nothing: results are written as a worker would.
"""

import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import typer
import uvicorn
from fastapi import FastAPI, Response
from sqlalchemy import func, select

from app.core.context import AppContext
from app.models.accounts import CredentialKind, User
from app.models.grading import Run
from app.models.submissions import SourceFile, Submission
from app.server import WebServer, create_listener, get_base_url
from app.web.access import SESSION_COOKIE
from benchmarks.features.timing import compute_percentile_s
from benchmarks.result_writer import LEADERBOARD_PATH, write_results
from benchmarks.seed_data import SPEC, create_context, create_secrets, seed_database
from migrations.apply import migrate
from reference.sources import read_sources

SIZES = {"small": (350, 10_000), "large": (3500, 100_000)}
WRK = ("wrk", "--threads", "1", "--connections", "32", "--duration", "2s")
STUDENT_COUNT, BURST_S = 350, 10
ROUND_ROBIN_SCRIPT = """
local sessions, requests, index = {%s}, {}, 0
init = function()
  for i, session in ipairs(sessions) do requests[i] = wrk.format(nil, nil, {Cookie = session}) end
end
request = function() index = index %% #requests + 1; return requests[index] end
"""

type Secrets = dict[CredentialKind, str]


def run_site(listener: socket.socket, url: str | None, directory: Path) -> None:
    WebServer(create_context(url, directory)).run([listener])


def run_bare_server(listener: socket.socket, bodies: list[bytes]) -> None:
    app = FastAPI(openapi_url=None)

    @app.get("/{index}")
    async def get_body(index: int) -> Response:
        return Response(bodies[index])

    uvicorn.Server(uvicorn.Config(app, access_log=False, log_config=None, server_header=False)).run(
        [listener]
    )


@contextmanager
def run_server(run: Callable[..., None], *arguments: object) -> Iterator[httpx2.Client]:
    with create_listener("127.0.0.1", 0) as listener:
        server = get_context("fork").Process(target=run, args=(listener, *arguments))
        server.start()
        try:
            with httpx2.Client(base_url=get_base_url(listener), timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.terminate()
            server.join()


def print_result(line: str) -> None:
    print(f"  {line}  [load {os.getloadavg()[0]:.1f}]", flush=True)


def measure_burst_s(client: httpx2.Client, students: list[Secrets]) -> list[float]:
    """Return each upload's latency from its scheduled time, so that queueing delay is included."""
    files = [("files", item) for item in read_sources(SPEC, SPEC.folder / "solutions/direct").items()]
    started_at = time.monotonic()

    def send_upload(index: int) -> float:
        scheduled_at = started_at + BURST_S * index / STUDENT_COUNT
        time.sleep(max(0, scheduled_at - time.monotonic()))
        headers = {"Authorization": f"Bearer {students[index][CredentialKind.TOKEN]}"}
        client.post(
            f"/api/v1/assignments/{SPEC.slug}/submissions", headers=headers, files=files
        ).raise_for_status()
        return time.monotonic() - scheduled_at

    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(send_upload, range(STUDENT_COUNT)))


def measure_uploads(context: AppContext, client: httpx2.Client, students: list[Secrets]) -> None:
    """Report the latency of a burst of uploads. Raise HTTPStatusError if one is rejected."""
    with context.open_session() as db:
        last_submission_id = db.scalars(select(func.max(Submission.id))).one()
    with write_results(context):
        times_s = measure_burst_s(client, students)
    with context.open_session() as db:
        query = select(func.count(Submission.user_id.distinct())).join(SourceFile)
        query = query.join(Run, Run.id == Submission.run_id).where(
            Submission.id > last_submission_id, Submission.uses_quota
        )
        stored_count = db.scalar(query)
    median_ms, p99_ms = (1000 * compute_percentile_s(times_s, quantile) for quantile in (0.5, 0.99))
    print_result(
        f"{STUDENT_COUNT} uploads in {BURST_S} s: {stored_count} stored, "
        f"median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms"
    )


def measure_request_rate(client: httpx2.Client, path: str, *options: str) -> float:
    output = subprocess.check_output([*WRK, *options, str(client.base_url.join(path))], text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        print(output)
    return float(re.findall(r"Requests/sec:\s*(\S+)", output)[0])


def measure_leaderboard(
    context: AppContext, client: httpx2.Client, students: list[Secrets], directory: Path
) -> None:
    cookies = [{"Cookie": f"{SESSION_COOKIE}={secrets[CredentialKind.SESSION]}"} for secrets in students]
    (script := directory / "round_robin.lua").write_text(
        ROUND_ROBIN_SCRIPT % ", ".join(f'"{cookie["Cookie"]}"' for cookie in cookies)
    )
    cases = [
        ("JSON", f"/api/v1{LEADERBOARD_PATH}", {}, ()),
        (
            f"page, {len(students)} sessions, round robin",
            LEADERBOARD_PATH,
            cookies[0],
            ("--script", str(script)),
        ),
    ]
    bodies = [client.get(path, headers=headers).raise_for_status().content for _, path, headers, _ in cases]
    with run_server(run_bare_server, bodies) as bare_client:
        bare_client.get("/0").raise_for_status()
        with write_results(context, str(client.base_url.join(f"/api/v1{LEADERBOARD_PATH}"))) as delays_s:
            for index, (name, path, _, options) in enumerate(cases):
                site_rate, bare_rate = (
                    measure_request_rate(client, path, *options),
                    measure_request_rate(bare_client, f"/{index}", *options),
                )
                size_kb = len(bodies[index]) // 1000
                rates = f"{site_rate:,.0f}/s, bare {bare_rate:,.0f}/s, ratio {site_rate / bare_rate:.2f}"
                print_result(f"Board {name} ({size_kb} kB): {rates}")
    print_result(f"The slowest of {len(delays_s)} results showed after {max(delays_s):.2f} s")


def measure_course(url: str | None, size: str) -> None:
    with TemporaryDirectory() as name:
        context = create_context(url, directory := Path(name))
        migrate(context.engine, directory)
        seed_database(context, *SIZES[size])
        with context.open_session() as db, db.begin():
            students = [
                create_secrets(db, user)
                for user in db.scalars(select(User).order_by(User.id).limit(STUDENT_COUNT)).all()
            ]
        context.engine.dispose()  # a forked server must inherit no connection
        with run_server(run_site, url, directory) as client:
            client.get("/healthz").raise_for_status()
            print_result(
                f"The first board after a start: {client.get(LEADERBOARD_PATH).elapsed.total_seconds():.2f} s"
            )
            measure_leaderboard(context, client, students, directory)
            measure_uploads(context, client, students)
        context.engine.dispose()


def main(backends: str = "sqlite,postgresql", sizes: str = "small,large") -> None:
    with ExitStack() as stack:
        if "postgresql" in backends:
            postgres = stack.enter_context(import_module("tests.support.servers").Postgres(durable=True))
        for size in sizes.split(","):
            for backend in backends.split(","):
                print("{}, {:,} students, {:,} submissions".format(backend, *SIZES[size]), flush=True)
                measure_course(postgres.create_database() if backend == "postgresql" else None, size)


if __name__ == "__main__":
    typer.run(main)
