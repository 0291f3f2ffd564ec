"""An assignment's settings, in the browser and over the API."""

from typing import Annotated

from fastapi import Request, Response
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.errors import ConflictError, InvalidInputError, RequestError
from app.core.schemas import Body, Done, SingleLineText
from app.features.assignments.catalogue import get_assignment
from app.features.assignments.life_cycle import Phase, get_phase
from app.features.submissions.solutions import SolutionLine, list_solution_lines
from app.models.grading import Worker
from app.operations.assignments.settings import (
    Settings,
    SettingsChange,
    change_settings,
    get_assignment_settings,
)
from app.operations.staff_action import StaffActionContext
from app.routes.assignments.settings_form import (
    FormValues,
    find_edits,
    format_settings,
    read_form_values,
    read_original_values,
    require_no_conflict,
)
from app.web.access import StaffApiUser, StaffSessionUser
from app.web.actions import PostedForm, StaffActionRouter, run_staff_action, validate_form_fields
from app.web.paging import Page, Paging
from app.web.parameters import CurrentContext, CurrentSpec
from app.web.rendering import redirect_to, render_page
from app.web.visibility import VisibleSpec, is_visible
from reference.spec import Spec, Tier

actions = StaffActionRouter("assignments")
api, pages = actions.api, actions.pages


class AssignmentView(Settings):
    slug: str
    title: str
    files: list[str]
    time_zone: str
    frozen: bool
    phase: Phase
    solutions: list[SolutionLine]


class RelativeTiers(Body):
    solution: SingleLineText
    multiples: list[Annotated[float, Field(gt=0.001, le=1e6)]] = Field(
        description="One for each tier, in their order."
    )


def build_assignment_view(db: Session, spec: Spec) -> AssignmentView:
    assignment = get_assignment(db, spec)
    return AssignmentView(
        **dict(get_assignment_settings(assignment)),
        slug=spec.slug,
        title=spec.title,
        files=list(spec.files.names),
        time_zone=assignment.term.time_zone,
        frozen=assignment.frozen,
        phase=get_phase(db, assignment),
        solutions=list_solution_lines(db, assignment),
    )


@api.get("/assignments")
def list_assignments(request: Request, site: CurrentContext, paging: Paging) -> Page[AssignmentView]:
    """The assignments. Before its opening time, one is listed only for a staff token."""
    with site.open_session() as db:
        assignments = [get_assignment(db, spec) for spec in site.specs.values()]
        assignments = [assignment for assignment in assignments if is_visible(db, request, assignment)]
        return paging.build_page(
            assignments, lambda assignment: build_assignment_view(db, site.get_spec(assignment.slug))
        )


@api.get("/assignments/{slug}")
def read_assignment(site: CurrentContext, spec: VisibleSpec) -> AssignmentView:
    with site.open_session() as db:
        return build_assignment_view(db, spec)


@api.patch("/assignments/{slug}")
def change_assignment(
    request: Request, site: CurrentContext, spec: CurrentSpec, actor: StaffApiUser, change: SettingsChange
) -> AssignmentView:
    run_staff_action(site, request, actor, lambda act: change_settings(act, change))
    return read_assignment(site, spec)


@actions.post("/assignments/{slug}/tiers/relative", back="/assignments/{slug}/settings")
def set_relative_tiers(act: StaffActionContext, body: RelativeTiers) -> Done:
    """Set each tier's time to a multiple of a staff solution's. The points are unchanged."""
    times_ms = {line.name: line.time_ms for line in list_solution_lines(act.db, act.assignment)}
    if body.solution not in times_ms:
        raise InvalidInputError(
            f"'{body.solution}' has no measured time. These have: {', '.join(times_ms) or 'none yet'}."
        )
    if len(body.multiples) != len(old_tiers := act.assignment.tiers):
        raise InvalidInputError(f"Give one multiple for each tier: {len(old_tiers)} in total.")
    tiers = [
        Tier(under_ms=float(f"{multiple * times_ms[body.solution]:.6g}"), points=tier.points)
        for tier, multiple in zip(old_tiers, body.multiples, strict=True)
    ]
    change_settings(act, SettingsChange(tiers=tiers))
    return Done(message=f"The tiers are now {', '.join(f'{tier.under_ms:g} ms' for tier in tiers)}.")


def render_settings_page(
    request: Request,
    site: AppContext,
    spec: Spec,
    edits: FormValues | None = None,
    error: RequestError | None = None,
) -> Response:
    with site.open_session() as db:
        assignment = get_assignment(db, spec)
        solutions = list_solution_lines(db, assignment)
        live_devices = sorted({worker.device for worker in db.scalars(select(Worker)) if worker.alive})
    original = format_settings(assignment)
    variables = {"spec": spec, "assignment": assignment, "solutions": solutions, "alive": live_devices}
    return render_page(
        request,
        "course/settings.html",
        error,
        original=original,
        values=original | (edits or {}),
        **variables,
    )


@pages.get("/assignments/{slug}/settings")
def show_settings(
    request: Request, site: CurrentContext, spec: CurrentSpec, _staff: StaffSessionUser
) -> Response:
    return render_settings_page(request, site, spec)


@pages.post("/assignments/{slug}/settings")
def save_settings(
    request: Request, site: CurrentContext, spec: CurrentSpec, actor: StaffSessionUser, form: PostedForm
) -> Response:
    edits = read_form_values(form)
    multiples = {"solution": form.get("solution"), "multiples": form.getlist("multiples")}

    def save_edits(act: StaffActionContext) -> None:
        require_no_conflict(edits, original, format_settings(act.assignment))
        fields = {name: value or 0 if name == "cooldown_minutes" else value for name, value in edits.items()}
        change_settings(
            act, validate_form_fields(SettingsChange, fields | {"grade_again": "grade_again" in form})
        )
        if "set_tiers" in form or any(form.getlist("multiples")):
            set_relative_tiers(act, validate_form_fields(RelativeTiers, multiples))

    try:
        edits = find_edits(edits, original := read_original_values(form))
        run_staff_action(site, request, actor, save_edits)
    except (InvalidInputError, ConflictError) as error:
        return render_settings_page(request, site, spec, edits | multiples, error)
    return redirect_to(f"/assignments/{spec.slug}/settings")
