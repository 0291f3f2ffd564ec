"""A submission's files: highlighted, as uploaded, and compared with another's."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.core.database import MAX_ID
from app.core.errors import NotFoundError
from app.features.source.differences import compare_submissions
from app.features.source.listing import LINES_PER_PAGE, MAX_HIGHLIGHTED_CHARACTERS, compute_page_number
from app.features.source.mentions import LogParser, build_source_url
from app.features.submissions.lookup import (
    find_previous_submission_id,
    get_source_file,
    get_visible_submission,
)
from app.operations.submissions.report import get_visible_result
from app.routes.source.api import router
from app.web.access import SessionUser
from app.web.parameters import CurrentContext, RowId
from app.web.rendering import build_download_response, render_page, templates

SubmissionIdQuery = Annotated[int, Query(ge=0, le=MAX_ID)]

api = router
pages = APIRouter()

templates.globals.update(
    create_log_parser=LogParser,
    find_previous_submission_id=find_previous_submission_id,
    build_source_url=build_source_url,
)


@pages.get("/submissions/{submission_id}/files/{name}")
def download_source_file(
    site: CurrentContext, user: SessionUser, submission_id: RowId, name: str
) -> Response:
    with site.open_session() as db:
        return build_download_response(
            name, get_source_file(get_visible_submission(db, user, submission_id), name).content
        )


@pages.get("/submissions/{submission_id}/source/{name}")
def show_source(
    request: Request,
    site: CurrentContext,
    user: SessionUser,
    submission_id: RowId,
    name: str,
    page: Annotated[int, Query(ge=1)] = 1,
) -> Response:
    with site.open_session() as db:
        submission = get_visible_submission(db, user, submission_id)
        log_parser, result = LogParser(submission), get_visible_result(user, submission)
        listing = log_parser.get_listing(get_source_file(submission, name).name)
        line_numbers = range(1, len(listing.lines) + 1)[(page - 1) * LINES_PER_PAGE : page * LINES_PER_PAGE]
        if not line_numbers:
            raise NotFoundError(f"{name} has no page {page}.")
        diagnostics = (
            log_parser.parse_diagnostics("\n".join([result.message, *result.diagnostics])) if result else []
        )
        return render_page(
            request,
            "source/file.html",
            spec=site.get_spec(submission.assignment.slug),
            submission=submission,
            name=name,
            listing=listing,
            lines=listing.render_lines(list(line_numbers)),
            diagnostics=[diagnostic for diagnostic in diagnostics if diagnostic.name == name],
            page=page,
            page_count=compute_page_number(len(listing.lines)),
            max_highlighted_characters=MAX_HIGHLIGHTED_CHARACTERS,
        )


@pages.get("/diff")
def show_diff(
    request: Request, site: CurrentContext, user: SessionUser, old: SubmissionIdQuery, new: SubmissionIdQuery
) -> Response:
    with site.open_session() as db:
        old_submission, new_submission = (
            get_visible_submission(db, user, submission_id) for submission_id in (old, new)
        )
        return render_page(
            request,
            "source/diff.html",
            spec=site.get_spec(new_submission.assignment.slug),
            old=old_submission,
            new=new_submission,
            files=compare_submissions(old_submission, new_submission),
        )
