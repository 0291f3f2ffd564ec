"""Creating, finding and revoking autograder tokens."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from app.core.database import get_current_time
from app.core.errors import ConflictError, ForbiddenError, NotFoundError
from app.core.secrets import compute_digest, generate_secret
from app.db.audit_log import record_audit_entry
from app.models.accounts import IS_ACTIVE, Role, User
from app.models.assignments import Assignment
from app.models.autograders import Autograder, RerunConfirmation
from app.models.course import Term, get_current_term

MAX_TOKENS = 100
IS_ACTIVE_STAFF = IS_ACTIVE & (User.role == Role.STAFF)

type AuthorityLoss = Literal[
    "was dropped", "was made a student", "was merged into another account", "had their access reset"
]


def _select_active_tokens() -> Select[Autograder]:
    query = select(Autograder).join(Term).join(Autograder.maker)
    return query.where(Term.is_current, Autograder.revoked_at.is_(None), IS_ACTIVE_STAFF)


def find_autograder(db: Session, secret: str) -> Autograder | None:
    return db.scalar(_select_active_tokens().where(Autograder.digest == compute_digest(secret)))


def list_active_tokens(db: Session) -> Sequence[Autograder]:
    return db.scalars(_select_active_tokens().order_by(Autograder.id)).all()


def list_revoked_tokens(db: Session) -> Sequence[Autograder]:
    """Return the current term's revoked tokens, most recently revoked first."""
    query = select(Autograder).join(Term).where(Term.is_current, Autograder.revoked_at.is_not(None))
    return db.scalars(query.order_by(Autograder.revoked_at.desc(), Autograder.id.desc())).all()


def list_disconnected_assignments(db: Session) -> list[str]:
    """Return the slugs of the assignments that have Gradescope zips, all of whose tokens are revoked."""
    revoked_slugs, active_slugs = (
        {slug for token in tokens if token.for_gradescope for slug in token.assignments}
        for tokens in (list_revoked_tokens(db), list_active_tokens(db))
    )
    return sorted(revoked_slugs - active_slugs)


def require_scope(autograder: Autograder, slug: str) -> None:
    if slug not in autograder.assignments:
        raise ForbiddenError(f"This autograder token is for {', '.join(autograder.assignments)}, not {slug}.")


def create_token(
    db: Session, actor: User, label: str, slugs: Sequence[str], *, for_gradescope: bool = False
) -> tuple[Autograder, str]:
    """Create a token and return it with its secret. Only the secret's digest is stored."""
    # The row lock orders this after a concurrent drop or demotion, or before that revokes the tokens.
    if not db.scalar(select(User.id).where(User.id == actor.id, IS_ACTIVE_STAFF).with_for_update(read=True)):
        raise ForbiddenError(
            f"{actor.label} is no longer active staff, and cannot create an autograder token."
        )
    if len(list_active_tokens(db)) >= MAX_TOKENS:
        raise ConflictError(f"The course has {MAX_TOKENS} autograder tokens, which is the limit. Revoke one.")
    secret = generate_secret()
    autograder = Autograder(
        label=label,
        digest=compute_digest(secret),
        term_id=get_current_term(db).id,
        assignments=sorted(set(slugs)),
        for_gradescope=for_gradescope,
        maker=db.get_one(User, actor.id),
    )
    db.add(autograder)
    db.flush()
    scope = ", ".join(autograder.assignments)
    record_audit_entry(db, actor, "autograder", f"Made token {autograder.id}, {label}, for {scope}.")
    return autograder, secret


def revoke_token(db: Session, actor: User, token_id: int) -> None:
    autograder = db.scalar(_select_active_tokens().where(Autograder.id == token_id))
    if autograder is None:
        raise NotFoundError(f"There is no working autograder token {token_id}.")
    _mark_revoked(db, actor, autograder, f"Revoked by {actor.label}.")


def revoke_tokens_created_by(db: Session, actor: User | None, creator: User, event: AuthorityLoss) -> None:
    """Revoke the tokens permanently. Call it in the transaction of `event`, before `creator.role` changes."""
    if not creator.is_staff:  # a roster may drop thousands of students
        return
    db.execute(select(User.id).filter_by(id=creator.id).with_for_update(key_share=True))
    query = select(Autograder).filter_by(maker_id=creator.id, revoked_at=None).join(Term)
    for autograder in db.scalars(query.where(Term.is_current)).all():
        _mark_revoked(db, actor, autograder, f"Its maker {event}.")


def _mark_revoked(db: Session, actor: User | None, autograder: Autograder, reason: str) -> None:
    autograder.revoked_at, autograder.revocation_reason = get_current_time(), reason
    record_audit_entry(
        db, actor, "autograder", f"Revoked token {autograder.id}, {autograder.label}. {reason}"
    )


def is_rerun_confirmed(db: Session, assignment: Assignment) -> bool | None:
    """Return whether staff confirmed a rerun after the deadline, or None if Gradescope is not used.

    A revoked zip counts as use of Gradescope, because its deliveries may have been rejected.
    """
    scope_query = select(Autograder.assignments).filter_by(term_id=assignment.term_id, for_gradescope=True)
    if not any(assignment.slug in slugs for slugs in db.scalars(scope_query)):
        return None
    rerun = db.get(RerunConfirmation, assignment.id)
    return rerun is not None and assignment.is_late(rerun.confirmed_at)
