"""The course's name and time zone, new terms, and the archive of earlier boards."""

import functools
import zoneinfo
from collections.abc import Sequence

from fastapi import Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import undefer

from app.core.context import AppContext
from app.core.errors import InvalidInputError
from app.core.schemas import Body, Done, SingleLineText
from app.features.leaderboard.public import Leaderboard
from app.models.assignments import Assignment
from app.models.course import get_current_term
from app.operations.staff_action import StaffActionContext
from app.operations.terms.archiving import start_term
from app.web.access import StaffSessionUser
from app.web.actions import StaffActionRouter
from app.web.form_versions import compute_form_version, require_form_version
from app.web.paging import Page, Paging
from app.web.parameters import CurrentContext
from app.web.rendering import render_page

actions = StaffActionRouter("course")
api, pages = actions.api, actions.pages


class CourseChange(Body):
    name: SingleLineText | None = None
    time_zone: SingleLineText | None = Field(None, examples=["America/Los_Angeles"])


class NewTerm(Body):
    name: SingleLineText
    ending: SingleLineText = Field(description="The name of the current term, to confirm that it ends.")


class CourseView(BaseModel):
    name: str
    time_zone: str


class ArchivedBoard(BaseModel):
    id: int = Field(description="Staff read its grades at `/archive/{archive_id}/grades`.")
    term: str
    assignment: str
    board: Leaderboard


@functools.cache
def list_time_zones() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime", "Factory"})


def load_current_term(request: Request, site: CurrentContext) -> None:
    """Store the current term in `request.state`, because every page shows times in its time zone."""
    with site.open_session() as db:
        request.state.term = get_current_term(db)


@actions.post("/course", back="/course")
def change_course(action: StaffActionContext, body: CourseChange) -> Done:
    """Rename the term or set its IANA time zone. Deadlines that are already set keep their instant."""
    term = get_current_term(action.db)
    if action.form:
        require_form_version(action.form, (term.name, term.time_zone), "the term's name or time zone")
    if body.time_zone and body.time_zone not in list_time_zones():
        raise InvalidInputError(
            f"'{body.time_zone}' is not an IANA time zone. Give one such as America/Los_Angeles."
        )
    term.name, term.time_zone = body.name or term.name, body.time_zone or term.time_zone
    return action.record_audit_entry("course", f"The term is '{term.name}', in {term.time_zone}.")


@actions.post("/course/terms", back="/course")
def new_term(action: StaffActionContext, body: NewTerm) -> Done:
    """Archive the boards, and start with an empty roster, no tokens and new secret tests."""
    if body.ending != (current_name := get_current_term(action.db).name):
        raise InvalidInputError(f"To confirm, give the name of the term that ends: '{current_name}'.")
    return action.build_job_response(start_term(action.db, action.actor, body.name, list(action.site.specs)))


@api.get("/course")
def read_course(site: CurrentContext) -> CourseView:
    with site.open_session() as db:
        return CourseView.model_validate(get_current_term(db), from_attributes=True)


def list_archived_assignments(site: AppContext) -> Sequence[Assignment]:
    query = select(Assignment).where(Assignment.archived_board.is_not(None))
    with site.open_session() as db:
        return db.scalars(
            query.options(undefer(Assignment.archived_board)).order_by(Assignment.id.desc())
        ).all()


def build_archived_board(assignment: Assignment) -> ArchivedBoard:
    board = Leaderboard.model_validate(assignment.archived_board)
    return ArchivedBoard(id=assignment.id, term=assignment.term.name, assignment=assignment.slug, board=board)


@api.get("/archive")
def read_archive(site: CurrentContext, paging: Paging) -> Page[ArchivedBoard]:
    """The public boards of earlier terms, newest first."""
    return paging.build_page(list_archived_assignments(site), build_archived_board)


@pages.get("/archive")
def show_archive(request: Request, site: CurrentContext) -> Response:
    return render_page(
        request, "course/archive.html", archive=map(build_archived_board, list_archived_assignments(site))
    )


@pages.get("/course")
def show_course(request: Request, _staff: StaffSessionUser) -> Response:
    form_version = compute_form_version((request.state.term.name, request.state.term.time_zone))
    return render_page(request, "course/course.html", time_zones=list_time_zones(), form_version=form_version)
