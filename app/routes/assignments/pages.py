"""The list of assignments, and each one's rules and starter files."""

from fastapi import APIRouter, Request, Response

from app.core.context import AppContext
from app.core.errors import NotFoundError, RequestError
from app.features.assignments.catalogue import get_assignment
from app.features.assignments.layout import build_layout
from app.features.autograders.closing_times import get_closing_time
from app.features.leaderboard.board import build_leaderboard
from app.features.submissions.admission import compute_quota_status
from app.features.submissions.lookup import list_recent_submissions
from app.models.accounts import User
from app.web.access import OptionalUser
from app.web.parameters import CurrentContext, CurrentSpec
from app.web.rendering import build_download_response, redirect_to, render_page
from app.web.visibility import VisibleSpec, is_visible, require_opened
from reference.spec import Spec
from reference.uploads import entries

RECENT_SUBMISSION_COUNT = 5

router = APIRouter()


def list_starter_names(spec: Spec) -> list[str]:
    return [name for name in spec.files.names if (spec.folder / "starter" / name).is_file()]


def render_assignment_page(
    request: Request, site: AppContext, spec: Spec, viewer: User | None, error: RequestError | None = None
) -> Response:
    with site.open_session() as db:
        assignment = get_assignment(db, spec)
        if not (viewer and viewer.is_staff):  # a rejected upload also renders this page
            require_opened(assignment)
        return render_page(
            request,
            "assignment.html",
            error,
            spec=spec,
            assignment=assignment,
            starter=list_starter_names(spec),
            layout=build_layout(spec),
            upload_limits=entries,
            place=build_leaderboard(db, assignment).find_entry(viewer.id) if viewer else None,
            closes_at=get_closing_time(db, assignment, viewer.id) if viewer else assignment.closes_at,
            quota_status=compute_quota_status(db, assignment, viewer) if viewer else None,
            submissions=list_recent_submissions(db, assignment, viewer, limit=RECENT_SUBMISSION_COUNT)
            if viewer
            else [],
        )


@router.get("/")
def show_home(request: Request, site: CurrentContext) -> Response:
    if len(site.specs) == 1:
        return redirect_to(f"/assignments/{next(iter(site.specs))}")
    with site.open_session() as db:
        assignments = [get_assignment(db, spec) for spec in site.specs.values()]
        hidden = {
            assignment.slug: assignment.opens_at
            for assignment in assignments
            if not is_visible(db, request, assignment)
        }
    return render_page(request, "home.html", hidden=hidden)


@router.get("/assignments/{slug}")
def show_assignment(
    request: Request, site: CurrentContext, spec: CurrentSpec, viewer: OptionalUser
) -> Response:
    return render_assignment_page(request, site, spec, viewer)


@router.get("/assignments/{slug}/starter/{name}")
def download_starter_file(spec: VisibleSpec, name: str) -> Response:
    if name not in list_starter_names(spec):
        raise NotFoundError(f"{spec.slug} has no starter file '{name}'.")
    return build_download_response(name, (spec.folder / "starter" / name).read_bytes())
