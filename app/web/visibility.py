"""Hides an assignment from everyone except staff until its opening time."""

from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy.orm import Session

from app.core.errors import ForbiddenError
from app.core.times import format_time_with_zone
from app.features.accounts.credentials import find_credential_owner
from app.features.assignments.catalogue import get_assignment
from app.models.accounts import CredentialKind
from app.models.assignments import Assignment
from app.web.access import SESSION_COOKIE
from app.web.parameters import CurrentContext, CurrentSpec
from reference.spec import Spec


def is_staff_request(db: Session, request: Request) -> bool:
    """Return whether `request` has a staff credential. A missing or invalid one is not an error."""
    if request.url.path.startswith("/api/"):
        kind, secret = (
            CredentialKind.TOKEN,
            request.headers.get("authorization", "").partition(" ")[2].strip(),
        )
    else:
        kind, secret = CredentialKind.SESSION, request.cookies.get(SESSION_COOKIE, "")
    user = find_credential_owner(db, kind, secret) if secret else None
    return user is not None and user.is_staff


def require_opened(assignment: Assignment) -> None:
    if assignment.opens_at and assignment.is_draft:
        raise ForbiddenError(
            f"This assignment opens on {format_time_with_zone(assignment.opens_at, assignment.term.zone)}."
        )


def is_visible(db: Session, request: Request, assignment: Assignment) -> bool:
    return not assignment.is_draft or is_staff_request(db, request)


def get_visible_spec(request: Request, site: CurrentContext, spec: CurrentSpec) -> Spec:
    with site.open_session() as db:
        if not is_visible(db, request, assignment := get_assignment(db, spec)):
            require_opened(assignment)
    return spec


VisibleSpec = Annotated[Spec, Depends(get_visible_spec)]
"""For every route that shows something of an assignment to students or the public."""
