"""A submission's files, and their differences from another's, over the API. Autograders may read neither."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from app.features.source.differences import FileDiff, compare_submissions
from app.features.submissions.lookup import get_source_file, get_visible_submission
from app.operations.submissions.report import Summary, build_submission_summary
from app.web.access import ApiUser
from app.web.parameters import BaseUrl, CurrentContext, RowId
from app.web.rendering import build_download_response

router = APIRouter(tags=["submissions"])


class SubmittedFile(BaseModel):
    name: str = Field(examples=["kernel.cl"])
    size_bytes: int


class SubmittedFiles(BaseModel):
    files: list[SubmittedFile]


class Diff(BaseModel):
    old: Summary
    new: Summary
    files: list[FileDiff]


@router.get("/submissions/{submission_id}/files")
def list_files(site: CurrentContext, user: ApiUser, submission_id: RowId) -> SubmittedFiles:
    with site.open_session() as db:
        files = get_visible_submission(db, user, submission_id).files
        return SubmittedFiles(
            files=[SubmittedFile(name=file.name, size_bytes=len(file.content)) for file in files]
        )


@router.get(
    "/submissions/{submission_id}/files/{name}",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def read_file(site: CurrentContext, user: ApiUser, submission_id: RowId, name: str) -> Response:
    """Download a file exactly as it was graded."""
    with site.open_session() as db:
        return build_download_response(
            name, get_source_file(get_visible_submission(db, user, submission_id), name).content
        )


@router.get("/submissions/{submission_id}/diff/{old_id}")
def read_diff(
    site: CurrentContext, user: ApiUser, base_url: BaseUrl, submission_id: RowId, old_id: RowId
) -> Diff:
    """What changed from `old_id` to this submission. Line endings are ignored."""
    with site.open_session() as db:
        old, new = (get_visible_submission(db, user, row_id) for row_id in (old_id, submission_id))
        files = [file.diff for file in compare_submissions(old, new)]
        return Diff(
            old=build_submission_summary(old, base_url),
            new=build_submission_summary(new, base_url),
            files=files,
        )
