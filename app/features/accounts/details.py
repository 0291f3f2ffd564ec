"""Validating, normalising and comparing a user's details: name, identifiers and section."""

import re
import unicodedata
from collections.abc import Mapping

from app.core.errors import InvalidInputError

FIELD_LABELS = {
    "name": "name",
    "email": "email",
    "student_id": "student ID",
    "login": "login",
    "canvas_id": "Canvas ID",
    "section": "section",
}
IDENTIFIER_FIELDS = ("student_id", "canvas_id", "login", "email")
EMAIL_PATTERN = re.compile(r'[^\s@<>,;"]{1,64}@[\w-]+(\.[\w-]+)*')
SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
IDENTIFIER_PATTERN = re.compile(r"\w[\w.@+:/\\-]*")
INVISIBLE_CHARACTER = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
MAX_DETAIL_LENGTH = 254

Details = dict[str, str]
"""Values by the keys of FIELD_LABELS. An empty string means that the value is unknown."""
type MatchKey = str
"""`namespace:normalised value`, or an empty string for an unknown value."""


def normalize_text(text: str) -> str:
    """Return `text` as one NFC line, without the invisible characters that pasted text can contain."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", INVISIBLE_CHARACTER.sub("", text))
    return " ".join(text.split())


def validate_email(text: str) -> str:
    email = normalize_text(text).lower()
    if len(email) > MAX_DETAIL_LENGTH or not email.isprintable() or not EMAIL_PATTERN.fullmatch(email):
        raise InvalidInputError(f"{text[:80]!r} is not an email address.")
    return email


def validate_detail(field: str, text: str) -> str:
    text = normalize_text(text)
    if len(text) > MAX_DETAIL_LENGTH or CONTROL_OR_SURROGATE.search(text):
        raise InvalidInputError(
            f"The {FIELD_LABELS[field]} must be plain text of at most {MAX_DETAIL_LENGTH} characters."
        )
    if not text or field not in IDENTIFIER_FIELDS:
        return text
    if field == "email":
        return validate_email(text)
    if SCIENTIFIC_NOTATION.fullmatch(text):
        raise InvalidInputError(
            f"A spreadsheet rounded the {FIELD_LABELS[field]} to {text}. "
            "Use the original export, or save as .xlsx."
        )
    if not IDENTIFIER_PATTERN.fullmatch(text):
        raise InvalidInputError(
            f"{text[:80]!r} is not a {FIELD_LABELS[field]}: it has spaces or unusual punctuation."
        )
    return text.lower() if field == "login" else text


def validate_details(details: Mapping[str, str]) -> Details:
    return {field: validate_detail(field, details[field]) for field in FIELD_LABELS if field in details}


def build_match_key(field: str, value: str) -> MatchKey:
    """Return a key that is equal for all spellings of `value`, or "" if `value` is empty.

    IDs lose their leading zeros, because spreadsheets drop them. Logins and emails share one namespace,
    because a login may be an email.
    """
    namespace, padding = ("address", "") if field in ("login", "email") else (field, "0")
    return value and f"{namespace}:{value.lower().lstrip(padding)}"


def list_match_keys(details: Details) -> list[MatchKey]:
    """Return the match key of each non-empty identifier in `details`."""
    return [build_match_key(field, details[field]) for field in IDENTIFIER_FIELDS if details.get(field)]


def is_same_value(field: str, first: str, second: str) -> bool:
    return build_match_key(field, first) == build_match_key(field, second)
