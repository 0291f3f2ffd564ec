"""Merging a duplicate account into another account."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, InvalidInputError
from app.db.audit_log import record_audit_entry
from app.db.job_handlers import require_no_job
from app.features.accounts.credentials import revoke_all_credentials
from app.features.accounts.details import FIELD_LABELS, IDENTIFIER_FIELDS
from app.features.accounts.identities import move_identities
from app.features.accounts.management import get_unmerged_user, set_user_details
from app.features.accounts.people import flush_accounts
from app.features.accounts.staff_uploads import MERGE_ACTION, convert_staff_uploads_to_checks
from app.features.accounts.stale_credentials import revoke_credentials_created_by
from app.features.autograders.closing_times import move_closing_times
from app.models.accounts import Enrolment, User
from app.models.grades import Adjustment, Extension
from app.models.submissions import Submission


def validate_merge(db: Session, actor: User, kept_id: int, duplicate_id: int) -> tuple[User, User]:
    """Return the users `kept_id` and `duplicate_id`. Raise if `actor` cannot merge them."""
    kept, duplicate = get_unmerged_user(db, kept_id), get_unmerged_user(db, duplicate_id)
    if kept is duplicate:
        raise InvalidInputError("Choose two different accounts.")
    if duplicate.id == actor.id:
        raise ConflictError("That would close the account that you are using. Merge the other way round.")
    if kept.role is not duplicate.role:
        raise ConflictError("One account is a student's and one is staff's. Give them the same role first.")
    if not kept.is_active:
        raise ConflictError(
            f"The account to keep is {kept.enrolment}. Restore it, or merge the other way round."
        )
    return kept, duplicate


def move_extensions(db: Session, kept: User, duplicate: User) -> None:
    """Move the extensions of `duplicate` to `kept`. If both have one for an assignment, keep the later."""
    for extension in db.scalars(select(Extension).filter_by(user_id=duplicate.id)).all():
        kept_extension = db.get(Extension, (extension.assignment_id, kept.id))
        if kept_extension is None:
            extension.user_id = kept.id
            continue
        if extension.until > kept_extension.until:
            kept_extension.until, kept_extension.reason = extension.until, extension.reason
        db.delete(extension)


def merge_accounts(db: Session, actor: User, kept_id: int, duplicate_id: int) -> User:
    """Move the records of `duplicate_id` to `kept_id`, and close the duplicate.

    If both have a value for an identifier, the duplicate keeps its own, so that a roster that lists it
    does not create a new account.
    """
    require_no_job(db)  # a job that iterates over students would miss the moved submissions
    db.execute(
        select(User.id).where(User.id.in_([kept_id, duplicate_id])).order_by(User.id).with_for_update()
    )
    kept, duplicate = validate_merge(db, actor, kept_id, duplicate_id)
    for user in (kept, duplicate):
        convert_staff_uploads_to_checks(db, user)
    detail = f"Merged {duplicate.label} (account {duplicate.id}) into {kept.label} (account {kept.id})."
    record_audit_entry(db, actor, MERGE_ACTION, detail, subject_id=kept.id)
    for model in (Submission, Adjustment):
        db.execute(update(model).where(model.user_id == duplicate.id).values(user_id=kept.id))
    move_extensions(db, kept, duplicate)
    move_closing_times(db, kept, duplicate)
    db.execute(update(User).where(User.merged_into_id == duplicate.id).values(merged_into_id=kept.id))
    moved_details = {
        field: getattr(duplicate, field) or "" for field in FIELD_LABELS if not getattr(kept, field)
    }
    set_user_details(duplicate, {field: "" for field in moved_details if field in IDENTIFIER_FIELDS})
    duplicate.enrolment, duplicate.merged_into_id = Enrolment.MERGED, kept.id
    move_identities(db, duplicate, kept)
    revoke_all_credentials(db, duplicate)
    revoke_credentials_created_by(db, actor, duplicate, "was merged into another account")
    flush_accounts(db)  # frees the identifiers, which are unique
    set_user_details(kept, moved_details)
    return kept
