"""Accepting a submission that an autograder forwards.

Each member of a group gets their own submission, and all share one run. The shared run makes them one
leaderboard entry, with one re-timing and one staff decision.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, InvalidInputError, RequestError
from app.core.times import format_time_with_zone
from app.db.audit_log import record_audit_entry
from app.features.submissions.admission import admit_submission
from app.features.submissions.storing import compute_sources_digest, find_original, store_submission
from app.models.accounts import User
from app.models.assignments import Assignment
from app.models.autograders import Autograder
from app.models.submissions import Purpose, Submission
from app.operations.autograders.members import Member, apply_closing_time, apply_due_date, enrol_member
from app.operations.review.finalising import is_final
from reference.sources import Sources

AFTER_FINALISING = "It was on time, but reached the grader after the grades were finalised."
LEFT_THE_GROUP = "The autograder no longer lists this student in the group that submitted it."
DISPUTED_AUTHOR = "The autograder gave an identifier of this student with another person's name."


@dataclass(frozen=True)
class Delivery:
    assignment: Assignment
    sources: Sources
    members: Sequence[Member]
    external_id: str | None
    purpose: Purpose
    submitted_at: datetime
    received_at: datetime

    def build_submission(self, author: User) -> Submission:
        return Submission(
            assignment=self.assignment,
            user_id=author.id,
            purpose=self.purpose,
            external_id=self.external_id,
            submitted_at=self.submitted_at,
            received_at=self.received_at,
        )


def relay_submission(db: Session, autograder: Autograder, delivery: Delivery) -> Submission:
    """Store `delivery` for each of its authors, and return the first submission.

    The caller holds the course lock, so that a retry sees the first attempt and finalising sees both.
    """
    authors, disputed_ids, quota_exempt_ids = _enrol_authors(db, autograder, delivery)
    previous_submissions = _list_previous_submissions(db, delivery, authors)
    retained = [submission for submission in previous_submissions if submission.user_id in authors]
    if previous_submissions and not (
        retained and retained[0].digest == compute_sources_digest(delivery.sources)
    ):
        raise ConflictError(
            f"The external ID {delivery.external_id!r} belongs to submission {previous_submissions[0].id}, "
            "which has other files or another author. Give each submission an ID of its own."
        )
    for submission in previous_submissions:
        if submission not in retained and delivery.external_id:
            submission.external_id, submission.held = None, LEFT_THE_GROUP
    retained_author_ids = {submission.user_id for submission in retained}
    new_submissions = [
        delivery.build_submission(author)
        for author in authors.values()
        if author.id not in retained_author_ids
    ]
    if retained:
        original: Submission | None = retained[0]
        for submission in new_submissions:
            submission.submitted_at, submission.purpose = retained[0].submitted_at, retained[0].purpose
    else:
        original = next(
            filter(None, (find_original(db, submission, delivery.sources) for submission in new_submissions)),
            None,
        )
        _admit_group(db, new_submissions, authors, is_new=original is None)
    is_finalised = is_final(db, delivery.assignment)
    uses_quota = original is None and delivery.purpose is Purpose.GRADE
    for submission in new_submissions:
        submission.uses_quota = uses_quota and submission.user_id not in quota_exempt_ids
        if submission.user_id in disputed_ids and submission.purpose is Purpose.GRADE:
            submission.held = DISPUTED_AUTHOR
        elif is_finalised and submission.purpose is Purpose.GRADE and not submission.late:
            submission.held = AFTER_FINALISING
        store_submission(db, submission, delivery.sources, original)
        original = submission
        time_text = format_time_with_zone(submission.submitted_at, submission.assignment.term.zone)
        detail = f"Submission {submission.id}, as of {time_text}, by token {autograder.id}."
        record_audit_entry(
            db, None, "relay", detail, assignment=submission.assignment, subject_id=submission.user_id
        )
    return (retained or new_submissions)[0]


def _enrol_authors(
    db: Session, autograder: Autograder, delivery: Delivery
) -> tuple[dict[int, User], set[int], set[int]]:
    """Return the authors by user id, the ids of the disputed ones, and the ids exempt from the quota.

    Only a disputed student ID match is exempt, because another student may have typed that ID.
    """
    if not delivery.members:
        if delivery.purpose is not Purpose.CHECK:
            raise InvalidInputError("An autograder must say whose work this is, in 'student' or 'members'.")
        return {autograder.maker_id: db.get_one(User, autograder.maker_id)}, set(), set()
    authors, undisputed_ids, previous_author_ids = {}, set(), _list_previous_author_ids(db, delivery)
    email_matched_ids = set()
    for member in delivery.members:
        author, match = enrol_member(db, member, previous_author_ids)
        authors[author.id] = author
        if match.is_by_email:
            email_matched_ids.add(author.id)
        if not match.is_disputed:
            undisputed_ids.add(author.id)
            apply_due_date(db, delivery.assignment, author, member)
            apply_closing_time(db, delivery.assignment, author, member)
    disputed_ids = authors.keys() - undisputed_ids
    return authors, disputed_ids, disputed_ids - email_matched_ids


def _list_previous_author_ids(db: Session, delivery: Delivery) -> list[int]:
    if not delivery.external_id:
        return []
    query = select(Submission.user_id).filter_by(
        assignment_id=delivery.assignment.id, external_id=delivery.external_id
    )
    return list(filter(None, db.scalars(query)))


def _list_previous_submissions(
    db: Session, delivery: Delivery, authors: dict[int, User]
) -> Sequence[Submission]:
    """Return the submissions from an earlier delivery of the same upload.

    They are matched by external ID or, in case a rerun has a new ID, by author, files and submission time.
    """
    query = select(Submission).filter_by(assignment_id=delivery.assignment.id).order_by(Submission.id)
    if delivery.external_id and (
        matches := db.scalars(query.filter_by(external_id=delivery.external_id)).all()
    ):
        return matches
    duplicate_query = query.filter_by(
        digest=compute_sources_digest(delivery.sources),
        submitted_at=delivery.submitted_at,
        purpose=delivery.purpose,
    )
    return db.scalars(duplicate_query.where(Submission.user_id.in_(authors))).all()


def _admit_group(
    db: Session, new_submissions: Sequence[Submission], authors: dict[int, User], *, is_new: bool
) -> None:
    """Admit a group's submission if any member may submit, since the uploader is not known."""
    errors = []
    for submission, author in zip(new_submissions, authors.values(), strict=True):
        try:
            return admit_submission(db, submission, author, is_new)
        except RequestError as error:
            errors.append(error)
    raise errors[0]


def list_author_ids(db: Session, submission: Submission) -> list[int]:
    """Return the user ids of the authors, except those whose authorship is disputed."""
    filters = {name: getattr(submission, name) for name in ("run_id", "submitted_at", "external_id")}
    query = (
        select(Submission.user_id)
        .filter_by(**filters)
        .where(Submission.held.is_distinct_from(DISPUTED_AUTHOR))
    )
    return [user_id for user_id in db.scalars(query) if user_id]
