"""Viewing and cancelling jobs. These are the only staff routes that do not wait for the running job."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select

from app.core.database import MAX_ID
from app.core.errors import ConflictError, NotFoundError
from app.db.course_lock import acquire_course_lock
from app.models.accounts import User
from app.models.autograders import Autograder
from app.models.jobs import Job, JobState
from app.operations.jobs import cancellation
from app.web.access import (
    OptionalUser,
    StaffSessionUser,
    authenticate_token,
    require_api_user,
    require_staff,
    require_staff_session,
)
from app.web.actions import build_job_url, is_local_url
from app.web.job_waiting import get_job_error, poll_running_job, wait_for_job
from app.web.paging import Page, Paging
from app.web.parameters import CurrentContext, RowId
from app.web.rendering import redirect_to, render_page

REFRESH_INTERVAL_S = 1


async def require_staff_without_waiting(
    principal: Annotated[User | Autograder, Depends(authenticate_token)],
) -> User:
    return require_staff(await require_api_user(principal))


api = APIRouter(tags=["jobs"], dependencies=[Depends(require_staff_without_waiting)])
pages = APIRouter(dependencies=[Depends(require_staff_session)])


class JobView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    title: str
    state: JobState
    started_at: datetime
    done: int = Field(description="Out of `total`. Both only show progress.")
    total: int
    message: str | None = Field(description="Its outcome, or what was and was not done if it is cancelled.")
    fault: str | None = Field(description="The error of the last attempt at a step. The step is retried.")


def build_job_view(request: Request, job: Job) -> JobView:
    return JobView.model_validate(job).model_copy(update={"fault": get_job_error(request, job)})


@api.get("/jobs")
def list_jobs(request: Request, context: CurrentContext, paging: Paging) -> Page[JobView]:
    query = select(Job).where(Job.id < (MAX_ID if paging.before is None else paging.before))
    with context.open_session() as db:
        jobs = db.scalars(query.order_by(Job.id.desc()).limit(paging.rows_needed)).all()
    return paging.build_page(jobs, lambda job: build_job_view(request, job))


@api.get("/jobs/{job_id}")
def read_job(request: Request, context: CurrentContext, job_id: RowId) -> JobView:
    with context.open_session() as db:
        if job := db.get(Job, job_id):
            return build_job_view(request, job)
    raise NotFoundError(f"Job {job_id} does not exist.")


@api.post("/jobs/{job_id}/cancel")
def cancel_job(
    request: Request,
    context: CurrentContext,
    job_id: RowId,
    actor: Annotated[User, Depends(require_staff_without_waiting)],
) -> JobView:
    """Stop a job that has a `fault`. Its `message` then says what was and was not done."""
    with context.open_session() as db, db.begin():
        acquire_course_lock(db)
        if (job := db.get(Job, job_id)) is None:
            raise NotFoundError(f"Job {job_id} does not exist.")
        if get_job_error(request, job):
            cancellation.cancel_job(db, job, actor)
        elif job.state is not JobState.CANCELLED:
            reason = "has finished" if job.state is JobState.DONE else "is running without errors"
            raise ConflictError(f"Job {job_id} {reason}, so it cannot be cancelled.")
    return build_job_view(request, job)


@pages.post("/jobs/{job_id}/cancel")
def cancel_job_from_form(
    request: Request, context: CurrentContext, job_id: RowId, actor: StaffSessionUser
) -> Response:
    cancel_job(request, context, job_id, actor)
    return redirect_to(f"/jobs/{job_id}")


@pages.get("/jobs/{job_id}")
def show_job(request: Request, context: CurrentContext, job_id: RowId, back: str = "") -> Response:
    job, back = read_job(request, context, job_id), back if is_local_url(back) else ""
    if job.state is JobState.DONE and back:
        return redirect_to(back)
    response = render_page(request, "job.html", job=job, back=back)
    if job.state is JobState.RUNNING and not job.fault:
        # Without `url`, the browser would only scroll if the current URL has a fragment.
        response.headers["Refresh"] = f"{REFRESH_INTERVAL_S}; url={build_job_url(job.id, back)}"
    return response


async def gate_staff_request(request: Request, viewer: OptionalUser) -> None:
    """While a job runs, redirect staff GET requests to its progress page, and delay their other requests."""
    if not (viewer and viewer.is_staff) or "job_id" in request.path_params:
        return
    if request.method not in ("GET", "HEAD"):
        await wait_for_job(request)
    elif (job := await poll_running_job(request)) and get_job_error(request, job):
        request.state.stalled = job
    elif job:
        back = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        raise HTTPException(303, headers={"Location": build_job_url(job.id, back)})
