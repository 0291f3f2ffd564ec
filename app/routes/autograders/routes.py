"""Autograder tokens, the Gradescope zip and Gradescope's results, in the browser and over the API."""

from datetime import datetime
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from app.core.database import MAX_ID, get_current_time
from app.core.errors import ConflictError, ForbiddenError
from app.core.schemas import Body, Done, SingleLineText
from app.features.accounts.people import get_user, list_users_to_confirm
from app.features.assignments.catalogue import get_assignment
from app.features.autograders import tokens
from app.features.autograders.closing_times import delete_closing_time, list_closing_times
from app.features.autograders.packing import build_autograder_zip
from app.features.submissions.lookup import get_visible_submission
from app.models.autograders import Autograder, RerunConfirmation
from app.operations.autograders.gradescope import (
    GradescopeResults,
    build_standing_results,
    build_submission_results,
)
from app.operations.autograders.matching import match_author
from app.operations.autograders.members import Members
from app.operations.staff_action import StaffActionContext
from app.web.access import ApiClient, StaffApiUser, StaffSessionUser
from app.web.actions import PostedForm, StaffActionRouter, run_staff_action, validate_form_fields
from app.web.paging import Page, Paging
from app.web.parameters import BaseUrl, CurrentContext, CurrentSpec, RowId
from app.web.rendering import build_download_response, redirect_to, render_page

PAGE_PATH, GRADESCOPE_PATH = "/autograders", "/assignments/{slug}/gradescope"
ZIP_RESPONSE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

actions = StaffActionRouter("autograders")
api, pages = actions.api, actions.pages


class NewAutograder(Body):
    label: SingleLineText = Field(examples=["Course autograder"])
    assignments: list[SingleLineText] = Field(min_length=1, max_length=100, description="By slug.")


class AutograderView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    label: str
    assignments: list[str]
    for_gradescope: bool
    created_at: datetime
    maker_id: int = Field(description="The id in /people of the member of staff who created it.")
    maker_label: str
    revoked_at: datetime | None
    revocation_reason: str | None


class MadeAutograder(AutograderView):
    token: str = Field(description="Shown only this once.")


class ZipRequest(Body):
    timeout_minutes: int = Field(10, ge=2, le=40, description="The autograder timeout set in Gradescope.")


class Group(Body):
    members: Members


class Confirmation(Body):
    person_id: int = Field(ge=0, le=MAX_ID)


@api.get(PAGE_PATH)
def list_autograders(
    site: CurrentContext,
    _staff: StaffApiUser,
    paging: Paging,
    revoked: Annotated[bool, Query(description="List this term's revoked tokens instead.")] = False,
) -> Page[AutograderView]:
    with site.open_session() as db:
        autograders = tokens.list_revoked_tokens(db) if revoked else tokens.list_active_tokens(db)
        return paging.build_page(autograders, AutograderView.model_validate)


@api.post(PAGE_PATH, status_code=HTTPStatus.CREATED)
def make_autograder(
    request: Request, site: CurrentContext, staff: StaffApiUser, body: NewAutograder
) -> MadeAutograder:
    """Create a token that submits for students to these assignments, until the term or your access ends."""
    slugs = [site.get_spec(slug).slug for slug in body.assignments]
    autograder, secret = run_staff_action(
        site, request, staff, lambda act: tokens.create_token(act.db, staff, body.label, slugs)
    )
    return MadeAutograder(**dict(AutograderView.model_validate(autograder)), token=secret)


@api.delete(PAGE_PATH + "/{token_id}", status_code=HTTPStatus.NO_CONTENT)
def revoke_autograder(request: Request, site: CurrentContext, staff: StaffApiUser, token_id: RowId) -> None:
    run_staff_action(site, request, staff, lambda act: tokens.revoke_token(act.db, staff, token_id))


@api.post(f"{GRADESCOPE_PATH}/zip", response_class=Response, responses={200: ZIP_RESPONSE})
def make_gradescope_zip(
    request: Request,
    site: CurrentContext,
    spec: CurrentSpec,
    staff: StaffApiUser,
    base_url: BaseUrl,
    body: ZipRequest | None = None,
) -> Response:
    """Download an autograder for Gradescope that contains a new token."""
    _, secret = run_staff_action(
        site,
        request,
        staff,
        lambda act: tokens.create_token(act.db, staff, "Gradescope", [spec.slug], for_gradescope=True),
    )
    timeout_minutes = (body or validate_form_fields(ZipRequest, {})).timeout_minutes
    return build_download_response(
        f"{spec.slug}-autograder.zip", build_autograder_zip(spec, base_url, secret, timeout_minutes)
    )


@actions.post(f"{GRADESCOPE_PATH}/confirm-rerun", back="/assignments/{slug}/finalise")
def confirm_rerun(act: StaffActionContext, body: Body) -> Done:
    """A step of the finalising checklist: Gradescope has regraded all submissions since the deadline."""
    if not act.assignment.frozen:
        raise ConflictError("The deadline has not passed. Regrade all submissions in Gradescope after it.")
    act.db.merge(RerunConfirmation(assignment_id=act.assignment.id, confirmed_at=get_current_time()))
    return act.record_audit_entry("autograder", "Confirmed that Gradescope has regraded all submissions.")


@actions.post(f"{PAGE_PATH}/confirm-student", back=PAGE_PATH)
def confirm_student(act: StaffActionContext, body: Confirmation) -> Done:
    """Confirm a user whom an autograder could not match to the roster with certainty."""
    student = get_user(act.db, body.person_id)
    student.to_confirm = None
    return act.record_audit_entry("autograder", f"Confirmed {student.label}.", student.id)


@actions.post("/assignments/{slug}/closing-times/remove", back=PAGE_PATH)
def remove_closing_time(act: StaffActionContext, body: Confirmation) -> Done:
    """Remove the closing time that an autograder gave for one student."""
    student = get_user(act.db, body.person_id)
    delete_closing_time(act.db, act.assignment, student)
    return act.record_audit_entry("closing time", f"Removed the closing time of {student.label}.", student.id)


@api.get("/submissions/{submission_id}/gradescope")
def read_gradescope_results(
    site: CurrentContext,
    reader: ApiClient,
    base_url: BaseUrl,
    submission_id: RowId,
    unfinished: Annotated[
        bool, Query(description="If there is no result yet, report that instead of a 409.")
    ] = False,
) -> GradescopeResults:
    with site.open_session() as db:
        submission = get_visible_submission(db, reader, submission_id)
        if submission.status != "done" and not unfinished:
            raise ConflictError(
                f"Submission {submission.id} has no result yet. Wait until its status is 'done'."
            )
        return build_submission_results(
            db, submission, base_url, use_own_score=not isinstance(reader, Autograder)
        )


@api.post(f"{GRADESCOPE_PATH}/standing")
def read_standing(
    site: CurrentContext, spec: CurrentSpec, reader: ApiClient, body: Group
) -> GradescopeResults:
    """Return the score that students keep when their upload is rejected. This request changes nothing."""
    if isinstance(reader, Autograder):
        tokens.require_scope(reader, spec.slug)
    elif not reader.is_staff:
        raise ForbiddenError("Only an autograder or course staff can do this.")
    with site.open_session() as db:
        matches = [match_author(db, member.get_valid_details()) for member in body.members]
        return build_standing_results(db, get_assignment(db, spec), matches)


def render_autograders_page(
    request: Request, site: CurrentContext, base_url: str, token: str | None
) -> Response:
    is_local = urlsplit(base_url).hostname in ("localhost", "127.0.0.1", "::1")
    with site.open_session() as db:
        variables = {
            "autograders": tokens.list_active_tokens(db),
            "revoked_tokens": tokens.list_revoked_tokens(db)[: tokens.MAX_TOKENS],
            "disconnected_slugs": tokens.list_disconnected_assignments(db),
            "closing_times": list_closing_times(db),
            "to_confirm": list_users_to_confirm(db),
            "token": token,
        }
    return render_page(
        request, "autograders/autograders.html", base_url=base_url, is_local=is_local, **variables
    )


@pages.get(PAGE_PATH)
def show_autograders(
    request: Request, site: CurrentContext, base_url: BaseUrl, _staff: StaffSessionUser
) -> Response:
    return render_autograders_page(request, site, base_url, None)


@pages.post(PAGE_PATH)
def create_token_from_form(
    request: Request, site: CurrentContext, base_url: BaseUrl, staff: StaffSessionUser, form: PostedForm
) -> Response:
    body = validate_form_fields(
        NewAutograder, {"label": form.get("label"), "assignments": form.getlist("assignments")}
    )
    return render_autograders_page(request, site, base_url, make_autograder(request, site, staff, body).token)


@pages.post(PAGE_PATH + "/{token_id}/revoke")
def revoke_token_from_form(
    request: Request, site: CurrentContext, staff: StaffSessionUser, token_id: RowId
) -> Response:
    revoke_autograder(request, site, staff, token_id)
    return redirect_to(PAGE_PATH)


@pages.post(f"{GRADESCOPE_PATH}/zip")
def download_zip_from_form(
    request: Request,
    site: CurrentContext,
    spec: CurrentSpec,
    staff: StaffSessionUser,
    base_url: BaseUrl,
    form: PostedForm,
) -> Response:
    body = validate_form_fields(ZipRequest, {"timeout_minutes": form.get("timeout_minutes")})
    return make_gradescope_zip(request, site, spec, staff, base_url, body)
