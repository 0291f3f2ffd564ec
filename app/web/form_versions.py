"""Detecting that an edit form is stale, so that saving it cannot undo another person's change."""

import hashlib
from collections.abc import Mapping

from pydantic_core import to_json

from app.core.errors import ConflictError


def compute_form_version(values: object) -> str:
    """Return the value of the hidden `version` field of a form that edits `values`."""
    return hashlib.sha256(to_json(values)).hexdigest()[:32]


def require_form_version(form: Mapping[str, object], values: object, subject: str) -> None:
    """Raise `ConflictError` unless `form` was rendered from `values`. Call it in the write transaction."""
    if form.get("version") != compute_form_version(values):
        raise ConflictError(
            f"Someone else changed {subject} after you opened this page, so nothing was saved. "
            "Check the current values and save again."
        )
