"""The staff API for managing people. The staff pages call these functions too."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session
from starlette.datastructures import FormData

from app.core.context import AppContext
from app.db.course_lock import acquire_course_lock
from app.features.accounts import management, oidc, people
from app.features.accounts.credentials import create_links
from app.features.accounts.listing import search_people
from app.features.accounts.schemas import Additions, Edit, Invitation, Merge, Newcomers, Person
from app.models.accounts import Provider, User
from app.operations.accounts import merging
from app.operations.roster import importing, planning
from app.operations.roster.importing import RosterReport
from app.operations.roster.parsing import RosterEntry, read_roster
from app.operations.roster.preview import create_preview_token
from app.routes.accounts.sign_in_pages import CourseProvider, SavedProvider
from app.web.access import StaffApiUser, require_staff_token
from app.web.actions import run_staff_action
from app.web.form_versions import require_form_version
from app.web.paging import Page, Paging
from app.web.parameters import BaseUrl, CurrentContext, RowId
from app.web.spreadsheet import CSV, build_csv_response

router = APIRouter(prefix="/people", tags=["people"], dependencies=[Depends(require_staff_token)])


@contextmanager
def begin_account_change(site: AppContext) -> Iterator[Session]:
    """Open a transaction under the course lock, so that no import or edit runs between check and write."""
    with site.open_session() as db, db.begin():
        acquire_course_lock(db)
        yield db


@router.get("")
def list_people(site: CurrentContext, paging: Paging, search: str = "") -> Page[Person]:
    with site.open_session() as db:
        return paging.build_page(search_people(db, search), Person.model_validate)


@router.post("")
def add_people(
    site: CurrentContext, actor: StaffApiUser, base_url: BaseUrl, newcomers: Newcomers
) -> Additions:
    with begin_account_change(site) as db:
        added, existing = management.add_people(db, actor, " ".join(newcomers.emails), newcomers.role)
        links = zip(
            added, create_links(db, [user.id for user in added], base_url, creator=actor), strict=True
        )
        invitations = [
            Invitation(person=Person.model_validate(user), sign_in_url=link) for user, link in links
        ]
        return Additions(added=invitations, known=existing)


def import_entries(
    request: Request,
    site: AppContext,
    actor: User,
    entries: list[RosterEntry],
    *,
    skip_errors: bool,
    drop_missing: bool,
    confirmed_rows: list[int],
    preview_token: str,
) -> tuple[planning.RosterPlan, int | None]:
    plan, job = run_staff_action(
        site,
        request,
        actor,
        lambda action: importing.import_roster(
            action.db,
            actor,
            entries,
            skip_errors=skip_errors,
            drop_missing=drop_missing,
            confirmed_rows=confirmed_rows,
            preview_token=preview_token,
        ),
    )
    return plan, job.id


@router.post("/roster")
def import_roster(
    request: Request,
    site: CurrentContext,
    actor: StaffApiUser,
    file: UploadFile,
    apply: bool = False,
    skip_errors: bool = False,
    drop_missing: bool = False,
    confirm_row: Annotated[
        list[int] | None,
        Query(description="The number of a row with `needs_confirmation` that describes the same person."),
    ] = None,
    preview_token: Annotated[
        str, Form(description="From a preview. With `apply`, only what that preview listed is changed.")
    ] = "",
) -> RosterReport:
    """Preview the import of a roster file, or perform it if `apply` is set."""
    entries, confirmed_rows = read_roster(file.file.read()), confirm_row or []
    job_id = new_preview_token = None
    if apply:
        plan, job_id = import_entries(
            request,
            site,
            actor,
            entries,
            skip_errors=skip_errors,
            drop_missing=drop_missing,
            confirmed_rows=confirmed_rows,
            preview_token=preview_token,
        )
    else:
        with site.open_session() as db:
            plan = planning.plan_import(db, entries)
        plan, new_preview_token = plan.confirm_rows(confirmed_rows), create_preview_token(plan)
    return RosterReport(
        applied=apply,
        counts=plan.counts,
        rows=plan.steps,
        missing=plan.missing,
        dropped=plan.dropped,
        non_ascii_names=plan.non_ascii_names,
        preview_token=new_preview_token,
        job=job_id,
    )


@router.post("/links", response_class=Response, responses={200: CSV})
def export_links(
    site: CurrentContext, actor: StaffApiUser, base_url: BaseUrl, replace: bool = False
) -> Response:
    with begin_account_change(site) as db:
        invitees = management.prepare_link_export(db, actor, replace=replace)
        links = create_links(db, [invitee.id for invitee in invitees], base_url, creator=actor)
        rows = (
            (invitee.name, invitee.email, invitee.login, invitee.student_id, invitee.section, link)
            for invitee, link in zip(invitees, links, strict=True)
        )
        header = ("Name", "Email", "Login", "Student ID", "Section", "Link")
        return build_csv_response("sign-in-links.csv", header, rows)


def get_provider_form_values(provider: Provider | None) -> oidc.NewConfiguration | None:
    """Return the values that determine the version of the single sign-on form."""
    return oidc.NewConfiguration.model_validate(provider) if provider else None


def store_provider(
    site: AppContext, actor: User, provider: Provider | None, form: FormData | None = None
) -> None:
    """If `form` is given, its version must match the saved provider."""
    with begin_account_change(site) as db:
        if form is not None:
            require_form_version(form, get_provider_form_values(oidc.find_provider(db)), "single sign-on")
        oidc.save_provider(db, actor, provider)


@router.get("/sso")
def read_single_sign_on(provider: CourseProvider) -> oidc.Configuration:
    return oidc.Configuration.model_validate(provider)


@router.put("/sso")
async def set_single_sign_on(
    site: CurrentContext,
    actor: StaffApiUser,
    saved_provider: SavedProvider,
    configuration: oidc.NewConfiguration,
) -> oidc.Configuration:
    provider = await oidc.verify_provider(configuration, saved_provider)
    await run_in_threadpool(store_provider, site, actor, provider)
    return oidc.Configuration.model_validate(provider)


@router.delete("/sso", status_code=HTTPStatus.NO_CONTENT)
def remove_single_sign_on(site: CurrentContext, actor: StaffApiUser) -> None:
    store_provider(site, actor, None)


@router.get("/{user_id}")
def read_person(site: CurrentContext, user_id: RowId) -> Person:
    with site.open_session() as db:
        return Person.model_validate(people.get_user(db, user_id))


@router.patch("/{user_id}")
def edit_person(site: CurrentContext, actor: StaffApiUser, user_id: RowId, edit: Edit) -> Person:
    with begin_account_change(site) as db:
        return Person.model_validate(
            management.edit_user(db, actor, user_id, edit.model_dump(exclude_none=True), edit.role)
        )


@router.post("/{user_id}/drop")
def drop(site: CurrentContext, actor: StaffApiUser, user_id: RowId) -> Person:
    with begin_account_change(site) as db:
        return Person.model_validate(management.drop_user(db, actor, user_id))


@router.post("/{user_id}/restore")
def restore(site: CurrentContext, actor: StaffApiUser, user_id: RowId) -> Person:
    with begin_account_change(site) as db:
        return Person.model_validate(management.restore_user(db, actor, user_id))


@router.post("/{user_id}/reset-alias")
def reset_alias(site: CurrentContext, actor: StaffApiUser, user_id: RowId) -> Person:
    with begin_account_change(site) as db:
        return Person.model_validate(management.reset_alias(db, actor, user_id))


@router.post("/{user_id}/link")
def invite(site: CurrentContext, actor: StaffApiUser, base_url: BaseUrl, user_id: RowId) -> Invitation:
    with begin_account_change(site) as db:
        link = management.invite_user(db, actor, user_id, base_url)
        return Invitation(person=Person.model_validate(people.get_user(db, user_id)), sign_in_url=link)


@router.post("/{user_id}/reset-access")
def reset_access(site: CurrentContext, actor: StaffApiUser, base_url: BaseUrl, user_id: RowId) -> Invitation:
    with begin_account_change(site) as db:
        link = management.reset_access(db, actor, user_id, base_url)
        return Invitation(person=Person.model_validate(people.get_user(db, user_id)), sign_in_url=link)


@router.post("/{user_id}/merge")
def merge(
    request: Request, site: CurrentContext, actor: StaffApiUser, user_id: RowId, merge: Merge
) -> Person:
    return run_staff_action(
        site,
        request,
        actor,
        lambda action: Person.model_validate(
            merging.merge_accounts(action.db, actor, user_id, merge.duplicate_id)
        ),
    )
