"""Parsing the times that staff enter, and formatting times for pages and messages."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo

from app.core.database import get_current_time
from app.core.errors import InvalidInputError

VALID_YEARS = range(2000, 2200)


def parse_time(text: str, zone: tzinfo, *, label: str, start_of_day: bool = False) -> datetime:
    """Parse ISO 8601 `text`, which is in `zone` unless it has an offset, and return the time in UTC.

    A date without a time means the end of that day, or its start if `start_of_day` is true.
    Error messages begin with `label`.
    """
    text = text.strip()
    try:
        parsed_time = datetime.fromisoformat(text)
    except ValueError as error:
        raise InvalidInputError(
            f"{label}: {text[:40]!r} is not a date such as 2030-03-14, or a time such as 2030-03-14T17:00."
        ) from error
    if parsed_time.year not in VALID_YEARS:
        raise InvalidInputError(
            f"{label}: the year must be from {VALID_YEARS[0]} to {VALID_YEARS[-1]}, not {parsed_time.year}."
        )
    if parsed_time.tzinfo:
        return parsed_time.astimezone(UTC)
    if _is_date(text):
        # The end of the day is computed from the next midnight, because 23:59:59 is ambiguous in some zones.
        day = parsed_time.date() + timedelta(days=not start_of_day)
        midnight = datetime.combine(day, time(), zone).astimezone(UTC)
        return midnight - timedelta(microseconds=not start_of_day)
    first, second = (parsed_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first > second:
        raise InvalidInputError(
            f"{label}: {parsed_time} does not exist in {zone}, because the clocks skip it. "
            "Choose another time."
        )
    if first < second:
        raise InvalidInputError(
            f"{label}: {parsed_time} happens twice in {zone}, because the clocks go back. "
            f"Choose another time, or add the offset, as in {first.astimezone(zone).isoformat()}."
        )
    return first


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


def format_time_input(timestamp: datetime | None, zone: tzinfo) -> str:
    """Return the shortest text that `parse_time` converts back to `timestamp`."""
    if timestamp is None:
        return ""
    local_time = timestamp.astimezone(zone)
    if local_time.time() == time.max:
        return local_time.date().isoformat()
    is_ambiguous = local_time.utcoffset() != local_time.replace(fold=1 - local_time.fold).utcoffset()
    timespec = "auto" if local_time.second or local_time.microsecond else "minutes"
    return (local_time if is_ambiguous else local_time.replace(tzinfo=None)).isoformat(" ", timespec)


def format_time_with_zone(timestamp: datetime, zone: tzinfo) -> str:
    local_time = timestamp.astimezone(zone)
    offset = f"{local_time:%z}"
    zone_label = "UTC" if str(zone) == "UTC" else f"{zone} (UTC{offset[:3]}:{offset[3:5]})"
    return f"{local_time.day} {local_time:%b %Y, %H:%M:%S} {zone_label}"


def format_time_remaining(deadline: datetime) -> str:
    """Round down, so that the time until `deadline` is never overstated."""
    minutes, seconds = divmod(max(0, int((deadline - get_current_time()).total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"
