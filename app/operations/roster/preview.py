"""Binding a roster import to the preview that staff confirmed, without storing the preview."""

import hashlib

from pydantic_core import to_json

from app.core.errors import ConflictError
from app.features.accounts.schemas import Person
from app.operations.roster.planning import Action, RosterPlan, Step


class StalePreviewError(ConflictError):
    """The plan differs from the one that the preview token describes."""


def _compute_digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:24]


def _get_effect(step: Step) -> object:
    """Return the fields of `step` that a confirmation covers.

    The message names the old values. For a new account it is only a hint, so it is excluded.
    """
    message = "" if step.action is Action.ADD else step.message
    return step.row, step.action, step.user_id, step.changes, message


def compute_step_digest(step: Step) -> str:
    return _compute_digest(_get_effect(step))


def _compute_plan_digest(plan: RosterPlan) -> str:
    return _compute_digest(list(map(_get_effect, plan.steps)))


def create_preview_token(plan: RosterPlan) -> str:
    """Return the digest of `plan.steps` and the user IDs of `plan.missing`, separated by periods."""
    return ".".join([_compute_plan_digest(plan), *(str(person.id) for person in plan.missing)])


def validate_preview_token(plan: RosterPlan, preview_token: str) -> list[Person]:
    """Return the students in `plan.missing` whom the preview listed. Raise if a row's effect has changed."""
    digest, *user_ids = preview_token.split(".")
    if digest != _compute_plan_digest(plan):
        raise StalePreviewError(
            "Nothing was imported, because the file or an account that it lists changed after the preview. "
            "Check a new preview and confirm that one."
        )
    previewed_ids = set(user_ids)
    return [person for person in plan.missing if str(person.id) in previewed_ids]
