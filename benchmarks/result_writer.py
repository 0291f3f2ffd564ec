"""Writes results from outside the web process, and measures when the leaderboard shows them."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
from sqlalchemy import update

from app.core.context import AppContext
from app.core.database import get_current_time
from app.features.assignments.catalogue import get_assignment
from app.features.submissions.storing import store_submission
from app.models.grading import Run, RunState
from app.models.submissions import Submission
from benchmarks.seed_data import DEVICE, SPEC
from reference.result import Result, Verdict

RESULTS_PER_SECOND = 4
"""The rate of ten GPUs. Each result is a new best time, which changes every leaderboard rank."""
LEADERBOARD_PATH = f"/assignments/{SPEC.slug}/leaderboard"

sequence = itertools.count(1)


def insert_best_result(context: AppContext) -> float:
    sequence_number = next(sequence)
    time_ms = (10_000 - sequence_number) / 10_000
    result = Result(verdict=Verdict.CORRECT, message="", time_ms=time_ms, device=DEVICE)
    values = {"state": RunState.DONE, "device": DEVICE, "verdict": result.verdict, "time_ms": time_ms}
    with context.open_session() as db, db.begin():
        submission = Submission(
            assignment=get_assignment(db, SPEC),
            user_id=sequence_number % 350 + 1,
            submitted_at=get_current_time(),
        )
        store_submission(db, submission, dict.fromkeys(SPEC.files.names, b"// %d" % sequence_number))
        db.execute(
            update(Run)
            .filter_by(id=submission.run_id)
            .values(**values, result=result.model_dump(mode="json"))
        )
    return time_ms


@contextmanager
def write_results(context: AppContext, poll_url: str | None = None) -> Iterator[list[float]]:
    """Write results in a thread. If `poll_url` is set, yield the delays from commit to leaderboard."""
    stop, committed, delays_s = threading.Event(), list[tuple[float, float]](), list[float]()

    def insert_results() -> None:
        while not stop.wait(1 / RESULTS_PER_SECOND):
            committed.append((insert_best_result(context), time.monotonic()))

    def poll_leaderboard(url: str) -> None:
        etag, best_ms = "", float("inf")
        with httpx2.Client(trust_env=False, timeout=30) as client:
            while not stop.is_set() or len(delays_s) < len(committed):
                time.sleep(0.05)
                response = client.get(url, headers={"If-None-Match": etag})
                if response.status_code != 304:
                    json_tail = response.raise_for_status().content[:1000].partition(b'"time_ms":')[2]
                    etag, best_ms = response.headers["etag"], float(json_tail.partition(b",")[0])
                for time_ms, committed_at in committed[len(delays_s) :]:
                    if time_ms >= best_ms or time.monotonic() > committed_at + 10:
                        delays_s.append(time.monotonic() - committed_at)

    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(insert_results),
            *([pool.submit(poll_leaderboard, poll_url)] if poll_url else []),
        ]
        try:
            yield delays_s
        finally:
            stop.set()
        for future in futures:
            future.result()
