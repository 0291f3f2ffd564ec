"""Gradebook downloads. The page router and the API router both include them, each with its staff check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.database import MAX_ID
from app.core.errors import NotFoundError
from app.features.assignments.catalogue import get_assignment
from app.models.assignments import Assignment
from app.operations.reports.archive import stream_sources_zip
from app.operations.reports.sheet import Sheet, build_sheet, get_gradebook_version
from app.operations.reports.tables import build_canvas_table, build_grades_table
from app.web.parameters import CurrentContext, CurrentSpec, RowId
from app.web.spreadsheet import CSV, build_csv_response

Version = Annotated[
    int | None, Query(ge=1, le=MAX_ID, description="A final version; by default, the current grades.")
]


@dataclass(frozen=True)
class Export:
    slug: str
    title: str
    sheet: Sheet
    is_archived: bool

    def get_file_name(self, suffix: str) -> str:
        return f"{self.slug}-{f'final-v{self.sheet.version}' if self.sheet.final else 'live'}-{suffix}"


def find_archived_assignment(db: Session, archive_id: int) -> Assignment:
    assignment = db.get(Assignment, archive_id)
    if assignment is None or assignment.term.is_current:
        raise NotFoundError(f"Archived assignment {archive_id} does not exist. /archive lists the ids.")
    return assignment


def get_title(site: AppContext, assignment: Assignment) -> str:
    """Return the spec's title, or the slug if the spec of an archived assignment is no longer installed."""
    return site.specs[assignment.slug].title if assignment.slug in site.specs else assignment.slug


def build_export(site: AppContext, db: Session, assignment: Assignment, version: int | None) -> Export:
    sheet = build_sheet(db, assignment, get_gradebook_version(db, assignment, version))
    return Export(assignment.slug, get_title(site, assignment), sheet, not assignment.term.is_current)


def get_current_export(site: CurrentContext, spec: CurrentSpec, version: Version = None) -> Export:
    with site.open_session() as db:
        return build_export(site, db, get_assignment(db, spec), version)


def get_archived_export(site: CurrentContext, archive_id: RowId, version: Version = None) -> Export:
    with site.open_session() as db:
        return build_export(site, db, find_archived_assignment(db, archive_id), version)


def create_router(prefix: str, get_export: Callable[..., Export]) -> APIRouter:
    router = APIRouter(prefix=prefix, default_response_class=Response)

    @router.get("/grades.csv", responses={200: CSV})
    def export_grades(export: Annotated[Export, Depends(get_export)]) -> Response:
        return build_csv_response(export.get_file_name("grades.csv"), *build_grades_table(export.sheet))

    @router.get("/canvas.csv", responses={200: CSV})
    def export_for_canvas(export: Annotated[Export, Depends(get_export)], column: str = "") -> Response:
        """`column` is the assignment's heading in Canvas' own export, such as "Lab 3 (1234)"."""
        table = build_canvas_table(
            export.sheet, column.strip() or export.title, is_archived=export.is_archived
        )
        return build_csv_response(export.get_file_name("canvas.csv"), *table)

    @router.get("/sources.zip", responses={200: {"content": {"application/zip": {}}}})
    def export_sources(site: CurrentContext, export: Annotated[Export, Depends(get_export)]) -> Response:
        disposition = f"attachment; filename*=UTF-8''{quote(export.get_file_name('sources.zip'))}"
        return StreamingResponse(
            stream_sources_zip(site, export.sheet),
            media_type="application/zip",
            headers={"Content-Disposition": disposition},
        )

    return router


routers = [
    create_router("/assignments/{slug}", get_current_export),
    create_router("/archive/{archive_id}", get_archived_export),
]
