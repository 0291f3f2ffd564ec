"""The route that the upload form posts to."""

from fastapi import APIRouter, Request, Response

from app.core.errors import RequestError
from app.routes.assignments.pages import render_assignment_page
from app.routes.submissions.upload_handler import Upload
from app.web.access import SessionUser
from app.web.full_disk import DiskAwareRoute
from app.web.rendering import redirect_to

router = APIRouter(route_class=DiskAwareRoute)


@router.post("/assignments/{slug}/submissions")
def upload_submission(request: Request, upload: Upload, user: SessionUser) -> Response:
    try:
        return redirect_to(f"/submissions/{upload.submit_files(user).id}")
    except RequestError as error:
        return render_assignment_page(request, upload.site, upload.spec, user, error)
