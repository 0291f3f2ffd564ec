"""The settings form. It saves only the edited fields, so that it does not undo a concurrent change."""

from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import FormData

from app.core.errors import ConflictError, InvalidInputError
from app.core.times import format_time_input
from app.models.assignments import Assignment
from app.operations.assignments.settings import TIME_FIELD_LABELS

SCALAR_FIELDS = (*TIME_FIELD_LABELS, "counts", "quota", "quota_hours", "cooldown_minutes", "device")
# For each table of the form, the name of the column other than `points`.
TABLE_COLUMNS = {"tiers": "under_ms", "bonus": "through_rank"}

type FormValues = dict[str, Any]
"""The text of the inputs, by setting name. An empty input is None."""

_FORM_VALUES: TypeAdapter[FormValues] = TypeAdapter(FormValues)


def format_settings(assignment: Assignment) -> FormValues:
    values: FormValues = {name: str(getattr(assignment, name) or "") or None for name in SCALAR_FIELDS}
    values |= {
        name: format_time_input(getattr(assignment, name), assignment.term.zone) or None
        for name in TIME_FIELD_LABELS
    }
    for table in TABLE_COLUMNS:
        rows = getattr(assignment, table)
        values[table] = [{column: f"{value:.12g}" for column, value in row} for row in rows]
    return values | {"other_devices": assignment.other_devices}


def read_form_values(form: FormData) -> FormValues:
    values: FormValues = {name: str(form.get(name, "")).strip() or None for name in SCALAR_FIELDS}
    for table, column in TABLE_COLUMNS.items():
        rows = zip(form.getlist(column), form.getlist(f"{table}_points"), strict=False)
        values[table] = [
            {column: threshold, "points": points} for threshold, points in rows if threshold or points
        ]
    if not values["device"]:
        del values["device"]
    if "other_devices" in form:
        values["other_devices"] = [name for name in form.getlist("other_devices") if str(name).strip()]
    return values


def read_original_values(form: FormData) -> FormValues:
    """Return the values that the form was rendered with."""
    try:
        return _FORM_VALUES.validate_json(str(form.get("original", "")))
    except ValidationError as error:
        raise InvalidInputError("This form is out of date. Check the values and save again.") from error


def find_edits(posted: FormValues, original: FormValues) -> FormValues:
    return {name: value for name, value in posted.items() if value != original.get(name)}


def require_no_conflict(edits: FormValues, original: FormValues, current: FormValues) -> None:
    conflicts = [name for name, value in edits.items() if current[name] not in (value, original.get(name))]
    if conflicts:
        raise ConflictError(
            f"Someone else changed {' and '.join(name.replace('_', ' ') for name in conflicts)} after you "
            "opened this page, so nothing was saved. The audit log has their change. "
            "Save again to replace it."
        )
