"""Base types of request and response bodies."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints


def _require_printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be a single line of printable text")
    return text


SingleLineText = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=500),
    AfterValidator(_require_printable),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Done(BaseModel):
    message: str
    job: int | None = Field(
        default=None, description="Set if the change continues in the background. See /jobs."
    )
