"""The audit log, for staff."""

from datetime import datetime

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel

from app.db.audit_log import list_audit_entries
from app.models.audit import AuditEntry
from app.web.access import require_staff_session, require_staff_token
from app.web.paging import Page, Paging
from app.web.parameters import CurrentContext
from app.web.rendering import render_page

api = APIRouter(tags=["audit"], dependencies=[Depends(require_staff_token)])
pages = APIRouter(dependencies=[Depends(require_staff_session)])


class AuditItem(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    detail: str
    assignment: str | None
    subject: str | None


def build_audit_item(entry: AuditEntry) -> AuditItem:
    return AuditItem(
        id=entry.id,
        at=entry.at,
        actor=entry.actor.label if entry.actor else "The operator",
        action=entry.action,
        detail=entry.detail,
        assignment=entry.assignment.slug if entry.assignment else None,
        subject=entry.subject.label if entry.subject else None,
    )


@api.get("/audit")
def read_audit_log(site: CurrentContext, paging: Paging) -> Page[AuditItem]:
    with site.open_session() as db:
        return paging.build_page(
            list_audit_entries(db, limit=paging.rows_needed, before=paging.before), build_audit_item
        )


@pages.get("/audit")
def show_audit_log(request: Request, site: CurrentContext, paging: Paging) -> Response:
    return render_page(request, "course/audit.html", log=read_audit_log(site, paging))
