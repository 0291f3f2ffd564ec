"""The public leaderboard, as a page, as JSON and as CSV.

These are the busiest routes. They are async and have no dependencies, so that a cache hit stays on the event
loop and makes no query. They read their parameters from the request, because FastAPI's parameter handling
would double the CPU time of a cache hit.
"""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, ValidationError

from app.core.context import AppContext
from app.core.errors import ForbiddenError, InvalidInputError, RequestError
from app.features.assignments.catalogue import get_assignment
from app.features.leaderboard.public import Leaderboard
from app.routes.leaderboard.cache import LeaderboardCache, Loader
from app.routes.leaderboard.page import load_page
from app.routes.leaderboard.responses import load_csv, load_json
from app.routes.leaderboard.table import MAX_SEARCH_LENGTH
from app.web.access import SESSION_COOKIE, get_optional_user
from app.web.pager import PageNumber
from app.web.spreadsheet import CSV
from app.web.validation_messages import describe_validation_errors
from app.web.visibility import is_visible, require_opened

DEVICE_DESCRIPTION = "One of `other_devices`, for its unranked board."
DEVICE_SCHEMA = {
    "anyOf": [{"type": "string"}, {"type": "null"}],
    "description": DEVICE_DESCRIPTION,
    "title": "Device",
}
API_PARAMETERS = [
    {"name": "slug", "in": "path", "required": True, "schema": {"type": "string", "title": "Slug"}},
    {
        "name": "device",
        "in": "query",
        "required": False,
        "schema": DEVICE_SCHEMA,
        "description": DEVICE_DESCRIPTION,
    },
]
NOT_MODIFIED_RESPONSE = {"description": "Unchanged since the response with this ETag"}

api = APIRouter(tags=["leaderboard"])
pages = APIRouter()


class PageQuery(BaseModel):
    page: PageNumber = 1
    q: str = Field("", max_length=MAX_SEARCH_LENGTH)


def parse_page_query(request: Request) -> PageQuery:
    try:
        return PageQuery.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise InvalidInputError(describe_validation_errors(error.errors())) from error


def load_draft[T](request: Request, loader: Loader[T], slug: str, device: str | None) -> T:
    """Bypass the public cache, so that staff can preview an assignment before it opens."""
    site: AppContext = request.app.state.site
    with site.open_session() as db:
        assignment = get_assignment(db, spec := site.get_spec(slug))
        if not is_visible(db, request, assignment):
            require_opened(assignment)
        return loader(db, spec, assignment, device)


async def load_board[T](request: Request, loader: Loader[T]) -> T:
    slug, device = request.path_params["slug"], request.query_params.get("device")
    cache: LeaderboardCache = request.app.state.leaderboard_cache
    try:
        return await cache.get_or_load(loader, request.app.state.site.get_spec(slug), device)
    except ForbiddenError:
        return await run_in_threadpool(load_draft, request, loader, slug, device)


@api.get(
    "/assignments/{slug}/leaderboard",
    response_model=Leaderboard,
    responses={HTTPStatus.NOT_MODIFIED.value: NOT_MODIFIED_RESPONSE},
    openapi_extra={"parameters": API_PARAMETERS},
)
async def read_leaderboard(request: Request) -> Response:
    """The result is at most one second old. Send its ETag as If-None-Match to get 304 if it is unchanged."""
    return (await load_board(request, load_json)).build_response(request)


@api.get(
    "/assignments/{slug}/leaderboard.csv",
    response_class=Response,
    responses={HTTPStatus.OK.value: CSV, HTTPStatus.NOT_MODIFIED.value: NOT_MODIFIED_RESPONSE},
    openapi_extra={"parameters": API_PARAMETERS},
)
async def download_leaderboard(request: Request) -> Response:
    """The `entries` of the leaderboard as CSV. It has the same maximum age as the JSON, and an ETag."""
    return (await load_board(request, load_csv)).build_response(request)


@pages.get("/assignments/{slug}/leaderboard")
async def show_leaderboard(request: Request) -> Response:
    site: AppContext = request.app.state.site
    try:
        query = parse_page_query(request)
        board = await load_board(request, load_page)
    except RequestError:
        await run_in_threadpool(
            get_optional_user, request, site
        )  # The error page shows the viewer's navigation.
        raise
    viewer = board.find_viewer(request.cookies.get(SESSION_COOKIE))
    return board.renderer.get_page(site.specs, viewer, query.page, query.q.strip()).build_response(request)
