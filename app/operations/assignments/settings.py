"""Changing an assignment's dates, scoring and quota."""

from datetime import datetime
from itertools import combinations
from typing import Annotated, Any

from pydantic import BaseModel, Field

from app.core.database import get_current_time
from app.core.errors import InvalidInputError
from app.core.schemas import Body, SingleLineText
from app.core.times import format_time_with_zone, parse_time
from app.features.assignments.devices import is_device_in_use, set_devices
from app.features.assignments.life_cycle import Event, apply_event, is_event_allowed
from app.models.assignments import Assignment, Counts
from app.operations.staff_action import StaffActionContext
from reference.scoring import find_inverted_scale
from reference.spec import BonusBand, Tier

TIME_FIELD_LABELS = {
    "opens_at": "The opening time",
    "deadline": "The deadline",
    "closes_at": "The closing time",
}
DEVICE_FIELDS = ("device", "other_devices", "grade_again")
PositiveCount = Annotated[int, Field(ge=1, le=1_000_000)]
TimestampText = Annotated[
    str | None,
    Field(
        max_length=64,
        description="ISO 8601, in the course's time zone unless it has an offset. Null clears it.",
        examples=["2030-03-14", "2030-03-14T17:00"],
    ),
]


class Settings(BaseModel):
    opens_at: datetime | None
    deadline: datetime | None
    closes_at: datetime | None
    tiers: list[Tier]
    bonus: list[BonusBand]
    counts: Counts
    quota: int | None
    quota_hours: int | None
    cooldown_minutes: int
    device: str = Field(
        description="The device model on which submissions are ranked. "
        "Empty until a worker offers one or staff choose."
    )
    other_devices: list[str] = Field(description="Device models that have an unranked leaderboard.")


class SettingsChange(Body):
    """A partial update: only the fields that are present change."""

    opens_at: TimestampText = None
    deadline: TimestampText = None
    closes_at: TimestampText = None
    tiers: list[Tier] = Field(default_factory=list, max_length=20)
    bonus: list[BonusBand] = Field(default_factory=list, max_length=50)
    counts: Counts = Counts.BEST
    quota: PositiveCount | None = None
    quota_hours: PositiveCount | None = None
    cooldown_minutes: int = Field(default=0, ge=0, le=1_000_000)
    device: SingleLineText = Field(default="", description="A device's name, exactly as its worker gives it.")
    other_devices: list[SingleLineText] = Field(default_factory=list, max_length=16)
    grade_again: bool = Field(
        default=False, description="Confirms that a new `device` regrades the existing submissions."
    )


def get_assignment_settings(assignment: Assignment) -> Settings:
    return Settings.model_validate(assignment, from_attributes=True)


def _format_setting(value: object, assignment: Assignment) -> str:
    if isinstance(value, datetime):
        return format_time_with_zone(value, assignment.term.zone)
    if isinstance(value, list):
        return ", ".join(" ".join(f"{key} {amount:g}" for key, amount in row) for row in value) or "none"
    return "none" if value is None else str(value)


def change_settings(action: StaffActionContext, change: SettingsChange) -> None:
    """Validate and apply `change`. Scores update immediately, because points are never stored with a run."""
    assignment = action.assignment
    values: dict[str, Any] = {name: value for name, value in change if name in change.model_fields_set}
    values = {name: value for name, value in values.items() if name not in DEVICE_FIELDS}
    for name in TIME_FIELD_LABELS.keys() & values.keys():
        if values[name] is not None:
            values[name] = parse_time(
                values[name],
                assignment.term.zone,
                label=TIME_FIELD_LABELS[name],
                start_of_day=name == "opens_at",
            )
    times = {name: values.get(name, getattr(assignment, name)) for name in TIME_FIELD_LABELS}
    for earlier, later in combinations([name for name in TIME_FIELD_LABELS if times[name]], 2):
        if times[earlier] > times[later]:
            raise InvalidInputError(
                f"{TIME_FIELD_LABELS[earlier]} is after {TIME_FIELD_LABELS[later].lower()}, "
                f"{_format_setting(times[later], assignment)}."
            )
    if times["closes_at"] and not times["deadline"]:
        raise InvalidInputError("A closing time ends late work, so it needs a deadline.")
    # Validate only the tiers and bands that change, so that stored ones never block another update.
    changed_scoring = {
        name: values[name]
        for name in values.keys() & {"tiers", "bonus"}
        if values[name] != getattr(assignment, name)
    }
    if error_message := find_inverted_scale(**changed_scoring):
        raise InvalidInputError(error_message)
    if not (times["deadline"] and times["deadline"] < get_current_time()) and is_event_allowed(
        action.db, assignment, Event.REOPEN
    ):
        apply_event(action.db, assignment, Event.REOPEN)
    for name, value in values.items():
        if value != (old_value := getattr(assignment, name)):
            action.record_audit_entry(
                name.replace("_", " "),
                f"From {_format_setting(old_value, assignment)} to {_format_setting(value, assignment)}.",
            )
            setattr(assignment, name, value)
            assignment.tiers_confirmed &= name != "tiers"
    _change_devices(action, assignment, change)


def _change_devices(action: StaffActionContext, assignment: Assignment, change: SettingsChange) -> None:
    old_device, old_other_devices = assignment.device, assignment.other_devices
    device = change.device or old_device
    if device != old_device and is_device_in_use(action.db, assignment) and not change.grade_again:
        raise InvalidInputError(
            f"Submissions were timed on '{old_device}', so moving to '{device}' grades them all again. "
            "Confirm that with 'grade again' (grade_again)."
        )
    if device != old_device:
        action.record_audit_entry("device", f"From {old_device or 'none'} to {device}.")
    other_devices = change.other_devices if "other_devices" in change.model_fields_set else old_other_devices
    set_devices(action.db, assignment, device, other_devices, action.actor)
    if assignment.other_devices != old_other_devices:
        action.record_audit_entry(
            "other devices", f"Unranked boards: {', '.join(assignment.other_devices) or 'none'}."
        )
