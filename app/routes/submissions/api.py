"""Submitting and fetching results over the API."""

from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from fastapi.sse import EventSourceResponse

from app.features.assignments.catalogue import get_assignment
from app.features.submissions.lookup import list_recent_submissions
from app.operations.submissions.report import (
    Receipt,
    Report,
    Summary,
    build_receipt,
    build_submission_summary,
)
from app.routes.submissions.upload_handler import Upload
from app.web.access import ApiClient, ApiUser
from app.web.full_disk import DiskAwareRoute
from app.web.paging import Page, Paging
from app.web.parameters import BaseUrl, CurrentContext, CurrentSpec, RowId
from app.web.result_waiting import CurrentReportReader, WaitSeconds

router = APIRouter(tags=["submissions"], route_class=DiskAwareRoute)


@router.post("/assignments/{slug}/submissions", status_code=202)
def create_submission(upload: Upload, sender: ApiClient, base_url: BaseUrl, response: Response) -> Receipt:
    """Send each file in a field named `files`.

    The files are stored before the response, and graded after it.
    """
    submission = upload.submit_files(sender)
    response.headers["Location"] = f"/api/v1/submissions/{submission.id}"
    return build_receipt(submission, base_url)


@router.get("/assignments/{slug}/submissions")
def list_submissions(
    site: CurrentContext, spec: CurrentSpec, user: ApiUser, base_url: BaseUrl, paging: Paging
) -> Page[Summary]:
    """List the caller's submissions or, for staff, all submissions."""
    with site.open_session() as db:
        author = None if user.is_staff else user
        submissions = list_recent_submissions(
            db, get_assignment(db, spec), author, limit=paging.rows_needed, before=paging.before
        )
        return paging.build_page(
            submissions, lambda submission: build_submission_summary(submission, base_url)
        )


@router.get("/submissions/{submission_id}")
async def read_submission(
    reports: CurrentReportReader, reader: ApiClient, submission_id: RowId, wait: WaitSeconds = 0
) -> Report:
    """With `wait`, respond when the submission is done or after `wait` seconds."""
    return await reports.wait_for_result(reader, submission_id, wait)


async def load_initial_report(
    reports: CurrentReportReader, reader: ApiClient, submission_id: RowId
) -> Report:
    """Load the first report in a dependency, so that an error is raised before the stream begins."""
    return await reports.read_first_report(reader, submission_id)


@router.get("/submissions/{submission_id}/events", response_class=EventSourceResponse)
async def follow_submission(
    reports: CurrentReportReader,
    reader: ApiClient,
    initial_report: Annotated[Report, Depends(load_initial_report)],
) -> AsyncIterable[Report]:
    """Server-sent events, each with the whole report: at once, then as its status, position or stage changes.

    The stream ends when `status` is "done" or `parked` is true. If it ends earlier, connect again.
    """
    async for report in reports.stream_reports(reader, initial_report):
        yield report
