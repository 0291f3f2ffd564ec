"""Lists of submissions: one user's history, and everyone's for staff."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy.orm import Session

from app.core.database import MAX_ID
from app.features.accounts.people import get_user
from app.features.assignments.catalogue import get_assignment
from app.features.submissions.lookup import list_recent_submissions
from app.models.accounts import User
from app.routes.submissions.history import MAX_SUBMISSIONS, build_history
from app.web.access import SessionUser, require_staff
from app.web.paging import Before
from app.web.parameters import CurrentContext
from app.web.rendering import render_page
from app.web.visibility import VisibleSpec

PAGE_SIZE = 50

pages = APIRouter()


def resolve_author(db: Session, viewer: User, user_id: int | None) -> User | None:
    """Return the user whose submissions are listed, or None for all users."""
    if user_id is None:
        return None if viewer.is_staff else viewer
    if user_id != viewer.id:
        require_staff(viewer)
    return get_user(db, user_id)


@pages.get("/assignments/{slug}/submissions")
def list_submissions(
    request: Request,
    site: CurrentContext,
    spec: VisibleSpec,
    user: SessionUser,
    before: Before = None,
    attention: bool = False,
    student: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
) -> Response:
    with site.open_session() as db:
        assignment, author = get_assignment(db, spec), resolve_author(db, user, student)
        attention = attention and author is None
        submissions = list_recent_submissions(
            db, assignment, author, limit=PAGE_SIZE + 1, before=before, needs_review=attention
        )
        return render_page(
            request,
            "source/history.html" if author else "submissions.html",
            spec=spec,
            submissions=submissions[:PAGE_SIZE],
            more=len(submissions) > PAGE_SIZE,
            attention=attention,
            author=author,
            history=build_history(db, assignment, author) if author else None,
            max_submissions=MAX_SUBMISSIONS,
        )
