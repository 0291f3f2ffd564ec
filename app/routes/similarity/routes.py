"""The similarity report and its side-by-side view, for staff."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from app.features.similarity.records import MAX_TOKENS, MIN_REPORTED_SIMILARITY
from app.routes.similarity.report import (
    SideBySide,
    SimilarityReport,
    build_side_by_side,
    build_similarity_report,
)
from app.web.access import require_staff_session, require_staff_token
from app.web.parameters import CurrentContext, CurrentSpec, RowId
from app.web.rendering import render_page

api = APIRouter(tags=["similarity"], dependencies=[Depends(require_staff_token)])
pages = APIRouter(dependencies=[Depends(require_staff_session)])


@api.get("/assignments/{slug}/similarity")
async def read_similarity(
    site: CurrentContext, spec: CurrentSpec, wait: Annotated[float, Query(ge=0, le=60)] = 30
) -> SimilarityReport:
    """Compare again if the submissions have changed, and wait up to `wait` seconds for the result."""
    return await build_similarity_report(site, spec, wait)


@api.get("/assignments/{slug}/similarity/{first}/{second}")
async def read_side_by_side(
    site: CurrentContext, spec: CurrentSpec, first: RowId, second: RowId
) -> SideBySide:
    return await build_side_by_side(site, spec, first, second)


@pages.get("/assignments/{slug}/similarity")
async def show_similarity(request: Request, site: CurrentContext, spec: CurrentSpec) -> Response:
    report = await build_similarity_report(site, spec, wait_s=0)
    limits = {"min_similarity": MIN_REPORTED_SIMILARITY, "max_tokens": MAX_TOKENS}
    return await run_in_threadpool(
        lambda: render_page(request, "similarity/report.html", spec=spec, report=report, **limits)
    )


@pages.get("/assignments/{slug}/similarity/{first}/{second}")
async def show_side_by_side(
    request: Request, site: CurrentContext, spec: CurrentSpec, first: RowId, second: RowId
) -> Response:
    pair = await build_side_by_side(site, spec, first, second)
    return await run_in_threadpool(
        lambda: render_page(request, "similarity/pair.html", spec=spec, pair=pair, max_tokens=MAX_TOKENS)
    )
