"""The web application, assembled from the routers of its features."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Literal

from fastapi import APIRouter, Depends, FastAPI
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from sqlalchemy import select

from app.core.context import AppContext
from app.core.periodic import run_periodically
from app.models.assignments import Assignment
from app.operations.grading.sweeper import SWEEP_INTERVAL_S, sweep_queue
from app.operations.jobs.runner import JOB_POLL_INTERVAL_S, JobRunner
from app.operations.submissions.watcher import QueueWatcher
from app.routes.accounts import routes as accounts
from app.routes.assignments import kit_routes as kit
from app.routes.assignments import pages as assignment_pages
from app.routes.assignments import routes as settings
from app.routes.audit import routes as audit
from app.routes.autograders import routes as autograders
from app.routes.course import routes as course
from app.routes.grades import routes as grades
from app.routes.jobs import routes as jobs
from app.routes.leaderboard import routes as leaderboard
from app.routes.leaderboard.cache import LeaderboardCache
from app.routes.metrics import routes as metrics
from app.routes.reports import routes as reports
from app.routes.review import routes as review
from app.routes.similarity import routes as similarity
from app.routes.source import routes as source
from app.routes.submissions import api as submission_api
from app.routes.submissions import history_pages as history
from app.routes.submissions import pages as submission_pages
from app.routes.submissions import result_pages as results
from app.warming import CacheWarmer
from app.web import openapi
from app.web.access import get_optional_user
from app.web.error_responses import Failure, register_exception_handlers
from app.web.guards import RequestGuardMiddleware, compute_max_body_bytes
from app.web.idempotency import IdempotencyMiddleware, claim_form
from app.web.parameters import CurrentContext
from app.web.proxies import TrustedProxyMiddleware
from app.web.traffic import RequestMetricsMiddleware

FEATURES = (
    accounts,
    audit,
    autograders,
    course,
    grades,
    jobs,
    kit,
    reports,
    review,
    settings,
    similarity,
    source,
)
API_ROUTERS = (submission_api.router, *(feature.api for feature in FEATURES))
PAGE_ROUTERS = (
    openapi.pages,
    assignment_pages.router,
    submission_pages.router,
    results.pages,
    history.pages,
    *(feature.pages for feature in FEATURES),
)
PAGES = (leaderboard.pages, *PAGE_ROUTERS)
"""Every router that serves HTML."""

health_router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"]


@health_router.get("/healthz")
def check_health(site: CurrentContext) -> Health:
    """Succeeds if the database is reachable. The path has no /api/v1 prefix."""
    with site.open_session() as db:
        db.execute(select(Assignment.id).limit(1))
    return Health(status="ok")


@asynccontextmanager
async def run_periodic_tasks(app: FastAPI) -> AsyncIterator[None]:
    with (
        run_periodically(partial(sweep_queue, app.state.site), SWEEP_INTERVAL_S),
        run_periodically(app.state.job_runner.resume_job, JOB_POLL_INTERVAL_S),
    ):
        yield


def create_app(site: AppContext) -> FastAPI:
    app = openapi.DocumentedFastAPI(
        title="kernelrank",
        description=openapi.DESCRIPTION,
        version=version("kernelrank"),
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # FastAPI's two documentation pages load scripts from other hosts
        redoc_url=None,
        responses={
            "4XX": {"model": Failure, "description": "The request was rejected"},
            "5XX": {"model": Failure, "description": "A server error"},
        },
        lifespan=run_periodic_tasks,
    )
    app.state.site = site
    app.state.watcher = QueueWatcher(site)
    app.state.warmer = CacheWarmer(site)
    app.state.leaderboard_cache = LeaderboardCache(site)
    app.state.job_runner = JobRunner(site, app.state.warmer.warm_caches)
    app.state.max_body_bytes = compute_max_body_bytes(site.specs.values())
    app.add_middleware(IdempotencyMiddleware)
    app.add_middleware(RequestGuardMiddleware, max_body_bytes=app.state.max_body_bytes)
    app.state.metrics = metrics.create_registry(site)
    app.add_middleware(RequestMetricsMiddleware, registry=app.state.metrics)
    app.add_middleware(TrustedProxyMiddleware, trusted=site.settings.trusted_proxies)
    register_exception_handlers(app)
    # Routes are matched in order, so the busiest come first. The leaderboard page also omits
    # `page_dependencies`, which query the database.
    app.include_router(leaderboard.api, prefix="/api/v1")
    app.include_router(leaderboard.pages, include_in_schema=False)
    app.include_router(health_router)
    app.include_router(metrics.router)
    for router in API_ROUTERS:
        app.include_router(router, prefix="/api/v1")
    page_dependencies = [
        Depends(get_optional_user),
        Depends(jobs.gate_staff_request),
        Depends(course.load_current_term),
        Depends(claim_form),
    ]
    for router in PAGE_ROUTERS:
        app.include_router(router, include_in_schema=False, dependencies=page_dependencies)
    app.mount("/static", StaticFiles(packages=[("app.web", "static")]))
    return app
