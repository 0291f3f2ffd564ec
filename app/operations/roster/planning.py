"""Computing what a roster import would change, one row at a time."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from sqlalchemy.orm import Session

from app.core.errors import InvalidInputError
from app.features.accounts.aliases import split_words
from app.features.accounts.details import (
    FIELD_LABELS,
    IDENTIFIER_FIELDS,
    Details,
    MatchKey,
    build_match_key,
    is_same_value,
    list_match_keys,
    validate_details,
)
from app.features.accounts.directory import AccountIndex, build_account_index
from app.features.accounts.listing import get_people_by_id, is_enrolled
from app.features.accounts.management import describe_changes
from app.features.accounts.schemas import Person
from app.features.accounts.stale_credentials import list_sign_in_fields, removes_sign_in_identifier
from app.models.accounts import Enrolment, Role
from app.operations.roster.parsing import RosterEntry

STUDENT_ROLES = ("", "student", "studentenrollment", "learner")


class Action(StrEnum):
    ERROR = "error"
    ADD = "add"
    RETURN = "return"
    UPDATE = "update"
    SKIP = "skip"
    UNCHANGED = "unchanged"


@dataclass(slots=True)
class Step:
    row: int
    action: Action
    details: Details
    message: str = ""
    user_id: int | None = None
    changes: Details = field(default_factory=dict)
    needs_confirmation: bool = False
    """The row is an error until staff confirm that it describes the owner of account `user_id`."""


@dataclass(frozen=True)
class RosterPlan:
    steps: list[Step]
    missing: list[Person]
    """Enrolled students whom the file does not list."""
    confirmable: dict[int, Step] = field(default_factory=dict)
    """By row number, the step that replaces the error if staff confirm the row."""
    dropped: list[Person] = field(default_factory=list)
    """The students in `missing` whom the import drops. Empty in a preview."""

    def confirm_rows(self, row_numbers: Collection[int]) -> "RosterPlan":
        """Return the plan with `row_numbers` confirmed. Rows that need no confirmation are unaffected."""
        confirmed = self.confirmable.keys() & row_numbers
        steps = [
            self.confirmable[step.row] if step.needs_confirmation and step.row in confirmed else step
            for step in self.steps
        ]
        return replace(self, steps=steps)

    @cached_property
    def non_ascii_names(self) -> list[str]:
        """The names that a wrongly detected encoding would corrupt, in file order."""
        names = (step.details.get("name", "") for step in self.steps)
        return [name for name in names if not name.isascii()]

    @cached_property
    def counts(self) -> dict[Action, int]:
        step_counts = Counter(step.action for step in self.steps)
        return {action: step_counts[action] for action in Action}

    def list_steps(self, action: Action, limit: int) -> list[Step]:
        """Return the first `limit` steps with `action`, and every later one that has a message."""
        steps = [step for step in self.steps if step.action == action]
        return steps[:limit] + [step for step in steps[limit:] if step.message]


@dataclass(frozen=True)
class PlanningContext:
    """The state of the course that each row is compared with."""

    account_index: AccountIndex
    sign_in_fields: list[str]
    students_by_similarity_key: dict[str, Person]
    merged_names: set[tuple[int, str]]
    """Pairs of a kept account's ID and the normalised name of an account that was merged into it."""


def normalize_name(name: str) -> str:
    """Return a key that is equal for "Last, First" and "First Last"."""
    return " ".join(sorted(split_words(name)))


def list_similarity_keys(name: str | None, login: str | None, email: str | None) -> list[str]:
    """Return the values that suggest a duplicate account: name, login and the local part of `email`."""
    return list(filter(None, (name and normalize_name(name), login, email and email.partition("@")[0])))


def build_similarity_index(db: Session) -> dict[str, Person]:
    """Return the enrolled students by similarity key. A shared key maps to the newest account."""
    return {
        key: person
        for _, person in sorted(get_people_by_id(db).items())
        if is_enrolled(person)
        for key in list_similarity_keys(person.name, person.login, person.email)
    }


def load_planning_context(db: Session) -> PlanningContext:
    account_index = build_account_index(db)
    merged_names = {
        (person.merged_into_id, normalize_name(person.name))
        for person in account_index.people_by_id.values()
        if person.merged_into_id
    }
    return PlanningContext(account_index, list_sign_in_fields(db), build_similarity_index(db), merged_names)


def list_identity_conflicts(user: Person, details: Details, changes: Details) -> list[str]:
    """Return the replaced fields if they suggest that `details` describes someone other than `user`.

    An email, a login or a Canvas ID is replaced without confirmation only if both names are known and equal.
    """
    replaced = [
        field_name
        for field_name in FIELD_LABELS
        if field_name in changes
        and field_name != "section"
        and getattr(user, field_name)
        and not is_same_value(field_name, changes[field_name], getattr(user, field_name))
    ]
    has_same_name = user.name and details.get("name") and "name" not in replaced
    return [] if has_same_name and "student_id" not in replaced else replaced


def is_changed(context: PlanningContext, user: Person, field_name: str, value: str) -> bool:
    """Return True if the roster's `value` should replace the `field_name` of `user`."""
    current_value = getattr(user, field_name) or ""
    if not value or value == current_value:  # an empty cell never clears a field
        return False
    if field_name == "name":
        name = normalize_name(value)
        return name != normalize_name(current_value) and (user.id, name) not in context.merged_names
    if field_name not in IDENTIFIER_FIELDS:
        return True
    if is_same_value(field_name, value, current_value):
        return len(value) > len(current_value)  # restores the leading zeros that a spreadsheet dropped
    owners = context.account_index.list_owners(build_match_key(field_name, value))
    return all(owner is user for owner in owners)


def plan_addition(context: PlanningContext, row: int, details: Details) -> Step:
    """Return the step for a row that matches no account, with a warning if a student is similar."""
    for key in list_similarity_keys(details.get("name"), details.get("login"), details.get("email")):
        if user := context.students_by_similarity_key.get(key):
            message = f"May be the same person as {user.label}. If so, merge them after importing."
            return Step(row, Action.ADD, details, message, changes=details)
    return Step(row, Action.ADD, details, changes=details)


def plan_update(context: PlanningContext, row: int, user: Person, details: Details, changes: Details) -> Step:
    """Return the step for a row that is known to describe `user`."""
    if user.role is Role.STAFF:
        return Step(row, Action.SKIP, details, "Has a staff account.", user.id)
    if user.enrolment is Enrolment.DROPPED:
        return Step(row, Action.SKIP, details, "Stays dropped until you restore them.", user.id)
    action = Action.UPDATE if changes else Action.UNCHANGED
    message = describe_changes(user, changes)
    if changes and removes_sign_in_identifier(user, changes, context.sign_in_fields):
        message += ". This signs them out and revokes their link, password and tokens."
    return Step(row, action if is_enrolled(user) else Action.RETURN, details, message, user.id, changes)


def plan_row(
    context: PlanningContext, row: int, details: Details, matches: list[Person]
) -> tuple[Step, Step | None]:
    """Return the step for a valid row and, if it needs confirmation, the step that then replaces it."""
    if not list_match_keys(details):
        raise InvalidInputError("The row has no email, login or student ID.")
    if not matches:
        return plan_addition(context, row, details), None
    if len(matches) > 1:
        names = " and ".join(match.label for match in matches)
        raise InvalidInputError(
            f"The row matches several accounts: {names}. Merge them if they are one person."
        )
    (user,) = matches
    changes = {name: value for name, value in details.items() if is_changed(context, user, name, value)}
    update_step = plan_update(context, row, user, details, changes)
    if not (conflicts := list_identity_conflicts(user, details, changes)):
        return update_step, None
    labels = " and ".join(FIELD_LABELS[name] for name in conflicts)
    message = f"The row matches {user.label}, but with another {labels}"
    if "student_id" in conflicts:
        raise InvalidInputError(f"{message}. Correct one of the two.")
    message += (
        f" ({describe_changes(user, {name: changes[name] for name in conflicts})}). "
        "Confirm the row if this is the same person. Otherwise correct the identifier that they share."
    )
    return Step(row, Action.ERROR, details, message, user.id, changes, needs_confirmation=True), update_step


def deduplicate_step(step: Step, earlier_steps: dict[MatchKey | int, Step]) -> Step:
    """Return `step`, or a skip if it repeats an earlier row. Raise if it contradicts an earlier row.

    `earlier_steps` is indexed by match key and by user ID. A step that is not a duplicate is added to it.
    """
    keys: list[MatchKey | int] = [*list_match_keys(step.details), *filter(None, [step.user_id])]
    for key in keys:
        if earlier := earlier_steps.get(key):
            is_copy = earlier.details | {"section": ""} == step.details | {"section": ""}
            if is_copy or (key == step.user_id and not step.changes):
                return Step(step.row, Action.SKIP, step.details, f"Repeats row {earlier.row}.", step.user_id)
            raise InvalidInputError(
                f"Row {earlier.row} has the same email, login, ID or account, with other details."
            )
    earlier_steps.update(dict.fromkeys(keys, step))
    return step


def validate_entry(entry: RosterEntry) -> tuple[Details, Step | None]:
    """Return the validated details of `entry` and None, or its raw details and a skip or error step."""
    if entry.role.lower() not in STUDENT_ROLES:
        return entry.details, Step(entry.row, Action.SKIP, entry.details, f"Not a student: {entry.role}.")
    if entry.fault:
        return entry.details, Step(entry.row, Action.ERROR, entry.details, entry.fault)
    try:
        return validate_details(entry.details), None
    except InvalidInputError as error:
        return entry.details, Step(entry.row, Action.ERROR, entry.details, str(error))


def plan_import(db: Session, entries: Sequence[RosterEntry]) -> RosterPlan:
    """Return one step for each of `entries`, and the enrolled students whom no entry matches."""
    context = load_planning_context(db)
    unlisted_people = dict(sorted(context.account_index.people_by_id.items()))
    earlier_steps: dict[MatchKey | int, Step] = {}
    steps, confirmable = [], {}
    for entry in entries:
        details, step = validate_entry(entry)
        matches = context.account_index.list_matches(details)
        for match in matches:  # a skipped or invalid row still lists its person
            unlisted_people.pop(match.id, None)
        if step is None:
            try:
                step, confirmed_step = plan_row(context, entry.row, details, matches)
                if confirmed_step:
                    confirmable[entry.row] = confirmed_step
                step = deduplicate_step(step, earlier_steps)
            except InvalidInputError as error:
                step = Step(entry.row, Action.ERROR, entry.details, str(error))
        steps.append(step)
    return RosterPlan(steps, list(filter(is_enrolled, unlisted_people.values())), confirmable)
