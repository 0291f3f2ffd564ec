"""The request and response models of the people API."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from app.core.database import MAX_ID
from app.models.accounts import Enrolment, Role


class Person(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    name: str
    email: str | None
    student_id: str | None
    login: str | None
    canvas_id: str | None
    section: str
    role: Role
    enrolment: Enrolment
    merged_into_id: int | None
    label: str
    alias: str
    signed_in_at: datetime | None
    to_confirm: str | None = Field(
        description="Why an autograder marked the account for staff review, if it did."
    )


class Edit(BaseModel):
    """An omitted field is unchanged. An empty string clears the field."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    email: str | None = None
    student_id: str | None = None
    login: str | None = None
    canvas_id: str | None = None
    section: str | None = None
    role: Role | None = None


class Newcomers(BaseModel):
    emails: list[str]
    role: Role = Role.STUDENT


class Invitation(BaseModel):
    person: Person
    sign_in_url: str


class Additions(BaseModel):
    added: list[Invitation]
    known: list[Person]


class Merge(BaseModel):
    duplicate_id: int = Field(ge=0, le=MAX_ID)
