"""Loading the specs of the open assignments, and querying their rows."""

import re
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Select, select
from sqlalchemy.orm import Session, contains_eager, joinedload

from app.models.assignments import Assignment
from app.models.course import Term, get_current_term
from reference.errors import SetupError
from reference.spec import Spec, load_spec


def validate_slug(directory: Path) -> None:
    if not re.fullmatch(r"\w[\w.-]*", directory.name):
        raise SetupError(f"Rename {directory}: its name is used in URLs, so use letters, digits and dashes.")


def load_specs(assignments: Iterable[str], added_directories: Iterable[Path] = ()) -> dict[str, Spec]:
    """Return the specs by slug.

    A directory in `added_directories` overrides an assignment with the same name.
    """
    specs: dict[str, Spec] = {}
    added_specs = {directory.name: load_spec(directory) for directory in added_directories}
    for name in assignments:
        spec = added_specs.get(Path(name).name) or load_spec(name)
        validate_slug(spec.folder)
        if specs.setdefault(spec.slug, spec) is not spec:
            raise SetupError(f"KERNELRANK_ASSIGNMENTS names two assignments called {spec.slug}. Keep one.")
    return specs | added_specs


def select_current_assignments() -> Select[Assignment]:
    return select(Assignment).join(Term).where(Term.is_current).options(contains_eager(Assignment.term))


def get_assignment(db: Session, spec: Spec) -> Assignment:
    """Return the current term's assignment for `spec`.

    Its workers are loaded too, so that any page can show whether one is running.
    """
    query = (
        select_current_assignments()
        .where(Assignment.slug == spec.slug)
        .options(joinedload(Assignment.workers))
    )
    return db.scalars(query).unique().one()


def get_or_create_assignment(db: Session, spec: Spec) -> Assignment:
    """Return the current term's assignment for `spec`. A new assignment has no ranking device."""
    assignment = db.scalar(select_current_assignments().where(Assignment.slug == spec.slug))
    if assignment is None:
        term = get_current_term(db)
        db.add(
            assignment := Assignment(term=term, slug=spec.slug, device="", tiers=spec.tiers, bonus=spec.bonus)
        )
        db.flush()
    return assignment
