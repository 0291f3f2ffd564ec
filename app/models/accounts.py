from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey, UniqueConstraint, and_
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.database import Base, get_current_time

if TYPE_CHECKING:
    from app.models.submissions import Submission


class Role(StrEnum):
    STUDENT = "student"
    STAFF = "staff"


class Enrolment(StrEnum):
    ACTIVE = "active"
    DROPPED = "dropped"
    FORMER = "former"
    """Enrolled in an earlier term, and not on this term's roster."""
    MERGED = "merged"
    """Merged into another account. The row remains because immutable records refer to it."""


NOT_ON_ROSTER = "Not on this term's roster, and enrolled by an autograder."


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str | None] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(default="")
    student_id: Mapped[str | None] = mapped_column(unique=True)
    login: Mapped[str | None] = mapped_column(unique=True)
    canvas_id: Mapped[str | None] = mapped_column(unique=True)
    section: Mapped[str] = mapped_column(default="")
    enrolment: Mapped[Enrolment] = mapped_column(default=Enrolment.ACTIVE)
    merged_into_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    role: Mapped[Role]
    alias: Mapped[str] = mapped_column(unique=True)
    """The name on the leaderboard. No other field of a user is public."""
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    signed_in_at: Mapped[datetime | None]
    password_hash: Mapped[str | None]
    to_confirm: Mapped[str | None]
    """The reason for staff to review the account, if an autograder found no exact match on the roster."""

    def can_see(self, submission: "Submission") -> bool:
        return self.is_staff or submission.user_id == self.id

    @property
    def is_active(self) -> bool:
        return self.enrolment is Enrolment.ACTIVE

    @property
    def is_staff(self) -> bool:
        return self.role is Role.STAFF

    @property
    def label(self) -> str:
        """The name shown to staff."""
        return self.name or self.email or self.login or self.student_id or f"Person {self.id}"


IS_ACTIVE = User.enrolment == Enrolment.ACTIVE
IS_ENROLLED = and_(User.role == Role.STUDENT, IS_ACTIVE)


class CredentialKind(StrEnum):
    LINK = "link"
    SESSION = "session"
    TOKEN = "token"


class Credential(Base):
    """A sign-in link, a browser session or an API token. Only the digest of its secret is stored."""

    __tablename__ = "credentials"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    kind: Mapped[CredentialKind]
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_current_time)
    expires_at: Mapped[datetime | None]

    user: Mapped[User] = relationship()


class ThrottleAttempt(Base):
    """A recent attempt at a rate-limited action, such as signing in with a password."""

    __tablename__ = "attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(index=True)
    expires_at: Mapped[datetime] = mapped_column(index=True)


class RosterField(StrEnum):
    EMAIL = "email"
    LOGIN = "login"
    STUDENT_ID = "student_id"


class Provider(Base):
    """The course's OpenID Connect provider. There is at most one."""

    __tablename__ = "identity_providers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    issuer: Mapped[str]
    client_id: Mapped[str]
    client_secret: Mapped[str]
    claim: Mapped[str]
    matches: Mapped[RosterField]
    login_domain: Mapped[str]
    """If set, the claim `abc@domain` also matches the login `abc`."""


class Identity(Base):
    """The binding of an account to an OpenID Connect subject."""

    __tablename__ = "identities"
    __table_args__ = (UniqueConstraint("issuer", "client_id", "subject"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    issuer: Mapped[str]
    client_id: Mapped[str]
    """A provider with pairwise subjects, such as Entra, gives each client a different `sub` for a person."""
    subject: Mapped[str]
    claim: Mapped[str]
    claim_value: Mapped[str]
    """The value of `claim` that matched the roster at the first sign-in."""

    user: Mapped[User] = relationship()
