"""The staff pages for managing people."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from jinja2.utils import htmlsafe_json_dumps
from pydantic import ConfigDict, Field, Json, TypeAdapter
from sqlalchemy import select
from starlette.datastructures import FormData

from app.core.context import AppContext
from app.core.database import MAX_ID
from app.core.errors import RequestError
from app.features.accounts import management, oidc, people
from app.features.accounts.listing import get_people_by_id, search_people
from app.features.accounts.schemas import Edit, Merge, Newcomers
from app.models.accounts import Enrolment, Provider, Role, RosterField, User
from app.models.jobs import Job, JobState
from app.operations.accounts import merging
from app.operations.roster import planning
from app.operations.roster.importing import ImportRoster
from app.operations.roster.parsing import MAX_FILE_BYTES, RosterEntry, read_roster
from app.operations.roster.preview import StalePreviewError, create_preview_token
from app.routes.accounts import staff_api
from app.routes.accounts.sign_in_pages import FormText, SavedProvider, find_saved_provider
from app.web.access import StaffSessionUser, require_staff_session
from app.web.actions import PostedForm, build_job_url
from app.web.form_versions import compute_form_version, require_form_version
from app.web.pager import PageNumber, compute_page_range
from app.web.parameters import BaseUrl, CurrentContext, RowId
from app.web.rendering import redirect_to, render_page

FormFlag = Annotated[bool, Form()]
ENTRIES_ADAPTER = TypeAdapter(list[RosterEntry])

router = APIRouter(prefix="/people", dependencies=[Depends(require_staff_session)])


class EditForm(Edit):
    """`Edit` as a form. FastAPI replaces an empty field with its default, so each default is ""."""

    model_config = ConfigDict(extra="ignore")

    name: str = ""
    email: str = ""
    student_id: str = ""
    login: str = ""
    canvas_id: str = ""
    section: str = ""


def render_people_page(
    request: Request,
    site: AppContext,
    error: RequestError | None = None,
    search: str = "",
    enrolment: Enrolment = Enrolment.ACTIVE,
    page: int = 1,
    **context: object,
) -> Response:
    with site.open_session() as db:
        matches = search_people(db, search)
    visible_people = [person for person in matches if person.enrolment is enrolment]
    return render_page(
        request,
        "accounts/people.html",
        error,
        people=visible_people,
        part=compute_page_range(len(visible_people), page),
        counts=Counter(person.enrolment for person in matches),
        search=search,
        enrolment=enrolment,
        **{"emails": "", "role": Role.STUDENT, "imported": None} | context,
    )


def get_person_form_values(user: User) -> list[object]:
    """Return the values that determine the version of the form that edits `user`."""
    return [getattr(user, field) for field in Edit.model_fields]


def render_person_page(
    request: Request,
    site: AppContext,
    user_id: int,
    error: RequestError | None = None,
    submitted: Edit | None = None,
    form: FormData | None = None,
) -> Response:
    """Render `submitted` if the version in `form` is current, and otherwise the stored account."""
    with site.open_session() as db:
        user = people.get_user(db, user_id)
        merge_candidates = [
            (
                person.id,
                " · ".join(
                    dict.fromkeys(filter(None, (person.label, person.email, person.login, person.student_id)))
                ),
            )
            for person in search_people(db)
            if person.role is user.role and not person.merged_into_id and person.id != user.id
        ]
    version = compute_form_version(get_person_form_values(user))
    values = submitted if form and form.get("version") == version else user
    return render_page(
        request,
        "accounts/person.html",
        error,
        person=user,
        merge_candidates=merge_candidates,
        form_values=values,
        form_version=version,
    )


@router.get("")
def list_people(
    request: Request,
    site: CurrentContext,
    search: str = "",
    enrolment: Enrolment = Enrolment.ACTIVE,
    page: PageNumber = 1,
    imported: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
) -> Response:
    """List the accounts. `imported` is the ID of a background roster import whose result is shown."""
    with site.open_session() as db:
        message_query = select(Job.message).filter_by(
            id=imported, kind=ImportRoster.kind, state=JobState.DONE
        )
        import_message = imported and db.scalar(message_query)
    return render_people_page(
        request, site, search=search, enrolment=enrolment, page=page, imported=import_message
    )


@router.post("")
def add_people(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    base_url: BaseUrl,
    emails: FormText = "",
    role: Annotated[Role, Form()] = Role.STUDENT,
) -> Response:
    try:
        additions = staff_api.add_people(site, actor, base_url, Newcomers(emails=[emails], role=role))
    except RequestError as error:
        return render_people_page(request, site, error, emails=emails, role=role)
    return render_page(request, "accounts/links.html", links=additions.added, known=additions.known)


@router.post("/roster")
def preview_roster(request: Request, site: CurrentContext, file: UploadFile) -> Response:
    """Show the preview. Its form contains the rows, so nothing is stored before the import."""
    try:
        entries = read_roster(file.file.read())
    except RequestError as error:
        return render_people_page(request, site, error)
    return render_roster_preview(request, site, entries)


def render_roster_preview(
    request: Request, site: AppContext, entries: list[RosterEntry], error: RequestError | None = None
) -> Response:
    with site.open_session() as db:
        plan, people_by_id = planning.plan_import(db, entries), get_people_by_id(db)
    # The template puts this JSON in single quotes. Escaping its double quotes would double the page size.
    rows = htmlsafe_json_dumps(
        entries, lambda rows: ENTRIES_ADAPTER.dump_json(rows, exclude_defaults=True).decode()
    )
    return render_page(
        request,
        "accounts/roster.html",
        error,
        plan=plan,
        people_by_id=people_by_id,
        entries=rows,
        preview_token=create_preview_token(plan),
    )


@router.post("/roster/apply", form_limits={"max_part_size": 2 * MAX_FILE_BYTES})
def apply_roster(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    entries: Annotated[Json[list[RosterEntry]], Form()],
    skip_errors: FormFlag = False,
    drop_missing: FormFlag = False,
    confirm_row: Annotated[list[int] | None, Form()] = None,
    preview_token: Annotated[str, Form()] = "",
) -> Response:
    try:
        plan, job_id = staff_api.import_entries(
            request,
            site,
            actor,
            entries,
            skip_errors=skip_errors,
            drop_missing=drop_missing,
            confirmed_rows=confirm_row or [],
            preview_token=preview_token,
        )
    except StalePreviewError as error:
        return render_roster_preview(request, site, entries, error)
    if job_id:
        return redirect_to(build_job_url(job_id, f"/people?imported={job_id}"))
    return render_page(request, "accounts/roster.html", plan=plan, entries=None)


@router.post("/links")
def export_links(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    base_url: BaseUrl,
    replace: FormFlag = False,
) -> Response:
    try:
        return staff_api.export_links(site, actor, base_url, replace)
    except RequestError as error:
        return render_people_page(request, site, error)


def render_sso_page(
    request: Request,
    base_url: str,
    saved_provider: Provider | None,
    error: RequestError | None = None,
    submitted: oidc.Configuration | None = None,
    form: FormData | None = None,
) -> Response:
    """Render `submitted` if the version in `form` is current, and otherwise `saved_provider`."""
    version = compute_form_version(staff_api.get_provider_form_values(saved_provider))
    values = submitted if form and form.get("version") == version else saved_provider
    return render_page(
        request,
        "accounts/sso.html",
        error,
        form=oidc.Configuration.model_validate(values or {"issuer": "", "client_id": ""}),
        form_version=version,
        is_enabled=saved_provider is not None,
        callback_url=base_url + oidc.CALLBACK_PATH,
    )


@router.get("/sso")
def show_single_sign_on(request: Request, base_url: BaseUrl, saved_provider: SavedProvider) -> Response:
    return render_sso_page(request, base_url, saved_provider)


class SingleSignOnForm(oidc.NewConfiguration):
    # A control named "matches" would hide the form's own method from scripts, such as accessibility tools.
    matches: RosterField = Field(RosterField.EMAIL, validation_alias="roster_field")


@router.post("/sso")
async def set_single_sign_on(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    base_url: BaseUrl,
    saved_provider: SavedProvider,
    configuration: Annotated[SingleSignOnForm, Form()],
    form: PostedForm,
) -> Response:
    try:
        provider = await oidc.verify_provider(configuration, saved_provider)
        await run_in_threadpool(staff_api.store_provider, site, actor, provider, form)
    except RequestError as error:
        return render_sso_page(
            request, base_url, await run_in_threadpool(find_saved_provider, site), error, configuration, form
        )
    return redirect_to("/people/sso")


@router.post("/sso/remove")
def remove_single_sign_on(site: CurrentContext, actor: StaffSessionUser) -> Response:
    staff_api.remove_single_sign_on(site, actor)
    return redirect_to("/people/sso")


@router.get("/{user_id}")
def show_person(request: Request, site: CurrentContext, user_id: RowId) -> Response:
    return render_person_page(request, site, user_id)


@router.post("/{user_id}")
def edit_person(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    user_id: RowId,
    edit: Annotated[EditForm, Form()],
    form: PostedForm,
) -> Response:
    try:
        with staff_api.begin_account_change(site) as db:
            require_form_version(
                form, get_person_form_values(management.get_unmerged_user(db, user_id)), "this person"
            )
            management.edit_user(db, actor, user_id, edit.model_dump(exclude_none=True), edit.role)
    except RequestError as error:
        return render_person_page(request, site, user_id, error, edit, form)
    return redirect_to(f"/people/{user_id}")


@router.post("/{user_id}/drop")
def drop_person(site: CurrentContext, actor: StaffSessionUser, user_id: RowId) -> Response:
    return redirect_to(f"/people/{staff_api.drop(site, actor, user_id).id}")


@router.post("/{user_id}/restore")
def restore_person(site: CurrentContext, actor: StaffSessionUser, user_id: RowId) -> Response:
    return redirect_to(f"/people/{staff_api.restore(site, actor, user_id).id}")


@router.post("/{user_id}/reset-alias")
def reset_alias(site: CurrentContext, actor: StaffSessionUser, user_id: RowId) -> Response:
    return redirect_to(f"/people/{staff_api.reset_alias(site, actor, user_id).id}")


@router.post("/{user_id}/link")
def invite_person(
    request: Request, site: CurrentContext, actor: StaffSessionUser, base_url: BaseUrl, user_id: RowId
) -> Response:
    return render_page(
        request, "accounts/links.html", links=[staff_api.invite(site, actor, base_url, user_id)], known=[]
    )


@router.post("/{user_id}/reset-access")
def reset_access(
    request: Request, site: CurrentContext, actor: StaffSessionUser, base_url: BaseUrl, user_id: RowId
) -> Response:
    invitation = staff_api.reset_access(site, actor, base_url, user_id)
    return render_page(request, "accounts/links.html", links=[invitation], known=[])


@router.get("/{user_id}/merge")
def confirm_merge(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    user_id: RowId,
    duplicate_id: Annotated[int, Query(ge=0, le=MAX_ID)],
) -> Response:
    with site.open_session() as db:
        kept, duplicate = merging.validate_merge(db, actor, user_id, duplicate_id)
    return render_page(request, "accounts/merge.html", kept=kept, duplicate=duplicate)


@router.post("/{user_id}/merge")
def merge_accounts(
    request: Request,
    site: CurrentContext,
    actor: StaffSessionUser,
    user_id: RowId,
    merge_form: Annotated[Merge, Form()],
) -> Response:
    return redirect_to(f"/people/{staff_api.merge(request, site, actor, user_id, merge_form).id}")
