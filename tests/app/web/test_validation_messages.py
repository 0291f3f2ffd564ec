"""Messages for invalid input, and counts in text."""

from typing import Literal

import pytest
from pydantic import Field

from app.core.errors import InvalidInputError
from app.core.schemas import Body, SingleLineText
from app.web.actions import validate_form_fields
from app.web.rendering import templates
from tests.support.course import API, sqlite_only


class ExampleBody(Body):
    quota_hours: int = Field(1, ge=1, le=10_000)
    reason: SingleLineText = "Ill"
    points: list[float] = Field([], max_length=2)
    counts: Literal["best", "latest"] = "best"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"quota_hours": "soon"}, "The field 'quota hours' must be a whole number."),
        ({"quota_hours": 10_001}, "The field 'quota hours' must be at most 10,000."),
        ({"reason": " "}, "The field 'reason' must not be empty."),
        ({"reason": "a\nb"}, "The field 'reason' is not valid: it must be a single line of printable text."),
        ({"points": [1, "x"]}, "The field 'points item 2' must be a number."),
        ({"points": [1, 2, 3]}, "The field 'points' must have at most 2 items."),
        ({"counts": "all"}, "The field 'counts' must be 'best' or 'latest'."),
    ],
)
def test_form_errors_are_plain_sentences(fields, expected):
    with pytest.raises(InvalidInputError) as raised:
        validate_form_fields(ExampleBody, fields)
    assert str(raised.value) == expected


@sqlite_only
def test_api_errors_are_plain_sentences(staff):
    responses = [
        staff.api.get("/api/v1/audit", params={"limit": 0}),
        staff.post_action("/course", zone_name="UTC"),
        staff.api.post(f"{API}/adjustments", content="{", headers={"Content-Type": "application/json"}),
    ]
    assert [response.json()["error"]["message"] for response in responses] == [
        "The field 'limit' must be at least 1.",
        "The field 'zone_name' is not a known field.",
        "The request is not valid JSON.",
    ]


def test_pluralise_filter():
    template = templates.from_string('{{ count | pluralise("minute") }}')
    assert [template.render(count=count) for count in (0, 1, 1200)] == [
        "0 minutes",
        "1 minute",
        "1,200 minutes",
    ]
