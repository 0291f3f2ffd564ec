"""Cached lists of all users' details."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.db.query_cache import UserIds, build_user_id_filter, get_or_compute, get_or_load_per_user
from app.features.accounts.details import normalize_text
from app.features.accounts.schemas import Person
from app.models.accounts import Enrolment, Role, User


def get_people_by_id(db: Session) -> dict[int, Person]:
    def load_people(user_ids: UserIds) -> dict[int, Person]:
        users = db.scalars(
            select(User)
            .where(build_user_id_filter(User.id, user_ids))
            .execution_options(populate_existing=True)
        )
        return {user.id: Person.model_validate(user) for user in users}

    return get_or_load_per_user(db, "persons", load_people)


def is_enrolled(person: Person) -> bool:
    return person.role is Role.STUDENT and person.enrolment is Enrolment.ACTIVE


def _sort_by_name(people_by_id: dict[int, Person]) -> list[Person]:
    return sorted(people_by_id.values(), key=lambda person: (person.label.casefold(), person.id))


def list_people_by_name(db: Session) -> list[Person]:
    return get_or_compute(db, "persons by name", _sort_by_name, get_people_by_id(db))


def search_people(db: Session, search: str = "") -> list[Person]:
    """Return the people with a detail or alias that contains `search`: staff first, then by name."""
    query = normalize_text(search).casefold()

    def is_match(person: Person) -> bool:
        values = (person.name, person.email, person.login, person.student_id, person.section, person.alias)
        return any(query in value.casefold() for value in values if value)

    return sorted(filter(is_match, list_people_by_name(db)), key=lambda person: person.role is not Role.STAFF)
