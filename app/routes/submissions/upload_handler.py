"""Accepting an upload."""

from datetime import datetime, timedelta
from typing import Annotated

from fastapi import BackgroundTasks, Depends, File, Form, Request, UploadFile
from pydantic import TypeAdapter, ValidationError

from app.core.broker import notify_workers
from app.core.database import get_current_time
from app.core.errors import ForbiddenError, InvalidInputError
from app.core.schemas import SingleLineText
from app.core.times import format_time_with_zone, parse_time
from app.db.audit_log import record_audit_entry
from app.db.course_lock import acquire_course_lock
from app.features.accounts.people import get_user_by_identifier
from app.features.assignments.catalogue import get_assignment
from app.features.autograders.tokens import require_scope
from app.features.submissions.admission import admit_submission, lock_author
from app.features.submissions.storing import find_original, store_submission
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.autograders import Autograder
from app.models.submissions import Purpose, Submission
from app.operations.autograders.members import MAX_MEMBERS, Member, Members, parse_member
from app.operations.autograders.relay import Delivery, relay_submission
from app.web.parameters import CurrentContext, CurrentSpec
from reference.sources import InvalidSubmissionError, Sources, select_sources
from reference.uploads.entries import Entry, create_link_entry

MAX_CLOCK_SKEW = timedelta(minutes=5)
"""How far an autograder's clock may be ahead of the server's."""
MAX_LINK_TARGET_BYTES = 4096
MEMBERS_ADAPTER: TypeAdapter[list[Member]] = TypeAdapter(Members)


async def get_arrival_time(request: Request) -> datetime:
    """Return when the last byte of the request body arrived, as recorded by the middleware."""
    return getattr(request.state, "received_at", None) or get_current_time()


def build_entry(file: UploadFile) -> Entry:
    """Convert `file`. The Gradescope forwarder sends a symlink as its target, with the type inode/symlink."""
    path = (file.filename or "").replace("\\", "/")
    if file.content_type == "inode/symlink":
        return create_link_entry(path, file.file.read(MAX_LINK_TARGET_BYTES).decode(errors="replace"))
    return Entry(path, lambda: file.file)


class UploadHandler:
    """Handles one request's upload.

    Declare it before other dependencies, so that their latency cannot make a submission late.
    """

    def __init__(
        self,
        arrived_at: Annotated[datetime, Depends(get_arrival_time)],
        site: CurrentContext,
        spec: CurrentSpec,
        background_tasks: BackgroundTasks,
        files: Annotated[list[UploadFile] | None, File()] = None,
        check: Annotated[bool, Form(description="Test and time it, but neither rank nor grade it.")] = False,
        student: Annotated[
            str | None,
            Form(max_length=1000, description="Staff and autograders: its author, by email, login or ID."),
        ] = None,
        submitted_at: Annotated[
            str | None, Form(description="Staff and autograders: its original time, in ISO 8601.")
        ] = None,
        external_id: Annotated[
            SingleLineText | None,
            Form(description="Autograders: the same ID never makes a second submission."),
        ] = None,
        members: Annotated[
            str | None,
            Form(
                description="Autograders, in place of `student`: a JSON list of its authors, "
                "each with any of `email`, `student_id`, `name`, `due_at` and `closes_at`."
            ),
        ] = None,
    ) -> None:
        self.arrived_at = arrived_at
        self.site = site
        self.spec = spec
        self.background_tasks = background_tasks
        self.files = files or []
        self.purpose = Purpose.CHECK if check else Purpose.GRADE
        self.student, self.submitted_at_text = student, submitted_at
        self.external_id, self.members = external_id, members

    def submit_files(self, sender: User | Autograder) -> Submission:
        """Commit the files and their run.

        Workers are notified after the response, so that a slow broker does not delay the upload.
        """
        submission = (
            self.submit_as_autograder(sender)
            if isinstance(sender, Autograder)
            else self.submit_as_user(sender)
        )
        self.background_tasks.add_task(notify_workers, self.site.celery)
        return submission

    def read_sources(self) -> Sources:
        try:
            return select_sources(self.spec, map(build_entry, self.files))
        except InvalidSubmissionError as error:
            raise InvalidInputError(str(error)) from error

    def parse_members(self) -> list[Member]:
        if not self.members:
            return [parse_member(self.student)] if self.student else []
        if self.student:
            raise InvalidInputError("Give 'student' or 'members', not both.")
        try:
            return MEMBERS_ADAPTER.validate_json(self.members)
        except ValidationError as error:
            location = ".".join(map(str, ("members", *error.errors()[0]["loc"])))
            raise InvalidInputError(
                f"'{location}' is not valid. 'members' must be a JSON list of 1 to {MAX_MEMBERS} objects, "
                f"whose only fields are {', '.join(Member.model_fields)}, each at most 1,000 characters long."
            ) from error

    def submit_as_autograder(self, autograder: Autograder) -> Submission:
        require_scope(autograder, self.spec.slug)
        sources, members = self.read_sources(), self.parse_members()
        with self.site.open_session() as db, db.begin():
            acquire_course_lock(db)
            assignment = get_assignment(db, self.spec)
            times = (self.resolve_submission_time(assignment, MAX_CLOCK_SKEW), self.arrived_at)
            delivery = Delivery(assignment, sources, members, self.external_id, self.purpose, *times)
            return relay_submission(db, autograder, delivery)

    def submit_as_user(self, user: User) -> Submission:
        sources = self.read_sources()
        if self.external_id or self.members:
            raise ForbiddenError("Only an autograder token can give 'external_id' or 'members'.")
        if (self.student or self.submitted_at_text) and not user.is_staff:
            raise ForbiddenError(
                "Only course staff can submit for someone else, or state a submission's time."
            )
        with self.site.open_session() as db, db.begin():
            author = get_user_by_identifier(db, self.student) if self.student else user
            lock_author(db, author.id)
            assignment = get_assignment(db, self.spec)
            times = {"received_at": self.arrived_at, "submitted_at": self.resolve_submission_time(assignment)}
            submission = Submission(assignment=assignment, user_id=author.id, purpose=self.purpose, **times)
            original = find_original(db, submission, sources)
            if author is user:
                admit_submission(db, submission, user, is_new=original is None)
                submission.uses_quota = original is None and self.purpose is Purpose.GRADE
            store_submission(db, submission, sources, original)
            if self.student or self.submitted_at_text:
                time_text = format_time_with_zone(submission.submitted_at, assignment.term.zone)
                detail = f"Submission {submission.id}, as of {time_text}."
                record_audit_entry(db, user, "upload", detail, assignment=assignment, subject_id=author.id)
        return submission

    def resolve_submission_time(self, assignment: Assignment, max_skew: timedelta = timedelta()) -> datetime:
        if not self.submitted_at_text:
            return self.arrived_at
        submitted_at = parse_time(self.submitted_at_text, assignment.term.zone, label="The submission's time")
        if submitted_at > self.arrived_at + max_skew:
            raise InvalidInputError(
                f"The submission's time, {format_time_with_zone(submitted_at, assignment.term.zone)}, "
                "is in the future."
            )
        return min(submitted_at, self.arrived_at)


Upload = Annotated[UploadHandler, Depends()]
