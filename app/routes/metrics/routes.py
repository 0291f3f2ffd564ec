"""Prometheus metrics. They contain no name, verdict or kernel time, so they reveal no private result."""

import hmac
import threading
from collections import Counter
from collections.abc import Iterator, Mapping

from cachetools import TTLCache, cached
from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.database import TRANSIENT_DATABASE_ERRORS, get_current_time
from app.core.errors import NotFoundError, UnauthenticatedError
from app.features.assignments.catalogue import select_current_assignments
from app.models.grading import Priority, Run, RunState, Worker
from app.models.submissions import Submission
from app.routes.metrics.totals import QueueStatus, Totals, count_queued_runs, count_totals
from app.web.parameters import CurrentContext

TOTALS_TTL_S = 60
MIN_RUNS_FOR_CACHING = 50_000
"""Below this number of runs, the totals are cheap enough to count at every scrape."""

router = APIRouter(include_in_schema=False)


def build_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"kernelrank_{name}", description, value)


def build_labelled_gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"kernelrank_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def build_queue_metrics(queues: Mapping[int, QueueStatus]) -> Iterator[Metric]:
    lengths, waits_s = {}, {}
    for priority in Priority:
        label, queue = priority.name.lower(), queues.get(priority)
        lengths[label] = queue.run_count if queue else 0
        waits_s[label] = max(0, (get_current_time() - queue.oldest_due_at).total_seconds()) if queue else 0
    yield build_labelled_gauge("queue_length", "Runs that wait for a worker.", "priority", lengths)
    yield build_labelled_gauge(
        "queue_oldest_seconds", "How long the oldest queued run has waited.", "priority", waits_s
    )


def build_total_metrics(totals: Totals) -> Iterator[Metric]:
    runs = {str(state): totals.run_counts.get(state, 0) for state in RunState}
    yield build_labelled_gauge("runs", "Attempts to judge a submission, in all terms.", "state", runs)
    yield build_gauge("submissions", "Submissions stored.", totals.submission_count)


def collect_failed_grading_metrics(db: Session) -> Iterator[Metric]:
    query = select(func.count(Submission.id)).join(Run, Run.id == Submission.run_id)
    count = db.scalar(query.where(Run.state == RunState.PARKED)) or 0
    yield build_gauge("submissions_parked", "Submissions whose grading failed on every retry.", count)


def collect_worker_metrics(db: Session) -> Iterator[Metric]:
    active_counts, failed_counts = Counter[str](), Counter[str]()
    assignments = db.scalars(select_current_assignments()).all()
    for worker in db.scalars(select(Worker)):
        active_counts[worker.device] += worker.alive and not all(map(worker.find_mismatch, assignments))
        failed_counts[worker.device] += bool(worker.fault)
    yield build_labelled_gauge(
        "workers_failed", "Slots whose device is out of service.", "device", failed_counts
    )
    yield build_labelled_gauge("workers", "Slots that are taking work.", "device", active_counts)


class DatabaseCollector(Collector):
    """Queries the database at each scrape, so that workers need no metrics port of their own."""

    def __init__(self, site: AppContext) -> None:
        self.site = site
        cache_totals = cached(TTLCache(1, TOTALS_TTL_S), key=lambda db: "totals", lock=threading.Lock())
        self._get_cached_totals = cache_totals(count_totals)

    def _get_totals(self, db: Session) -> Totals:
        is_large = (db.scalar(select(func.max(Run.id))) or 0) >= MIN_RUNS_FOR_CACHING
        return self._get_cached_totals(db) if is_large else count_totals(db)

    def collect(self) -> list[Metric]:
        try:
            with self.site.open_session() as db:
                totals = self._get_totals(db)
                queues = count_queued_runs(db, Run.priority < Priority.BACKGROUND) | totals.background_queues
                metrics = [
                    *collect_failed_grading_metrics(db),
                    *collect_worker_metrics(db),
                    *build_queue_metrics(queues),
                    *build_total_metrics(totals),
                ]
        except TRANSIENT_DATABASE_ERRORS:
            metrics = []
        return [
            build_gauge("database_up", "Whether the database answered this scrape.", bool(metrics)),
            *metrics,
        ]


def create_registry(site: AppContext) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(DatabaseCollector(site))
    ProcessCollector(registry=registry)
    return registry


@router.get("/metrics")
def show_metrics(request: Request, site: CurrentContext) -> Response:
    """The token is a setting and not a database row, so that this route works while the database is down."""
    if site.settings.metrics_token is None:
        raise NotFoundError("Metrics are off. Set KERNELRANK_METRICS_TOKEN to turn them on.")
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        token.encode(), site.settings.metrics_token.encode()
    ):
        raise UnauthenticatedError(
            "Send KERNELRANK_METRICS_TOKEN in the header 'Authorization: Bearer TOKEN'."
        )
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics), media_type=media_type)
