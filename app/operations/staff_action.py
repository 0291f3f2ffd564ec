"""The context that is passed to every staff action."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy.orm import Session

from app.core.context import AppContext
from app.core.errors import ConflictError
from app.core.schemas import Done
from app.db.audit_log import record_audit_entry
from app.features.assignments.catalogue import get_assignment
from app.features.submissions.lookup import get_visible_submission
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.jobs import Job
from app.models.submissions import Submission


@dataclass(frozen=True)
class StaffActionContext:
    """The request and database session of one staff action, which runs in its own transaction."""

    site: AppContext
    db: Session
    actor: User
    path_params: Mapping[str, str]
    form: Mapping[str, object] | None = None
    """The form fields if the request came from a browser form, or None for an API call."""

    @property
    def submission(self) -> Submission:
        submission = get_visible_submission(self.db, self.actor, int(self.path_params["submission_id"]))
        if not submission.assignment.term.is_current:
            raise ConflictError(
                f"Submission {submission.id} belongs to an archived term, which cannot be changed."
            )
        return submission

    @cached_property
    def assignment(self) -> Assignment:
        if "slug" in self.path_params:
            return get_assignment(self.db, self.site.get_spec(self.path_params["slug"]))
        return self.submission.assignment

    def record_audit_entry(self, action: str, detail: str, subject_id: int | None = None) -> Done:
        assignment = self.assignment if self.path_params else None
        record_audit_entry(self.db, self.actor, action, detail, assignment=assignment, subject_id=subject_id)
        return Done(message=detail)

    def build_job_response(self, job: Job, message: str | None = None) -> Done:
        """Return the response for a started `job`. Pass `message` if work continues after the job ends."""
        return Done(message=message or job.message or f"{job.title} has started.", job=job.id)
