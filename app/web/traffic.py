"""Request metrics and logs. They use the route's pattern, because a path or query may contain a secret."""

import logging
import time
from functools import cache
from http import HTTPMethod, HTTPStatus

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

API_PREFIX = "/api/v1"
BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
METHODS = frozenset(HTTPMethod)

log = logging.getLogger(__name__)


def get_route_label(scope: Scope) -> str:
    """Return a label from a fixed set. FastAPI's route lacks the prefix of `include_router`."""
    pattern: str = getattr(scope.get("route"), "path", "")
    if not pattern:
        return "other"
    is_api_request = scope["path"].startswith(API_PREFIX)
    return API_PREFIX + pattern.removeprefix(API_PREFIX) if is_api_request else pattern


class RequestMetricsMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        self.requests = Counter(
            "kernelrank_http_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self.durations = Histogram(
            "kernelrank_http_request_seconds",
            "Time to answer, including any wait that the caller asked for.",
            ["method", "route"],
            buckets=BUCKETS_S,
            registry=registry,
        )

        # `labels` validates its arguments under a lock, which is slow next to a cached leaderboard.
        self._get_counter, self._get_histogram = cache(self.requests.labels), cache(self.durations.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started_at, status = time.perf_counter(), HTTPStatus.INTERNAL_SERVER_ERROR.value

        async def record_status_and_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, record_status_and_send)
        finally:
            self.record_request(scope, int(status), time.perf_counter() - started_at)

    def record_request(self, scope: Scope, status: int, duration_s: float) -> None:
        method, route = scope["method"] if scope["method"] in METHODS else "other", get_route_label(scope)
        self._get_counter(method, route, status).inc()
        self._get_histogram(method, route).observe(duration_s)
        level = logging.WARNING if status >= HTTPStatus.INTERNAL_SERVER_ERROR else logging.DEBUG
        if log.isEnabledFor(level):
            client = (scope.get("client") or [None])[0]
            fields = {"method": method, "route": route, "status": status, "client": client}
            log.log(level, "Request", extra=fields | {"duration_ms": round(1000 * duration_s, 1)})
