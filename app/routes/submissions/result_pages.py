"""A submission's page, and the event stream that tells an open page when to reload its content."""

from collections.abc import AsyncIterable
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.sse import EventSourceResponse

from app.features.submissions.lookup import get_visible_submission, list_runs
from app.features.submissions.solutions import list_solution_lines
from app.operations.submissions.report import Report, build_submission_report
from app.routes.submissions.advice import choose_advice
from app.routes.submissions.steps import build_steps
from app.routes.submissions.time_bars import build_time_bars
from app.web.access import SessionUser
from app.web.parameters import CurrentContext, RowId
from app.web.rendering import render_page
from app.web.result_waiting import CurrentReportReader

pages = APIRouter()


@pages.get("/submissions/{submission_id}")
def show_submission(
    request: Request, site: CurrentContext, user: SessionUser, submission_id: RowId
) -> Response:
    with site.open_session() as db:
        submission = get_visible_submission(db, user, submission_id)
        assignment, report = submission.assignment, build_submission_report(db, user, submission)
        result = report.result
        is_comparable = result and result.time_ms and result.device == assignment.device
        return render_page(
            request,
            "submission/page.html",
            spec=site.get_spec(assignment.slug),
            submission=submission,
            report=report,
            runs=list_runs(db, submission) if user.is_staff else [],
            steps=[]
            if result or report.parked
            else build_steps(report.queue_position, submission.run.progress if report.stage else None),
            advice=choose_advice(result) if result else None,
            bars=build_time_bars(result, list_solution_lines(db, assignment) if is_comparable else [])
            if result
            else [],
        )


async def load_initial_report(
    reports: CurrentReportReader, user: SessionUser, submission_id: RowId
) -> Report:
    return await reports.read_first_report(user, submission_id)


@pages.get("/submissions/{submission_id}/events", response_class=EventSourceResponse)
async def stream_page_events(
    reports: CurrentReportReader,
    user: SessionUser,
    initial_report: Annotated[Report, Depends(load_initial_report)],
) -> AsyncIterable[int]:
    """Send an event immediately and after each change. Its data is the queue position, or 0."""
    async for report in reports.stream_reports(user, initial_report):
        yield report.queue_position or 0
