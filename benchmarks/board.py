"""Measures the leaderboard's CPU time in the server and in Chromium. Other load affects CPU time least.

python -m benchmarks.board
"""

import asyncio
import shutil
import statistics
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import psutil
from playwright.sync_api import sync_playwright
from sqlalchemy import select
from starlette.types import ASGIApp, Message

from app.core.context import AppContext
from app.main import create_app
from app.models.accounts import CredentialKind, User
from app.routes.leaderboard.cache import MAX_AGE_S
from app.web.access import SESSION_COOKIE
from benchmarks.load import SIZES, print_result, run_bare_server, run_server, run_site
from benchmarks.result_writer import LEADERBOARD_PATH, insert_best_result
from benchmarks.seed_data import create_context, create_secrets, seed_database
from migrations.apply import migrate

ROUNDS, VIEWERS = 7, 350
WAIT_FOR_FRAME_SCRIPT = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


async def measure_request_ms(app: ASGIApp, url: str, cookies: list[bytes], etag: bytes = b"") -> float:
    """Return the mean CPU time of a request to `url` with each of `cookies`, excluding Uvicorn."""

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        assert message.get("status", 200) in (200, 304), message

    path, _, query = url.partition("?")
    scope = {"type": "http", "method": "GET", "path": path, "query_string": query.encode(), "client": None}
    started_at = time.process_time()
    for cookie in cookies:
        await app(scope | {"headers": [(b"cookie", cookie), (b"if-none-match", etag)]}, receive, send)
    return 1000 * (time.process_time() - started_at) / len(cookies)


async def measure_app(context: AppContext, cookies: list[bytes]) -> None:
    app = create_app(context)
    print_result(f"First page after a start: {await measure_request_ms(app, LEADERBOARD_PATH, [b'']):.0f} ms")
    cases = {
        "Page after a new record": (LEADERBOARD_PATH, [b""], b""),
        "Page, each viewer's first after it": (LEADERBOARD_PATH, cookies, b""),
        "Page again": (LEADERBOARD_PATH, cookies, b""),
        "Poll": (LEADERBOARD_PATH, cookies, b"*"),
        "Search": (f"{LEADERBOARD_PATH}?q=alias+1", cookies, b""),
        "JSON after a new record": (f"/api/v1{LEADERBOARD_PATH}", [b""], b""),
        "JSON again": (f"/api/v1{LEADERBOARD_PATH}", cookies, b""),
        "CSV after a new record": (f"/api/v1{LEADERBOARD_PATH}.csv", [b""], b""),
    }
    costs_ms: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        insert_best_result(context)
        for name, case in cases.items():
            costs_ms[name].append(await measure_request_ms(app, *case))
    for name, costs in costs_ms.items():
        print_result(f"{name}: {statistics.median(costs):.3f} ms")


def measure_server_cpu_ms(client: httpx2.Client, path: str, cookies: list[bytes]) -> float:
    """Return the CPU time per request, including Uvicorn, of the server process that was forked last."""
    process = max(psutil.Process().children(), key=psutil.Process.create_time)
    with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as connection:

        def send_requests(round_count: int) -> None:
            for cookie in cookies * round_count:
                connection.request("GET", path, headers={"Cookie": cookie})
                connection.getresponse().read()

        send_requests(1)
        before_s = sum(process.cpu_times()[:2])
        send_requests(ROUNDS)
        return 1000 * (sum(process.cpu_times()[:2]) - before_s) / (ROUNDS * len(cookies))


def compare_with_bare_route(client: httpx2.Client, cookies: list[bytes]) -> None:
    """Compare an unchanged leaderboard with a FastAPI route that only returns the same bytes."""
    for name, path in ("JSON", f"/api/v1{LEADERBOARD_PATH}"), ("Page", LEADERBOARD_PATH):
        body = client.get(path).raise_for_status().content
        board_ms = measure_server_cpu_ms(client, path, cookies)
        with run_server(run_bare_server, [body]) as bare_client:
            bare_ms = measure_server_cpu_ms(bare_client, "/0", cookies)
        print_result(
            f"{name} over HTTP: {board_ms:.3f} ms, bare {bare_ms:.3f} ms, rate ratio {bare_ms / board_ms:.2f}"
        )


def measure_chromium(context: AppContext, url: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def measure_script_ms(script: str) -> float:
            """Return the main thread's CPU time for `script`, or for a page load, and one frame."""
            cdp_session = page.context.new_cdp_session(page)
            cdp_session.send("Performance.enable")

            def get_thread_time_s() -> float:
                metrics = cdp_session.send("Performance.getMetrics")["metrics"]
                return float(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))

            before_s = get_thread_time_s()
            if script:
                page.evaluate(script)
            else:
                page.goto(url)
            page.evaluate(WAIT_FOR_FRAME_SCRIPT)
            return 1000 * (get_thread_time_s() - before_s)

        page.goto(url)
        load_times_ms, refresh_times_ms = [], []
        for _ in range(ROUNDS):
            load_times_ms.append(measure_script_ms(""))
            page.get_by_role("button", name="Pause").click()
            insert_best_result(context)
            time.sleep(MAX_AGE_S)
            refresh_times_ms.append(
                measure_script_ms("import('/static/live.js').then((live) => live.refresh())")
            )
    load_ms, refresh_ms = statistics.median(load_times_ms), statistics.median(refresh_times_ms)
    print_result(f"Chromium: show {load_ms:.0f} ms, refresh {refresh_ms:.0f} ms")


def measure_course(student_count: int, submission_count: int) -> None:
    print(f"{student_count:,} students, {submission_count:,} submissions")
    with TemporaryDirectory() as name:
        context = create_context(None, data_directory := Path(name))
        migrate(context.engine, data_directory)
        seed_database(context, student_count, submission_count)
        with context.open_session() as db, db.begin():
            viewers = db.scalars(select(User).order_by(User.id).limit(VIEWERS)).all()
            cookies = [
                f"{SESSION_COOKIE}={create_secrets(db, viewer)[CredentialKind.SESSION]}".encode()
                for viewer in viewers
            ]
        context.engine.dispose()  # a forked server must inherit no connection
        with run_server(run_site, None, data_directory) as client:
            compare_with_bare_route(client, cookies)
            asyncio.run(measure_app(context, cookies))
            measure_chromium(context, str(client.base_url.join(LEADERBOARD_PATH)))


if __name__ == "__main__":
    for size in SIZES.values():
        measure_course(*size)
