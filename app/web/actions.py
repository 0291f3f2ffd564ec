"""Staff actions, each defined once and exposed as both an API route and a form handler."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, get_origin, get_type_hints
from urllib.parse import urlencode

from fastapi import APIRouter, BackgroundTasks, Depends, Request, Response
from pydantic import ValidationError
from starlette.datastructures import FormData

from app.core.broker import notify_workers
from app.core.context import AppContext
from app.core.errors import InvalidInputError
from app.core.schemas import Body, Done
from app.db.course_lock import acquire_course_lock
from app.models.accounts import User
from app.models.jobs import find_running_job
from app.operations.staff_action import StaffActionContext
from app.web.access import StaffApiUser, StaffSessionUser
from app.web.job_waiting import POLL_INTERVAL_S, should_wait_for_job
from app.web.parameters import CurrentContext, RowId, get_spec
from app.web.rendering import redirect_to
from app.web.validation_messages import describe_validation_errors


def is_local_url(url: str) -> bool:
    return url == "/" or (url.startswith("/") and url[1:2].isalpha() and url.isprintable())


def build_job_url(job_id: int, back: str) -> str:
    """Return the URL of the page that shows the job's progress and then redirects to `back`."""
    return f"/jobs/{job_id}?{urlencode({'back': back})}"


def run_staff_action[R](
    site: AppContext, request: Request, actor: User, change: Callable[[StaffActionContext], R]
) -> R:
    """Run `change` in a transaction that holds the course lock, after any running job has ended."""
    started_at = time.monotonic()
    while True:
        with site.open_session() as db, db.begin():
            acquire_course_lock(db)
            # Check again under the lock: another request that waited may have started a new job.
            if not should_wait_for_job(request, find_running_job(db), started_at):
                result = change(StaffActionContext(site, db, actor, request.path_params))
                break
        time.sleep(5 * POLL_INTERVAL_S)
    if "job" in db.info:
        request.app.state.job_runner.start_thread()
    return result


async def read_form(request: Request) -> FormData:
    return await request.form()


PostedForm = Annotated[FormData, Depends(read_form)]


def validate_form_fields[B: Body](model: type[B], fields: Mapping[str, object]) -> B:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(describe_validation_errors(error.errors(), is_form=True)) from error


def _parse_form[B: Body](model: type[B], form: FormData) -> B:
    """An empty field is treated as missing."""
    fields = {
        name: form.getlist(name) if get_origin(field.annotation) is list else form[name]
        for name, field in model.model_fields.items()
        if form.get(name)
    }
    return validate_form_fields(model, fields)


async def _validate_submission_id(submission_id: RowId) -> None:
    """A dependency that only validates and documents the path parameter."""


class StaffActionRouter:
    """A pair of routers. `post` registers one function as both a JSON route and a form handler."""

    def __init__(self, tag: str) -> None:
        self.api, self.pages = APIRouter(tags=[tag]), APIRouter()

    def post[B: Body](
        self, path: str, back: str
    ) -> Callable[[Callable[[StaffActionContext, B], Done]], Callable[[StaffActionContext, B], Done]]:
        """The form handler redirects to the form's `back` field or, if it has none, to `back`."""
        dependencies = [
            Depends(dependency)
            for name, dependency in (("{slug}", get_spec), ("{submission_id}", _validate_submission_id))
            if name in path
        ]

        def register(
            function: Callable[[StaffActionContext, B], Done],
        ) -> Callable[[StaffActionContext, B], Done]:
            model = get_type_hints(function)["body"]

            def handle_api_request(
                request: Request,
                site: CurrentContext,
                actor: StaffApiUser,
                background_tasks: BackgroundTasks,
                body: Any = None,
            ) -> Done:
                background_tasks.add_task(notify_workers, site.celery)
                return run_staff_action(
                    site,
                    request,
                    actor,
                    lambda context: function(context, body or validate_form_fields(model, {})),
                )

            def handle_form(
                request: Request,
                site: CurrentContext,
                actor: StaffSessionUser,
                background_tasks: BackgroundTasks,
                form: PostedForm,
            ) -> Response:
                background_tasks.add_task(notify_workers, site.celery)
                result = run_staff_action(
                    site,
                    request,
                    actor,
                    lambda context: function(replace(context, form=form), _parse_form(model, form)),
                )
                requested_url = str(form.get("back", ""))
                redirect_url = (
                    requested_url if is_local_url(requested_url) else back.format(**request.path_params)
                )
                return redirect_to(build_job_url(result.job, redirect_url) if result.job else redirect_url)

            handle_api_request.__annotations__["body"] = model | None
            self.api.post(
                path, name=function.__name__, description=function.__doc__, dependencies=dependencies
            )(handle_api_request)
            self.pages.post(path, dependencies=dependencies)(handle_form)
            return function

        return register
