"""Applying a roster plan in one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import BaseModel, Field, PrivateAttr
from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError
from app.db.audit_log import record_audit_entry
from app.db.job_handlers import JobHandler, get_job_actor, record_job_outcome, start_job
from app.features.accounts import management
from app.features.accounts.aliases import AliasRegistry, replace_revealing_aliases
from app.features.accounts.details import FIELD_LABELS, IDENTIFIER_FIELDS
from app.features.accounts.listing import get_people_by_id
from app.features.accounts.people import flush_or_conflict
from app.features.accounts.schemas import Person
from app.features.accounts.stale_credentials import list_sign_in_fields, revoke_stale_credentials
from app.models.accounts import NOT_ON_ROSTER, Role, User
from app.models.jobs import Job
from app.operations.roster.parsing import RosterEntry
from app.operations.roster.planning import Action, RosterPlan, Step, plan_import
from app.operations.roster.preview import compute_step_digest, validate_preview_token

ROWS_PER_PERSON = 10
"""The cost of updating one user, as a number of rows written by a bulk statement."""
WRITE_ACTIONS = (Action.ADD, Action.RETURN, Action.UPDATE)
STALE_ROW_MESSAGE = "The account changed after the import was confirmed."


class RosterReport(BaseModel):
    applied: bool
    counts: dict[Action, int]
    rows: list[Step]
    missing: list[Person]
    dropped: list[Person] = Field(description="The students in `missing` whom this import drops.")
    non_ascii_names: list[str] = Field(description="Check these: the file's encoding is detected.")
    preview_token: str | None = Field(
        description="Set in a preview. Send it with `apply` to import only what this preview lists."
    )
    job: int | None = Field(
        default=None, description="Set if the import continues in the background. See /jobs."
    )


class ImportRoster(JobHandler):
    kind = "import roster"
    title = "Importing the roster"

    entries: list[RosterEntry]
    leaving: list[int]
    """The IDs of the users to drop, as confirmed by staff."""
    confirmed_rows: list[int] = Field(default_factory=list)
    step_digests: dict[int, str] | None = None
    """By row number, the digest of each confirmed step that writes. None in a job from an older release."""
    _plan: RosterPlan | None = PrivateAttr(None)

    def get_plan(self, db: Session) -> RosterPlan:
        if self._plan is None:
            plan, people_by_id = (
                plan_import(db, self.entries).confirm_rows(self.confirmed_rows),
                get_people_by_id(db),
            )
            steps = [
                step
                if self.is_confirmed(step, people_by_id)
                else Step(step.row, Action.SKIP, step.details, STALE_ROW_MESSAGE)
                for step in plan.steps
            ]
            self._plan = replace(plan, steps=steps)
        return self._plan

    def is_confirmed(self, step: Step, people_by_id: dict[int, Person]) -> bool:
        """Return False if `step`, planned again in a background job, would write an unconfirmed change."""
        if self.step_digests is None or step.action not in WRITE_ACTIONS:
            return True
        expected = self.step_digests.get(step.row)
        if expected == compute_step_digest(step):
            return True
        # An autograder may have created the account that the row was to add. The row may complete it.
        addition = Step(step.row, Action.ADD, step.details, changes=step.details)
        return (
            step.user_id is not None
            and expected == compute_step_digest(addition)
            and not any(getattr(people_by_id[step.user_id], field) for field in step.changes)
        )

    def estimate_row_count(self, db: Session, job: Job) -> int:
        plan = self.get_plan(db)
        write_count = sum(plan.counts[action] for action in WRITE_ACTIONS)
        return len(plan.steps) + ROWS_PER_PERSON * (write_count + len(self.leaving))

    def run_step(self, db: Session, job: Job) -> str:
        plan, actor, aliases = self.get_plan(db), get_job_actor(job), AliasRegistry(db)
        with flush_or_conflict(db):
            _update_users(db, actor, plan, aliases)
            db.flush()
            _insert_users(db, plan, aliases)
        listed_ids = {step.user_id for step in plan.steps if step.action is not Action.ERROR}
        unconfirmed_ids = set(db.scalars(select(User.id).filter_by(to_confirm=NOT_ON_ROSTER)))
        db.execute(update(User).where(User.id.in_(unconfirmed_ids & listed_ids)).values(to_confirm=None))
        dropped_users = _load_users(
            db, list({person.id for person in plan.missing}.intersection(self.leaving))
        )
        for user in dropped_users.values():
            management.drop_user(db, actor, user.id)
        replace_revealing_aliases(db)
        summary = ", ".join(f"{action} {count}" for action, count in plan.counts.items() if count)
        dropped_note = f" Dropped: {len(dropped_users)}." if dropped_users else ""
        stale_rows = ", ".join(str(step.row) for step in plan.steps if step.message == STALE_ROW_MESSAGE)
        skipped_note = (
            f" Skipped because an account changed meanwhile: rows {stale_rows}." if stale_rows else ""
        )
        return record_job_outcome(db, job, "import roster", f"Rows: {summary}.{dropped_note}{skipped_note}")


def _load_users(db: Session, user_ids: Sequence[int]) -> dict[int, User]:
    """Load `user_ids` in one query. While the result is referenced, `db.get` needs no further query."""
    return {user.id: user for user in db.scalars(select(User).where(User.id.in_(user_ids)))}


def _update_users(db: Session, actor: User, plan: RosterPlan, aliases: AliasRegistry) -> None:
    steps = {
        step.user_id: step
        for step in plan.steps
        if step.user_id and step.action in (Action.UPDATE, Action.RETURN)
    }
    users, sign_in_fields = _load_users(db, list(steps)), list_sign_in_fields(db)
    for user_id, step in steps.items():
        user = management.restore_user(db, actor, users[user_id].id, aliases)
        revoke_stale_credentials(db, actor, user, step.changes, sign_in_fields)
        management.set_user_details(user, step.changes)
        if step.changes:
            record_audit_entry(db, actor, "edit person", f"From a roster. {step.message}", subject_id=user_id)


def _insert_users(db: Session, plan: RosterPlan, aliases: AliasRegistry) -> None:
    rows = [
        {
            field: step.changes.get(field) or (None if field in IDENTIFIER_FIELDS else "")
            for field in FIELD_LABELS
        }
        | {"role": Role.STUDENT, "alias": aliases.generate_alias()}
        for step in plan.steps
        if step.action is Action.ADD
    ]
    if rows:
        db.connection().execute(insert(User), rows)


def import_roster(
    db: Session,
    actor: User,
    entries: list[RosterEntry],
    *,
    skip_errors: bool,
    drop_missing: bool,
    confirmed_rows: Collection[int] = (),
    preview_token: str = "",
) -> tuple[RosterPlan, Job]:
    """Validate the plan for `entries` and start the job that applies it.

    A background job plans again before it writes, because an autograder may enrol a student meanwhile.
    """
    plan = plan_import(db, entries)
    droppable = validate_preview_token(plan, preview_token) if preview_token else plan.missing
    plan = plan.confirm_rows(confirmed_rows)
    error_steps = [step for step in plan.steps if step.action is Action.ERROR]
    if error_steps and (drop_missing or not skip_errors):
        advice = "Nobody can be dropped until they are corrected" if drop_missing else "Correct or skip them"
        first_error = f"Row {error_steps[0].row}: {error_steps[0].message}"
        raise InvalidInputError(
            f"Nothing was imported. Rows with errors: {len(error_steps)}. {advice}. {first_error}"
        )
    if drop_missing:
        plan = replace(plan, dropped=droppable)
    handler = ImportRoster(
        entries=entries,
        leaving=[person.id for person in plan.dropped],
        confirmed_rows=list(confirmed_rows),
        step_digests={
            step.row: compute_step_digest(step) for step in plan.steps if step.action in WRITE_ACTIONS
        },
    )
    handler._plan = plan
    return plan, start_job(db, handler, actor)
