"""The gradebook, a student's record and the dashboard, as pages and as JSON."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel
from sqlalchemy.orm import Session

from app.db.audit_log import list_audit_entries
from app.features.accounts.people import get_user
from app.features.accounts.schemas import Person
from app.features.assignments.catalogue import get_assignment
from app.features.grades.gradebook import list_snapshots
from app.models.assignments import Assignment
from app.operations.reports.dashboard import Dashboard, build_dashboard
from app.operations.reports.record import Explanation, build_student_record
from app.operations.reports.sheet import (
    Sheet,
    build_rows,
    find_changed_student_ids,
    get_finalisation_status,
    get_gradebook_version,
    list_gradebook_students,
)
from app.operations.reports.tables import MAX_TITLE_LENGTH, is_exported_to_canvas, lacks_canvas_key
from app.routes.audit.routes import AuditItem, build_audit_item
from app.routes.reports import downloads
from app.routes.reports.downloads import (
    Export,
    Version,
    find_archived_assignment,
    get_archived_export,
    get_current_export,
    get_title,
)
from app.web.access import ApiUser, SessionUser, require_staff_session, require_staff_token
from app.web.charts import build_column_chart
from app.web.pager import PageNumber, compute_page_range
from app.web.parameters import CurrentContext, CurrentSpec, RowId
from app.web.rendering import render_page
from app.web.visibility import VisibleSpec

MAX_AUDIT_ENTRIES = 200
REQUIRE_STAFF_TOKEN = [Depends(require_staff_token)]
REQUIRE_STAFF_SESSION = [Depends(require_staff_session)]

api = APIRouter(tags=["reports"])
pages = APIRouter()
for router in downloads.routers:
    api.include_router(router, dependencies=REQUIRE_STAFF_TOKEN)
    pages.include_router(router, dependencies=REQUIRE_STAFF_SESSION)


class StudentGrades(BaseModel):
    student: Person
    assignments: list[Explanation]
    audit: list[AuditItem]


@api.get("/assignments/{slug}/grades", dependencies=REQUIRE_STAFF_TOKEN)
def read_grades(export: Annotated[Export, Depends(get_current_export)]) -> Sheet:
    return export.sheet


@api.get("/archive/{archive_id}/grades", dependencies=REQUIRE_STAFF_TOKEN)
def read_archived_grades(export: Annotated[Export, Depends(get_archived_export)]) -> Sheet:
    """The grades of an earlier term's assignment. `/archive` lists the ids."""
    return export.sheet


def render_gradebook(
    request: Request, db: Session, assignment: Assignment, version: int | None, page: int, **context: object
) -> Response:
    gradebook = get_gradebook_version(db, assignment, version)
    students = list_gradebook_students(db, assignment, gradebook)
    page_slice = compute_page_range(len(students), page)
    return render_page(
        request,
        "reports/gradebook.html",
        assignment=assignment,
        finalisation=get_finalisation_status(gradebook),
        rows=build_rows(students[page_slice.start : page_slice.stop], gradebook.grades),
        page_slice=page_slice,
        requested_version=version,
        snapshots=list_snapshots(db, assignment),
        changed_student_ids=find_changed_student_ids(db, assignment, gradebook),
        missing_canvas_key_count=sum(
            lacks_canvas_key(student) and is_exported_to_canvas(student)
            for student in students
            if student.id in gradebook.grades
        ),
        max_title_length=MAX_TITLE_LENGTH,
        **context,
    )


@pages.get("/assignments/{slug}/grades", dependencies=REQUIRE_STAFF_SESSION)
def show_grades(
    request: Request, site: CurrentContext, spec: CurrentSpec, version: Version = None, page: PageNumber = 1
) -> Response:
    with site.open_session() as db:
        context = {"spec": spec, "title": spec.title, "base_url": f"/assignments/{spec.slug}"}
        return render_gradebook(request, db, get_assignment(db, spec), version, page, **context)


@pages.get("/archive/{archive_id}/grades", dependencies=REQUIRE_STAFF_SESSION)
def show_archived_grades(
    request: Request, site: CurrentContext, archive_id: RowId, version: Version = None, page: PageNumber = 1
) -> Response:
    with site.open_session() as db:
        assignment = find_archived_assignment(db, archive_id)
        context = {"title": get_title(site, assignment), "base_url": f"/archive/{archive_id}"}
        return render_gradebook(request, db, assignment, version, page, **context)


@api.get("/assignments/{slug}/grade")
def read_own_grade(site: CurrentContext, spec: VisibleSpec, user: ApiUser) -> Explanation:
    with site.open_session() as db:
        return build_student_record(db, get_assignment(db, spec), user).explanation


@pages.get("/assignments/{slug}/grade")
def show_own_grade(request: Request, site: CurrentContext, spec: VisibleSpec, user: SessionUser) -> Response:
    explanation = read_own_grade(site, spec, user)
    return render_page(request, "reports/own_grade.html", spec=spec, explanation=explanation)


@api.get("/people/{user_id}/grades", dependencies=REQUIRE_STAFF_TOKEN)
def read_student_grades(site: CurrentContext, user_id: RowId) -> StudentGrades:
    with site.open_session() as db:
        student = get_user(db, user_id)
        records = [
            build_student_record(db, get_assignment(db, spec), student) for spec in site.specs.values()
        ]
        return StudentGrades(
            student=Person.model_validate(student),
            assignments=[record.explanation for record in records],
            audit=list(
                map(build_audit_item, list_audit_entries(db, limit=MAX_AUDIT_ENTRIES, subject_id=student.id))
            ),
        )


@pages.get("/people/{user_id}/grades", dependencies=REQUIRE_STAFF_SESSION)
def show_student_grades(request: Request, site: CurrentContext, user_id: RowId) -> Response:
    with site.open_session() as db:
        student = get_user(db, user_id)
        return render_page(
            request,
            "reports/student.html",
            student=student,
            records=[
                (spec, build_student_record(db, get_assignment(db, spec), student))
                for spec in site.specs.values()
            ],
            audit=list_audit_entries(db, limit=MAX_AUDIT_ENTRIES, subject_id=student.id),
            max_audit_entries=MAX_AUDIT_ENTRIES,
        )


@api.get("/assignments/{slug}/dashboard", dependencies=REQUIRE_STAFF_TOKEN)
def read_dashboard(site: CurrentContext, spec: CurrentSpec) -> Dashboard:
    with site.open_session() as db:
        return build_dashboard(db, get_assignment(db, spec))


@pages.get("/assignments/{slug}/dashboard", dependencies=REQUIRE_STAFF_SESSION)
def show_dashboard(request: Request, site: CurrentContext, spec: CurrentSpec) -> Response:
    with site.open_session() as db:
        assignment = get_assignment(db, spec)
        dashboard = build_dashboard(db, assignment)
        return render_page(
            request,
            "reports/dashboard.html",
            spec=spec,
            assignment=assignment,
            dashboard=dashboard,
            totals_chart=build_column_chart(dashboard.totals),
            times_chart=build_column_chart(dashboard.times_ms),
        )
