"""Plain sentences in place of pydantic's validation messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from app.core.formatting import format_count, format_number

MAX_REPORTED_ERRORS = 5
REQUEST_PARTS = ("body", "query", "path", "header", "cookie")
"""FastAPI starts the location of each error with one of these."""

REQUIREMENT_BY_ERROR_TYPE = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "greater_than": "must be greater than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "enum": "must be {expected}",
    "literal_error": "must be {expected}",
    "string_pattern_mismatch": "does not have the required format",
    "timezone_aware": "must include a time zone, as in 2030-03-14T17:00:00Z",
    "json_invalid": "is not valid JSON",
}
EXPECTED_VALUE_BY_ERROR_PREFIX = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "model": "an object",
    "datetime": "a date and time, such as 2030-03-14T17:00:00Z",
    "url": "a URL that starts with http:// or https://",
}


def _describe_requirement(error_type: str, context: Mapping[str, Any]) -> str:
    if error_type in ("too_short", "too_long", "string_too_short", "string_too_long"):
        unit = "character" if error_type.startswith("string") else "item"
        if "max_length" in context:
            return f"must have at most {format_count(context['max_length'], unit)}"
        min_length = context["min_length"]
        return (
            "must not be empty" if min_length == 1 else f"must have at least {format_count(min_length, unit)}"
        )
    if requirement := REQUIREMENT_BY_ERROR_TYPE.get(error_type):
        return requirement.format_map(
            {
                key: format_number(value) if isinstance(value, int | float) else value
                for key, value in context.items()
            }
        )
    expected_value = EXPECTED_VALUE_BY_ERROR_PREFIX.get(error_type.partition("_")[0])
    return f"must be {expected_value}" if expected_value else "is not valid"


def _describe_error(error: Mapping[str, Any], is_form: bool) -> str:
    location = [] if error["type"] == "json_invalid" else list(error["loc"])
    if location and location[0] in REQUEST_PARTS:
        del location[0]
    if is_form:
        words = (f"item {part + 1}" if isinstance(part, int) else part.replace("_", " ") for part in location)
        field_name = " ".join(words)
    else:
        field_name = ".".join(map(str, location))
    subject = f"The field '{field_name}'" if field_name else "The request"
    context = error.get("ctx", {})
    if error["type"] == "value_error":  # Raised by one of our validators, with its own message.
        return f"{subject} is not valid: {str(context.get('error', error['msg'])).rstrip('.')}."
    return f"{subject} {_describe_requirement(error['type'], context)}."


def describe_validation_errors(errors: Sequence[Mapping[str, Any]], *, is_form: bool = False) -> str:
    """Return one sentence for each of the first `errors`.

    With `is_form`, fields are named in words ("quota hours") and not by their JSON path ("quota_hours").
    """
    return " ".join(_describe_error(error, is_form) for error in errors[:MAX_REPORTED_ERRORS])
